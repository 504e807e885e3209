#![doc = include_str!("../README.md")]

mod buffer;
mod deferred;
mod device;
mod driver;
mod error;
mod event;
mod module;
mod nvrtc;
mod peer;
mod pinned;
mod stream;
mod tally;

pub use buffer::{DeviceBuffer, DeviceSlice};
pub use device::{Device, Memory, Properties, driver_version};
pub use error::{Error, Result};
pub use event::Event;
pub use module::{Arg, Grid, Kernel, Module};
pub use nvrtc::Nvrtc;
pub use pinned::PinnedBuffer;
pub use stream::Stream;
use tally::Tally;

/// What the other heter-ps crates need. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::deferred::deferring_frees;
    pub use crate::module::launch_packed;
    pub use crate::tally::{Moved, Tally};
}
