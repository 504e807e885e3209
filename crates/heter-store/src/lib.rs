#![doc = include_str!("../README.md")]

mod admission;
mod batches;
mod changes;
mod clock;
mod config;
mod counters;
mod ctr;
mod cuda;
mod disk;
mod engine;
mod error;
mod host;
mod layout;
mod link;
mod oldest;
mod ranking;
mod route;
mod rows;
mod stack;
mod table;
mod tiered;
mod transaction;
mod victims;

pub use config::{Eviction, Expiry, Limit, TableConfig};
pub use counters::Counters;
pub use ctr::{Ctr, Selection};
pub use error::Error;
use layout::RowLayout;
pub use layout::field;
pub use rows::Memory;
pub use table::{Absent, Pushed, Summary, Table};

/// The parts from which sibling crates build. They may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::admission::admission_fields;
    pub use crate::batches::{Batches, DeviceBatch, Read, Update, joined_keys};
    pub use crate::changes::Delta;
    pub use crate::clock::{Aging, Clock};
    pub use crate::config::{Options, Tiers};
    pub use crate::ctr::CTR_HEAD;
    pub use crate::cuda::{Direction, Gpus, Input, Piece, Relay, Share};
    pub use crate::cuda::{GpuCall, GpuEngine};
    pub use crate::engine::{Backend, Engine};
    pub use crate::host::Host;
    pub use crate::layout::{RowLayout, is_state};
    pub use crate::link::{Decision, Link};
    pub use crate::route::Route;
    pub use crate::rows::{Rows, Unknown};
    pub use crate::stack::Backlog;
    pub use crate::table::Saving;
    pub use crate::table::{AssignCall, Assigned, PassCall, PullCall, PushCall, TrimCall};
    pub use crate::table::{Placement, lookup_on_gpus};
    pub use crate::transaction::{Call, Transaction, run, run_among};
}
