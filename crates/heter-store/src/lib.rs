#![doc = include_str!("../README.md")]

mod admission;
mod config;
mod counters;
mod ctr;
mod cuda;
mod error;
mod host;
mod layout;
mod peers;
mod route;
mod sharded;
mod store;
mod table;

pub use config::{Eviction, Expiry, Limit, TableConfig};
pub use counters::Counters;
pub use ctr::{Ctr, Selection};
pub use error::Error;
use layout::Layout;
pub use layout::field;
pub use store::Memory;
pub use table::{Pushed, Summary, Table};

/// The parts from which sibling crates build. They may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::admission::admission_fields;
    pub use crate::config::Options;
    pub use crate::ctr::CTR_HEAD;
    pub use crate::cuda::{DeviceBatch, Gpus, Input, Lent, Loan};
    pub use crate::host::Host;
    pub use crate::layout::Layout;
    pub use crate::peers::Peers;
    pub use crate::route::Route;
    pub use crate::sharded::Sharded;
    pub use crate::store::{Backend, Clock, Store, Unknown, Update, Victim, Weights};
    pub use crate::store::{keep_lowest, score_rank};
    pub use crate::table::{Assignment, CheckedPush, Placement, StagedPass};
    pub use crate::table::{Failure, Step, lookup_on_gpus, pull_on_gpus, push_on_gpus};
}
