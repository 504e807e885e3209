//! The settings that decide a trained model's bits: as given, by default, and as saved.

use std::fmt::Display;

use heter_ps::{Optimizer, Precision};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::loss::Loss;
use crate::model::Kind;
use crate::profile::Sample;

/// The default batch, where the data is large enough.
pub(crate) const BATCH: usize = 256;
/// A default batch is small enough to give an epoch this many steps.
const FEWEST_STEPS: u64 = 256;

/// What to train. A setting that is `None` keeps its saved value, if the run starts from a saved
/// model, and otherwise gets a default that suits the data.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// The default is FM.
    pub model: Option<Kind>,
    /// The default is the log loss.
    pub loss: Option<Loss>,
    /// The length of a feature's vector, from 1 to 1,024. The default is 16.
    pub dim: Option<usize>,
    /// The type of the tables' weights. The default is `float32`.
    pub dtype: Option<Precision>,
    /// The name of a built-in rule. The default is `adagrad`.
    pub optimizer: Option<String>,
    /// The learning rate.
    pub lr: Option<f32>,
    /// Each use of a feature adds this multiple of its weight and vector to their gradients.
    pub l2: Option<f32>,
    /// Times to go through the data: by default once. With validation examples it is the most.
    pub epochs: Option<u64>,
    /// Examples in a step, over all ranks: by default 256, and fewer if the data is small.
    pub batch: Option<usize>,
    /// Decides the first values and the shuffle.
    pub seed: Option<u64>,
    /// The most keys that have a row. Those that were used longest ago make way.
    pub max_rows: Option<usize>,
    /// A key gets its row once training has met it this often.
    pub admit_after: Option<u32>,
    /// A run ends by removing the rows that have gone untrained for more days than this.
    pub expire_days: Option<u32>,
}

/// [`Settings`] with nothing left open, as a model is saved with them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub(crate) model: Kind,
    #[serde(default)]
    pub(crate) loss: Loss,
    pub(crate) dim: usize,
    #[serde(default)]
    pub(crate) dtype: Precision,
    pub(crate) optimizer: String,
    pub(crate) lr: f32,
    #[serde(default)]
    pub(crate) l2: f32,
    pub(crate) epochs: u64,
    pub(crate) batch: usize,
    pub(crate) seed: u64,
    pub(crate) max_rows: Option<usize>,
    pub(crate) admit_after: Option<u32>,
    pub(crate) expire_days: Option<u32>,
}

impl Settings {
    /// The largest batch.
    pub const MAX_BATCH: usize = 1 << 20;

    /// These settings over those of `base`.
    pub(crate) fn over(&self, base: &Recipe) -> Recipe {
        Recipe {
            model: self.model.unwrap_or(base.model),
            loss: self.loss.unwrap_or(base.loss),
            dim: self.dim.unwrap_or(base.dim),
            dtype: self.dtype.unwrap_or(base.dtype),
            optimizer: self.optimizer.as_ref().unwrap_or(&base.optimizer).clone(),
            lr: self.lr.unwrap_or(base.lr),
            l2: self.l2.unwrap_or(base.l2),
            epochs: self.epochs.unwrap_or(base.epochs),
            batch: self.batch.unwrap_or(base.batch),
            seed: self.seed.unwrap_or(base.seed),
            max_rows: self.max_rows.or(base.max_rows),
            admit_after: self.admit_after.or(base.admit_after),
            expire_days: self.expire_days.or(base.expire_days),
        }
    }

    /// These settings over the defaults for data like `sample`.
    pub(crate) fn for_data(&self, sample: &Sample) -> Recipe {
        let optimizer = self.optimizer.as_deref().unwrap_or("adagrad");
        let lr = match optimizer {
            name if is_adagrad(name) => sample.rate(),
            "adam" | "adamw" | "rmsprop" | "paddle-adam" | "paddle-shared-adam" => 0.003,
            "momentum" => 0.01,
            _ => 0.1,
        };
        let few = if sample.is_partial { u64::MAX } else { sample.examples / FEWEST_STEPS };
        // All keys of a batch need their rows at once.
        let features = sample.features.div_ceil(sample.examples.max(1)).max(1);
        let fitting = self.max_rows.map_or(u64::MAX, |rows| rows as u64 / (2 * features));
        self.over(&Recipe {
            model: Kind::Fm,
            loss: Loss::Log,
            dim: 16,
            dtype: Precision::F32,
            optimizer: optimizer.into(),
            lr: two_digits(lr),
            l2: 0.0,
            epochs: 1,
            batch: few.min(fitting).clamp(1, BATCH as u64) as usize,
            seed: 0,
            max_rows: None,
            admit_after: None,
            expire_days: None,
        })
    }
}

impl Recipe {
    /// Refuses a value that is out of its range.
    pub(crate) fn check(&self) -> Result {
        let counts = [
            ("--dim", self.dim as u64, heter_table::MAX_DIM as u64),
            ("--batch", self.batch as u64, Settings::MAX_BATCH as u64),
            ("--epochs", self.epochs, u64::MAX),
            ("--max-rows", self.max_rows.unwrap_or(1) as u64, u64::MAX),
            ("--admit-after", self.admit_after.unwrap_or(1).into(), u32::MAX.into()),
        ];
        let wrong = |flag, problem: &dyn Display| Error::Setting(format!("{flag}: {problem}"));
        if let Some((flag, n, most)) = counts.iter().find(|(_, n, most)| !(1..=*most).contains(n)) {
            return Err(wrong(*flag, &format_args!("{n} is not from 1 to {most}")));
        }
        if !(0.0..f32::INFINITY).contains(&self.l2) {
            return Err(wrong("--l2", &format_args!("{} is not a number from 0 up", self.l2)));
        }
        let rule = Optimizer::by_name(&self.optimizer).map_err(|e| wrong("--optimizer", &e))?;
        rule.with("lr", self.lr).map(drop).map_err(|error| wrong("--lr", &error))
    }

    /// The flags that decide what the parameters and their optimizer state mean, with their values.
    pub(crate) fn shape(&self) -> Vec<(&'static str, String)> {
        vec![
            ("--model", self.model.name().into()),
            ("--loss", self.loss.name().into()),
            ("--dim", self.dim.to_string()),
            ("--optimizer", self.optimizer.clone()),
        ]
    }

    /// The flags that decide the steps. More epochs only add steps at the end.
    pub(crate) fn steps(&self) -> Vec<(&'static str, String)> {
        fn optional(value: Option<impl ToString>) -> String {
            value.map_or("not set".into(), |value| value.to_string())
        }
        vec![
            ("--dtype", self.dtype.to_string()),
            ("--lr", self.lr.to_string()),
            ("--l2", self.l2.to_string()),
            ("--batch", self.batch.to_string()),
            ("--seed", self.seed.to_string()),
            ("--max-rows", optional(self.max_rows)),
            ("--admit-after", optional(self.admit_after)),
            ("--expire-days", optional(self.expire_days)),
        ]
    }

    /// The flags whose values a search or the data may have decided.
    pub(crate) fn chosen_flags(&self) -> String {
        let Self { lr, l2, epochs, batch, .. } = self;
        format!("--lr {lr} --l2 {l2} --epochs {epochs} --batch {batch}")
    }
}

pub(crate) fn is_adagrad(optimizer: &str) -> bool {
    matches!(optimizer, "adagrad" | "rowwise-adagrad")
}

/// `x` as people would type it.
pub(crate) fn two_digits(x: f64) -> f32 {
    format!("{x:.1e}").parse().unwrap_or(f32::NAN)
}
