//! A folder of numbered checkpoints: their names, their locks, and the removal of old ones.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::disk::{Disk, folder_of, names_in, open_to_append};
use crate::manifest::{self, Manifest};
use crate::{CheckpointId, Error, Result};

const PREFIX: &str = "checkpoint-";
/// Marks what is not yet, or no longer, a checkpoint. Readers pass over it and writers remove it.
const SCRATCH_PREFIX: &str = ".partial-checkpoint-";
/// How long a reader waits for a writer that is removing the checkpoint.
const RENAME_WAIT: Duration = Duration::from_secs(10);

fn name(number: u64) -> String {
    format!("{PREFIX}{number:08}")
}

pub(crate) fn path(folder: &Path, number: u64) -> PathBuf {
    folder.join(name(number))
}

/// The id is part of the name, so a rank left over from an earlier job cannot write into it.
pub(crate) fn staging_path(folder: &Path, id: &CheckpointId) -> PathBuf {
    folder.join(format!("{SCRATCH_PREFIX}{:08}-{}", id.number, id.id))
}

fn number(found: &str) -> Option<u64> {
    found.strip_prefix(PREFIX)?.parse().ok().filter(|&number| name(number) == found)
}

/// Whether `path` is a folder with the name of a committed checkpoint.
pub(crate) fn is_checkpoint(path: &Path) -> bool {
    path.is_dir() && path.file_name().and_then(|name| number(name.to_str()?)).is_some()
}

/// The numbers of the committed checkpoints, oldest first.
pub(crate) fn numbers(folder: &Path) -> Result<Vec<u64>> {
    let mut numbers: Vec<u64> = names_in(folder)?.iter().filter_map(|name| number(name)).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// An advisory lock, which the system lifts if the process dies.
#[derive(Debug)]
pub(crate) struct Lock {
    file: File,
    process: u32,
}

impl Lock {
    fn new(file: File) -> Self {
        Self { file, process: std::process::id() }
    }

    /// Whether this is a forked child's copy. The lock is then the parent's, to use and to lift.
    pub(crate) fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// The right to change what the file `path` guards in its folder.
    pub(crate) fn writer(path: &Path) -> Result<Self> {
        let file = open_to_append(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Self::new(file)),
            Err(TryLockError::WouldBlock) => Err(Error::Locked { path: folder_of(path).into() }),
            Err(TryLockError::Error(error)) => Err(Error::io("lock", path)(error)),
        }
    }

    /// Waits for the lock on the file `path`. Where the file system has no locks, it goes without.
    pub(crate) fn wait(path: &Path) -> Result<Self> {
        open_to_append(path).inspect(|file| _ = file.lock()).map(Self::new)
    }

    /// Asks writers to spare the checkpoint of this manifest.
    ///
    /// A writer holds the lock only while it renames the checkpoint away, which is waited out so
    /// that the caller finds it gone. Without the lock a reader only risks an error, so one that is
    /// refused for longer, or for another reason, goes ahead.
    pub(crate) fn reader(manifest: File) -> Self {
        let deadline = Instant::now() + RENAME_WAIT;
        while matches!(manifest.try_lock_shared(), Err(TryLockError::WouldBlock))
            && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        Self::new(manifest)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a forked child holds a copy of the descriptor.
        if !self.is_inherited() {
            self.file.unlock().ok();
        }
    }
}

/// Removes what interrupted saves have left, and gives each failure. The caller holds the writer's
/// lock.
pub(crate) fn sweep(disk: &Disk, folder: &Path) -> Vec<Error> {
    let names = names_in(folder).unwrap_or_default();
    let scratch = names.iter().filter(|name| name.starts_with(SCRATCH_PREFIX));
    scratch.filter_map(|name| disk.remove(&folder.join(name)).err()).collect()
}

/// Removes all but the newest `keep` checkpoints, those being read, and the bases that these need.
/// One that cannot be removed is added to `failures`, and stays with its bases.
///
/// It goes from new to old, so that stopping at any point leaves no delta without its base.
pub(crate) fn prune(
    disk: &Disk,
    folder: &Path,
    keep: usize,
    failures: &mut Vec<Error>,
) -> Result<()> {
    let mut needed = BTreeSet::new();
    for (age, number) in numbers(folder)?.into_iter().rev().enumerate() {
        if age >= keep && !needed.contains(&number) {
            failures.extend(remove_unless_read(disk, folder, number).err());
        }
        let checkpoint = path(folder, number);
        if checkpoint.exists() {
            needed.extend(Manifest::read_in(&checkpoint)?.base.map(|base| base.number));
        }
    }
    Ok(())
}

fn remove_unless_read(disk: &Disk, folder: &Path, number: u64) -> Result<()> {
    let checkpoint = path(folder, number);
    let manifest =
        File::options().read(true).write(true).open(checkpoint.join(manifest::FILE_NAME));
    let lock = manifest.map(Lock::new);
    if matches!(lock.as_ref().map(|lock| lock.file.try_lock()), Ok(Err(TryLockError::WouldBlock))) {
        return Ok(());
    }
    let scratch = folder.join(format!("{SCRATCH_PREFIX}{number:08}"));
    disk.rename(&checkpoint, &scratch)?;
    drop(lock);
    // Its files must not vanish while a power cut could still bring its name back.
    let begun =
        disk.sync_folder(folder).and_then(|()| disk.remove(&scratch.join(manifest::FILE_NAME)));
    if let Err(error) = begun {
        // It is still whole, as one that is write-protected stays, so it gets its name back.
        disk.rename(&scratch, &checkpoint)?;
        return Err(match error {
            Error::Io { cause, .. } => Error::io("remove", &checkpoint)(cause),
            error => error,
        });
    }
    disk.remove(&scratch)
}
