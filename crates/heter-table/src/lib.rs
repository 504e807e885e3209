#![doc = include_str!("../README.md")]

mod bags;
mod check;
mod column;
mod cuda;
mod dedup;
mod error;
mod floats;
mod gather;
mod gradients;
mod hash;
mod hash_table;
mod index;
mod init;
mod key_map;
mod lone;
mod memory;
mod overflow;
mod pages;
mod plan;
mod precision;
mod prefetch;
mod read;
mod records;
mod reduce;
mod row;
mod sums;
mod table;
mod update;
mod weights;
mod width;
mod workers;

pub use bags::{Bags, Pooling};
pub use column::Column;
pub use cuda::DeviceBags;
pub use error::Error;
pub use hash::{owned_hashes, owner_hash, owner_of};
pub use index::Index;
pub use init::Init;
pub use precision::Precision;
pub use records::{Dtype, Field, Records};
pub use row::Row;
pub use table::{Table, TableBuilder};
pub use update::{RowStep, Step, Update};

/// The widest row.
pub const MAX_DIM: usize = 1024;

/// The largest summed gradient that a push accepts. Its square is still a finite `f32`.
pub const MAX_GRADIENT: f32 = 1e15;

/// The parts from which sibling crates build. They may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::bags::{KeyBatch, check_size};
    pub use crate::column::Shared;
    pub use crate::dedup::Part;
    pub use crate::error::{check_dim, check_length, check_values};
    pub use crate::floats::Floats;
    pub use crate::gather::{Packed, RowSource, gather, gather_each};
    pub use crate::gradients::{Gradients, Spread};
    pub use crate::hash::owner_within;
    pub use crate::hash_table::Probes;
    pub use crate::init::Initializer;
    pub use crate::key_map::KeyMap;
    pub use crate::memory::{Peak, check_room, filled, reserve};
    pub use crate::overflow::{Overflow, Overflows};
    pub use crate::plan::{Plan, RowSums};
    pub use crate::precision::Noise;
    pub use crate::prefetch::{claim_range, prefetch, rows_ahead};
    pub use crate::read::lookup;
    pub use crate::reduce::write_sums;
    pub use crate::row::RowNumbers;
    pub use crate::sums::{BLOCK_ROWS, Block};
    pub use crate::weights::{Halves, Weights};
    pub use crate::width::MAX_WIDTH;
    pub use crate::workers::{Workers, task_rows};

    /// The same parts on a GPU.
    pub mod cuda {
        pub use crate::cuda::*;
    }
}
