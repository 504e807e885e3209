//! How a budget of memory is dealt out to versions, overlays and tables.
//!
//! Shares are fixed when a version is loaded. A delta that does not fit them makes a follower load
//! its checkpoint whole, with new shares.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use heter_spill::SpillFile;

use crate::{Error, Result};

/// What a key takes in an index whose segments are between 42% and 84% full.
const KEY_BYTES: usize = 23;
/// The blocks that are being read, and the segment of an index that is being split.
const BUFFER_BYTES: usize = 4 << 20;
/// A follower has room for two overlays, each of this part of the budget, and for two versions.
const OVERLAY_PART: usize = 32;

/// Where a model keeps its rows.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    memory_bytes: Option<usize>,
    spill_dir: Option<PathBuf>,
}

impl Options {
    /// All rows in memory.
    pub fn new() -> Self {
        Self::default()
    }

    /// Bounds the memory of the indexes, rows, dense tensors and buffers. The rows beyond it lie in a
    /// nameless, checksummed file. A [`Follower`](crate::Follower) fits two versions into it.
    pub fn memory_bytes(mut self, bytes: usize) -> Self {
        self.memory_bytes = Some(bytes);
        self
    }

    /// The folder of that file, which must be on a disk. The default is the system's temporary one.
    pub fn spill_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.spill_dir = Some(dir.into());
        self
    }
}

/// What one layer may hold.
#[derive(Clone)]
pub(crate) struct Room {
    pub(crate) keys: usize,
    /// The rows that may lie in memory.
    pub(crate) rows: usize,
    pub(crate) spill_dir: Arc<Path>,
}

/// The keys of a layer that is about to be filled, and the size of its rows.
#[derive(Clone, Copy)]
pub(crate) struct Need {
    pub(crate) keys: usize,
    pub(crate) row_bytes: usize,
}

#[derive(Debug)]
pub(crate) struct Budget {
    bytes: Option<usize>,
    is_followed: bool,
    spill_dir: Arc<Path>,
}

impl Budget {
    /// Tries the folder at once, and not only when a table has outgrown the budget.
    pub(crate) fn new(options: &Options, is_followed: bool) -> Result<Self> {
        let spill_dir = options.spill_dir.clone().unwrap_or_else(std::env::temp_dir);
        if options.memory_bytes.is_some() {
            SpillFile::new(&spill_dir, 1, 1)?;
        }
        Ok(Self { bytes: options.memory_bytes, is_followed, spill_dir: spill_dir.into() })
    }

    pub(crate) fn is_bounded(&self) -> bool {
        self.bytes.is_some()
    }

    /// The parts of [`OVERLAY_PART`] that one version gets.
    fn version_parts(&self) -> usize {
        if self.is_followed { OVERLAY_PART / 2 - 1 } else { OVERLAY_PART }
    }

    fn share(&self, parts: usize) -> usize {
        let part = |bytes: usize| bytes.saturating_sub(BUFFER_BYTES) / OVERLAY_PART;
        self.bytes.map_or(usize::MAX, |bytes| part(bytes) * parts)
    }

    /// The room of each table of a version whose dense tensors take `dense_bytes`.
    pub(crate) fn for_version(&self, needs: &[Need], dense_bytes: usize) -> Result<Vec<Room>> {
        let parts = self.version_parts();
        let rooms =
            self.share(parts).checked_sub(dense_bytes).and_then(|own| self.deal(own, needs));
        rooms.ok_or_else(|| {
            let least = index_bytes(needs).saturating_add(dense_bytes).div_ceil(parts);
            Error::Budget {
                given: self.bytes.unwrap_or(usize::MAX),
                keys: index_bytes(needs) / KEY_BYTES,
                needed: least.saturating_mul(OVERLAY_PART).saturating_add(BUFFER_BYTES),
            }
        })
    }

    /// The room of each table's overlay, if they fit.
    pub(crate) fn for_overlays(&self, needs: &[Need]) -> Option<Vec<Room>> {
        self.deal(self.share(1), needs)
    }

    /// Deals `bytes` out: to the indexes, then to their growth, then to rows, the narrowest first.
    fn deal(&self, bytes: usize, needs: &[Need]) -> Option<Vec<Room>> {
        let room = |keys, rows| Room { keys, rows, spill_dir: self.spill_dir.clone() };
        if !self.is_bounded() {
            return Some(vec![room(usize::MAX, usize::MAX); needs.len()]);
        }
        let spare = bytes.checked_sub(index_bytes(needs))?;
        // Growth may take half of what is spare, and is at most a quarter of the keys and a few.
        let wish = |need: &Need| if self.is_followed { need.keys / 4 + 1024 } else { 0 };
        let wished = KEY_BYTES * needs.iter().map(wish).sum::<usize>();
        let granted =
            |wish: usize| wish as u128 * wished.min(spare / 2) as u128 / wished.max(1) as u128;
        let grown = |need: &Need| room(need.keys + granted(wish(need)) as usize, 0);
        let mut rooms = Vec::from_iter(needs.iter().map(grown));
        let mut left = bytes - KEY_BYTES * rooms.iter().map(|room| room.keys).sum::<usize>();
        let mut by_width = Vec::from_iter(needs.iter().zip(&mut rooms));
        by_width.sort_by_key(|(need, _)| need.row_bytes);
        for (need, room) in by_width {
            room.rows = room.keys.min(left / need.row_bytes);
            left -= room.rows * need.row_bytes;
        }
        Some(rooms)
    }
}

fn index_bytes(needs: &[Need]) -> usize {
    needs.iter().fold(0, |sum: usize, need| sum.saturating_add(need.keys.saturating_mul(KEY_BYTES)))
}
