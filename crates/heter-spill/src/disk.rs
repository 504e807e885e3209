//! The nameless file, and what the system offers to read it at random.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::error::{Error, Result};

pub(crate) struct Disk {
    file: File,
    dir: PathBuf,
    process: u32,
    /// Whether a read has missed the page cache since the last request began.
    is_cold: AtomicBool,
}

/// Bytes of a spill file that are about to be read.
#[must_use]
pub struct Request {
    pub(crate) disk: Arc<Disk>,
    /// Where each starts, and its length.
    pub(crate) spans: Vec<(u64, usize)>,
}

impl Request {
    /// Returns once they are in the page cache. A failure is left for the read to find.
    pub fn wait(mut self) {
        let mut room = vec![0; self.spans.iter().map(|&(_, bytes)| bytes).max().unwrap_or(0)];
        self.disk.is_cold.store(false, Relaxed);
        self.spans
            .retain(|&(offset, bytes)| !self.disk.read_or_request(offset, &mut room[..bytes]));
        self.spans
            .iter()
            .for_each(|&(offset, bytes)| _ = self.disk.read(offset, &mut room[..bytes]));
    }
}

impl std::fmt::Debug for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Request").field("reads", &self.spans.len()).finish_non_exhaustive()
    }
}

impl Disk {
    pub(crate) fn new(dir: &Path) -> Result<Self> {
        let file = tempfile::tempfile_in(dir).map_err(failure("create", dir))?;
        if system::is_memory(&file) {
            return Err(Error::InMemory { dir: dir.into() });
        }
        system::expect_random_reads(&file);
        Ok(Self { file, dir: dir.into(), process: std::process::id(), is_cold: false.into() })
    }

    pub(crate) fn is_cold(&self) -> bool {
        self.is_cold.load(Relaxed)
    }

    pub(crate) fn check_own(&self) -> Result {
        if self.process == std::process::id() { Ok(()) } else { Err(Error::Forked) }
    }

    pub(crate) fn damaged(&self, offset: u64) -> Error {
        Error::Damaged { dir: self.dir.clone(), offset }
    }

    /// Takes the disk space for `bytes` more after `end`.
    pub(crate) fn grow(&self, end: u64, bytes: u64) -> Result {
        system::allocate(&self.file, end, bytes).map_err(failure("grow", &self.dir))
    }

    pub(crate) fn write(&self, offset: u64, bytes: &[u8]) -> Result {
        self.file.write_all_at(bytes, offset).map_err(failure("write", &self.dir))
    }

    pub(crate) fn read(&self, offset: u64, to: &mut [u8]) -> Result {
        self.file.read_exact_at(to, offset).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => self.damaged(offset),
            _ => failure("read", &self.dir)(error),
        })
    }

    /// Fills `to` if that takes no wait. Otherwise it asks the device for the bytes, and is false.
    pub(crate) fn read_or_request(&self, offset: u64, to: &mut [u8]) -> bool {
        system::read_cached(&self.file, offset, to) || {
            self.request(offset, to.len());
            self.is_cold.store(true, Relaxed);
            false
        }
    }

    /// Starts to bring some bytes into the page cache.
    pub(crate) fn request(&self, offset: u64, bytes: usize) {
        system::request(&self.file, offset, bytes);
    }
}

fn failure(action: &'static str, dir: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Io { action, dir: dir.to_owned(), source }
}

#[cfg(target_os = "linux")]
mod system {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;

    pub(super) fn is_memory(file: &File) -> bool {
        const TMPFS_AND_RAMFS: [u32; 2] = [0x0102_1994, 0x8584_58f6];
        // SAFETY: all zeros are a `statfs`, and the call writes only to it.
        unsafe {
            let mut found: libc::statfs = std::mem::zeroed();
            libc::fstatfs(file.as_raw_fd(), &mut found) == 0
                && TMPFS_AND_RAMFS.contains(&(found.f_type as u32))
        }
    }

    pub(super) fn expect_random_reads(file: &File) {
        // SAFETY: advice touches no memory.
        unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_RANDOM) };
    }

    pub(super) fn request(file: &File, offset: u64, bytes: usize) {
        let advice = libc::POSIX_FADV_WILLNEED;
        // SAFETY: as above.
        unsafe { libc::posix_fadvise(file.as_raw_fd(), offset as _, bytes as _, advice) };
    }

    pub(super) fn read_cached(file: &File, offset: u64, to: &mut [u8]) -> bool {
        let span = libc::iovec { iov_base: to.as_mut_ptr().cast(), iov_len: to.len() };
        // SAFETY: the call writes only to `to`.
        let read =
            unsafe { libc::preadv2(file.as_raw_fd(), &span, 1, offset as _, libc::RWF_NOWAIT) };
        read == to.len() as isize
    }

    pub(super) fn allocate(file: &File, end: u64, bytes: u64) -> io::Result<()> {
        // SAFETY: the call touches no memory.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), end as _, bytes as _) } {
            0 => Ok(()),
            number => Err(io::Error::from_raw_os_error(number)),
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::fs::File;
    use std::os::unix::fs::FileExt;

    pub(super) fn is_memory(_: &File) -> bool {
        false
    }

    pub(super) fn expect_random_reads(_: &File) {}

    pub(super) fn request(_: &File, _: u64, _: usize) {}

    pub(super) fn read_cached(file: &File, offset: u64, to: &mut [u8]) -> bool {
        file.read_exact_at(to, offset).is_ok()
    }

    pub(super) fn allocate(file: &File, end: u64, bytes: u64) -> std::io::Result<()> {
        file.set_len(end + bytes)
    }
}
