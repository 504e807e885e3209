#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

mod card;
mod error;
mod event;
mod feed;
mod hardware;
mod loss;
mod metrics;
mod model;
mod network;
mod options;
mod predictor;
mod profile;
mod random;
mod ranks;
mod report;
mod run;
mod scales;
mod settings;
mod skipped;
mod split;
mod trainer;

pub use error::Error;
pub use event::{Event, Losses};
pub use hardware::Hardware;
pub use heter_data as data;
pub use heter_dense::Strategy;
pub use heter_serve as serve;
pub use loss::Loss;
pub use metrics::Quality;
pub use model::Kind;
pub use options::Options;
pub use predictor::{Evaluation, Predictor, Row, Scorer};
pub use ranks::Ranks;
pub use report::{Choice, Costs, Report};
pub use settings::Settings;
pub use split::{Held, Split};
pub use trainer::Trainer;

/// What the `heter-ps` command needs. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::run::saved_steps;
    pub use crate::skipped::Skipped;
    pub use crate::split::count_parts;
}
