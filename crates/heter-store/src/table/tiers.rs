//! Readying a batch: having its rows in the engine, and finding them ahead of its step.

use std::borrow::Cow;

use heter_table::internal::check_size;

use super::Table;
use crate::batches::DeviceBatch;
use crate::engine::Engine;
use crate::error::Result;
use crate::rows::Rows;

impl Table {
    /// Brings the rows of `keys` from the disk or from below a GPU's cache, so that their pull need
    /// not. It changes no result, and does nothing if there is no room or no such tier.
    pub fn prefetch(&mut self, keys: &[u64]) {
        self.rows.home.other_bytes = self.other_bytes();
        if !self.is_confined() {
            // The pull reports whatever stands in the way.
            _ = self.rows.home.prefetch(keys);
        }
    }

    /// Finds the rows and the duplicates of `keys` in host memory, so that their pull and push need
    /// not. It changes no result.
    pub fn prepare(&self, keys: &[u64]) {
        if let (Engine::Host(host), Ok(())) = (self.rows.engine(), check_size(keys.len())) {
            // The pull reports whatever stands in the way.
            _ = host.prepare(keys);
        }
    }

    /// Whether some rows may lie on a disk, or below a GPU's cache.
    pub fn is_tiered(&self) -> bool {
        self.rows.home.is_tiered()
    }

    /// What a disk must read for the rows of `keys`. Waiting for it takes no lock on the table.
    #[doc(hidden)]
    pub fn request(&self, keys: &[u64]) -> Option<heter_spill::Request> {
        self.rows.home.request(keys)
    }

    /// Leaves its budget to the table that is about to replace it, if it has rows on a disk already.
    #[doc(hidden)]
    pub fn vacate(&mut self) -> Result {
        self.rows.home.vacate()
    }

    /// The host memory beside the rows and their index.
    pub(super) fn other_bytes(&self) -> usize {
        self.admission.bytes() + self.changes.bytes() + self.oldest.bytes()
    }

    /// Readies the table for a step on `keys`. Those that lie `on_device` come to the host, as `keys`,
    /// only if it has tiers, a log of changes or a save under way.
    pub(super) fn ready(&mut self, keys: &mut Cow<[u64]>, on_device: &[DeviceBatch]) -> Result {
        if !(self.is_tiered() || self.knows_changes() || self.unsaved_rows() > 0) {
            return Ok(());
        }
        DeviceBatch::download_keys(on_device, keys)?;
        self.rows.home.other_bytes = self.other_bytes();
        if self.is_confined() { Ok(()) } else { self.rows.home.bring_up(keys) }
    }
}
