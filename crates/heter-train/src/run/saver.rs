//! The checkpoints of a run.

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
        Ok(Some(Self { context, writer: writer.keep(context.options.keep.unwrap_or(1)) }))
    }

    /// Saves, unless the folder has this very moment. Returns a line that says so.
    pub(super) fn save(
        &mut self,
        learner: &mut Learner,
        search: Option<&Search>,
    ) -> Result<String> {
        let steps = learner.bookmark.steps;
        if !learner.is_saved {
            self.context.record(steps, "saving");
            learner.check()?;
            let mut save = learner.extras()?;
            if let Some(search) = search {
                save = save.metadata(Search::NAME, search)?;
            }
            let unsaved = |error| Error::from(error).at(format_args!("cannot save step {steps}"));
            let saved = learner.ps.save_with(&mut self.writer, &save).map_err(unsaved)?;
            saved.warnings.iter().for_each(|warning| self.context.warn(warning.to_string()));
            learner.is_saved = true;
        }
        Ok(format!("step {steps} is saved in {}", self.writer.folder().display()))
    }
}
