//! The models that a run starts: the first, and one for each later trial.

use heter_data::Schema;

use super::context::Context;
use super::learner::Learner;
use super::origin::Origin;
use super::search::{Goal, MOST_EPOCHS, Search};
use crate::card::Card;
use crate::error::{Error, Result};
use crate::feed::Reading;
use crate::loss::Loss;
use crate::profile::{Profile, Sample};
use crate::settings::Recipe;
use crate::split::Examples;

/// A model, and the readings that its profile was taken from.
pub(super) type Start<'a> = (Learner<'a>, Vec<Reading>);

/// The model of `origin` or else a new one, and the search that it belongs to. A collective.
pub(super) fn first<'a>(
    context: Context<'a>,
    schema: &Schema,
    mut origin: Option<Origin>,
) -> Result<(Start<'a>, Option<Search>)> {
    let Context { options, sets, .. } = context;
    let (mut card, readings) = match &origin {
        Some(origin) => {
            let settings = context.ranks().agree("resuming", origin.recipe(options, sets))?;
            let path = origin.checkpoint.path().display();
            context.note(match origin.bookmark {
                Some(bookmark) => format!("resuming {path}, step {}", bookmark.steps),
                None => format!("starting from {path}"),
            });
            (Card { settings, ..origin.card.clone() }, Vec::new())
        }
        None => {
            if let Some(out) = options.out.as_ref().filter(|_| options.resume) {
                context.note(format!(
                    "nothing is saved in {} yet, so the run starts afresh",
                    out.display()
                ));
            }
            new_card(context, schema, &sets.train, |sample| options.settings.for_data(sample))?
        }
    };
    let search = match origin.as_mut().and_then(|own| Some((own.search.take()?, &own.card))) {
        Some((search, saved)) => {
            let base = std::mem::replace(&mut card.settings, saved.settings.clone());
            Some(Search { base, ..search })
        }
        None => sets.valid.is_some().then(|| new_search(context, &card, origin.as_ref())),
    };
    Ok(((Learner::new(context, card, origin)?, readings), search))
}

/// The model of `goal` before its first step. A collective.
pub(super) fn again<'a>(
    context: Context<'a>,
    schema: &Schema,
    search: &Search,
    goal: &Goal,
) -> Result<Start<'a>> {
    let Context { options, sets, .. } = context;
    let reopen = |id: &String| {
        let origin = options.init.as_deref().map(Origin::init).transpose()?;
        origin.filter(|origin| origin.id() == *id).ok_or_else(|| {
            let problem =
                "the search needs the model that it began with; give the first run's --init";
            Error::Refused(problem.into())
        })
    };
    let origin = context.ranks().agree("resuming", search.init.as_ref().map(reopen).transpose())?;
    let examples = if goal.refits { &sets.refit } else { &sets.train };
    let (card, readings) = match &origin {
        Some(origin) => (Card { settings: goal.recipe.clone(), ..origin.card.clone() }, Vec::new()),
        None => new_card(context, schema, examples, |_| goal.recipe.clone())?,
    };
    let mut learner = Learner::new(context, card, origin)?;
    learner.bookmark.refits = goal.refits;
    Ok((learner, readings))
}

/// The card of a new model for `examples`, and the readings that have sampled them.
fn new_card(
    context: Context,
    schema: &Schema,
    examples: &Examples,
    recipe: impl FnOnce(&Sample) -> Recipe,
) -> Result<(Card, Vec<Reading>)> {
    let ranks = context.ranks();
    context.record(0, "reading data");
    let sampled = examples.own.iter().map(|(part, span)| {
        Reading::sample(span).map(|(reading, sample)| (reading, (*part, sample)))
    });
    let (readings, mut samples): (Vec<_>, Vec<_>) =
        ranks.agree("sampling the data", sampled.collect::<Result<_>>())?;
    if examples.parts > 0 {
        samples = ranks.gather("the samples", &samples)?.concat();
        samples.sort_by_key(|&(part, _)| part);
    } else {
        ranks.group.check_same("the data", &format!("{:?}", readings[0].seen()))?;
    }
    let sample = Sample::merge(&Vec::from_iter(samples.into_iter().map(|(_, sample)| sample)));
    let settings = recipe(&sample);
    let profile = Some(Profile::of(sample, settings.loss));
    Ok((Card { settings, schema: schema.clone(), profile }, readings))
}

fn new_search(context: Context, card: &Card, init: Option<&Origin>) -> Search {
    let (options, given) = (context.options, &context.options.settings);
    let bias = card.profile.as_ref().map_or(0.0, |profile| profile.bias);
    let mean = f64::from(card.objective().prediction(bias));
    let curvature = if card.settings.loss == Loss::Log { mean * (1.0 - mean) } else { 1.0 };
    Search {
        base: Recipe { epochs: given.epochs.unwrap_or(MOST_EPOCHS), ..card.settings.clone() },
        tunes: options.tune.then_some([given.lr.is_none(), given.l2.is_none()]),
        least_l2: 0.03 * curvature,
        init: init.map(Origin::id),
        trials: Vec::new(),
    }
}
