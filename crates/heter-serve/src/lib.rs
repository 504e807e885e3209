#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod error;
mod model;
mod table;

pub use error::Error;
pub use heter_checkpoint::Export;
pub use heter_table::{Bags, Pooling};
pub use model::{Model, Server};
pub use table::Table;
