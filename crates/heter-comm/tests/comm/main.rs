//! The backends under the conformance suite, and their failures.

#[cfg(feature = "cuda")]
mod cuda;
#[cfg(feature = "mpi")]
mod mpi;
#[cfg(feature = "nccl")]
mod nccl;
mod threads;
