//! Where a run starts: from a saved model, or from where an earlier run stopped.

use std::path::Path;

use heter_ps::checkpoint::{Checkpoint, Export};
use serde::{Deserialize, Serialize};

use super::search::Search;
use crate::card::Card;
use crate::error::{Error, Result, require};
use crate::feed::Position;
use crate::options::Options;
use crate::settings::Recipe;
use crate::split::Sets;

/// How far a model has come, and through what.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Bookmark {
    pub(super) position: Position,
    pub(super) steps: u64,
    /// The examples before those that are held out, if any are.
    pub(super) cut: Option<u64>,
    /// Whether it trains on the validation examples too.
    #[serde(default)]
    pub(super) refits: bool,
}

impl Bookmark {
    /// Its name among a checkpoint's metadata.
    pub(super) const NAME: &str = "training";
    /// The name of the position in each part, where the data is in parts.
    pub(super) const PARTS: &str = "parts";
}

/// The steps that the model in `checkpoint` has taken in its run.
///
/// # Errors
/// If its metadata is damaged.
pub fn saved_steps(checkpoint: &Checkpoint) -> Result<u64> {
    Ok(checkpoint.metadata::<Bookmark>(Bookmark::NAME)?.unwrap_or_default().steps)
}

/// A checkpoint that a run starts from.
pub(crate) struct Origin {
    pub(super) checkpoint: Checkpoint,
    pub(crate) card: Card,
    /// Where to resume. Without one, the model meets new data.
    pub(super) bookmark: Option<Bookmark>,
    /// Where to resume in each part, if the data is in parts.
    pub(super) parts: Vec<Position>,
    /// The search to resume, if the run validates.
    pub(super) search: Option<Search>,
}

impl Origin {
    /// The run that was saved in `dir`, if any.
    pub(crate) fn resume(dir: &Path) -> Result<Option<Self>> {
        let Some(checkpoint) = Checkpoint::find(dir)? else { return Ok(None) };
        let mut origin = Self::new(checkpoint)?;
        origin.bookmark = origin.checkpoint.metadata(Bookmark::NAME)?;
        require!(
            origin.bookmark.is_some(),
            "{}: it has no position in the data; use --init",
            dir.display()
        );
        origin.parts = origin.checkpoint.metadata(Bookmark::PARTS)?.unwrap_or_default();
        origin.search = origin.checkpoint.metadata(Search::NAME)?;
        Ok(Some(origin))
    }

    /// The model that was saved in `dir`.
    pub(crate) fn init(dir: &Path) -> Result<Self> {
        let checkpoint = Checkpoint::open(dir);
        require!(
            checkpoint.is_ok() || !matches!(Export::find(dir), Ok(Some(_))),
            "{}: an export has no optimizer state; --init takes the folder of 'train --out'",
            dir.display()
        );
        Self::new(checkpoint?)
    }

    fn new(checkpoint: Checkpoint) -> Result<Self> {
        let card = Card::read(checkpoint.path(), |name| checkpoint.metadata(name))?;
        Ok(Self { checkpoint, card, bookmark: None, parts: Vec::new(), search: None })
    }

    pub(super) fn id(&self) -> String {
        self.checkpoint.id().id.to_string()
    }

    /// The saved settings under those of `options`, unless they or `sets` cannot continue from here.
    /// The refusal names every difference. The examples are compared when the feed starts.
    pub(super) fn recipe(&self, options: &Options, sets: &Sets) -> Result<Recipe> {
        let was = self.search.as_ref().map_or(&self.card.settings, |search| &search.base);
        let now = options.settings.over(was);
        let mut found = differences(was.shape(), now.shape());
        let Some(Bookmark { position, cut, .. }) = self.bookmark else {
            let remedy = "leave these flags out to keep the saved values";
            return self.refuse("start", &found, remedy).map(|()| now);
        };
        found.extend(differences(was.steps(), now.steps()));
        let begun = position.epoch + u64::from(position.examples > 0);
        if now.epochs < begun {
            found.push(format!("--epochs is {}, but epoch {begun} has begun", now.epochs));
        }
        if cut != sets.cut() {
            let [was, now] = [cut, sets.cut()]
                .map(|cut| cut.map_or("all examples".into(), |cut| format!("the first {cut}")));
            found.push(format!(
                "--holdout, --valid and the data left {was} to train on, and now {now}"
            ));
        }
        let layout = |parts: usize, validates, tunes| {
            let is_given = |is| if is { "given" } else { "left out" }.to_owned();
            let parts =
                if parts == 0 { "not in parts".into() } else { format!("in {parts} parts") };
            vec![("the data", parts), ("--valid", is_given(validates)), ("--tune", is_given(tunes))]
        };
        let tuned = self.search.as_ref().is_some_and(|search| search.tunes.is_some());
        found.extend(differences(
            layout(self.parts.len(), self.search.is_some(), tuned),
            layout(sets.train.parts, sets.valid.is_some(), options.tune),
        ));
        let remedy = "repeat the first run's command, or start a new run from it with --init";
        self.refuse("resume", &found, remedy).map(|()| now)
    }

    fn refuse(&self, verb: &str, differences: &[String], remedy: &str) -> Result {
        if differences.is_empty() {
            return Ok(());
        }
        let (path, list) = (self.checkpoint.path().display(), differences.join("; "));
        Err(Error::Refused(format!("cannot {verb} from {path}: {list}; {remedy}")))
    }
}

fn differences(was: Vec<(&str, String)>, now: Vec<(&str, String)>) -> Vec<String> {
    let changed = was.into_iter().zip(now).filter(|(was, now)| was != now);
    changed.map(|((flag, was), (_, now))| format!("{flag} was {was}, and is now {now}")).collect()
}
