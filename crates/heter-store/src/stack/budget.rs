//! How many rows a tier may hold.

use super::Stack;
use crate::RowLayout;
use crate::config::Tiers;
use crate::error::{Error, Result};

/// The most bytes of rows that move between two tiers at a time, and their share of a small budget.
const CHUNK_BYTES: usize = 4 << 20;
const CHUNK_SHARE: usize = 32;

/// What a key takes in an index, at most, and what it takes in a batch beside its sum.
const INDEX_BYTES: usize = 24;
const BATCH_BYTES: usize = 128;

/// What a row in host memory counts as, at least. The index there keeps its size when rows leave, so
/// narrow ones would otherwise fill the budget with an index that the disk then needs again.
const LEAST_ROW_BYTES: usize = 4 * INDEX_BYTES;

/// The bytes that one tier may take.
pub(super) struct Budget {
    bytes: usize,
    on_gpus: bool,
    row_bytes: usize,
    is_tightest: bool,
    /// The rows that it may hold during the current call.
    pub(super) rows: usize,
    /// The most rows that it has held since it last gave memory back.
    pub(super) most_rows: usize,
    /// The length of recent batches, whose buffers stay.
    pub(super) batch: usize,
}

impl Budget {
    pub(super) fn of_host(bytes: usize, layout: &RowLayout, tiers: &Tiers) -> Self {
        // The index holds the key, and the order of replacement takes half as much.
        let row_bytes = (layout.stored_bytes() - size_of::<u32>()).max(LEAST_ROW_BYTES);
        Self {
            bytes,
            on_gpus: false,
            row_bytes,
            is_tightest: tiers.is_tightest,
            rows: 0,
            most_rows: 0,
            batch: 0,
        }
    }

    pub(super) fn of_gpus(bytes: usize, layout: &RowLayout, tiers: &Tiers) -> Self {
        let row_bytes = layout.stored_bytes() + INDEX_BYTES;
        Self { on_gpus: true, row_bytes, ..Self::of_host(bytes, layout, tiers) }
    }

    /// How far the rows may exceed their room before memory is given back, which takes a scan.
    pub(super) fn slack_rows(&self) -> usize {
        if self.on_gpus { usize::MAX } else { self.bytes / CHUNK_SHARE / self.row_bytes }
    }
}

impl Stack {
    /// The rows that move at a time.
    pub(super) fn chunk_rows(&self) -> usize {
        let least = self.caches.iter().map(|(budget, _)| budget.bytes / CHUNK_SHARE).min();
        (least.unwrap_or(CHUNK_BYTES).min(CHUNK_BYTES) / self.layout.row_bytes()).max(1)
    }

    /// The host memory that no row of `tier` can have, in a call with `batch` keys: that of the
    /// indexes, and that of the buffers.
    fn overhead(&self, tier: usize, batch: usize) -> (usize, usize) {
        let indexes = self.tiers().skip(tier).map(|own| own.memory().index_bytes).sum::<usize>();
        let moving = 2 * self.chunk_rows() * self.layout.row_bytes();
        (indexes + self.other_bytes, moving + batch * (BATCH_BYTES + self.layout.width()))
    }

    /// The rows that `tier` has room for, in a call with `batch` keys.
    pub(super) fn capacity(&self, tier: usize, batch: usize) -> usize {
        let Budget { bytes, on_gpus, row_bytes, is_tightest, .. } = self.caches[tier].0;
        let (indexes, buffers) = if on_gpus { (0, 0) } else { self.overhead(tier, batch) };
        if is_tightest { 0 } else { bytes.saturating_sub(indexes + buffers) / row_bytes }
    }

    /// Checks that the engine has room for `rows` of a call with `batch` keys.
    pub(super) fn check_capacity(&self, rows: usize, batch: usize) -> Result {
        let Budget { bytes, on_gpus, row_bytes, is_tightest, .. } = self.caches[0].0;
        if is_tightest || rows <= self.capacity(0, batch) {
            return if on_gpus { self.check_index(0) } else { Ok(()) };
        }
        let (option, (index_bytes, buffers)) = match on_gpus {
            true => ("cache_bytes", (0, 0)),
            false => ("memory_bytes", self.overhead(0, batch)),
        };
        Err(Error::Budget { option, bytes, index_bytes, batch_bytes: buffers + rows * row_bytes })
    }

    /// Checks that host memory would hold the index, with `new` more keys.
    pub(super) fn check_index(&self, new: usize) -> Result {
        let Some((budget, _)) = self.caches.last().filter(|(own, _)| !own.on_gpus) else {
            return Ok(());
        };
        let (indexes, batch_bytes) = self.overhead(self.caches.len() - 1, 0);
        let (index_bytes, bytes) = (indexes + new * INDEX_BYTES, budget.bytes);
        if budget.is_tightest || index_bytes + batch_bytes <= bytes {
            return Ok(());
        }
        Err(Error::Budget { option: "memory_bytes", bytes, index_bytes, batch_bytes })
    }
}
