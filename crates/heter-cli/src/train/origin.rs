//! Where a run starts: from nothing, from a saved model, or from where an earlier run stopped.

use std::path::Path;

use anyhow::{Context, Result, bail};
use heter_ps::checkpoint::{Checkpoint, Export};
use serde::{Deserialize, Serialize};

use super::Split;
use crate::card::Card;
use crate::feed::Position;
use crate::output::count;
use crate::settings::Settings;

/// How far a run has come, and through what.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Bookmark {
    pub(crate) position: Position,
    pub(crate) steps: u64,
    /// The examples before the holdout, if there is one.
    pub(crate) cut: Option<u64>,
}

impl Bookmark {
    /// Its name among a checkpoint's metadata.
    pub(crate) const NAME: &str = "training";
    /// The name of the position in each part, where the data is in parts.
    pub(super) const PARTS: &str = "parts";
}

/// A checkpoint that a run starts from.
pub(crate) struct Origin {
    pub(crate) checkpoint: Checkpoint,
    pub(crate) card: Card,
    /// Where to resume. Without one, the model meets new data.
    pub(crate) bookmark: Option<Bookmark>,
    /// Where to resume in each part, if the data is in parts.
    pub(crate) parts: Vec<Position>,
}

impl Origin {
    /// The run that was saved in `dir`, if any.
    pub(crate) fn resume(dir: &Path) -> Result<Option<Self>> {
        let Some(checkpoint) = Checkpoint::find(dir)? else { return Ok(None) };
        let mut origin = Self::new(checkpoint)?;
        let missing = || format!("{}: it has no position in the data; use --init", dir.display());
        origin.bookmark = Some(origin.checkpoint.metadata(Bookmark::NAME)?.with_context(missing)?);
        origin.parts = origin.checkpoint.metadata(Bookmark::PARTS)?.unwrap_or_default();
        Ok(Some(origin))
    }

    /// The model that was saved in `dir`.
    pub(crate) fn init(dir: &Path) -> Result<Self> {
        match Checkpoint::open(dir) {
            Ok(checkpoint) => Self::new(checkpoint),
            Err(_) if matches!(Export::find(dir), Ok(Some(_))) => bail!(
                "{}: an export has no optimizer state; --init takes the folder of 'train --out'",
                dir.display()
            ),
            Err(error) => Err(error.into()),
        }
    }

    fn new(checkpoint: Checkpoint) -> Result<Self> {
        let card = Card::read(checkpoint.path(), |name| checkpoint.metadata(name))?;
        Ok(Self { checkpoint, card, bookmark: None, parts: Vec::new() })
    }

    /// Refuses `settings` and a `split` that cannot continue from here, and names every difference.
    ///
    /// The examples themselves are compared when the feed starts.
    pub(crate) fn check(&self, settings: &Settings, split: &Split) -> Result<()> {
        let mut found = self.card.settings.shape_differences(settings);
        let Some(Bookmark { position, cut, .. }) = self.bookmark else {
            return self.refuse("start", &found, "leave these flags out to keep the saved values");
        };
        found.extend(self.card.settings.schedule_differences(settings));
        let begun = position.epoch + u64::from(position.examples > 0);
        if settings.epochs < begun {
            found.push(format!("--epochs is {}, but epoch {begun} has begun", settings.epochs));
        }
        if cut != split.cut {
            let [was, now] = [cut, split.cut].map(|cut| {
                cut.map_or("all examples".into(), |cut| format!("the first {}", count(cut)))
            });
            found.push(format!("--holdout and the data left {was} to train on, and now {now}"));
        }
        if self.parts.len() != split.count_parts() {
            let [was, now] = [self.parts.len(), split.count_parts()].map(|parts| {
                if parts == 0 { "not in parts".into() } else { format!("in {parts} parts") }
            });
            found.push(format!("the data was {was}, and is now {now}"));
        }
        self.refuse("resume", &found, REMEDY)
    }

    fn refuse(&self, verb: &str, differences: &[String], remedy: &str) -> Result<()> {
        if differences.is_empty() {
            return Ok(());
        }
        let (path, list) = (self.checkpoint.path().display(), differences.join("; "));
        bail!("cannot {verb} from {path}: {list}; {remedy}")
    }
}

const REMEDY: &str = "repeat the first run's command, or start a new run from it with --init";
