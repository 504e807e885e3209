#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod budget;
mod error;
mod follower;
mod layer;
mod model;
mod overlay;
mod table;

pub use budget::Options;
pub use error::Error;
use error::Result;
pub use follower::Follower;
pub use heter_checkpoint::{Export, ExportDtype, Tensor};
pub use heter_table::{Bags, Pooling};
pub use model::{Model, Server};
pub use table::Table;
