//! Committing checkpoints to a folder.
//!
//! Files are written and synced under a scratch name. One rename then makes them a checkpoint, so
//! whatever fails, and whenever, a reader finds the whole old one or the whole new one.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use heter_comm::Group;

use crate::disk::{Disk, Interceptor, expect_shared, unique_id};
use crate::draft::{self, RankReport, WriteOptions};
use crate::folder::{self, Lock};
use crate::lineage::check_drops_nothing;
use crate::manifest;
use crate::ranks::{agree, on_first, share};
use crate::{Checkpoint, CheckpointId, Draft, Error, Lineage, Result, reports, workers};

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
    /// Held by the rank that commits. A save in the background shares it.
    lock: Arc<Option<Lock>>,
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
        Ok(Self { folder, keep: 1, overwrite: false, lineage, settings, group, lock: lock.into() })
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
        let mut draft = self.begin(lineage, base)?;
        let filled = fill(&mut draft);
        self.finish(lineage, draft, filled)
    }
}

/// The steps of [`Writer::write_as`], for a save of live tables.
#[doc(hidden)]
impl Writer {
    /// Starts a checkpoint, on all ranks or on none.
    pub fn begin(&mut self, lineage: &Lineage, base: Option<&CheckpointId>) -> Result<Draft> {
        let bases = share(&self.group, "start the checkpoint", Ok(base.cloned()))?;
        let base = base.filter(|_| bases.iter().all(|other| other.as_ref() == base));
        let (id, base) = on_first(&self.group, "start the checkpoint", || {
            Ok((self.start(lineage)?, base.filter(|base| self.can_extend(lineage, base)).cloned()))
        })?;
        let (folder, rank) = (folder::staging_path(&self.folder, &id), self.group.position());
        // No rank goes on, and maybe communicates, unless all can write.
        let found = agree(&self.group, "find the checkpoint folder", expect_shared(&folder, None));
        if found.is_err() && rank == 0 {
            self.settings.disk.discard(&folder);
        }
        let (settings, report) = (self.settings.clone(), RankReport::default());
        found.map(|()| Draft { settings, folder, rank, id, base, report })
    }

    /// Commits `draft`, if every rank has `filled` it.
    pub fn finish(&self, lineage: &Lineage, mut draft: Draft, filled: Result<()>) -> Result<Saved> {
        let report = filled.map(|()| std::mem::take(&mut draft.report));
        let committed = share(&self.group, "write the checkpoint", report).and_then(|reports| {
            on_first(&self.group, "commit the checkpoint", || self.commit(lineage, &draft, reports))
        });
        self.conclude(draft, committed)
    }

    /// A writer for another thread. This one begins no checkpoint while that lives.
    pub fn lend(&self) -> Self {
        let Self { folder, lineage, settings, group, lock, .. } = self;
        let (folder, lineage, settings) = (folder.clone(), lineage.clone(), settings.clone());
        Self { folder, lineage, settings, group: group.clone(), lock: lock.clone(), ..*self }
    }

    /// As [`Self::finish`], without a call on the group. Only the first rank learns what became of
    /// the checkpoint, until [`Saved::agreed`].
    pub fn finish_apart(
        &self,
        lineage: &Lineage,
        mut draft: Draft,
        filled: Result<()>,
    ) -> Result<Saved> {
        let (own, disk) = (filled.map(|()| std::mem::take(&mut draft.report)), &self.settings.disk);
        let committed = if draft.rank > 0 {
            let left = reports::leave(disk, &draft.folder, draft.rank, &own);
            own.and(left).map(|()| 0)
        } else {
            // The others must be done with the folder before it is removed for a failure here.
            let others =
                reports::collect(disk, &draft.folder, self.group.size(), self.group.timeout());
            own.and_then(|own| {
                self.commit(lineage, &draft, [own].into_iter().chain(others?).collect())
            })
        };
        self.conclude(draft, committed)
    }
}

impl Saved {
    /// The `outcome` of [`Writer::finish_apart`], as the same on all ranks of `group`.
    #[doc(hidden)]
    pub fn agreed(group: &Group, outcome: Result<Self>) -> Result<Self> {
        let saved = agree(group, "wait for the checkpoint", outcome)?;
        Ok(Self { bytes: on_first(group, "wait for the checkpoint", || Ok(saved.bytes))?, ..saved })
    }
}

impl Writer {
    /// Has the first rank remove the older checkpoints, or after a failure the draft.
    fn conclude(
        &self,
        Draft { folder, id, base, rank, .. }: Draft,
        committed: Result<u64>,
    ) -> Result<Saved> {
        let mut warnings = Vec::new();
        match committed {
            _ if rank > 0 => {}
            Ok(_) => warnings = self.remove_old(),
            Err(_) => self.settings.disk.discard(&folder),
        }
        let path = folder::path(&self.folder, id.number);
        Ok(Saved { path, id, is_delta: base.is_some(), bytes: committed?, warnings })
    }

    /// Names the next checkpoint and makes its scratch folder.
    fn start(&self, lineage: &Lineage) -> Result<CheckpointId> {
        if self.lock.iter().any(Lock::is_inherited) || Arc::strong_count(&self.lock) > 1 {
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

    fn commit(&self, lineage: &Lineage, draft: &Draft, reports: Vec<RankReport>) -> Result<u64> {
        let (manifest, tensors) =
            &draft::assemble(draft.id.clone(), draft.base.clone(), lineage.runs(), reports)?;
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
