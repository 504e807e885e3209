//! A hidden name to write under, which a later writer in the same folder clears if this one dies.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::disk::{Disk, names_in, unique_id};
use crate::folder::Lock;

const PREFIX: &str = ".partial-";
const LOCK: &str = "lock";

/// A name for a file or a folder. Whatever still has it goes when the value is dropped.
///
/// A locked file beside it shows that its owner lives: network file systems do not lock folders.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    lock: Lock,
}

impl Scratch {
    /// A new name in `folder`, which is created if need be, and cleared of abandoned ones.
    pub fn new(folder: &Path) -> Result<Self> {
        Disk::default().create_folder(folder)?;
        drop(Self::abandoned(folder));
        loop {
            let path = folder.join(format!("{PREFIX}{}", unique_id()));
            let scratch = Self { lock: Lock::wait(&path.with_extension(LOCK))?, path };
            // Another writer may have taken it for abandoned in the moment before the lock.
            if scratch.path.with_extension(LOCK).exists() {
                return Ok(scratch);
            }
        }
    }

    /// Those in `folder` whose owners have died.
    pub fn abandoned(folder: &Path) -> Vec<Self> {
        let claim = |name: &String| {
            let name = name.strip_suffix(&format!(".{LOCK}")).unwrap_or(name);
            uuid::Uuid::try_parse(name.strip_prefix(PREFIX)?).ok()?;
            let path = folder.join(name);
            Some(Self { lock: Lock::writer(&path.with_extension(LOCK)).ok()?, path })
        };
        names_in(folder).unwrap_or_default().iter().filter_map(claim).collect()
    }

    /// The name, which nothing has until the caller creates it.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if !self.lock.is_inherited() {
            Disk::default().discard(&self.path);
            Disk::default().discard(&self.path.with_extension(LOCK));
        }
    }
}
