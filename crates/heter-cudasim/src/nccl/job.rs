//! The ranks that share a unique id. They meet in a temporary folder, so they may be processes.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;

use crate::fault::{Fault, Result, fault};

/// One rank's view of its job. The last to leave removes the folder.
pub(super) struct Job {
    folder: PathBuf,
    pub(super) rank: usize,
    pub(super) size: usize,
    /// By peer, the messages so far.
    sent: HashMap<usize, u64>,
    received: HashMap<usize, u64>,
}

fn broken(error: std::io::Error) -> Fault {
    fault!(LaunchFailed, "the stand-in's NCCL cannot use its temporary folder: {error}")
}

impl Job {
    /// Joins the job of `id` with `device`, which no other rank may have.
    pub(super) fn join(id: u128, rank: usize, size: usize, device: usize) -> Result<Self> {
        let folder = std::env::temp_dir().join(format!("heter-cudasim-{id:032x}"));
        fs::create_dir_all(&folder).map_err(broken)?;
        let claim = |name: String, taken: &str| match File::create_new(folder.join(name)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                Err(fault!(InvalidValue, "{taken}"))
            }
            created => created.map(drop).map_err(broken),
        };
        claim(format!("device-{device}"), "duplicate GPU detected")?;
        claim(format!("joined-{rank}-of-{size}"), "two ranks have one place")?;
        Ok(Self { folder, rank, size, sent: HashMap::new(), received: HashMap::new() })
    }

    /// Whether every rank has joined.
    pub(super) fn is_whole(&self) -> bool {
        (0..self.size)
            .all(|rank| self.folder.join(format!("joined-{rank}-of-{}", self.size)).exists())
    }

    fn message(&self, from: usize, to: usize, number: u64) -> PathBuf {
        self.folder.join(format!("message-{number}-from-{from}-to-{to}"))
    }

    pub(super) fn send(&mut self, peer: usize, bytes: &[u8]) -> Result<()> {
        let number = *self.sent.entry(peer).and_modify(|sent| *sent += 1).or_insert(1);
        let path = self.message(self.rank, peer, number);
        let partial = path.with_extension("partial");
        fs::write(&partial, bytes).and_then(|()| fs::rename(partial, path)).map_err(broken)
    }

    /// The next message from `peer`, if it has come.
    pub(super) fn receive(&mut self, peer: usize) -> Result<Option<Vec<u8>>> {
        let number = self.received.get(&peer).map_or(1, |received| received + 1);
        let path = self.message(peer, self.rank, number);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(broken)?,
        };
        self.received.insert(peer, number);
        fs::remove_file(path).map(|()| Some(bytes)).map_err(broken)
    }

    /// Whether a peer has yet to receive what it was sent.
    pub(super) fn has_unread(&self) -> bool {
        self.sent.iter().any(|(&peer, &last)| self.message(self.rank, peer, last).exists())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        _ = File::create(self.folder.join(format!("left-{}", self.rank)));
        let files = self.folder.read_dir().into_iter().flatten().flatten();
        let names: Vec<_> = files.map(|file| file.file_name()).collect();
        let count =
            |kind| names.iter().filter(|name| name.to_string_lossy().starts_with(kind)).count();
        if count("left") == count("joined") {
            _ = fs::remove_dir_all(&self.folder);
        }
    }
}
