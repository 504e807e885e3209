//! A nameless file that a forked child and its parent can both read, and neither changes for the other.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};

use super::BLOCK_BYTES;
use crate::Error;

/// The forks that this process has made, or has come from.
static FORKS: AtomicU64 = AtomicU64::new(0);

extern "C" fn count_fork() {
    FORKS.fetch_add(1, Ordering::SeqCst);
}

/// It has no name, so it cannot outlive the process.
pub(super) struct ScratchFile {
    file: File,
    dir: PathBuf,
    bytes: u64,
    /// The count of forks when it was made. After another, some other process may have it too.
    forks: u64,
}

impl ScratchFile {
    pub(super) fn new(dir: &Path) -> Result<Self, Error> {
        static COUNTING: Once = Once::new();
        // SAFETY: the handler only adds to an atomic.
        COUNTING.call_once(|| _ = unsafe { libc::pthread_atfork(Some(count_fork), None, None) });
        let forks = FORKS.load(Ordering::SeqCst);
        let file = tempfile::tempfile_in(dir).map_err(failure("create", dir))?;
        Ok(Self { file, dir: dir.to_owned(), bytes: 0, forks })
    }

    /// Fills `to` from `offset` on. What lies beyond the end reads as zeros.
    pub(super) fn read(&self, offset: u64, to: &mut [u8]) -> Result<(), Error> {
        let in_file = self.bytes.saturating_sub(offset).min(to.len() as u64);
        let (stored, beyond) = to.split_at_mut(in_file as usize);
        beyond.fill(0);
        self.file.read_exact_at(stored, offset).map_err(failure("read", &self.dir))
    }

    pub(super) fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        self.unshare()?;
        self.file.write_all_at(bytes, offset).map_err(failure("write", &self.dir))?;
        self.bytes = self.bytes.max(offset + bytes.len() as u64);
        Ok(())
    }

    /// Takes the disk space for `bytes`, and makes sure that the last of them may be written. It
    /// changes nothing that can be read.
    pub(super) fn reserve(&mut self, bytes: u64) -> Result<(), Error> {
        let start = self.bytes.min(bytes.saturating_sub(1));
        let mut block = Vec::new();
        (start..bytes).step_by(BLOCK_BYTES).try_for_each(|offset| {
            block.resize(BLOCK_BYTES.min((bytes - offset) as usize), 0);
            self.read(offset, &mut block)?;
            self.write(offset, &block)
        })
    }

    /// Moves to a copy of the file, if a fork may have shared it.
    fn unshare(&mut self) -> Result<(), Error> {
        if self.forks == FORKS.load(Ordering::SeqCst) {
            return Ok(());
        }
        let (mut copy, mut block) = (Self::new(&self.dir)?, Vec::new());
        for offset in (0..self.bytes).step_by(BLOCK_BYTES) {
            block.resize(BLOCK_BYTES.min((self.bytes - offset) as usize), 0);
            self.read(offset, &mut block)?;
            copy.file.write_all_at(&block, offset).map_err(failure("write", &self.dir))?;
        }
        copy.bytes = self.bytes;
        *self = copy;
        Ok(())
    }
}

fn failure(action: &'static str, dir: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Offload { action, dir: dir.to_owned(), source }
}
