//! Every strategy against one rank, on ranks that are threads.

mod checkpoints;
mod faults;
mod memory;
mod model;
mod strategies;
