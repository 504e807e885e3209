//! The `heter-ps` binary, run as a user runs it.

mod scratch;
mod training;
mod usage;
