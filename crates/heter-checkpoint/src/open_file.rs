//! A file being read, which another program may overwrite meanwhile.

use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use crc32fast::Hasher;

use crate::error::reserve;
use crate::{Error, Result};

/// The unit in which bytes are checked again. A block stays in a core's cache for that.
const BLOCK_BYTES: usize = 128 << 10;

/// It stays the same file even if its name is given to another.
#[derive(Debug)]
pub(crate) struct OpenFile {
    pub(crate) file: File,
    pub(crate) path: PathBuf,
    pub(crate) bytes: u64,
    /// A hash of its size and times when it was opened.
    pub(crate) fingerprint: u64,
    /// After [`checksum`](Self::checksum): that of the bytes before each block, and of the whole.
    sums: Vec<u32>,
}

impl OpenFile {
    pub(crate) fn open(path: PathBuf) -> Result<Self> {
        let file = File::open(&path).map_err(Error::io("open", &path))?;
        let found = file.metadata().map_err(Error::io("read", &path))?;
        let times = [found.mtime(), found.mtime_nsec(), found.ctime(), found.ctime_nsec()];
        let fingerprint = BuildHasherDefault::<DefaultHasher>::new().hash_one((found.len(), times));
        Ok(Self { file, path, bytes: found.len(), fingerprint, sums: Vec::new() })
    }

    /// Reads it through, and gives its CRC-32. Later reads give these same bytes, or an error.
    pub(crate) fn checksum(&mut self) -> Result<u32> {
        let modified = || self.file.metadata().and_then(|found| found.modified()).ok();
        let (before, mut buffer, mut sums) = (modified(), Vec::new(), vec![0]);
        for block in 0..self.bytes.div_ceil(BLOCK_BYTES as u64) as usize {
            sums.push(self.read_block(block, sums[block], &mut buffer)?);
        }
        if modified() != before {
            return Err(self.overwritten());
        }
        self.sums = sums;
        Ok(self.sums[self.sums.len() - 1])
    }

    /// Fills `bytes`, which the caller has found to lie within the file.
    pub(crate) fn read_at(&self, mut bytes: &mut [u8], offset: u64) -> Result<()> {
        if self.sums.is_empty() {
            return self.file.read_exact_at(bytes, offset).map_err(Error::io("read", &self.path));
        }
        let (mut buffer, mut skip) = (Vec::new(), offset as usize % BLOCK_BYTES);
        for (block, sums) in self.sums.windows(2).enumerate().skip(offset as usize / BLOCK_BYTES) {
            if bytes.is_empty() {
                break;
            }
            if self.read_block(block, sums[0], &mut buffer)? != sums[1] {
                return Err(self.overwritten());
            }
            let (head, rest) = bytes.split_at_mut(bytes.len().min(buffer.len() - skip));
            head.copy_from_slice(&buffer[skip..][..head.len()]);
            (bytes, skip) = (rest, 0);
        }
        if bytes.is_empty() { Ok(()) } else { Err(damaged!(&self.path, "it ends too soon")) }
    }

    /// As [`read_at`](Self::read_at), into new memory.
    pub(crate) fn read_vec(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        reserve(&mut bytes, len as usize)?;
        bytes.resize(len as usize, 0);
        self.read_at(&mut bytes, offset).map(|()| bytes)
    }

    /// Reads a block into `buffer`, and gives the checksum that follows from `sum`.
    fn read_block(&self, block: usize, sum: u32, buffer: &mut Vec<u8>) -> Result<u32> {
        let offset = block as u64 * BLOCK_BYTES as u64;
        buffer.resize((self.bytes - offset).min(BLOCK_BYTES as u64) as usize, 0);
        self.file.read_exact_at(buffer, offset).map_err(|cause| match cause.kind() {
            std::io::ErrorKind::UnexpectedEof => self.overwritten(),
            _ => Error::io("read", &self.path)(cause),
        })?;
        let mut hasher = Hasher::new_with_initial(sum);
        hasher.update(buffer);
        Ok(hasher.finalize())
    }

    fn overwritten(&self) -> Error {
        damaged!(&self.path, "it was overwritten while it was being read")
    }

    pub(crate) fn expect_bytes(&self, written: u64) -> Result<()> {
        if self.bytes == written {
            return Ok(());
        }
        Err(damaged!(&self.path, "{} bytes, but {written} were written", self.bytes))
    }
}
