//! A model in training: this rank's share of it, its steps and its measurement.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use heter_dense::Dense;
use heter_ps::{HeterPs, Load, Save};

use super::context::Context;
use super::origin::{Bookmark, Origin};
use super::search::Goal;
use super::steps::{Schedule, Step, Steps};
use crate::card::Card;
use crate::error::{Error, Result};
use crate::feed::{Position, StepBatch};
use crate::loss::Tally;
use crate::metrics::{Metrics, Quality};
use crate::network::{DENSE, Network};
use crate::skipped::Skipped;
use crate::split::Examples;

/// Examples that a rank scores at once.
const SCORING_BATCH: usize = 1024;

pub(super) struct Learner<'a> {
    context: Context<'a>,
    pub(super) network: Network,
    pub(super) ps: Arc<HeterPs>,
    pub(super) dense: Dense,
    /// What `dense` holds between steps.
    pub(super) dense_bytes: usize,
    pub(super) bookmark: Bookmark,
    /// The position in each part, if the data is in parts. Only this rank's own are kept current.
    pub(super) parts: Vec<Position>,
    /// Whether the newest checkpoint holds this very moment.
    pub(super) is_saved: bool,
    /// This rank's share of the last step that had examples.
    last: StepBatch,
}

/// How a model does on some examples.
#[derive(Default)]
pub(super) struct Measurement {
    pub(super) examples: u64,
    pub(super) quality: Quality,
    pub(super) skipped: Vec<Skipped>,
}

impl<'a> Learner<'a> {
    /// It takes `origin` for good, since a checkpoint that is held open is never pruned.
    pub(super) fn new(context: Context<'a>, card: Card, origin: Option<Origin>) -> Result<Self> {
        let Context { options, sets, .. } = context;
        context.record(0, "loading");
        let (ranks, hardware) =
            (&options.ranks, options.hardware.share_of(&options.ranks.group.inner()));
        let network = Network::new(card, hardware.workers()?);
        let builder =
            network.declare(&hardware, options.delta)?.by_passes(options.pass_size.is_some());
        let (group, detour) = hardware.connect(&ranks.group);
        detour.into_iter().for_each(|line| context.warn(line));
        let builder = builder.group(group).placement(ranks.placement);
        let ps = Arc::new(builder.build()?);
        let mut dense =
            network.dense()?.group(ranks.group.clone()).strategy(options.sharding).build()?;
        let (mut saved, mut parts) = (None, Vec::new());
        if let Some(origin) = origin {
            let load = Load::new().keep_hyperparameters(true).evict_to_limit(true);
            ps.load_with(&origin.checkpoint, &load)?;
            dense.restore(&origin.checkpoint.tensors()?)?;
            (saved, parts) = (origin.bookmark, origin.parts);
            if saved.is_none() {
                ps.advance_days(1);
            }
        }
        parts.resize(sets.train.parts, Position::default());
        let bookmark = saved.unwrap_or(Bookmark { cut: sets.cut(), ..Bookmark::default() });
        let (is_saved, last) = (saved.is_some(), StepBatch::default());
        let dense_bytes = dense.memory().total();
        Ok(Self { context, network, ps, dense, dense_bytes, bookmark, parts, is_saved, last })
    }

    /// The epochs that it has done, unless it is in the middle of one.
    pub(super) fn whole_epochs(&self) -> Option<u64> {
        let Position { epoch, examples, .. } = self.bookmark.position;
        (examples == 0).then_some(epoch)
    }

    /// Whether it is the model of `goal`, or one on the way there.
    pub(super) fn leads_to(&self, Goal { recipe, refits, .. }: &Goal) -> bool {
        let (own, position) = (&self.network.card.settings, self.bookmark.position);
        (own.lr, own.l2, self.bookmark.refits) == (recipe.lr, recipe.l2, *refits)
            && (position.epoch, position.examples) <= (recipe.epochs, 0)
    }

    /// Takes `step`, of which `batch` is this rank's share, and leaves a spare buffer in its place.
    /// The rows of the `next` keys are fetched meanwhile.
    /// Returns the step's sums over all ranks, and whether any has been asked to stop.
    pub(super) fn step(
        &mut self,
        batch: &mut StepBatch,
        step: &Step,
        next: Option<&[u64]>,
    ) -> Result<(Tally, bool)> {
        let mut own = Tally::default();
        self.is_saved = false;
        if step.examples > 0 {
            self.bookmark.steps += 1;
            self.context.record(self.bookmark.steps, "training");
            let cost = self.network.step(&self.ps, &mut self.dense, batch, next);
            own.cost = cost.map_err(|error| self.at_step(error))?;
            batch.labels.iter().zip(&batch.weights).for_each(|(&y, &w)| own.add(y, w, 0.0));
            std::mem::swap(batch, &mut self.last);
        }
        self.bookmark.position = step.position;
        step.parts.iter().for_each(|&(part, position)| self.parts[part] = position);
        let stops = self.context.options.stop.load(Ordering::Relaxed).into();
        let mut sums = [own.weight, own.labels, own.squares, own.cost, stops];
        self.context.ranks().sum("the end of the step", &mut sums)?;
        let [weight, labels, squares, cost, stops] = sums;
        if !cost.is_finite() {
            return Err(self.at_step(Error::Diverged("the loss is not finite".into())));
        }
        Ok((Tally { weight, labels, squares, cost }, stops > 0.0))
    }

    fn at_step(&self, error: Error) -> Error {
        error.at(format_args!("step {}", self.bookmark.steps))
    }

    /// Fails if the last step has ruined the model, which only the next would show. A collective.
    pub(super) fn check(&mut self) -> Result {
        let Self { network, ps, dense, last, .. } = self;
        let lookup = |table: &str, keys: &[u64], out: &mut [f32]| Ok(ps.lookup(table, keys, out)?);
        let mut scores = Vec::new();
        network.score(last, dense.gather(DENSE)?, lookup, &mut scores)?;
        let is_wild = scores.iter().any(|&score| network.is_wild(score));
        if self.context.ranks().any("checking the model", is_wild)? {
            return Err(self.at_step(Error::Diverged("a score is huge or not finite".into())));
        }
        Ok(())
    }

    /// Removes the rows that have expired.
    pub(super) fn expire(&self) -> Result {
        let expires = self.network.card.settings.expire_days.is_some();
        let mut tables = self.network.tables().iter().filter(|_| expires);
        Ok(tables.try_for_each(|table| self.ps.shrink(table).map(drop))?)
    }

    /// All that a checkpoint holds of it beside the tables. A collective.
    pub(super) fn extras(&mut self) -> Result<Save> {
        let save = Save::new()
            .tensors(self.dense.tensors()?)
            .metadata(Card::NAME, &self.network.card)?
            .metadata(Bookmark::NAME, &self.bookmark)?;
        if self.parts.is_empty() {
            return Ok(save);
        }
        let (rank, size) = (self.context.ranks().rank(), self.context.ranks().size());
        let own: Vec<_> = self.parts.iter().copied().skip(rank).step_by(size).collect();
        let all = self.context.ranks().gather("the positions", &own)?;
        let parts = (0..self.parts.len()).map(|part| all[part % size][part / size]);
        Ok(save.metadata(Bookmark::PARTS, &Vec::from_iter(parts))?)
    }

    /// Scores `examples`, unless a rank is asked to stop meanwhile. A collective.
    pub(super) fn measure(
        &mut self,
        examples: &Examples,
        activity: &'static str,
    ) -> Result<Option<Measurement>> {
        let Self { context, network, ps, dense, bookmark, .. } = self;
        let (ranks, stop) = (context.ranks(), &context.options.stop);
        context.record(bookmark.steps, activity);
        let (batch, from) = (SCORING_BATCH * ranks.size(), Position::default());
        let schedule = Schedule {
            batch,
            shuffle: None,
            epochs: 1,
            from,
            parts: &[],
            joins_rows: true,
            tapers: false,
        };
        let mut source = Steps::start(ranks, examples, Vec::new(), &schedule, stop)?;
        let (dense, mut batch, mut scores) =
            (dense.gather(DENSE)?, StepBatch::default(), Vec::new());
        let lookup = |table: &str, keys: &[u64], out: &mut [f32]| Ok(ps.lookup(table, keys, out)?);
        let (mut metrics, mut is_finite) = (Metrics::new(network.card.objective()), true);
        loop {
            let is_over = source.next(&mut batch)?.is_none();
            if ranks.any(activity, stop.load(Ordering::Relaxed))? {
                return Ok(None);
            }
            if is_over {
                break;
            }
            network.score(&batch, dense, lookup, &mut scores)?;
            is_finite &= scores.iter().all(|score| score.is_finite());
            let own = Vec::from_iter(
                (0..batch.len()).flat_map(|at| [scores[at], batch.labels[at], batch.weights[at]]),
            );
            let all = ranks.group.gather("the scores", &[0], &own)?.concat();
            all.chunks_exact(3).for_each(|one| metrics.add(one[0], one[1], one[2]));
        }
        if ranks.any(activity, !is_finite)? {
            return Err(Error::Diverged("a prediction is not finite".into()));
        }
        let own = (metrics.examples, metrics.quality());
        let (examples, quality) = ranks.gather("the quality", &own)?.swap_remove(0);
        Ok(Some(Measurement { examples, quality, skipped: source.skipped()? }))
    }
}
