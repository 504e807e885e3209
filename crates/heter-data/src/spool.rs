//! Rereading a stream through a copy on disk.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tempfile::SpooledTempFile;

use crate::survey::SAMPLE_BYTES;

/// What detection reads stays in memory, so that a single pass needs no temporary folder.
const MEMORY_BYTES: usize = SAMPLE_BYTES * 5 / 2;

/// A stream whose bytes are copied to a temporary file as its foremost reader takes them.
pub(crate) struct Spool {
    /// Outside the lock, which a reader holds while it waits for the stream.
    copying: AtomicBool,
    state: Mutex<State>,
}

struct State {
    stream: Box<dyn Read + Send>,
    /// Has no name, so it vanishes however the process ends.
    copy: SpooledTempFile,
    copied_bytes: u64,
    taken_bytes: u64,
    ended: bool,
}

impl Spool {
    pub(crate) fn new(stream: impl Read + Send + 'static) -> Self {
        let state = State {
            stream: Box::new(stream),
            copy: SpooledTempFile::new(MEMORY_BYTES),
            copied_bytes: 0,
            taken_bytes: 0,
            ended: false,
        };
        Self { copying: AtomicBool::new(true), state: Mutex::new(state) }
    }

    pub(crate) fn replay(self: &Arc<Self>) -> impl Read + Send + use<> {
        Replay { spool: Arc::clone(self), position: 0 }
    }

    /// Copies no more. One reader can still go on to the end.
    pub(crate) fn stop(&self) {
        self.copying.store(false, Ordering::Relaxed);
    }
}

impl State {
    fn read_at(&mut self, position: u64, copying: bool, buffer: &mut [u8]) -> io::Result<usize> {
        if position < self.copied_bytes {
            self.copy.seek(SeekFrom::Start(position))?;
            return (&mut self.copy).take(self.copied_bytes - position).read(buffer);
        }
        if position != self.taken_bytes {
            return Err(io::Error::other("the stream was not kept, and cannot be read again"));
        }
        if self.ended || buffer.is_empty() {
            return Ok(0);
        }
        let len = self.stream.read(buffer)?;
        self.ended = len == 0;
        self.taken_bytes += len as u64;
        if copying {
            self.append(&buffer[..len]).map_err(|cause| {
                let folder = std::env::temp_dir();
                io::Error::other(format!(
                    "cannot keep a copy in {}: {cause}; set TMPDIR to a folder with room",
                    folder.display()
                ))
            })?;
        }
        Ok(len)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.copy.seek(SeekFrom::Start(self.copied_bytes))?;
        self.copy.write_all(bytes)?;
        self.copied_bytes += bytes.len() as u64;
        Ok(())
    }
}

struct Replay {
    spool: Arc<Spool>,
    position: u64,
}

impl Read for Replay {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let copying = self.spool.copying.load(Ordering::Relaxed);
        let len = self.spool.state.lock().read_at(self.position, copying, buffer)?;
        self.position += len as u64;
        Ok(len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(reader: &mut impl Read, len: u64) -> io::Result<String> {
        io::read_to_string(reader.take(len))
    }

    #[test]
    fn readers_at_any_pace_see_the_whole_stream() {
        let spool = Arc::new(Spool::new(&b"abcdefgh"[..]));
        let (mut a, mut b) = (spool.replay(), spool.replay());
        assert_eq!(take(&mut a, 3).unwrap(), "abc");
        assert_eq!(take(&mut b, 5).unwrap(), "abcde");
        assert_eq!(take(&mut a, 99).unwrap(), "defgh");
        assert_eq!(take(&mut b, 99).unwrap(), "fgh");
    }

    #[cfg(unix)]
    #[test]
    fn the_copy_has_no_name_that_a_killed_process_could_leave() {
        use std::os::unix::fs::MetadataExt;

        let spool = Arc::new(Spool::new(io::repeat(b'a').take(MEMORY_BYTES as u64 + 1)));
        io::copy(&mut spool.replay(), &mut io::sink()).unwrap();
        let copy = Arc::into_inner(spool).unwrap().state.into_inner().copy;
        assert!(copy.is_rolled());
        assert_eq!(copy.into_file().unwrap().metadata().unwrap().nlink(), 0);
    }

    #[test]
    fn a_stopped_spool_serves_one_more_pass_and_refuses_the_next() {
        let spool = Arc::new(Spool::new(&b"abcdefgh"[..]));
        take(&mut spool.replay(), 3).unwrap();
        spool.stop();
        assert_eq!(take(&mut spool.replay(), 99).unwrap(), "abcdefgh");
        assert_eq!(spool.state.lock().copied_bytes, 3);
        assert!(take(&mut spool.replay(), 99).is_err());
    }
}
