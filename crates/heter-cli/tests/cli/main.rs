//! The `heter-ps` binary, run as a user runs it.

mod checkpoints;
mod predicting;
mod resuming;
mod scratch;
mod training;
mod usage;
