//! Keeps a server at the newest checkpoint or export of a path.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use heter_checkpoint::Checkpoint;
use heter_checkpoint::internal::stamp;

use crate::model::Saved;
use crate::{Model, Result, Server, Table};

/// What failed is tried again after so long, since it may have been half copied...
const RETRY_WAIT: Duration = Duration::from_secs(1);
/// ...or after so many times as long as the attempt took, if that is later.
const RETRY_FACTOR: u32 = 10;

/// Follows a folder of checkpoints, or an export that is replaced now and then.
///
/// A delta becomes an overlay on the rows that are there, and the new [`Model`] is swapped in whole.
/// Once nobody holds an older model, the overlay is folded into those rows and freed.
#[derive(Debug)]
pub struct Follower {
    path: PathBuf,
    server: Arc<Server>,
    /// The last model that it has read. A caller may have swapped another into the server.
    model: Arc<Model>,
    /// The stamp of the path before it was last read.
    seen: Option<u64>,
    /// After a failure: when to try again, even if the stamp is the same.
    retry_at: Option<Instant>,
    /// After a failure: when to fold again.
    fold_at: Option<Instant>,
}

impl Follower {
    /// Starts with what [`Model::open`] finds at `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let seen = stamp(&path).ok().flatten();
        let server = Arc::new(Server::new(Model::open(&path)?));
        Ok(Self { path, model: server.current(), server, seen, retry_at: None, fold_at: None })
    }

    /// The server that it keeps up to date, for the threads that answer requests.
    pub fn server(&self) -> &Arc<Server> {
        &self.server
    }

    /// Folds what it can, and swaps in anything newer. Returns whether it has swapped.
    ///
    /// With nothing new it costs one listing of the folder, so call it as often as every 20 ms.
    ///
    /// # Errors
    /// If the newest checkpoint or export is damaged, foreign to its base, or gone. The server then
    /// has the last good version, which may be a newer one than before. Until the folder changes,
    /// the error is repeated at most once a second.
    pub fn poll(&mut self) -> Result<bool> {
        let started = Instant::now();
        let retry_at = || Instant::now() + RETRY_WAIT.max(RETRY_FACTOR * started.elapsed());
        if self.fold_at.is_none_or(|at| at <= started) {
            let folded = self.model.tables().iter().try_for_each(Table::fold);
            self.fold_at = folded.is_err().then(retry_at);
            folded?;
        }
        // If the folder cannot be listed, the attempt below says why.
        let found = stamp(&self.path).ok().flatten();
        let is_due = self.retry_at.map_or(found.is_none(), |at| at <= started);
        if found == self.seen && !is_due {
            return Ok(false);
        }
        self.seen = found;
        let outcome = Saved::open(&self.path).and_then(|saved| self.take(saved));
        if outcome.is_err() {
            self.take_until_fault();
        }
        self.retry_at = outcome.is_err().then(retry_at);
        outcome
    }

    fn take(&mut self, saved: Saved) -> Result<bool> {
        let model = match saved {
            Saved::Checkpoint(new) if Some(new.id()) != self.model.checkpoint.as_ref() => {
                Model::from_checkpoint(&new, Some(&self.model))?
            }
            Saved::Export(new) if new.id() != self.model.version() => Model::from_export(new)?,
            _ => return Ok(false),
        };
        self.model = Arc::new(model);
        self.server.replace(self.model.clone());
        Ok(true)
    }

    /// Takes the checkpoints between the one that is served and the newest, up to the first bad one.
    fn take_until_fault(&mut self) {
        let mut listed = Checkpoint::list(&self.path).unwrap_or_default();
        listed.pop();
        listed.retain(|own| own.as_path() > self.model.path());
        for own in listed {
            if Saved::open(&own).and_then(|saved| self.take(saved)).is_err() {
                return;
            }
        }
    }
}
