//! Committing checkpoints to a folder.
//!
//! Files are written and synced under a scratch name. One rename then makes them a checkpoint, so
//! whatever fails, and whenever, a reader finds the whole old one or the whole new one.

use std::path::{Path, PathBuf};

use heter_comm::Group;

use crate::disk::{Disk, Interceptor, expect_shared, unique_id};
use crate::draft::{self, Draft, Receipt, Settings};
use crate::error::{Error, Result};
use crate::folder::{self, Lock};
use crate::manifest::{self, CheckpointId, Manifest};
use crate::reader::Checkpoint;
use crate::team::Team;
use crate::workers;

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
}

/// The one writer of a checkpoint folder.
#[derive(Debug)]
pub struct Writer {
    folder: PathBuf,
    keep: usize,
    settings: Settings,
    team: Team,
    /// Held by the rank that commits.
    _lock: Option<Lock>,
}

impl Writer {
    /// Creates `folder` if need be, and keeps other writers out until the value is dropped.
    ///
    /// # Errors
    /// [`Error::Locked`] if another writer, in any process, has it.
    pub fn lock(folder: impl AsRef<Path>) -> Result<Self> {
        Self::lock_among(folder, &Group::alone())
    }

    /// A writer whose every [`write`](Self::write) is a collective of `group`, as this call is.
    ///
    /// Each rank writes its own files into the folder, which all must share, and the first one
    /// commits. The group's timeout must cover the lead of the fastest rank over the slowest.
    pub fn lock_among(folder: impl AsRef<Path>, group: &Group) -> Result<Self> {
        let (folder, team) = (folder.as_ref(), Team(group.clone()));
        let disk = Disk::default();
        let mut lock = None;
        team.lead("lock the checkpoint folder", || {
            disk.create_folder(folder)?;
            lock = Some(Lock::writer(folder, ".lock")?);
            Ok(())
        })?;
        let settings =
            Settings { disk, threads: workers::default_threads(), file_bytes: 128 << 20 };
        Ok(Self { folder: folder.into(), keep: 1, settings, team, _lock: lock })
    }

    /// After each commit, keeps the newest `checkpoints` (1 by default, and at least) and their bases.
    pub fn keep(mut self, checkpoints: usize) -> Self {
        self.keep = checkpoints.max(1);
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

    /// Commits the checkpoint that `fill` drafts, then removes those that are no longer kept.
    ///
    /// If `base` is given and is in the folder with all that it needs, the draft is a delta on it.
    /// Otherwise it is a full checkpoint; `fill` asks [`Draft::is_delta`].
    ///
    /// # Errors
    /// That of `fill` or of the file system, on any rank. Earlier checkpoints are then untouched.
    pub fn write(
        &mut self,
        base: Option<&CheckpointId>,
        fill: impl FnOnce(&mut Draft) -> Result<()>,
    ) -> Result<Saved> {
        let bases = self.team.share("start the checkpoint", Ok(base.cloned()))?;
        let base = base.filter(|_| bases.iter().all(|other| other.as_ref() == base));
        let (id, base) = self.team.lead("start the checkpoint", || self.start(base))?;
        let (staging, is_delta) = (folder::staging_path(&self.folder, &id), base.is_some());
        let mut draft = Draft {
            settings: self.settings.clone(),
            folder: staging.clone(),
            rank: self.team.rank(),
            is_delta,
            receipt: Receipt::default(),
        };
        // No rank starts on `fill`, which may communicate, unless all can write.
        let receipt = self.team.agree("find the checkpoint folder", expect_shared(&staging, None));
        let receipt = receipt.and_then(|()| fill(&mut draft)).map(|()| draft.receipt);
        let committed = self.team.share("write the checkpoint", receipt).and_then(|receipts| {
            let commit = || self.commit(&staging, &draft::assemble(id.clone(), base, receipts)?);
            self.team.lead("commit the checkpoint", commit)
        });
        if self.team.rank() == 0 {
            if committed.is_err() {
                self.settings.disk.discard(&staging);
            } else if let Err(error) = folder::prune(&self.settings.disk, &self.folder, self.keep) {
                tracing::warn!("the checkpoint is saved, but older ones stay: {error}");
            }
        }
        Ok(Saved { path: folder::path(&self.folder, id.number), id, is_delta, bytes: committed? })
    }

    /// Names the next checkpoint, makes its scratch folder, and decides whether `base` can serve.
    fn start(&self, base: Option<&CheckpointId>) -> Result<(CheckpointId, Option<CheckpointId>)> {
        folder::sweep(&self.settings.disk, &self.folder)?;
        let newest = folder::numbers(&self.folder)?.pop().unwrap_or(0);
        let number = newest
            .checked_add(1)
            .ok_or_else(|| Error::malformed(&self.folder, "no number is left"))?;
        let id = CheckpointId { number, id: unique_id() };
        self.settings.disk.create_folder(&folder::staging_path(&self.folder, &id))?;
        let is_whole = |base: &&CheckpointId| {
            let found = Checkpoint::open(folder::path(&self.folder, base.number));
            found.is_ok_and(|found| found.id() == *base && found.check_sizes().is_ok())
        };
        Ok((id, base.filter(is_whole).cloned()))
    }

    fn commit(&self, staging: &Path, manifest: &Manifest) -> Result<u64> {
        let disk = &self.settings.disk;
        let target = folder::path(&self.folder, manifest.checkpoint.number);
        let text = manifest.encode()?;
        if let Some(base) = &manifest.base {
            let base = Checkpoint::open(folder::path(&self.folder, base.number))?;
            base.chain[0].manifest.admits_delta(manifest).map_err(Error::Invalid)?;
        }
        manifest
            .files()
            .try_for_each(|(name, bytes)| expect_shared(&staging.join(name), Some(bytes)))?;
        disk.write(staging.join(manifest::FILE_NAME), &text)?;
        disk.sync_folder(staging)?;
        disk.rename(staging, &target)?;
        disk.sync_folder(&self.folder)?;
        Ok(manifest.files().map(|(_, bytes)| bytes).sum())
    }
}
