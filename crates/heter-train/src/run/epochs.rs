//! The loop over one model's steps, with its validation and saves.

use super::context::Context;
use super::learner::Learner;
use super::passes::Passes;
use super::saver::Saver;
use super::search::{DIVERGED, Goal, Search};
use super::start::Start;
use super::steps::{Schedule, Steps};
use crate::error::{Error, Result};
use crate::event::{Event, Losses};
use crate::feed::{Reading, StepBatch};
use crate::loss::Tally;
use crate::settings::Recipe;
use crate::skipped::Skipped;

/// What a run carries from one model to the next.
pub(super) struct Progress<'a> {
    pub(super) context: Context<'a>,
    pub(super) saver: Option<Saver<'a>>,
    pub(super) search: Option<Search>,
    pub(super) effort: Effort,
}

/// What this process has done, over all models.
#[derive(Default)]
pub(super) struct Effort {
    pub(super) examples: u64,
    pub(super) steps: u64,
    /// The bytes that this rank has sent in those steps: to its own node, and to others.
    pub(super) sent: [u64; 2],
    /// The bad lines of the last epoch, and of the last validation.
    pub(super) skipped: Vec<Skipped>,
    pub(super) skipped_in_validation: Vec<Skipped>,
}

impl Progress<'_> {
    /// Trains a model as far as is of use. Returns the next to train, unless it is the result.
    pub(super) fn train(&mut self, (learner, readings): &mut Start) -> Result<Option<Goal>> {
        let (aimed, recipe) = (self.goal(learner), learner.network.card.settings.clone());
        match (self.take_steps(learner, std::mem::take(readings)), &mut self.search) {
            (Err(error), Some(search)) if error.is_diverged() && !aimed.is_final => {
                search.record(&recipe, DIVERGED);
                self.context.note(format!("--lr {} --l2 {}: {error}", recipe.lr, recipe.l2));
                self.tell_trial(&recipe);
                return Ok(Some(self.goal(learner)));
            }
            (outcome, _) => outcome?,
        }
        let goal = self.goal(learner);
        if goal.is_final && learner.leads_to(&goal) {
            learner.network.card.settings = goal.recipe;
            if !learner.is_saved {
                learner.check()?;
                learner.expire()?;
            }
            return Ok(None);
        }
        if goal.is_final {
            let rows = if goal.refits { "with the validation examples" } else { "the best again" };
            self.context.note(format!("training {rows}: {}", goal.recipe.chosen_flags()));
        }
        Ok(Some(goal))
    }

    /// Saves, if the run has a folder, and returns a line that says so.
    pub(super) fn save(&mut self, learner: &mut Learner) -> Result<Option<String>> {
        self.saver.as_mut().map(|saver| saver.save(learner, self.search.as_ref())).transpose()
    }

    fn goal(&self, learner: &Learner) -> Goal {
        let recipe = learner.network.card.settings.clone();
        self.search.as_ref().map_or(Goal { recipe, refits: false, is_final: true }, Search::goal)
    }

    /// Steps until the model has reached the goal, or the goal has become another model.
    fn take_steps(&mut self, learner: &mut Learner, readings: Vec<Reading>) -> Result {
        let (context, recipe) = (self.context, learner.network.card.settings.clone());
        let (Context { options, sets, tell }, ranks) = (context, context.ranks());
        let (mut goal, from) = (self.goal(learner), learner.bookmark.position);
        let most = self.search.as_ref().filter(|_| !goal.is_final).map(|search| search.base.epochs);
        let epochs = most.unwrap_or(goal.recipe.epochs);
        // Admission counts a key each time that a push names it.
        let joins_rows = recipe.admit_after.is_none_or(|count| count == 1);
        let (batch, shuffle, parts) = (recipe.batch, Some(recipe.seed), &learner.parts);
        let tapers = learner.network.card.profile.is_some();
        let schedule = Schedule { batch, shuffle, epochs, from, parts, joins_rows, tapers };
        let examples = if learner.bookmark.refits { &sets.refit } else { &sets.train };
        let mut source = Steps::start(ranks, examples, readings, &schedule, &options.stop)?;
        tell(Event::Started);
        let (ps, tables) = (learner.ps.clone(), learner.network.tables());
        let mut passes = options.pass_size.map(|len| Passes::new(&ps, tables, batch, len));
        let (mut batch, mut tally, mut stops) = (StepBatch::default(), Tally::default(), false);
        // A run of short trials would otherwise never save.
        let mut is_due = options.save_every.is_some() && self.effort.steps > 0;
        loop {
            if let Some(epoch @ 1..) = learner.whole_epochs() {
                let training = std::mem::take(&mut tally).losses(recipe.loss);
                let validates =
                    !goal.is_final && learner.leads_to(&goal) && epoch == goal.recipe.epochs;
                let validation = if validates { self.validate(learner)? } else { None };
                if training.or(validation).is_some() {
                    tell(Event::Epoch { epoch, epochs, training, validation });
                }
                if validation.is_some() {
                    self.tell_trial(&recipe);
                }
                (goal, stops) = (self.goal(learner), stops || validates && validation.is_none());
            }
            let has_arrived = goal.is_final && learner.whole_epochs() == Some(goal.recipe.epochs);
            if has_arrived || !learner.leads_to(&goal) {
                self.effort.skipped = source.skipped()?;
                return passes.iter_mut().try_for_each(Passes::end);
            }
            if stops {
                break;
            }
            if let Some(saver) = self.saver.as_mut().filter(|_| is_due) {
                saver.begin(learner, self.search.as_ref())?;
            }
            context.record(learner.bookmark.steps, "reading data");
            let before = ranks.group.traffic();
            let next = match &mut passes {
                Some(passes) => passes.next(&mut source, &mut batch)?,
                None => source.next(&mut batch)?,
            };
            let Some(step) = next else { break };
            let own;
            let fetches = options.hardware.has_budget() && passes.is_none();
            let next = fetches.then(|| source.coming_keys());
            (own, stops) = learner.step(&mut batch, &step, next.as_deref())?;
            tally.merge(own);
            is_due = options
                .save_every
                .is_some_and(|every| learner.bookmark.steps.is_multiple_of(every));

            let (after, effort, at) = (ranks.group.traffic(), &mut self.effort, step.position);
            effort.examples += step.examples as u64;
            effort.steps += u64::from(step.examples > 0);
            effort.sent[0] += after.inner_bytes - before.inner_bytes;
            effort.sent[1] += after.inter_bytes - before.inter_bytes;
            if let Some(losses) = tally.losses(recipe.loss).filter(|_| at.examples > 0) {
                let counted = sets.cut().filter(|_| !learner.bookmark.refits);
                let total = (at.epoch > 0).then_some(at.seen.examples).or(counted);
                tell(Event::Step {
                    epoch: at.epoch + 1,
                    done: at.examples,
                    total,
                    loss: losses.model,
                });
            }
        }
        passes.iter_mut().try_for_each(Passes::end)?;
        let saved = self.save(learner)?.map(|saved| saved + ", and --resume continues from there");
        ranks.agree("stopping", Err(Error::Stopped(saved.unwrap_or("nothing is saved".into()))))
    }

    /// Adds the loss on the validation examples to the search, unless a rank is asked to stop.
    fn validate(&mut self, learner: &mut Learner) -> Result<Option<Losses>> {
        let (Some(search), Some(examples)) = (&mut self.search, &self.context.sets.valid) else {
            return Ok(None);
        };
        learner.check()?;
        let Some(measured) = learner.measure(examples, "validating")? else { return Ok(None) };
        let weightless = || Error::Refused("no validation example has a weight above 0".into());
        let losses = measured.quality.losses().ok_or_else(weightless)?;
        search.record(&learner.network.card.settings, losses.model);
        (learner.is_saved, self.effort.skipped_in_validation) = (false, measured.skipped);
        Ok(Some(losses))
    }

    /// Tells of the trial of `recipe`, if it is one of several and has just ended.
    fn tell_trial(&self, recipe: &Recipe) {
        let search = self.search.as_ref().filter(|search| search.tunes.is_some());
        if let Some((epochs, loss)) = search.and_then(|search| search.outcome(recipe)) {
            let flags = Recipe { epochs, ..recipe.clone() }.chosen_flags();
            (self.context.tell)(Event::Trial { flags, loss: (loss != DIVERGED).then_some(loss) });
        }
    }
}
