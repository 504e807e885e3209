//! A hidden name to write under, which a later writer in the same folder clears if this one dies.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::disk::{Disk, names_in, unique_id};
use crate::error::{Error, Result};

const PREFIX: &str = ".partial-";
const LOCK: &str = "lock";

/// A name for a file or a folder. Whatever still has it goes when the value is dropped.
///
/// A locked file beside it shows that its owner lives: network file systems do not lock folders.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    lock: File,
}

impl Scratch {
    /// A new name in `folder`, which is created if need be, and cleared of abandoned ones.
    pub fn new(folder: &Path) -> Result<Self> {
        Disk::default().create_folder(folder)?;
        drop(Self::abandoned(folder));
        loop {
            let path = folder.join(format!("{PREFIX}{}", unique_id()));
            let scratch = Self { lock: open_lock(&path)?, path };
            // Where locks fail, they fail for those who would take it for abandoned too.
            scratch.lock.lock().ok();
            // Another writer may have done so in the moment before the lock.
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
            let lock = open_lock(&path).ok()?;
            lock.try_lock().is_ok().then(|| Self { path, lock })
        };
        names_in(folder).unwrap_or_default().iter().filter_map(claim).collect()
    }

    /// The name, which nothing has until the caller creates it.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

fn open_lock(scratch: &Path) -> Result<File> {
    let path = scratch.with_extension(LOCK);
    File::options().create(true).append(true).open(&path).map_err(Error::io("create", &path))
}

impl Drop for Scratch {
    fn drop(&mut self) {
        Disk::default().discard(&self.path);
        Disk::default().discard(&self.path.with_extension(LOCK));
    }
}
