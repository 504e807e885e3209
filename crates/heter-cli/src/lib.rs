#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

mod clicks;
mod cluster;
mod commands;
mod hardware;
mod input;
mod output;
mod progress;
mod results;
mod service;
mod settings;
mod usage;
mod workload;

/// What the binary and the benchmarks are built from. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::commands::main;
    pub use crate::workload::{BATCH_KEYS, BATCHES, Dist, ROWS, batches, fill, gradients, key};
}
