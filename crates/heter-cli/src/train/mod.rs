//! A training run: the loop over batches, then the test.

mod passes;
mod progress;
mod report;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use heter_data::{Batch, Dataset};
use heter_dense::Dense;
use heter_ps::HeterPs;

use self::passes::Passes;
use self::progress::Progress;
pub(crate) use self::report::Report;
use crate::feed::{Feed, Position, Route, Skipped, Span};
use crate::metrics::Metrics;
use crate::network::{DENSE, LINEAR, Network, SCORING_BATCH};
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
}

/// A model in training.
struct Learner {
    network: Network,
    ps: HeterPs,
    dense: Dense,
    position: Position,
    steps: u64,
}

impl Job {
    pub(crate) fn run(&self) -> Result<Report> {
        let mut learner = self.learner()?;
        let (examples_per_s, mut skipped) = self.train(&mut learner)?;
        let mut metrics = Metrics::new();
        if let Some(span) = &self.split.test {
            let skipped_in_test = learner.test(span, &mut metrics)?;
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
            train_examples: learner.position.seen.examples,
            test_examples: metrics.examples(),
            skipped_lines: skipped.iter().map(|skipped| skipped.lines).sum(),
            keys: learner.ps.len(LINEAR)? as u64,
            auc,
            logloss: metrics.log_loss(),
            examples_per_s,
        })
    }

    fn learner(&self) -> Result<Learner> {
        let (settings, slots) = (&self.settings, self.split.train.data.schema().slots());
        let network = Network::new(settings, slots, self.placement.workers()?);
        let builder = self.placement.builder()?.by_passes(self.pass_size.is_some());
        let ps = network.declare(builder, settings)?.build()?;
        let dense = network.dense(settings)?.build()?;
        Ok(Learner { network, ps, dense, position: Position::default(), steps: 0 })
    }

    /// Returns the examples per second, and the lines skipped in the last epoch.
    fn train(&self, learner: &mut Learner) -> Result<(f64, Vec<Skipped>)> {
        let Learner { network, ps, dense, position, steps } = learner;
        let Settings { epochs, batch: size, seed, .. } = self.settings;
        let mut progress = Progress::new(*position, epochs, self.split.cut());
        let span = self.split.train.clone();
        let route = Route { span, shuffle: Some(seed), from: *position, epochs };
        let (mut feed, mut batch) = (Feed::start(route, Arc::default())?, Batch::default());
        let mut passes = self.pass_size.map(|len| Passes::new(ps, network.tables(), size, len));
        while let Some(after) = match &mut passes {
            Some(passes) => passes.next(&mut feed, &mut batch)?,
            None => feed.next(&mut batch, size)?,
        } {
            let mut loss = 0.0;
            if !batch.is_empty() {
                *steps += 1;
                let step = network.step(ps, dense, &batch, batch.len());
                loss = step.with_context(|| format!("step {steps}"))?;
            }
            *position = after;
            progress.advance(batch.len(), loss, after);
        }
        Ok((progress.examples_per_s(), vec![feed.skipped().clone()]))
    }
}

impl Learner {
    fn test(&mut self, span: &Span, metrics: &mut Metrics) -> Result<Skipped> {
        let mut feed = Feed::start(Route::once(span.clone()), Arc::default())?;
        let (dense, mut batch) = (self.dense.gather(DENSE)?, Batch::default());
        while feed.next(&mut batch, SCORING_BATCH)?.is_some() {
            let logits = self
                .network
                .score(&batch, dense, |table, keys, out| Ok(self.ps.lookup(table, keys, out)?))?;
            logits
                .iter()
                .zip(batch.labels())
                .for_each(|(&logit, &label)| metrics.add(logit, label));
        }
        Ok(feed.skipped().clone())
    }
}
