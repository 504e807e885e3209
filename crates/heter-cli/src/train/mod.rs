//! A training run: the loop over batches, then the test.

mod origin;
mod passes;
mod progress;
mod report;
mod saver;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail, ensure};
use heter_data::{Batch, Dataset};
use heter_dense::Dense;
use heter_ps::{HeterPs, Load};

use self::origin::Bookmark;
pub(crate) use self::origin::Origin;
use self::passes::Passes;
use self::progress::Progress;
pub(crate) use self::report::Report;
pub(crate) use self::saver::SaveFlags;
use self::saver::Saver;
use crate::card::Card;
use crate::feed::{Feed, Route, Skipped, Span};
use crate::metrics::Metrics;
use crate::network::{DENSE, LINEAR, Network};
use crate::output::note;
use crate::placement::Placement;
use crate::settings::Settings;

/// The examples to train on, and those to test on.
#[derive(Clone)]
pub(crate) struct Split {
    pub(crate) train: Span,
    pub(crate) test: Option<Span>,
}

impl Split {
    /// Tests on the last `share` of `data`, which it counts first.
    pub(crate) fn holdout(data: Dataset, share: f64) -> Result<Self> {
        let examples = data.count()?;
        let cut = examples - (examples as f64 * share).round() as u64;
        ensure!(
            0 < cut && cut < examples,
            "--holdout {share} of {examples} examples leaves none to {} on",
            if cut == 0 { "train" } else { "test" }
        );
        let test = Some(Span { data: data.clone(), examples: cut..u64::MAX });
        Ok(Self { train: Span { data, examples: 0..cut }, test })
    }

    /// The number of training examples, if they were counted for a holdout.
    fn cut(&self) -> Option<u64> {
        Some(self.train.examples.end).filter(|&end| end < u64::MAX)
    }
}

/// Everything that a run is asked to do.
pub(crate) struct Job {
    pub(crate) settings: Settings,
    pub(crate) split: Split,
    pub(crate) placement: Placement,
    pub(crate) pass_size: Option<usize>,
    pub(crate) saving: SaveFlags,
}

/// A model in training.
struct Learner {
    network: Network,
    ps: Arc<HeterPs>,
    dense: Dense,
    bookmark: Bookmark,
}

impl Job {
    /// Trains from `origin` on, or from nothing, and then tests.
    pub(crate) fn run(&self, origin: Option<Origin>) -> Result<Report> {
        origin.iter().try_for_each(|origin| origin.check(&self.settings, &self.split))?;
        let schema = self.split.train.data.schema().clone();
        let card = Card { settings: self.settings.clone(), schema };
        let mut saver = Saver::new(&self.saving, origin.as_ref(), card)?;
        let (mut learner, stop) = (self.learner(origin)?, Arc::default());
        let (examples_per_s, skipped) = self.train(&mut learner, saver.as_mut(), &stop)?;

        let (mut metrics, mut skipped) = (Metrics::new(), vec![skipped]);
        if let Some(span) = &self.split.test {
            let skipped_in_test = learner.test(span.clone(), &stop, &mut metrics)?;
            // Reading a holdout passes over the training lines again.
            if self.split.cut().is_some() {
                skipped.clear();
            }
            skipped.push(skipped_in_test);
        }
        skipped.iter().for_each(Skipped::report);
        let auc = metrics.auc();
        if metrics.examples() > 0 && auc.is_none() {
            note("warning: the test set has only one class, so it has no AUC");
        }
        Ok(Report {
            model: self.settings.model,
            train_examples: learner.bookmark.position.seen.examples,
            test_examples: metrics.examples(),
            skipped_lines: skipped.iter().map(|skipped| skipped.lines).sum(),
            keys: learner.ps.len(LINEAR)? as u64,
            auc,
            logloss: metrics.log_loss(),
            examples_per_s,
        })
    }

    /// It takes `origin` for good, since a checkpoint that is held open is never pruned.
    fn learner(&self, origin: Option<Origin>) -> Result<Learner> {
        let (settings, slots) = (&self.settings, self.split.train.data.schema().slots());
        let network = Network::new(settings, slots, self.placement.workers()?);
        let builder = self.placement.builder()?.by_passes(self.pass_size.is_some());
        let ps = Arc::new(network.declare(builder, settings)?.build()?);
        let mut dense = network.dense(settings)?.build()?;
        let mut bookmark = Bookmark { cut: self.split.cut(), ..Bookmark::default() };
        if let Some(Origin { checkpoint, bookmark: saved, .. }) = origin {
            ps.load_with(&checkpoint, &Load::new().keep_hyperparameters(true))?;
            dense.restore(&checkpoint.tensors()?)?;
            bookmark = saved.unwrap_or(Bookmark { inherited: true, ..bookmark });
            let path = checkpoint.path().display();
            match saved {
                Some(Bookmark { steps, .. }) => note(format_args!("resuming {path}, step {steps}")),
                None => note(format_args!("starting from {path}")),
            }
        }
        Ok(Learner { network, ps, dense, bookmark })
    }

    /// Returns the examples per second, and the lines skipped in the last epoch. A signal sets
    /// `stop`, and makes it save and fail.
    fn train(
        &self,
        learner: &mut Learner,
        mut saver: Option<&mut Saver>,
        stop: &Arc<AtomicBool>,
    ) -> Result<(f64, Skipped)> {
        let Settings { epochs, batch: size, seed, .. } = self.settings;
        let from = learner.bookmark.position;
        let route = Route { span: self.split.train.clone(), shuffle: Some(seed), from, epochs };
        let (mut feed, mut batch) = (Feed::start(route, stop.clone())?, Batch::default());
        saver.iter().try_for_each(|saver| saver.catch_signals(stop))?;
        let mut progress = Progress::new(from, epochs, self.split.cut());
        let (ps, tables) = (learner.ps.clone(), learner.network.tables());
        let mut passes = self.pass_size.map(|len| Passes::new(&ps, tables, size, len));
        while !stop.load(Ordering::Relaxed)
            && let Some(after) = match &mut passes {
                Some(passes) => passes.next(&mut feed, &mut batch)?,
                None => feed.next(&mut batch, size)?,
            }
        {
            let loss = if batch.is_empty() { 0.0 } else { learner.step(&batch)? };
            learner.bookmark.position = after;
            progress.advance(batch.len(), loss, after);
            if let Some(saver) = saver.as_mut().filter(|saver| saver.is_due(learner.bookmark.steps))
            {
                saver.save(learner)?;
            }
        }
        passes.iter_mut().try_for_each(Passes::end)?;
        let examples_per_s = progress.examples_per_s();
        if let Some(saver) = saver {
            let saved = saver.save(learner)?;
            if learner.bookmark.position.epoch < epochs {
                bail!("stopped by a signal; {saved}, and --resume continues from there");
            }
            progress.note(saved);
        }
        Ok((examples_per_s, feed.skipped().clone()))
    }
}

impl Learner {
    /// Returns the sum of the batch's losses.
    fn step(&mut self, batch: &Batch) -> Result<f64> {
        self.bookmark.steps += 1;
        let loss = self.network.step(&self.ps, &mut self.dense, batch, batch.len());
        loss.with_context(|| format!("step {}", self.bookmark.steps))
    }

    fn test(
        &mut self,
        span: Span,
        stop: &Arc<AtomicBool>,
        metrics: &mut Metrics,
    ) -> Result<Skipped> {
        let lookup =
            |table: &str, keys: &[u64], out: &mut [f32]| Ok(self.ps.lookup(table, keys, out)?);
        let add = |logits: &[f32], labels: &[f32]| {
            logits.iter().zip(labels).for_each(|(&logit, &label)| metrics.add(logit, label));
            Ok(())
        };
        let skipped = self.network.score(span, stop, self.dense.gather(DENSE)?, lookup, add)?;
        ensure!(!stop.load(Ordering::Relaxed), "stopped by a signal; --resume repeats the test");
        Ok(skipped)
    }
}
