//! Opening a checkpoint: its manifest, and those of the bases that it builds on.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::disk::{OpenFile, folder_of};
use crate::error::{Error, Result};
use crate::folder::{self, Lock};
use crate::manifest::{self, CheckpointId, Manifest};
use crate::saved_table::SavedTable;
use crate::tensor::{Tensor, TensorInfo};
use crate::{shard, tensor_file, workers};

/// How often an opening starts again because a writer has replaced the newest checkpoint meanwhile.
const ATTEMPTS: usize = 16;

/// One checkpoint's own folder.
#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) path: PathBuf,
    pub(crate) manifest: Manifest,
    _lock: Lock,
}

impl Link {
    fn open(path: PathBuf) -> Result<Self> {
        let file = OpenFile::open(path.join(manifest::FILE_NAME))?;
        let manifest = Manifest::read(&file)?;
        let lock = Lock::reader(file.file);
        // A writer renames a checkpoint before it lets go of it, so one that is still there is safe.
        file.path.metadata().map_err(Error::io("open", &file.path))?;
        Ok(Self { path, manifest, _lock: lock })
    }

    pub(crate) fn manifest_path(&self) -> PathBuf {
        self.path.join(manifest::FILE_NAME)
    }

    /// Every fault in the files of this folder.
    fn faults(&self, threads: usize) -> Vec<Error> {
        let sections = self.manifest.tables.iter().flat_map(|table| table.sections.values());
        let shards: Vec<_> = sections
            .flat_map(|section| section.files.iter().map(|file| (file, &section.fields)))
            .collect();
        let Ok(faults) = workers::map(&shards, threads, |(file, fields)| {
            Ok::<_, std::convert::Infallible>(
                shard::read(&self.path, file, fields, |_| Ok(())).err(),
            )
        });
        let dense = self.manifest.tensor_files.iter();
        let dense =
            dense.map(|sum| sum.open(&self.path).and_then(|file| tensor_file::list(&file)).err());
        faults.into_iter().chain(dense).flatten().collect()
    }
}

/// A committed checkpoint. Writers do not remove it while this value lives.
#[derive(Debug)]
pub struct Checkpoint {
    /// This checkpoint, then its base, and so on back to a full one.
    pub(crate) chain: Vec<Link>,
    pub(crate) threads: usize,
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
        let folder =
            if path.file_name().is_some() { folder_of(&path).into() } else { path.join("..") };
        let mut chain = vec![Link::open(path)?];
        // Numbers fall from each delta to its base, so the chain ends.
        while let Some(delta @ Link { manifest: Manifest { base: Some(wanted), .. }, .. }) =
            chain.last()
        {
            let (path, base) = (delta.path.clone(), folder::path(&folder, wanted.number));
            if !base.exists() {
                return Err(Error::MissingBase { path, base });
            }
            let link = Link::open(base.clone())?;
            if link.manifest.checkpoint != *wanted {
                let (expected, found) = (wanted.id.clone(), link.manifest.checkpoint.id);
                return Err(Error::ForeignBase { path, base, expected, found });
            }
            link.manifest
                .admits_delta(&delta.manifest)
                .map_err(|why| Error::malformed(&delta.manifest_path(), why))?;
            chain.push(link);
        }
        Ok(Self { chain, threads: workers::default_threads() })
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
        self.tables().find(|table| table.name() == name).ok_or_else(|| Error::Unknown {
            path: self.path().into(),
            kind: "table",
            name: name.into(),
            known: self.tables().map(|table| table.name().into()).collect(),
        })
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
        let mut tensors = BTreeMap::new();
        for sum in &self.chain[0].manifest.tensor_files {
            let file = sum.open(self.path())?;
            for placed in tensor_file::list(&file)?.0 {
                tensors.insert(placed.info.name.clone(), tensor_file::read(&file, &placed)?);
            }
        }
        Ok(tensors)
    }

    /// Describes the dense tensors without keeping their values.
    pub fn tensor_infos(&self) -> Result<Vec<TensorInfo>> {
        let mut infos = Vec::new();
        for sum in &self.chain[0].manifest.tensor_files {
            infos.extend(
                tensor_file::list(&sum.open(self.path())?)?.0.into_iter().map(|placed| placed.info),
            );
        }
        Ok(infos)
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
        let (mut faults, mut checked) = (Vec::<Error>::new(), Vec::new());
        for own in listed {
            match Self::open_chain(own.clone()) {
                Ok(checkpoint) => {
                    for link in &checkpoint.chain {
                        if !checked.contains(&link.path) {
                            faults.extend(link.faults(checkpoint.threads));
                            checked.push(link.path.clone());
                        }
                    }
                }
                // A writer has retired it since it was listed.
                Err(_) if !own.exists() => {}
                Err(error) if faults.iter().any(|known| known.to_string() == error.to_string()) => {
                }
                Err(error) => faults.push(error),
            }
        }
        if faults.is_empty() && checked.is_empty() {
            let newest = Self::open(path);
            return newest.map_or_else(|error| vec![error], |newest| Self::verify(newest.path()));
        }
        faults
    }

    /// Whether every file that a load needs is there and has its size.
    pub(crate) fn check_sizes(&self) -> Result<()> {
        self.chain.iter().try_for_each(|link| {
            link.manifest.files().try_for_each(|(name, bytes)| {
                OpenFile::open(link.path.join(name))?.expect_bytes(bytes)
            })
        })
    }
}
