//! Rules on a GPU: their kernel source, the loaded kernel, and the state of the rows.

mod rule;
mod source;
mod state;

pub use self::rule::{DeviceRule, Step as DeviceStep};
pub use self::source::cuda_source;
pub use self::state::DeviceState;
