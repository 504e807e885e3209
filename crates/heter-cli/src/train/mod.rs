//! A training run: the loop over batches, then the test.

mod learner;
mod origin;
mod passes;
mod progress;
mod report;
mod saver;
mod source;
mod split;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use heter_comm::Traffic;
use heter_dense::Strategy;

use self::learner::Learner;
pub(crate) use self::origin::{Bookmark, Origin};
use self::passes::Passes;
use self::progress::Progress;
use self::report::RankReport;
pub(crate) use self::report::Report;
pub(crate) use self::saver::SaveFlags;
use self::saver::Saver;
use self::source::{Schedule, Source};
pub(crate) use self::split::{Examples, Split, count_parts};
use crate::card::Card;
use crate::cluster::{Ranks, Stopped};
use crate::feed::Batch;
use crate::input::Skipped;
use crate::metrics::Metrics;
use crate::network::LINEAR;
use crate::output::note;
use crate::placement::Placement;
use crate::settings::Settings;

/// Everything that a run is asked to do.
pub(crate) struct Job {
    pub(crate) settings: Settings,
    pub(crate) split: Split,
    pub(crate) placement: Placement,
    pub(crate) pass_size: Option<usize>,
    pub(crate) saving: SaveFlags,
    pub(crate) sharding: Strategy,
    pub(crate) ranks: Ranks,
}

/// What the training loop has measured.
#[derive(Default)]
struct Trained {
    examples_per_s: f64,
    /// The lines skipped in the last epoch.
    skipped: Vec<Skipped>,
    steps: u64,
    /// The bytes that this rank has sent in those steps: to its own node, and to others.
    sent: [u64; 2],
}

impl Job {
    /// Trains from `origin` on, or from nothing, and then tests. Only the first rank's report has
    /// the test's result.
    pub(crate) fn run(&self, origin: Option<Origin>) -> Result<Report> {
        let checked =
            origin.iter().try_for_each(|origin| origin.check(&self.settings, &self.split));
        self.ranks.agree("resuming", checked)?;
        let same = self.ranks.group.check_same("the command", &self.describe(origin.as_ref()));
        self.ranks.agree("comparing the commands", same.map_err(Into::into))?;
        let card = Card { settings: self.settings.clone(), schema: self.split.schema.clone() };
        let saver = Saver::new(&self.saving, origin.as_ref(), card, &self.ranks);
        let mut saver = self.ranks.agree("locking the folder", saver)?;
        let (mut learner, stop) = (Learner::new(self, origin)?, Arc::default());
        let mut trained = self.train(&mut learner, saver.as_mut(), &stop)?;
        let ranks = self.costs(&learner, &trained)?;

        let (mut metrics, skipped) = (Metrics::new(), &mut trained.skipped);
        if let Some(examples) = &self.split.test {
            let skipped_in_test = learner.test(examples, &stop, &mut metrics)?;
            // Reading a holdout passes over the training lines again.
            if self.split.cut.is_some() {
                skipped.clear();
            }
            skipped.extend(skipped_in_test);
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
            keys: learner.ps.global_len(LINEAR)? as u64,
            auc,
            logloss: metrics.log_loss(),
            examples_per_s: trained.examples_per_s,
            ranks,
        })
    }

    /// What all ranks must have in common, a line each.
    fn describe(&self, origin: Option<&Origin>) -> String {
        let Self { settings, split, pass_size, saving, ranks, .. } = self;
        let (cut, parts, tests) = (split.cut, split.count_parts(), split.test.is_some());
        let (saves, every) = (saving.out.is_some(), saving.save_every);
        let from = origin.map(|origin| origin.checkpoint.id());
        format!(
            "{settings:#?}\n{}\ntraining examples: {cut:?}\nparts: {parts}\ntests: {tests}\n\
             --pass-size {pass_size:?}\nsaves: {saves}\n--save-every {every:?}\n\
             --sharding {}\n{:?} tables\n{}\nstarts from {from:?}",
            split.schema,
            self.sharding,
            ranks.placement,
            ranks.group.topology(),
        )
    }

    /// A signal sets `stop`, and makes all ranks save after the same step and fail.
    fn train(
        &self,
        learner: &mut Learner,
        mut saver: Option<&mut Saver>,
        stop: &Arc<AtomicBool>,
    ) -> Result<Trained> {
        let (Settings { epochs, batch: size, seed, .. }, ranks) =
            (self.settings.clone(), &self.ranks);
        let (from, parts) = (learner.bookmark.position, &learner.parts);
        let schedule = Schedule { batch: size, shuffle: Some(seed), epochs, from, parts };
        let mut source = Source::start(ranks, &self.split.train, &schedule, stop)?;
        saver.iter().try_for_each(|saver| saver.catch_signals(stop))?;
        let mut progress = Progress::new(from, epochs, self.split.cut);
        let (ps, tables) = (learner.ps.clone(), learner.network.tables());
        let mut passes = self.pass_size.map(|len| Passes::new(&ps, tables, size, len));
        let (mut batch, mut trained) = (Batch::default(), Trained::default());
        loop {
            ranks.record(learner.bookmark.steps, "reading data");
            let before = ranks.group.traffic();
            let next = match &mut passes {
                Some(passes) => passes.next(&mut source, &mut batch)?,
                None => source.next(&mut batch)?,
            };
            let Some(step) = next else { break };
            let (loss, stops) = learner.step(&batch, &step, stop)?;
            trained.count(step.examples, before, ranks.group.traffic());
            progress.advance(step.examples, loss, step.position);
            if stops {
                break;
            }
            if let Some(saver) = saver.as_mut().filter(|saver| saver.is_due(learner.bookmark.steps))
            {
                saver.save(learner)?;
            }
        }
        passes.iter_mut().try_for_each(Passes::end)?;
        trained.examples_per_s = progress.examples_per_s();
        if let Some(saver) = saver {
            let saved = saver.save(learner)?;
            if learner.bookmark.position.epoch < epochs {
                let stopped = Stopped(format!("{saved}, and --resume continues from there"));
                return ranks.agree("stopping", Err(stopped.into()));
            }
            progress.note(saved);
        }
        Ok(Trained { skipped: source.skipped()?, ..trained })
    }

    fn costs(&self, learner: &Learner, trained: &Trained) -> Result<RankReport> {
        let own = (learner.dense.memory().total() as u64, trained.sent);
        let all = self.ranks.gather("the report", &own)?;
        let shares = all.len() as u64 * trained.steps.max(1);
        let mean = |link: usize| all.iter().map(|(_, sent)| sent[link]).sum::<u64>() / shares;
        Ok(RankReport {
            ranks: all.len(),
            dense_bytes_per_rank: all.iter().map(|&(bytes, _)| bytes).max().unwrap_or(0),
            inner_bytes_per_step: mean(0),
            inter_bytes_per_step: mean(1),
        })
    }
}

impl Trained {
    fn count(&mut self, examples: usize, before: Traffic, after: Traffic) {
        self.steps += u64::from(examples > 0);
        self.sent[0] += after.inner_bytes - before.inner_bytes;
        self.sent[1] += after.inter_bytes - before.inter_bytes;
    }
}
