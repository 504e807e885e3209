//! The `heter-ps` binary, run as a user runs it.

mod checkpoints;
mod choosing;
#[cfg(feature = "cuda")]
mod cuda;
#[cfg(unix)]
mod doctor;
mod formats;
mod jobs;
#[cfg(target_os = "linux")]
mod kubernetes;
#[cfg(feature = "mpi")]
mod mpi;
mod predicting;
#[cfg(unix)]
mod readme;
mod resuming;
mod scratch;
#[cfg(unix)]
mod serving;
mod tiers;
mod training;
mod usage;
