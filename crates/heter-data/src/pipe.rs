//! Noticing that a pipe has no more to give for now.

use std::io::{self, Cursor, ErrorKind, Read};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::thread;
use std::time::Duration;

const CHUNK_BYTES: usize = 1 << 16;

/// A stream that fails with [`ErrorKind::WouldBlock`] where it pauses, and can be read on after.
pub(crate) struct Pipe {
    chunks: Receiver<io::Result<Vec<u8>>>,
    chunk: Cursor<Vec<u8>>,
    paused: bool,
}

impl Pipe {
    pub(crate) fn new(mut stream: impl Read + Send + 'static) -> io::Result<Self> {
        let (sender, chunks) = sync_channel(4);
        let mut buffer = vec![0; CHUNK_BYTES];
        // Nothing joins the thread, since it may be blocked for good. It ends at its next send.
        thread::Builder::new().name("pipe".into()).spawn(move || {
            loop {
                let chunk = stream.read(&mut buffer).map(|len| buffer[..len].to_vec());
                if chunk.as_ref().is_ok_and(Vec::is_empty) || sender.send(chunk).is_err() {
                    return;
                }
            }
        })?;
        Ok(Self { chunks, chunk: Cursor::default(), paused: false })
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 {
            // The start of a pause is told at once; after that there is no hurry.
            let wait = Duration::from_millis(if self.paused { 100 } else { 1 });
            let received = self.chunks.recv_timeout(wait);
            self.paused = received.is_err();
            match received {
                Ok(chunk) => self.chunk = Cursor::new(chunk?),
                Err(RecvTimeoutError::Timeout) => return Err(ErrorKind::WouldBlock.into()),
                Err(RecvTimeoutError::Disconnected) => return Ok(0),
            }
        }
        self.chunk.read(buffer)
    }
}
