//! A model in training: this rank's share of it, its steps and its test.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use heter_dense::Dense;
use heter_ps::{HeterPs, Load};

use super::source::{Schedule, Source, Step};
use super::{Bookmark, Examples, Job, Origin};
use crate::cluster::{Ranks, Stopped};
use crate::feed::{Batch, Position};
use crate::input::Skipped;
use crate::metrics::Metrics;
use crate::network::{DENSE, Network, SCORING_BATCH};
use crate::output::note;

pub(super) struct Learner {
    pub(super) ranks: Ranks,
    pub(super) network: Network,
    pub(super) ps: Arc<HeterPs>,
    pub(super) dense: Dense,
    pub(super) bookmark: Bookmark,
    /// The position in each part, if the data is in parts. Only this rank's own are kept current.
    pub(super) parts: Vec<Position>,
}

impl Learner {
    /// It takes `origin` for good, since a checkpoint that is held open is never pruned.
    pub(super) fn new(job: &Job, origin: Option<Origin>) -> Result<Self> {
        let Job { settings, split, placement, ranks, .. } = job;
        ranks.record(0, "loading");
        let network = Network::new(settings, split.schema.slots(), placement.workers()?);
        let builder = placement.builder()?.by_passes(job.pass_size.is_some());
        let builder = builder.group(ranks.group.clone()).placement(ranks.placement);
        let ps = Arc::new(network.declare(builder, settings)?.build()?);
        let dense = network.dense(settings)?.group(ranks.group.clone());
        let mut dense = dense.strategy(job.sharding).build()?;
        let mut bookmark = Bookmark { cut: split.cut, ..Bookmark::default() };
        let mut parts = Vec::new();
        if let Some(Origin { checkpoint, bookmark: saved, parts: saved_parts, .. }) = origin {
            ps.load_with(&checkpoint, &Load::new().keep_hyperparameters(true))?;
            dense.restore(&checkpoint.tensors()?)?;
            (bookmark, parts) = (saved.unwrap_or(bookmark), saved_parts);
            let path = checkpoint.path().display();
            match saved {
                Some(Bookmark { steps, .. }) => note(format_args!("resuming {path}, step {steps}")),
                None => note(format_args!("starting from {path}")),
            }
        }
        parts.resize(split.count_parts(), Position::default());
        Ok(Self { ranks: ranks.clone(), network, ps, dense, bookmark, parts })
    }

    /// Takes `step`, of which `batch` is this rank's share. Returns the sum of its losses on all
    /// ranks, and whether any of them has been asked to `stop`.
    pub(super) fn step(
        &mut self,
        batch: &Batch,
        step: &Step,
        stop: &AtomicBool,
    ) -> Result<(f64, bool)> {
        let mut loss = 0.0;
        if step.examples > 0 {
            self.bookmark.steps += 1;
            self.ranks.record(self.bookmark.steps, "training");
            let own = self.network.step(&self.ps, &mut self.dense, batch, step.examples);
            loss = own.with_context(|| format!("step {}", self.bookmark.steps))?;
        }
        self.bookmark.position = step.position;
        step.parts.iter().for_each(|&(part, position)| self.parts[part] = position);
        let mut sums = [loss, stop.load(Ordering::Relaxed).into()];
        self.ranks.sum("the end of the step", &mut sums)?;
        Ok((sums[0], sums[1] > 0.0))
    }

    /// The position in each part, from the rank that reads it. A collective.
    pub(super) fn all_parts(&self) -> Result<Vec<Position>> {
        let (rank, size) = (self.ranks.rank(), self.ranks.size());
        let own: Vec<_> = self.parts.iter().copied().skip(rank).step_by(size).collect();
        let all = self.ranks.gather("the positions", &own)?;
        let position = |part: usize| all[part % size].get(part / size).copied();
        (0..self.parts.len()).map(position).collect::<Option<_>>().context("a part has no reader")
    }

    /// Scores `examples` into the first rank's `metrics`. Returns the lines that were skipped.
    pub(super) fn test(
        &mut self,
        examples: &Examples,
        stop: &Arc<AtomicBool>,
        metrics: &mut Metrics,
    ) -> Result<Vec<Skipped>> {
        let Self { ranks, network, ps, dense, bookmark, .. } = self;
        ranks.record(bookmark.steps, "testing");
        let (batch, from) = (SCORING_BATCH * ranks.size(), Position::default());
        let schedule = Schedule { batch, shuffle: None, epochs: 1, from, parts: &[] };
        let mut source = Source::start(ranks, examples, &schedule, stop)?;
        let (dense, mut batch, mut scores) = (dense.gather(DENSE)?, Batch::default(), Vec::new());
        let lookup = |table: &str, keys: &[u64], out: &mut [f32]| Ok(ps.lookup(table, keys, out)?);
        loop {
            let is_over = source.next(&mut batch)?.is_none();
            let stopped =
                stop.load(Ordering::Relaxed).then(|| Stopped("--resume repeats the test".into()));
            ranks.agree("the test", stopped.map_or(Ok(()), |stopped| Err(stopped.into())))?;
            if is_over {
                return source.skipped();
            }
            network.score(&batch, dense, lookup, &mut scores)?;
            scores.extend(&batch.labels);
            for scores in ranks.group.gather("the scores", &[0], &scores)? {
                let (logits, labels) = scores.split_at(scores.len() / 2);
                logits.iter().zip(labels).for_each(|(&logit, &label)| metrics.add(logit, label));
            }
        }
    }
}
