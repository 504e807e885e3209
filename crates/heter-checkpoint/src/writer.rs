//! Committing checkpoints to a folder.
//!
//! Files are written and synced under a scratch name. One rename then makes them a checkpoint, so
//! whatever fails, and whenever, a reader finds the whole old one or the whole new one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use heter_comm::Group;

use crate::disk::{Disk, Interceptor, expect_shared, unique_id};
use crate::draft::{self, RankReport, WriteOptions};
use crate::folder::{self, Lock};
use crate::lineage::check_drops_nothing;
use crate::manifest::{self, Manifest};
use crate::ranks::{agree, on_first, share};
use crate::{Checkpoint, CheckpointId, Draft, Error, Lineage, Result, workers};

/// After so many deltas a save is a full one. That bounds the time of a load, the space that a chain
/// takes, and how long damage that leaves no trace in a file's times is built upon.
const MAX_DELTAS: usize = 64;

/// A checkpoint that has just been committed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Saved {
    /// What a later delta names as its base.
    pub id: CheckpointId,
    /// Its own folder.
    pub path: PathBuf,
    /// Whether it holds only the changes since its base.
    pub is_delta: bool,
    /// The size of its tensor files.
    pub bytes: u64,
    /// For the user: what should have been removed and could not be. The first rank has them.
    pub warnings: Vec<String>,
}

/// The one writer of a checkpoint folder.
#[derive(Debug)]
pub struct Writer {
    folder: PathBuf,
    keep: usize,
    overwrite: bool,
    /// That of [`write`](Self::write).
    lineage: Arc<Lineage>,
    settings: WriteOptions,
    group: Group,
    /// Held by the rank that commits.
    lock: Option<Lock>,
}

impl Writer {
    /// Creates `folder` if need be, removes what interrupted saves have left in it, and keeps other
    /// writers out until the value is dropped.
    ///
    /// # Errors
    /// [`Error::Locked`] if another writer, in any process, has it. A forked child's copy of a writer
    /// gives that error at each write.
    pub fn lock(folder: impl AsRef<Path>) -> Result<Self> {
        Self::lock_among(folder, &Group::alone())
    }

    /// A writer whose every [`write`](Self::write) is a collective of `group`, as this call is.
    ///
    /// Each rank writes its own files into the folder, which all must share, and the first one
    /// commits. The group's timeout must cover the lead of the fastest rank over the slowest.
    pub fn lock_among(folder: impl AsRef<Path>, group: &Group) -> Result<Self> {
        let (folder, disk, mut lock) = (folder.as_ref(), Disk::default(), None);
        on_first(group, "lock the checkpoint folder", || {
            if folder::is_checkpoint(folder) && folder.join(manifest::FILE_NAME).exists() {
                return Err(malformed!(
                    folder,
                    "this is one checkpoint; save to the folder that holds it"
                ));
            }
            disk.create_folder(folder)?;
            lock = Some(Lock::writer(&folder.join(".lock"))?);
            // What stays is tried again, and reported, by each save.
            folder::sweep(&disk, folder);
            Ok(())
        })?;
        let settings =
            WriteOptions { disk, threads: workers::default_threads(), file_bytes: 128 << 20 };
        let (folder, lineage, group) = (folder.into(), Arc::default(), group.clone());
        Ok(Self { folder, keep: 1, overwrite: false, lineage, settings, group, lock })
    }

    /// After each commit, keeps the newest `checkpoints` (1 by default, and at least) and their bases.
    pub fn keep(mut self, checkpoints: usize) -> Self {
        self.keep = checkpoints.max(1);
        self
    }

    /// Whether a save may take the place of another [`Lineage`]'s checkpoints, and may lack tables,
    /// dense tensors or metadata that the folder holds. By default either is refused.
    pub fn overwrite(mut self, overwrite: bool) -> Self {
        self.overwrite = overwrite;
        self
    }

    /// Writes so many files at once. The default is the number of cores, from 2 to 16.
    pub fn threads(mut self, threads: usize) -> Self {
        self.settings.threads = threads;
        self
    }

    /// Aims at files of this size, 128 MiB by default, with at most 32 for each table and rank.
    pub fn file_bytes(mut self, bytes: u64) -> Self {
        self.settings.file_bytes = bytes.max(1);
        self
    }

    #[doc(hidden)]
    pub fn intercept(mut self, interceptor: Interceptor) -> Self {
        self.settings.disk = Disk(Some(interceptor));
        self
    }

    /// The folder that it writes to.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// As [`write_as`](Self::write_as), in a lineage that starts with this writer.
    pub fn write(
        &mut self,
        base: Option<&CheckpointId>,
        fill: impl FnOnce(&mut Draft) -> Result<()>,
    ) -> Result<Saved> {
        self.write_as(&self.lineage.clone(), base, fill)
    }

    /// Commits the checkpoint that `fill` drafts, then removes those that are no longer kept. Of
    /// several ranks, the first one's `lineage` counts.
    ///
    /// The draft is a delta on `base` if `lineage` saved or loaded that last, its files in the folder
    /// have not changed since, and it has fewer than 64 bases. `fill` asks [`Draft::is_delta`].
    ///
    /// # Errors
    /// [`Error::Occupied`] where it would need [`overwrite`](Self::overwrite), or the error of `fill`
    /// or of the file system, on any rank. Earlier checkpoints are then untouched.
    pub fn write_as(
        &mut self,
        lineage: &Lineage,
        base: Option<&CheckpointId>,
        fill: impl FnOnce(&mut Draft) -> Result<()>,
    ) -> Result<Saved> {
        let bases = share(&self.group, "start the checkpoint", Ok(base.cloned()))?;
        let base = base.filter(|_| bases.iter().all(|other| other.as_ref() == base));
        let (id, base) = on_first(&self.group, "start the checkpoint", || {
            Ok((self.start(lineage)?, base.filter(|base| self.can_extend(lineage, base)).cloned()))
        })?;
        let (staging, is_delta) = (folder::staging_path(&self.folder, &id), base.is_some());
        let mut draft = Draft {
            settings: self.settings.clone(),
            folder: staging.clone(),
            rank: self.group.position(),
            is_delta,
            report: RankReport::default(),
        };
        // No rank starts on `fill`, which may communicate, unless all can write.
        let report =
            agree(&self.group, "find the checkpoint folder", expect_shared(&staging, None));
        let report = report.and_then(|()| fill(&mut draft)).map(|()| draft.report);
        let committed = share(&self.group, "write the checkpoint", report).and_then(|reports| {
            on_first(&self.group, "commit the checkpoint", || {
                let (manifest, tensors) =
                    draft::assemble(id.clone(), base, lineage.runs(), reports)?;
                self.commit(lineage, &manifest, &tensors)
            })
        });
        let mut warnings = Vec::new();
        match committed {
            _ if self.group.position() > 0 => {}
            Ok(_) => warnings = self.remove_old(),
            Err(_) => self.settings.disk.discard(&staging),
        }
        let path = folder::path(&self.folder, id.number);
        Ok(Saved { path, id, is_delta, bytes: committed?, warnings })
    }

    /// Names the next checkpoint and makes its scratch folder.
    fn start(&self, lineage: &Lineage) -> Result<CheckpointId> {
        if self.lock.as_ref().is_some_and(Lock::is_inherited) {
            return Err(Error::Locked { path: self.folder.clone() });
        }
        if !self.overwrite {
            lineage.check_owns(&self.folder)?;
        }
        let newest = folder::numbers(&self.folder)?.pop().unwrap_or(0);
        let number =
            newest.checked_add(1).ok_or_else(|| malformed!(&self.folder, "no number is left"))?;
        let id = CheckpointId { number, id: unique_id() };
        self.settings.disk.create_folder(&folder::staging_path(&self.folder, &id))?;
        Ok(id)
    }

    /// Whether a delta on `base` would load. Reading the base again would cost more than it saves.
    fn can_extend(&self, lineage: &Lineage, base: &CheckpointId) -> bool {
        Checkpoint::open(folder::path(&self.folder, base.number)).is_ok_and(|found| {
            let is_short = found.bases().count() < MAX_DELTAS;
            found.id() == base && is_short && lineage.unchanged(&found).is_some()
        })
    }

    fn commit(
        &self,
        lineage: &Lineage,
        manifest: &Manifest,
        tensors: &BTreeSet<String>,
    ) -> Result<u64> {
        let (disk, id) = (&self.settings.disk, &manifest.checkpoint);
        let (staging, text) = (folder::staging_path(&self.folder, id), manifest.encode()?);
        if !self.overwrite {
            check_drops_nothing(&self.folder, manifest, tensors)?;
        }
        manifest
            .files()
            .try_for_each(|(name, bytes)| expect_shared(&staging.join(name), Some(bytes)))?;
        let mut fingerprint = manifest.fingerprint(&staging)?;
        if let Some(base) = &manifest.base {
            let found = Checkpoint::open(folder::path(&self.folder, base.number))?;
            found.chain[0].manifest.admits_delta(manifest).map_err(Error::Invalid)?;
            let changed = || damaged!(found.path(), "it changed during the save; save again");
            let before = lineage.unchanged(&found).ok_or_else(changed)?;
            fingerprint = fingerprint.wrapping_add(before);
        }
        disk.write(staging.join(manifest::FILE_NAME), &text)?;
        disk.sync_folder(&staging)?;
        disk.rename(&staging, &folder::path(&self.folder, id.number))?;
        disk.sync_folder(&self.folder)?;
        lineage.record_save(&self.folder, id, fingerprint);
        Ok(manifest.files().map(|(_, bytes)| bytes).sum())
    }

    /// Gives a warning for all that should go and stays.
    fn remove_old(&self) -> Vec<String> {
        let mut failures = folder::sweep(&self.settings.disk, &self.folder);
        let pruned = folder::prune(&self.settings.disk, &self.folder, self.keep, &mut failures);
        let warning = |error| format!("the checkpoint is saved, but older files stay: {error}");
        let warnings = failures.into_iter().chain(pruned.err()).map(warning);
        warnings.inspect(|warning| tracing::warn!("{warning}")).collect()
    }
}
