//! The `heter-ps` binary, run as a user runs it.

mod checkpoints;
#[cfg(feature = "cuda")]
mod cuda;
mod formats;
mod jobs;
#[cfg(feature = "mpi")]
mod mpi;
mod predicting;
#[cfg(unix)]
mod readme;
mod resuming;
mod scratch;
mod training;
mod usage;
