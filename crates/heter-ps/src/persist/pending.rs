//! A save that goes on in the background, and who hears how it ended.

use std::sync::Arc;

use heter_checkpoint::{self as checkpoint, CheckpointId, Saved};
use heter_comm::Group;
use parking_lot::Mutex;

use crate::HeterPs;
use crate::background::Task;
use crate::error::{Error, Result};

/// A save that [`HeterPs::save_in_background`] has started.
///
/// Dropping it stops nothing: the server's next save waits for it, and so does the server's own drop.
#[derive(Clone, Debug)]
pub struct PendingSave(Arc<Flight>);

#[derive(Debug)]
struct Flight {
    task: Task,
    outcome: Arc<Mutex<Outcome>>,
    group: Group,
    /// Held by the one thread that waits with the other ranks.
    turn: Mutex<()>,
}

#[derive(Debug, Default)]
enum Outcome {
    /// The save is running, or has panicked.
    #[default]
    Unknown,
    /// What this rank knows.
    Own(Result<Saved, checkpoint::Error>),
    /// What all ranks have been told.
    Reported(Result<Saved, String>),
}

impl PendingSave {
    pub(super) fn start(
        group: Group,
        save: impl FnOnce() -> Result<Saved, checkpoint::Error> + Send + 'static,
    ) -> Self {
        let outcome = Arc::<Mutex<Outcome>>::default();
        let own = outcome.clone();
        let task = Task::start("heter-ps-save", move || {
            let ended = Outcome::Own(save());
            *own.lock() = ended;
        });
        Self(Arc::new(Flight { task, outcome, group, turn: Mutex::default() }))
    }

    /// Whether this rank has written its part, or failed to.
    pub fn is_done(&self) -> bool {
        self.0.task.has_ended()
    }

    /// Waits for this rank's part, and gives its failure if no call has reported that.
    #[doc(hidden)]
    pub fn unreported_failure(&self) -> Option<String> {
        self.0.task.wait();
        self.0.unreported_failure()
    }

    /// Waits for the checkpoint to be committed. The ranks of a job call it together, or none does.
    ///
    /// # Errors
    /// As [`HeterPs::save_with`]. The folder's last checkpoint is then still whole.
    pub fn wait(&self) -> Result<Saved> {
        let (Flight { task, group, .. }, _turn) = (&*self.0, self.0.turn.lock());
        if let Outcome::Reported(saved) = &*self.0.outcome.lock() {
            return saved.clone().map_err(|reason| Error::EarlierSave { reason });
        }
        // The first rank's work waits for that of the others, so they say first how theirs went.
        // Otherwise it would be blamed for their failure or their silence.
        let failure = (group.position() > 0).then(|| self.unreported_failure()).flatten();
        let others = group.agree("wait for the checkpoint", failure.clone().map_or(Ok(()), Err));
        task.wait();
        let mut outcome = self.0.outcome.lock();
        let own = match std::mem::take(&mut *outcome) {
            Outcome::Own(own) => own,
            _ => Err(checkpoint::Error::Source("the save's thread did not finish".into())),
        };
        let saved = match others {
            Ok(()) => Saved::agreed(group, own),
            Err(_) if failure.is_some() => own,
            Err(error) => Err(error.into()),
        };
        *outcome = Outcome::Reported(saved.as_ref().cloned().map_err(ToString::to_string));
        Ok(saved?)
    }
}

impl Flight {
    fn unreported_failure(&self) -> Option<String> {
        let Outcome::Own(Err(error)) = &*self.outcome.lock() else { return None };
        Some(error.to_string())
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.task.wait();
        if let Some(error) = self.unreported_failure() {
            tracing::error!("a save failed in the background, and nothing waited for it: {error}");
        }
    }
}

/// A server's part in saves and loads, which take turns by its lock.
#[derive(Debug, Default)]
pub(crate) struct Saves {
    /// The checkpoint since which the tables log their changes.
    pub(super) base: Option<CheckpointId>,
    /// The names that the tables had in the last save or load.
    pub(super) names: Vec<String>,
    pub(super) pending: Option<PendingSave>,
    /// Whether a load has replaced rows since that began, so that it can be no base.
    pub(super) is_outdated: bool,
}

impl Saves {
    /// Waits until no save reads the tables.
    pub(crate) fn wait(&self) {
        self.pending.iter().for_each(|pending| pending.0.task.wait());
    }

    /// Waits for the last save of `server`, and gives its failure unless that has been reported.
    pub(super) fn settle(&mut self, server: &HeterPs) -> Result {
        let Some(pending) = self.pending.take() else { return Ok(()) };
        let is_news = !matches!(*pending.0.outcome.lock(), Outcome::Reported(_));
        let saved = pending.wait();
        self.conclude(server, saved.as_ref().ok());
        match saved {
            Err(error) if is_news => Err(Error::EarlierSave { reason: error.to_string() }),
            _ => Ok(()),
        }
    }

    /// Notes what the last save of `server` has committed, if anything.
    pub(super) fn conclude(&mut self, server: &HeterPs, saved: Option<&Saved>) {
        server.tables.locks().iter().for_each(|table| table.write().confirm_save(saved.is_some()));
        if let Some(saved) = saved.filter(|_| !self.is_outdated) {
            self.base = Some(saved.id.clone());
        }
    }
}

impl Drop for Saves {
    fn drop(&mut self) {
        self.wait();
    }
}

impl HeterPs {
    /// Waits for the server's save in the background, if there is one. Every save does this first.
    ///
    /// # Errors
    /// [`Error::EarlierSave`] if that has failed, and nothing has said so.
    pub fn finish_saving(&self) -> Result {
        self.saves.lock().settle(self)
    }
}
