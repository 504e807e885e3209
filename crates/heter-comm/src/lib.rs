#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

mod backend;
mod collectives;
pub mod conformance;
mod element;
mod error;
mod group;
mod message;
mod stamp;
mod threads;
mod topology;

pub use backend::{Call, Collective};
pub use element::{Element, Reduce};
pub use error::Error;
pub use group::{Group, Progress, Traffic};
pub use message::{Message, Sections};
pub use threads::{run_threads, threads};
pub use topology::{Rank, Topology};
