//! A training run: the models that it trains, one after another, and the test of the last.

mod context;
mod epochs;
mod learner;
mod origin;
mod passes;
mod saver;
mod search;
mod start;
mod steps;

use std::time::Instant;

use self::context::Context;
use self::epochs::{Effort, Progress};
use self::learner::{Learner, Measurement};
pub(crate) use self::origin::Origin;
pub use self::origin::saved_steps;
use self::saver::Saver;
use crate::error::{Error, Result, require};
use crate::event::Event;
use crate::loss::Loss;
use crate::network::LINEAR;
use crate::options::Options;
use crate::report::{Choice, Costs, Report};
use crate::skipped::Skipped;
use crate::split::Split;

/// A test loss this many times a constant's gets a warning.
const USELESS: f64 = 1.02;

/// Trains from `origin` on, or from nothing, and then tests. A collective.
pub(crate) fn run(
    options: &Options,
    origin: Option<Origin>,
    split: &Split,
    tell: &dyn Fn(Event),
) -> Result<Report> {
    let (ranks, schema) = (&options.ranks, split.schema());
    let sets = split.lay_out(ranks)?;
    let context = Context { options, sets: &sets, tell };
    ranks.agree("checking the options", check(context, split, origin.as_ref()))?;
    let same = ranks.group.check_same("the command", &describe(context, split, origin.as_ref()));
    ranks.agree("comparing the commands", same)?;
    let saver = ranks.agree("locking the folder", Saver::new(context, origin.as_ref()))?;

    let began = Instant::now();
    let (mut start, search) = start::first(context, schema, origin)?;
    let mut progress = Progress { context, saver, search, effort: Effort::default() };
    let mut learner = loop {
        let Some(goal) = progress.train(&mut start)? else { break start.0 };
        // Two models need not fit in memory at once.
        drop(start);
        let search = progress.search.as_ref().expect("only a search has further goals");
        start = start::again(context, schema, search, &goal)?;
    };
    let examples_per_s = progress.effort.examples as f64 / began.elapsed().as_secs_f64().max(1e-9);
    progress.save(&mut learner)?.into_iter().for_each(|line| context.note(line));

    let costs = costs(context, &learner, &progress.effort)?;
    let Measurement { examples: test_examples, quality, skipped } = test(context, &mut learner)?;
    // Counting has met all bad lines of the training data, those in its held-out shares too.
    let Effort { skipped: in_training, skipped_in_validation, .. } = progress.effort;
    let mut all = if sets.cut().is_some() { sets.skipped.clone() } else { in_training };
    let others = split.has_own_data().into_iter().zip([skipped, skipped_in_validation]);
    all.extend(others.filter(|&(is_own, _)| is_own).flat_map(|(_, skipped)| skipped));
    all.iter().filter_map(Skipped::note).for_each(|line| context.note(line));

    let recipe = &learner.network.card.settings;
    let valid_loss = progress.search.and_then(|search| Some(search.outcome(recipe)?.1));
    let (lr, l2, epochs, batch) = (recipe.lr, recipe.l2, recipe.epochs, recipe.batch);
    Ok(Report {
        model: recipe.model,
        train_examples: learner.bookmark.position.seen.examples,
        test_examples,
        skipped_lines: all.iter().map(Skipped::lines).sum(),
        keys: learner.ps.global_len(LINEAR)? as u64,
        quality,
        choice: Choice { lr, l2, epochs, batch, flags: recipe.chosen_flags(), valid_loss },
        examples_per_s,
        costs,
    })
}

fn check(Context { options, sets, .. }: Context, split: &Split, origin: Option<&Origin>) -> Result {
    if options.tune && sets.valid.is_none() {
        return Err(Error::Setting(
            "--tune needs examples to compare on, such as --valid 0.1".into(),
        ));
    }
    let saved = origin.map(|origin| &origin.card);
    require!(
        saved.is_none_or(|card| card.schema == *split.schema()),
        "the data was not opened with the schema of the saved model"
    );
    let loss = saved.map(|card| card.settings.loss).or(options.settings.loss).unwrap_or_default();
    require!(
        loss == Loss::Squared || !split.schema().has_real_labels(),
        "the data was opened with real labels, which need --loss squared"
    );
    Ok(())
}

/// What all ranks must have in common, a line each.
fn describe(
    Context { options, sets, .. }: Context,
    split: &Split,
    origin: Option<&Origin>,
) -> String {
    let Options { settings, tune, save_every, pass_size, ranks, sharding, .. } = options;
    let (cut, parts) = (sets.cut(), sets.train.parts);
    let [tests, validates, saves] =
        [sets.test.is_some(), sets.valid.is_some(), options.out.is_some()];
    format!(
        "{}\n{}\ntraining examples: {cut:?}\nparts: {parts}\ntests: {tests}\nvalidates: {validates}\n\
         tunes: {tune}\n--pass-size {pass_size:?}\nsaves: {saves}\n--save-every {save_every:?}\n\
         --sharding {sharding}\n{:?} tables\n{}\nstarts from {:?}",
        format!("{settings:?}").replace(", ", "\n"),
        split.schema(),
        ranks.placement,
        ranks.group.topology(),
        origin.map(Origin::id),
    )
}

fn test(context: Context, learner: &mut Learner) -> Result<Measurement> {
    let Some(examples) = &context.sets.test else { return Ok(Measurement::default()) };
    let tested = learner.measure(examples, "testing")?;
    let stopped = || Error::Stopped("--resume repeats the test".into());
    let tested = context.ranks().agree("the test", tested.ok_or_else(stopped))?;
    let quality = &tested.quality;
    if quality.logloss.is_some() && quality.auc.is_none() {
        context.warn("the test set has only one class, so it has no AUC".into());
    } else if quality.losses().is_some_and(|losses| losses.model > USELESS * losses.constant) {
        context.warn(
            "a constant predicts the test set better; --valid 0.1 --tune chooses settings".into(),
        );
    }
    Ok(tested)
}

fn costs(context: Context, learner: &Learner, effort: &Effort) -> Result<Costs> {
    let own = (learner.dense_bytes as u64, effort.sent);
    let all = context.ranks().gather("the report", &own)?;
    let shares = all.len() as u64 * effort.steps.max(1);
    let mean = |link: usize| all.iter().map(|(_, sent)| sent[link]).sum::<u64>() / shares;
    Ok(Costs {
        ranks: all.len(),
        dense_bytes_per_rank: all.iter().map(|&(bytes, _)| bytes).max().unwrap_or(0),
        inner_bytes_per_step: mean(0),
        inter_bytes_per_step: mean(1),
    })
}
