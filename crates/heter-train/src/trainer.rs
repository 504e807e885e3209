//! The way into a training run.

use std::cell::RefCell;

use heter_data::Schema;

use crate::error::{Error, Result};
use crate::event::Event;
use crate::loss::Loss;
use crate::options::Options;
use crate::profile::Sample;
use crate::report::Report;
use crate::run::{self, Origin};
use crate::split::Split;

/// A run that knows where it starts, and so how its data must be opened.
pub struct Trainer {
    options: Options,
    origin: Option<Origin>,
}

impl Trainer {
    /// Checks `options`, and finds the checkpoint to start from, if any.
    ///
    /// # Errors
    /// If a setting is out of range, or a folder does not hold what the options say.
    pub fn new(options: Options) -> Result<Self> {
        options.settings.for_data(&Sample::default()).check()?;
        let counts = [
            ("--save-every", options.save_every),
            ("--pass-size", options.pass_size.map(|n| n as u64)),
        ];
        if let Some((flag, _)) = counts.iter().find(|(_, count)| *count == Some(0)) {
            return Err(Error::Setting(format!("{flag} must be at least 1")));
        }
        options.check_out()?;
        let origin = match options.out.as_deref().map(Origin::resume).transpose()?.flatten() {
            None => options.init.as_deref().map(Origin::init).transpose()?,
            resumed => resumed,
        };
        Ok(Self { options, origin })
    }

    /// The schema of the model that it starts from, if any. The data must then be opened with
    /// [`Dataset::open_with`](heter_data::Dataset::open_with), since detection on another day's
    /// lines may give other keys.
    pub fn schema(&self) -> Option<&Schema> {
        self.origin.as_ref().map(|origin| &origin.card.schema)
    }

    /// The loss that it minimises. The squared one needs [`heter_data::Options::real_labels`].
    pub fn loss(&self) -> Loss {
        let saved = self.origin.as_ref().map(|origin| origin.card.settings.loss);
        self.options.settings.loss.or(saved).unwrap_or_default()
    }

    /// Whether it reads the training data only once, unless it validates or holds a share out.
    pub fn has_one_epoch(&self) -> bool {
        let saved = self.origin.as_ref().map(|origin| origin.card.settings.epochs);
        self.options.settings.epochs.or(saved).unwrap_or(1) == 1
    }

    /// Trains, saves and tests, and calls `tell` on the way. Every rank gets the same report, but
    /// for its rate.
    ///
    /// # Errors
    /// If the data cannot be read or does not continue the saved run, training diverges, a save or
    /// another rank fails, or it is stopped. The last checkpoint is then still whole.
    pub fn run(self, split: &Split, tell: impl FnMut(Event)) -> Result<Report> {
        let tell = RefCell::new(tell);
        run::run(&self.options, self.origin, split, &|event| tell.borrow_mut()(event))
    }
}
