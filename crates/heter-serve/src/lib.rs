#![doc = include_str!("../README.md")]

mod error;
mod model;
mod rows;
mod table;

pub use error::Error;
pub use heter_checkpoint::Export;
pub use heter_table::{Bags, Pooling};
pub use model::{Model, Server};
pub use table::Table;
