//! What deltas have changed in a table, until it can be folded into the base.

use heter_checkpoint::internal::RowChange;
use heter_table::internal::filled;
use heter_table::{Index, Row};
use parking_lot::RwLock;

use crate::Result;
use crate::layer::{Layer, Shape, scan_keys};

/// Rows and removals that hide those of a base. No key is among both.
pub(crate) struct Overlay {
    rows: Layer,
    removed: Index,
}

impl Overlay {
    /// An overlay that starts with the changes of `earlier`.
    pub(crate) fn new(shape: &Shape, earlier: Option<&Self>) -> Result<Self> {
        let removed = Index::new(1).map_err(shape.refuse())?;
        let mut overlay = Self { rows: Layer::new(shape.clone(), 0)?, removed };
        if let Some(earlier) = earlier {
            scan_keys(&earlier.removed, |keys, _| overlay.apply(RowChange::Remove(keys)))?;
            earlier.rows.scan(|keys, rows| overlay.rows.put(keys, rows).map(drop))?;
        }
        Ok(overlay)
    }

    pub(crate) fn apply(&mut self, change: RowChange) -> Result {
        match change {
            RowChange::Put(keys, rows) => {
                self.removed.erase(keys, |_, _| {});
                self.rows.put(keys, bytemuck::cast_slice(rows)).map(drop)
            }
            RowChange::Remove(keys) => {
                self.rows.remove(keys);
                let refuse = self.rows.shape.refuse();
                let mut numbers = filled(Row::NONE, keys.len()).map_err(&refuse)?;
                self.removed.insert(keys, &mut numbers).map(drop).map_err(refuse)
            }
        }
    }

    /// The number of rows that `base` has under this overlay.
    pub(crate) fn len_over(&self, base: &Layer) -> Result<usize> {
        let mut hidden = 0;
        for index in [&self.rows.index, &self.removed] {
            scan_keys(index, |keys, _| {
                hidden += base.find(keys)?.iter().filter(|&&row| row != Row::NONE).count();
                Ok(())
            })?;
        }
        Ok(base.index.len() - hidden + self.rows.index.len())
    }

    /// Finds `keys`, and takes those that it changes out of `base_rows`.
    pub(crate) fn find(&self, keys: &[u64], base_rows: &mut [Row]) -> Result<(&Layer, Vec<Row>)> {
        let own = self.rows.find(keys)?;
        let removed = self.removed.find(keys).map_err(self.rows.shape.refuse())?;
        for ((row, &own), removed) in base_rows.iter_mut().zip(&own).zip(removed) {
            if own != Row::NONE || removed != Row::NONE {
                *row = Row::NONE;
            }
        }
        Ok((&self.rows, own))
    }

    /// Makes its changes in `base`, a few at a time. A lookup through this overlay sees none of it,
    /// even if it fails halfway.
    pub(crate) fn fold_into(&self, base: &RwLock<Layer>) -> Result {
        scan_keys(&self.removed, |keys, _| {
            base.write().remove(keys);
            Ok(())
        })?;
        self.rows.scan(|keys, rows| base.write().put(keys, rows).map(drop))
    }
}
