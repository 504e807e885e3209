//! A growing hash table from raw 64-bit ids to embedding rows.

mod hash;
mod records;

pub use hash::{owned_hashes, owner_hash, owner_of};
pub use records::{Dtype, Field, Records};
