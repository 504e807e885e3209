#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod builder;
mod checkpoint;
mod dense;
mod device;
mod error;
mod layout;
mod strategy;

pub use builder::Builder;
pub use dense::{Dense, Memory};
pub use device::{DeviceDense, DeviceOptions};
pub use error::Error;
pub use layout::Unit;
pub use strategy::Strategy;
