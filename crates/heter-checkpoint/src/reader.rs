//! Opening a checkpoint: its manifest, and those of the bases that it builds on.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::disk::folder_of;
use crate::folder::{self, Lock};
use crate::header::{self, PlacedTensor};
use crate::manifest::{self, Manifest};
use crate::open_file::OpenFile;
use crate::{CheckpointId, Error, Result, SavedTable, Tensor, TensorInfo, shard, workers};

/// How often a reader starts again because a writer has replaced what it was opening.
pub(crate) const ATTEMPTS: usize = 16;

/// One checkpoint's own folder.
#[derive(Debug)]
pub(crate) struct OwnFolder {
    pub(crate) path: PathBuf,
    pub(crate) manifest: Manifest,
}

impl OwnFolder {
    /// Opens a checkpoint, with a lock under which writers spare it and all its bases.
    fn lock(path: PathBuf) -> Result<(Self, Lock)> {
        let file = OpenFile::open(path.join(manifest::FILE_NAME))?;
        let manifest = Manifest::read(&file)?;
        let lock = Lock::reader(file.file);
        // A writer renames a checkpoint before it lets go of it, so one that is still there is safe.
        file.path.metadata().map_err(Error::io("open", &file.path))?;
        Ok((Self { path, manifest }, lock))
    }

    /// The checkpoint that it builds on. Numbers fall from a delta to its base, so a chain ends.
    fn base(&self) -> Result<Option<Self>> {
        let Some(wanted) = &self.manifest.base else { return Ok(None) };
        let path = self.path.clone();
        let folder =
            if path.file_name().is_some() { folder_of(&path).into() } else { path.join("..") };
        let base = folder::path(&folder, wanted.number);
        if !base.exists() {
            return Err(Error::MissingBase { path, base });
        }
        let manifest = Manifest::read_in(&base)?;
        if manifest.checkpoint != *wanted {
            let (expected, found) = (wanted.id.clone(), manifest.checkpoint.id);
            return Err(Error::ForeignBase { path, base, expected, found });
        }
        let fits = manifest.admits_delta(&self.manifest);
        fits.map_err(|why| malformed!(self.manifest_path(), "{why}"))?;
        Ok(Some(Self { path: base, manifest }))
    }

    pub(crate) fn manifest_path(&self) -> PathBuf {
        self.path.join(manifest::FILE_NAME)
    }

    /// Every fault in the files of this folder.
    fn faults(&self) -> Vec<Error> {
        let sections = self.manifest.tables.iter().flat_map(|table| table.sections.values());
        let shards: Vec<_> = sections
            .flat_map(|section| section.files.iter().map(|file| (file, &section.fields)))
            .collect();
        let Ok(faults) = workers::map(&shards, workers::default_threads(), |(file, fields)| {
            Ok::<_, Infallible>(shard::read(&self.path, file, fields, |_| Ok(())).err())
        });
        let dense = self.manifest.tensor_files.iter();
        let dense =
            dense.map(|sum| sum.open(&self.path).and_then(|file| header::list(&file)).err());
        faults.into_iter().chain(dense).flatten().collect()
    }
}

/// A committed checkpoint. Writers do not remove it while this value lives.
#[derive(Debug)]
pub struct Checkpoint {
    /// This checkpoint, then its base, and so on back to a full one.
    pub(crate) chain: Vec<OwnFolder>,
    pub(crate) threads: usize,
    _lock: Lock,
}

impl Checkpoint {
    /// Opens the newest checkpoint in the folder `path`, or the one whose own folder `path` is.
    ///
    /// It reads manifests only. Other files are checked as they are read.
    ///
    /// # Errors
    /// [`Error::NoCheckpoint`] if there is none. A damaged one is an error too: an older one is
    /// never taken in its place.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::find(&path)?.ok_or_else(|| Error::NoCheckpoint { path: path.as_ref().into() })
    }

    /// As [`open`](Self::open), but gives `None` where nothing was ever committed.
    pub fn find(path: impl AsRef<Path>) -> Result<Option<Self>> {
        let newest = || Ok::<_, Error>(Self::list(&path)?.pop());
        let mut attempt = 1;
        loop {
            let Some(found) = newest()? else { return Ok(None) };
            match Self::open_chain(found.clone()) {
                Err(_) if attempt < ATTEMPTS && newest()? != Some(found) => attempt += 1,
                outcome => return outcome.map(Some),
            }
        }
    }

    /// The own folder of each checkpoint at `path`, oldest first.
    pub fn list(path: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let path = path.as_ref();
        let numbers = folder::numbers(path)?;
        if numbers.is_empty()
            && (path.join(manifest::FILE_NAME).exists() || folder::is_checkpoint(path))
        {
            return Ok(vec![path.into()]);
        }
        Ok(numbers.into_iter().map(|number| folder::path(path, number)).collect())
    }

    fn open_chain(path: PathBuf) -> Result<Self> {
        let (newest, _lock) = OwnFolder::lock(path)?;
        let mut chain = vec![newest];
        while let Some(base) = chain[chain.len() - 1].base()? {
            chain.push(base);
        }
        Ok(Self { chain, threads: workers::default_threads(), _lock })
    }

    /// Reads so many files at once. The default is the number of cores, from 2 to 16.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = threads;
        self
    }

    /// What a delta on this checkpoint names as its base.
    pub fn id(&self) -> &CheckpointId {
        &self.chain[0].manifest.checkpoint
    }

    /// Its own folder.
    pub fn path(&self) -> &Path {
        &self.chain[0].path
    }

    /// The folders of the checkpoints that it builds on, nearest first. A full one has none.
    pub fn bases(&self) -> impl Iterator<Item = &Path> {
        self.chain[1..].iter().map(|link| &*link.path)
    }

    /// The path and size of each of its own tensor files.
    pub fn files(&self) -> impl Iterator<Item = (PathBuf, u64)> {
        self.chain[0].manifest.files().map(|(name, bytes)| (self.path().join(name), bytes))
    }

    /// Its tables, in the order in which they were saved.
    pub fn tables(&self) -> impl Iterator<Item = SavedTable<'_>> {
        self.chain[0].manifest.tables.iter().map(|entry| SavedTable { checkpoint: self, entry })
    }

    /// The table called `name`.
    pub fn table(&self, name: &str) -> Result<SavedTable<'_>> {
        let known = self.tables().map(|table| table.name());
        let found = self.tables().find(|table| table.name() == name);
        found.ok_or_else(|| Error::unknown(self.path(), "table", name, known))
    }

    /// The names under which the caller stored metadata.
    pub fn metadata_names(&self) -> impl Iterator<Item = &str> {
        self.chain[0].manifest.metadata.0.keys().map(String::as_str)
    }

    /// The value that was stored under `name`, if any.
    pub fn metadata<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.chain[0].manifest.metadata.get(name, &self.chain[0].manifest_path())
    }

    /// Reads the dense tensors.
    pub fn tensors(&self) -> Result<BTreeMap<String, Tensor>> {
        self.map_tensors(|file, placed| Ok((placed.info.name.clone(), placed.read(file)?)))
            .map(BTreeMap::from_iter)
    }

    /// Describes the dense tensors without keeping their values.
    pub fn tensor_infos(&self) -> Result<Vec<TensorInfo>> {
        self.map_tensors(|_, placed| Ok(placed.info.clone()))
    }

    fn map_tensors<T>(&self, f: impl Fn(&OpenFile, &PlacedTensor) -> Result<T>) -> Result<Vec<T>> {
        let mut all = Vec::new();
        for sum in &self.chain[0].manifest.tensor_files {
            let file = sum.open(self.path())?;
            for placed in &header::list(&file)?.0 {
                all.push(f(&file, placed)?);
            }
        }
        Ok(all)
    }

    /// Reads every byte of every checkpoint at `path`, and of their bases. Returns each fault found.
    pub fn verify(path: impl AsRef<Path>) -> Vec<Error> {
        let listed = match Self::list(&path) {
            Ok(listed) if listed.is_empty() => {
                return vec![Error::NoCheckpoint { path: path.as_ref().into() }];
            }
            Ok(listed) => listed,
            Err(error) => return vec![error],
        };
        let (mut faults, mut checked) = (Vec::<Error>::new(), BTreeSet::new());
        for own in listed {
            // Each walk ends at the first base that an earlier one has checked.
            let walked = OwnFolder::lock(own.clone()).and_then(|(newest, _lock)| {
                let mut next = Some(newest);
                while let Some(link) = next.filter(|link| checked.insert(link.path.clone())) {
                    faults.extend(link.faults());
                    next = link.base()?;
                }
                Ok(())
            });
            // One that is gone has been removed by a writer since it was listed.
            faults.extend(walked.err().filter(|_| own.exists()));
        }
        let mut told = BTreeSet::new();
        faults.retain(|fault| told.insert(fault.to_string()));
        if faults.is_empty() && checked.is_empty() {
            let newest = Self::open(path);
            return newest.map_or_else(|error| vec![error], |newest| Self::verify(newest.path()));
        }
        faults
    }

    /// The sum of the [fingerprints](Manifest::fingerprint) of its own files and its bases'.
    pub(crate) fn fingerprint(&self) -> Result<u64> {
        let mut each = self.chain.iter().map(|link| link.manifest.fingerprint(&link.path));
        each.try_fold(0, |sum: u64, own| Ok(sum.wrapping_add(own?)))
    }
}
