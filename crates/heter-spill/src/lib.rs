#![doc = include_str!("../README.md")]

mod disk;
mod error;
mod space;
mod spill_file;

pub use disk::Request;
pub use error::Error;
pub use spill_file::SpillFile;
