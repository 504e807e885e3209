#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

mod backend;
mod call_tag;
mod collectives;
pub mod conformance;
mod device;
mod element;
mod error;
mod group;
mod launch;
mod message;
#[cfg(feature = "mpi")]
#[allow(unsafe_code)]
mod mpi;
#[allow(unsafe_code)]
mod nccl;
mod relaunch;
mod threads;
mod topology;

#[cfg(feature = "mpi")]
pub use self::mpi::Mpi;
pub use backend::{Call, Collective};
pub use device::DeviceGroup;
pub use element::{Element, Reduce};
pub use error::Error;
pub use group::{Group, Progress, Traffic};
pub use launch::Launch;
pub use message::{Message, Sections};
pub use nccl::Nccl;
pub use threads::{run_threads, threads};
pub use topology::{Rank, Topology};

/// Serves the sibling crates and their tests only, and may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::collectives::agree;
    pub use crate::device::Vectors;
    pub use crate::group::swap_on_device;
    pub use crate::nccl::Parts;
    pub use crate::relaunch::{launcher, test_as_ranks};
}
