#![doc = include_str!("../README.md")]

mod callers;
mod devices;
mod error;
mod merge;
mod names;
mod pull;
mod push;
mod ranks;
mod request;
mod rows;
mod tables;
mod verdict;

pub use callers::Caller;
pub use error::Error;
pub use names::Names;
pub use push::{Pushes, push_together, push_together_anywhere};
pub use ranks::Placement;
pub use request::{DevicePull, DevicePush, Pull, Push};
pub use rows::{PassKeys, Staging};
pub use tables::Tables;
