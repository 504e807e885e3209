//! Keeps a server at the newest checkpoint or export of a path.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use heter_checkpoint::Checkpoint;
use heter_checkpoint::internal::stamp;

use crate::budget::Budget;
use crate::model::Saved;
use crate::{Error, Model, Options, Result, Server, Table};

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
    budget: Budget,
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
        Self::open_with(path, &Options::new())
    }

    /// As [`open`](Self::open), within a budget of memory. It has room for the version that is served
    /// and for the next; an older one that is still held comes on top.
    pub fn open_with(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        let (path, budget) = (path.as_ref().to_owned(), Budget::new(options, true)?);
        let seen = stamp(&path).ok().flatten();
        let first = Model::load(&Saved::open(&path, &budget)?, None, &budget)?;
        let server = Arc::new(Server::new(first));
        let model = server.current();
        Ok(Self { path, budget, server, model, seen, retry_at: None, fold_at: None })
    }

    /// The server that it keeps up to date, for the threads that answer requests.
    pub fn server(&self) -> &Arc<Server> {
        &self.server
    }

    /// Folds what it can, and swaps in anything newer. Returns whether it has swapped.
    ///
    /// With nothing new it costs one listing of the folder, so call it as often as every 20 ms. If
    /// a lookup has found rows on disk damaged, it loads all rows anew.
    ///
    /// # Errors
    /// If the newest checkpoint or export is damaged, foreign to its base, or gone. The server then
    /// has the last good version, which may be a newer one than before. Until the folder changes,
    /// the error is repeated at most once a second.
    pub fn poll(&mut self) -> Result<bool> {
        self.poll_if(|_| Ok(()))
    }

    /// As [`poll`](Self::poll), but swaps a model in only once `accept` has passed it.
    ///
    /// # Errors
    /// Also that of `accept`. A model that it refuses counts as a damaged one.
    pub fn poll_if<E: From<Error>>(
        &mut self,
        mut accept: impl FnMut(&Arc<Model>) -> Result<(), E>,
    ) -> Result<bool, E> {
        let started = Instant::now();
        let retry_at = || Instant::now() + RETRY_WAIT.max(RETRY_FACTOR * started.elapsed());
        if self.fold_at.is_none_or(|at| at <= started) {
            let folded = self.model.tables().iter().try_for_each(Table::fold);
            self.fold_at = folded.is_err().then(retry_at);
            folded?;
        }
        // If the folder cannot be listed, the attempt below says why.
        let found = stamp(&self.path).ok().flatten();
        let is_due = self.retry_at.map_or(found.is_none() || self.has_failed(), |at| at <= started);
        if found == self.seen && !is_due {
            return Ok(false);
        }
        self.seen = found;
        let outcome = self.take(&self.path.clone(), &mut accept);
        if outcome.is_err() {
            self.take_until_fault(&mut accept);
        }
        self.retry_at = outcome.is_err().then(retry_at);
        outcome
    }

    /// Whether the fault that a poll has reported still stands.
    pub fn is_failing(&self) -> bool {
        self.retry_at.or(self.fold_at).is_some()
    }

    fn has_failed(&self) -> bool {
        self.model.tables().iter().any(Table::has_failed)
    }

    /// Swaps in what is at `path`, unless that is being served.
    fn take<E: From<Error>>(&mut self, path: &Path, accept: Accept<E>) -> Result<bool, E> {
        let saved = Saved::open(path, &self.budget)?;
        let earlier = Some(&*self.model).filter(|_| !self.has_failed());
        let is_served = earlier.is_some_and(|model| match &saved {
            Saved::Checkpoint(new) => model.checkpoint.as_ref() == Some(new.id()),
            Saved::Export(new) => model.version() == new.id(),
        });
        if is_served {
            return Ok(false);
        }
        let model = Arc::new(Model::load(&saved, earlier, &self.budget)?);
        accept(&model)?;
        self.model = model;
        self.server.replace(self.model.clone());
        Ok(true)
    }

    /// Takes the checkpoints from the one that is served, whose rows on disk may be damaged, to the
    /// last before the newest, up to the first bad one.
    fn take_until_fault<E: From<Error>>(&mut self, accept: Accept<E>) {
        let mut listed = Checkpoint::list(&self.path).unwrap_or_default();
        listed.pop();
        let (served, reloads) = (self.model.path(), self.has_failed());
        listed.retain(|own| own.as_path() > served || reloads && own == served);
        for own in listed {
            if self.take(&own, accept).is_err() {
                return;
            }
        }
    }
}

type Accept<'a, E> = &'a mut dyn FnMut(&Arc<Model>) -> Result<(), E>;
