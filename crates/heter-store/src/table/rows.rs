//! Rows that the user lists, reads or removes outright.

use heter_table::Records;
use heter_table::internal::{check_size, reserve};

use super::Table;
use crate::error::Result;
use crate::rows::Rows;

impl Table {
    /// Removes the rows of `keys`, and returns how many there were. Their memory is reused, or
    /// given back if they were most of the table.
    ///
    /// # Errors
    /// If a pass is open.
    pub fn erase(&mut self, keys: &[u64]) -> Result<usize> {
        self.between_passes("erase")?;
        check_size(keys.len())?;
        let erased = self.remove(keys)?.len();
        self.admission.forget(keys);
        self.compact();
        Ok(erased)
    }

    /// Every key, in rising order.
    ///
    /// # Errors
    /// If a device fails.
    pub fn keys(&self) -> Result<Vec<u64>> {
        let mut keys = Vec::new();
        reserve(&mut keys, self.len())?;
        for part in 0..self.rows.home.index_parts() {
            keys.extend(self.rows.home.listed(part)?.keys);
        }
        keys.sort_unstable();
        Ok(keys)
    }

    /// The whole rows of those of `keys` that have one, with their state, in the order given.
    ///
    /// # Errors
    /// If a device or an offload file fails.
    pub fn read_rows(&self, keys: &[u64]) -> Result<Records> {
        let known = self.known(keys)?;
        self.layout.check_room_for(known.len())?;
        let mut records = Records::zeroed(self.layout.fields.clone(), &known);
        self.fill(&mut records)?;
        Ok(records)
    }

    /// Those of `keys` that have a row.
    pub(super) fn known(&self, keys: &[u64]) -> Result<Vec<u64>> {
        check_size(keys.len())?;
        Ok(without_positions(keys, &self.rows.home.missing(keys)?))
    }
}

/// `keys` without those at `positions`, which rise.
pub(super) fn without_positions(keys: &[u64], positions: &[u32]) -> Vec<u64> {
    let mut positions = positions.iter().peekable();
    let kept = keys.iter().zip(0..).filter(|(_, at)| positions.next_if_eq(&at).is_none());
    kept.map(|(&key, _)| key).collect()
}
