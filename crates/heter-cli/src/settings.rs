//! The settings that decide a trained model's bits: their flags, defaults and saved form.

use std::fmt::Display;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use heter_ps::Optimizer;
use serde::{Deserialize, Serialize};

use crate::commands::{up_to, usage};
use crate::model::Kind;

const MAX_BATCH: usize = 1 << 20;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Model")]
pub(crate) struct SettingFlags {
    /// [default: fm]
    #[arg(long)]
    pub(crate) model: Option<Kind>,
    /// The length of a feature's vector [default: 16]
    #[arg(long, value_parser = up_to(heter_table::MAX_DIM))]
    pub(crate) dim: Option<usize>,
    /// [default: adagrad]
    #[arg(long, value_name = "NAME", value_parser = optimizer_names())]
    pub(crate) optimizer: Option<String>,
    /// The learning rate [default: by optimizer; with adagrad 0.01, or 0.03 for lr]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    pub(crate) lr: Option<f32>,
    /// Times to go through the data [default: 1, or 3 for lr]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub(crate) epochs: Option<u64>,
    /// Examples in a step [default: 256]
    #[arg(long, value_name = "N", value_parser = up_to(MAX_BATCH))]
    pub(crate) batch: Option<usize>,
    /// Decides the first values and the shuffle [default: 0]
    #[arg(long, value_name = "N")]
    pub(crate) seed: Option<u64>,
}

pub(crate) fn optimizer_names() -> PossibleValuesParser {
    PossibleValuesParser::new(Optimizer::BUILT_IN)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) model: Kind,
    pub(crate) dim: usize,
    pub(crate) optimizer: String,
    pub(crate) lr: f32,
    pub(crate) epochs: u64,
    pub(crate) batch: usize,
    pub(crate) seed: u64,
}

impl SettingFlags {
    /// The flags that were given, over the `saved` settings if any, or else over the defaults.
    pub(crate) fn resolve(&self, saved: Option<&Settings>) -> Result<Settings> {
        let model = self.model.or(saved.map(|saved| saved.model)).unwrap_or(Kind::Fm);
        let optimizer = self.optimizer.as_ref().or(saved.map(|saved| &saved.optimizer));
        let defaults = Settings::defaults(model, optimizer.map_or("adagrad", String::as_str));
        let base = saved.unwrap_or(&defaults);
        let settings = Settings {
            model,
            dim: self.dim.unwrap_or(base.dim),
            optimizer: defaults.optimizer.clone(),
            lr: self.lr.unwrap_or(base.lr),
            epochs: self.epochs.unwrap_or(base.epochs),
            batch: self.batch.unwrap_or(base.batch),
            seed: self.seed.unwrap_or(base.seed),
        };
        settings.optimizer().map_err(|error| usage(format_args!("--lr: {error}")))?;
        Ok(settings)
    }
}

impl Settings {
    fn defaults(model: Kind, optimizer: &str) -> Self {
        let lr = match optimizer {
            "adagrad" | "rowwise-adagrad" => 0.01,
            "adam" | "adamw" | "paddle-adam" | "paddle-shared-adam" => 0.001,
            _ => 0.1,
        };
        // Vectors overfit rare values from the second epoch on, while weights alone want longer.
        let (lr, epochs) = if model == Kind::Lr { (3.0 * lr, 3) } else { (lr, 1) };
        let lr = lr as f32;
        Self { model, dim: 16, optimizer: optimizer.into(), lr, epochs, batch: 256, seed: 0 }
    }

    /// Holds saved settings to the ranges of their flags.
    pub(crate) fn check(&self) -> Result<()> {
        ensure!((1..=heter_table::MAX_DIM).contains(&self.dim), "dim {}", self.dim);
        ensure!((1..=MAX_BATCH).contains(&self.batch), "batch {}", self.batch);
        self.optimizer().map(drop)
    }

    /// How `now` differs in what the parameters and their optimizer state mean, a sentence each.
    pub(crate) fn shape_differences(&self, now: &Self) -> Vec<String> {
        let all = [
            difference("--model", self.model.name(), now.model.name()),
            difference("--dim", self.dim, now.dim),
            difference("--optimizer", &self.optimizer, &now.optimizer),
        ];
        all.into_iter().flatten().collect()
    }

    /// How `now` differs in the steps that it takes. More epochs only add steps at the end.
    pub(crate) fn schedule_differences(&self, now: &Self) -> Vec<String> {
        let all = [
            difference("--lr", self.lr, now.lr),
            difference("--batch", self.batch, now.batch),
            difference("--seed", self.seed, now.seed),
        ];
        all.into_iter().flatten().collect()
    }

    /// The rule of all parameters.
    pub(crate) fn optimizer(&self) -> Result<Optimizer> {
        Ok(Optimizer::by_name(&self.optimizer)?.with("lr", self.lr)?)
    }
}

fn difference<T: PartialEq + Display>(flag: &str, was: T, now: T) -> Option<String> {
    (was != now).then(|| format!("{flag} was {was}, and is now {now}"))
}
