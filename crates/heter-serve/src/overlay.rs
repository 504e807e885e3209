//! What deltas have changed in a table, until it can be folded into the base.

use heter_checkpoint::internal::RowChange;
use heter_table::internal::filled;
use heter_table::{Index, Row};
use parking_lot::RwLock;

use crate::Result;
use crate::budget::Room;
use crate::layer::{Layer, Shape, scan_keys};

/// Rows and removals that hide those of a base. No key is among both.
pub(crate) struct Overlay {
    pub(crate) rows: Layer,
    removed: Index,
}

impl Overlay {
    /// An overlay that starts with the changes of `earlier`.
    pub(crate) fn new(shape: &Shape, room: Room, earlier: Option<&Self>) -> Result<Self> {
        let removed = Index::new(1).map_err(shape.refuse())?;
        let mut overlay = Self { rows: Layer::new(shape.clone(), room, 0)?, removed };
        if let Some(earlier) = earlier {
            scan_keys(&earlier.removed, |keys| overlay.apply(RowChange::Remove(keys)))?;
            earlier.rows.scan(|keys, rows| overlay.rows.put(keys, rows))?;
        }
        Ok(overlay)
    }

    pub(crate) fn apply(&mut self, change: RowChange) -> Result {
        match change {
            RowChange::Put(keys, rows) => {
                self.removed.erase(keys, |_, _| {});
                self.rows.put(keys, bytemuck::cast_slice(rows))
            }
            RowChange::Remove(keys) => {
                self.rows.remove(keys);
                let refuse = self.rows.shape.refuse();
                let mut numbers = filled(Row::NONE, keys.len()).map_err(&refuse)?;
                self.removed.insert(keys, &mut numbers).map(drop).map_err(refuse)
            }
        }
    }

    /// The keys that it changes.
    pub(crate) fn keys(&self) -> usize {
        self.rows.len() + self.removed.len()
    }

    /// The number of rows that `base` has under this overlay.
    pub(crate) fn len_over(&self, base: &Layer) -> Result<usize> {
        let mut hidden = 0;
        let mut count = |keys: &[u64]| {
            hidden += base.contains(keys)?.into_iter().filter(|&is_there| is_there).count();
            Ok(())
        };
        self.rows.scan_keys(&mut count)?;
        scan_keys(&self.removed, count)?;
        Ok(base.len() - hidden + self.rows.len())
    }

    /// Whether it has removed each of `keys`.
    pub(crate) fn removes(&self, keys: &[u64]) -> Result<impl Iterator<Item = bool> + use<>> {
        let found = self.removed.find(keys).map_err(self.rows.shape.refuse())?;
        Ok(found.into_iter().map(|row| row != Row::NONE))
    }

    /// Makes its changes in `base`, a few at a time. A lookup through this overlay sees none of it,
    /// even if it fails halfway.
    pub(crate) fn fold_into(&self, base: &RwLock<Layer>) -> Result {
        scan_keys(&self.removed, |keys| {
            base.write().remove(keys);
            Ok(())
        })?;
        self.rows.scan(|keys, rows| base.write().put(keys, rows))
    }
}
