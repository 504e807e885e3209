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
mod index;
mod init;
mod pages;
mod prefetch;
mod read;
mod records;
mod reduce;
mod row;
mod row_map;
mod table;
mod width;
mod workers;

pub use bags::{Bags, Pooling};
pub use error::Error;
pub use hash::{owned_hashes, owner_hash, owner_of};
pub use init::Init;
pub use records::{Dtype, Field, Records};
use row::Row;
use row_map::RowMap;
pub use table::{Table, TableBuilder};

/// The widest row.
pub const MAX_DIM: usize = 1024;

/// The largest summed gradient that a push accepts. Its square is still a finite `f32`.
pub const MAX_GRADIENT: f32 = 1e15;

/// The parts from which sibling crates build. They may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::bags::{Batch, check_size};
    pub use crate::column::{Column, Shared};
    pub use crate::dedup::Part;
    pub use crate::error::{check_dim, check_length, check_values};
    pub use crate::floats::Floats;
    pub use crate::gather::{Packed, Source, gather, gather_each};
    pub use crate::gradients::{Gradients, Spread};
    pub use crate::hash::owner_within;
    pub use crate::index::Probes;
    pub use crate::init::Initializer;
    pub use crate::prefetch::{prefetch, rows_ahead};
    pub use crate::read::lookup;
    pub use crate::reduce::{BLOCK_ROWS, Block, Sums, write_sums};
    pub use crate::row::{Row, RowNumbers};
    pub use crate::row_map::RowMap;
    pub use crate::width::MAX_WIDTH;
    pub use crate::workers::{Workers, task_rows};

    /// The same parts on a GPU.
    pub mod cuda {
        pub use crate::cuda::*;
    }
}
