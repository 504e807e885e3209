#![doc = include_str!("../README.md")]

mod cpu;
mod cuda;
mod error;
mod half;
mod interpreter;
mod interval;
mod num;
mod offload;
mod optimizer;
mod places;
mod program;
mod rule;
mod rules;
mod saved;
mod spec;
mod state;
mod trace;
mod undo;
mod updater;
mod view;

pub use error::Error;
pub use num::{Comparison, Num};
pub use optimizer::Optimizer;
pub use program::Program;
pub use rule::{RowView, Rule};
pub use rules::{Adagrad, Adam, AdamW, Ftrl, Momentum, RmsProp, RowwiseAdagrad, Sgd, paddle};
pub use spec::{Initial, Spec};
pub use state::State;

/// What the other heter-ps crates need. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::cuda::{DeviceRule, DeviceState, DeviceStep, cuda_source};
    pub use crate::saved::SavedRule;
    pub use crate::updater::Updater;
}
