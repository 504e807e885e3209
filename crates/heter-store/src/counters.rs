//! What a table has done since it was built.

use std::time::Duration;

/// Running totals of one table, in this process. A lookup changes none, nor does a refused push.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Keys pulled, duplicates included.
    pub pulled_keys: u64,
    /// Those that were answered from a row that was there. A new key misses once in its batch.
    pub hits: u64,
    /// Keys pushed, duplicates included.
    pub pushed_keys: u64,
    /// Pushes applied.
    pub pushes: u64,
    /// Pushes skipped for their gradients.
    pub skipped_pushes: u64,
    /// Updates of single rows that were left out, because they would have given NaN or an infinity.
    pub overflows: u64,
    /// Rows created.
    pub inserts: u64,
    /// Rows removed at the limit or by `shrink`.
    pub evictions: u64,
    /// Bytes of rows that pulls wrote.
    pub pulled_bytes: u64,
    /// Bytes of gradients that pushes read.
    pub pushed_bytes: u64,
    /// Bytes of rows that passes moved to the device tier and back.
    pub pass_bytes: u64,
    /// Time spent in pulls.
    pub pull_time: Duration,
    /// Time that applied pushes spent finding rows and checking gradients.
    pub check_time: Duration,
    /// Time that they spent updating rows.
    pub update_time: Duration,
    /// The part of any of these times that went to eviction.
    pub evict_time: Duration,
    /// Time spent beginning and ending passes.
    pub pass_time: Duration,
}
