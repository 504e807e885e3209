#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

mod card;
mod clicks;
mod cluster;
mod commands;
mod feed;
mod input;
mod metrics;
mod model;
mod network;
mod output;
mod placement;
mod predictor;
mod random;
mod settings;
mod train;
mod workload;

/// What the binary and the benchmarks are built from. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::commands::main;
    pub use crate::workload::{
        BATCH_KEYS, BATCHES, Dist, ROWS, batches, draw, fill, gradients, key,
    };
}
