//! Every strategy against one rank, on ranks that are threads.

mod checkpoints;
#[cfg(feature = "cuda")]
mod cuda;
mod faults;
mod memory;
mod model;
mod strategies;
