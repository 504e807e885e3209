//! The checkpoints of a run.

use heter_ps::PendingSave;
use heter_ps::checkpoint::{Checkpoint, Writer};

use super::context::Context;
use super::learner::Learner;
use super::origin::Origin;
use super::search::Search;
use crate::error::{Error, Result, require};

/// Holds a run's folder against other writers, and saves into it.
pub(super) struct Saver<'a> {
    context: Context<'a>,
    writer: Writer,
    /// The save in the background, and its step.
    pending: Option<(PendingSave, u64)>,
}

impl<'a> Saver<'a> {
    /// `None` without a folder.
    pub(super) fn new(context: Context<'a>, origin: Option<&Origin>) -> Result<Option<Self>> {
        let Some(out) = &context.options.out else { return Ok(None) };
        let writer = Writer::lock_among(out, &context.ranks().group)?;
        let resumed = origin.filter(|origin| origin.bookmark.is_some());
        require!(
            Checkpoint::list(out)?.pop().as_deref() == resumed.map(|run| run.checkpoint.path()),
            "{}: another run has saved here since this one started",
            out.display()
        );
        // All that the folder holds is this run's, whose trials are models of their own.
        let writer = writer.overwrite(context.sets.valid.is_some());
        Ok(Some(Self {
            context,
            writer: writer.keep(context.options.keep.unwrap_or(1)),
            pending: None,
        }))
    }

    /// Starts a save that goes on beside the steps, unless the last one has this very moment.
    pub(super) fn begin(&mut self, learner: &mut Learner, search: Option<&Search>) -> Result {
        if learner.is_saved {
            return Ok(());
        }
        let steps = learner.bookmark.steps;
        self.context.record(steps, "saving");
        self.finish()?;
        learner.check()?;
        let mut save = learner.extras()?.delta(self.context.options.delta);
        if let Some(search) = search {
            save = save.metadata(Search::NAME, search)?;
        }
        let pending =
            learner.ps.save_in_background(&mut self.writer, save).map_err(unsaved(steps))?;
        (self.pending, learner.is_saved) = (Some((pending, steps)), true);
        Ok(())
    }

    /// As [`Self::begin`], and waits for the save. Returns a line that says so.
    pub(super) fn save(
        &mut self,
        learner: &mut Learner,
        search: Option<&Search>,
    ) -> Result<String> {
        self.begin(learner, search)?;
        self.finish()?;
        Ok(format!(
            "step {} is saved in {}",
            learner.bookmark.steps,
            self.writer.folder().display()
        ))
    }

    fn finish(&mut self) -> Result {
        let Some((pending, steps)) = self.pending.take() else { return Ok(()) };
        let saved = pending.wait().map_err(unsaved(steps))?;
        saved.warnings.iter().for_each(|warning| self.context.warn(warning.to_string()));
        Ok(())
    }
}

fn unsaved(step: u64) -> impl Fn(heter_ps::Error) -> Error {
    move |error| Error::from(error).at(format_args!("cannot save step {step}"))
}
