//! The flags that decide a trained model's bits.

use clap::builder::PossibleValuesParser;
use clap::value_parser;
use heter_ps::{Optimizer, Precision};
use heter_train::{Kind, Loss, Settings};

use crate::usage::{one_of, up_to};

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub(crate) struct SettingFlags {
    /// A weight for each feature (lr), also a vector (fm), or also a perceptron [default: fm]
    #[arg(long, value_parser = one_of(Kind::ALL, Kind::name))]
    model: Option<Kind>,
    /// log for clicks and other labels from 0 to 1, or squared for ratings [default: log]
    #[arg(long, value_parser = one_of(Loss::ALL, Loss::name))]
    loss: Option<Loss>,
    /// The length of a feature's vector [default: 16]
    #[arg(long, value_parser = up_to(heter_table::MAX_DIM))]
    dim: Option<usize>,
    /// The type of the rows: float32, bfloat16 or float16 [default: float32]
    #[arg(long, value_name = "TYPE")]
    dtype: Option<Precision>,
    /// [default: adagrad]
    #[arg(long, value_name = "NAME", value_parser = optimizer_names())]
    optimizer: Option<String>,
    /// The learning rate [default: by the optimizer and the data]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    lr: Option<f32>,
    /// The L2 penalty on a feature's weight and vector, each time it is used [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    l2: Option<f32>,
    /// Times to go through the data; with --valid the most [default: 1, or 30 with --valid]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    epochs: Option<u64>,
    /// Examples in a step [default: 256, or fewer on small data]
    #[arg(long, value_name = "N", value_parser = up_to(Settings::MAX_BATCH))]
    batch: Option<usize>,
    /// Decides the first values and the shuffle [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Keep at most N keys, and evict those that were used longest ago
    #[arg(long, value_name = "N", value_parser = up_to(usize::MAX), help_heading = BOUNDS)]
    max_rows: Option<usize>,
    /// Give a key a row only once training has met it N times
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    #[arg(help_heading = BOUNDS)]
    admit_after: Option<u32>,
    /// Remove the rows that have gone untrained for more than N days; each --init is a day
    #[arg(long, value_name = "N", help_heading = BOUNDS)]
    expire_days: Option<u32>,
}

const BOUNDS: &str = "Bounds (kept by --init)";

pub(crate) fn optimizer_names() -> PossibleValuesParser {
    PossibleValuesParser::new(Optimizer::BUILT_IN)
}

impl SettingFlags {
    pub(crate) fn settings(&self) -> Settings {
        let mut own = Settings::default();
        (own.model, own.loss, own.dim) = (self.model, self.loss, self.dim);
        (own.optimizer, own.lr, own.l2) = (self.optimizer.clone(), self.lr, self.l2);
        (own.epochs, own.batch, own.seed) = (self.epochs, self.batch, self.seed);
        (own.max_rows, own.admit_after) = (self.max_rows, self.admit_after);
        (own.expire_days, own.dtype) = (self.expire_days, self.dtype);
        own
    }
}
