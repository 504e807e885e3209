//! Rereading a stream through a copy on disk.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use parking_lot::Mutex;

/// A stream whose bytes are copied to a temporary file as its foremost reader takes them.
pub(crate) struct Spool(Mutex<State>);

struct State {
    stream: Box<dyn Read + Send>,
    /// Has no name, so it vanishes however the process ends.
    copy: Option<File>,
    copied_bytes: u64,
    taken_bytes: u64,
    copying: bool,
    ended: bool,
}

impl Spool {
    pub(crate) fn new(stream: impl Read + Send + 'static) -> Self {
        Self(Mutex::new(State {
            stream: Box::new(stream),
            copy: None,
            copied_bytes: 0,
            taken_bytes: 0,
            copying: true,
            ended: false,
        }))
    }

    pub(crate) fn replay(self: &Arc<Self>) -> impl Read + Send + use<> {
        Replay { spool: Arc::clone(self), position: 0 }
    }

    /// Copies no more. One reader can still go on to the end.
    pub(crate) fn stop(&self) {
        self.0.lock().copying = false;
    }
}

impl State {
    fn read_at(&mut self, position: u64, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(copy) = self.copy.as_mut().filter(|_| position < self.copied_bytes) {
            copy.seek(SeekFrom::Start(position))?;
            return copy.take(self.copied_bytes - position).read(buffer);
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
        if self.copying {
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
        let copy = match &mut self.copy {
            Some(copy) => copy,
            none => none.insert(tempfile::tempfile()?),
        };
        copy.seek(SeekFrom::Start(self.copied_bytes))?;
        copy.write_all(bytes)?;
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
        let len = self.spool.0.lock().read_at(self.position, buffer)?;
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

        let spool = Arc::new(Spool::new(&b"abcdefgh"[..]));
        take(&mut spool.replay(), 3).unwrap();
        assert_eq!(spool.0.lock().copy.as_ref().unwrap().metadata().unwrap().nlink(), 0);
    }

    #[test]
    fn a_stopped_spool_serves_one_more_pass_and_refuses_the_next() {
        let spool = Arc::new(Spool::new(&b"abcdefgh"[..]));
        take(&mut spool.replay(), 3).unwrap();
        spool.stop();
        assert_eq!(take(&mut spool.replay(), 99).unwrap(), "abcdefgh");
        assert_eq!(spool.0.lock().copied_bytes, 3);
        assert!(take(&mut spool.replay(), 99).is_err());
    }
}
