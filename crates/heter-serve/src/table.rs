//! One version of a table: a base that versions share, under an overlay of its own.

use std::collections::HashSet;
use std::sync::Arc;

use heter_checkpoint::internal::{LookupView, RowChange};
use heter_checkpoint::{CheckpointId, ExportDtype, ExportedTable};
use heter_table::Bags;
use heter_table::internal::{KeyBatch, Packed, check_length, filled};
use parking_lot::{Mutex, RwLock};

use crate::budget::{Need, Room};
use crate::layer::{Layer, Shape};
use crate::overlay::Overlay;
use crate::{Error, Result};

/// A read-only table, which any number of threads may ask at once.
pub struct Table {
    shape: Shape,
    len: usize,
    /// Only a fold changes it, and only in keys that every living version's overlay hides.
    base: Arc<RwLock<Layer>>,
    /// A fold clears it once the base says the same.
    overlay: RwLock<Option<Arc<Overlay>>>,
}

impl Table {
    fn of(base: Layer) -> Self {
        let (shape, len) = (base.shape.clone(), base.len());
        Self { shape, len, base: Arc::new(base.into()), overlay: RwLock::default() }
    }

    /// `repeated` makes the error for a key that has two rows.
    pub(crate) fn from_export(
        exported: &ExportedTable,
        shape: Shape,
        room: Room,
        repeated: impl Fn(u64) -> Error,
    ) -> Result<Self> {
        let mut base = Layer::new(shape, room, exported.rows())?;
        exported.read_stored(|keys, rows| {
            let (known, expected) = (base.contains(keys)?, base.len() + keys.len());
            base.put(keys, rows)?;
            if base.len() == expected && !known.contains(&true) {
                return Ok(());
            }
            let mut seen = HashSet::new();
            let repeat = keys.iter().zip(known).find(|&(key, known)| known || !seen.insert(key));
            repeat.map_or(Ok(()), |(&key, _)| Err(repeated(key)))
        })?;
        Ok(Self::of(base))
    }

    pub(crate) fn from_checkpoint(view: &LookupView, shape: Shape, room: Room) -> Result<Self> {
        let base = Mutex::new(Layer::new(shape, room, view.table.rows() as usize)?);
        view.read_changes(None, |change| match change {
            RowChange::Put(keys, rows) => base.lock().put(keys, bytemuck::cast_slice(rows)),
            RowChange::Remove(keys) => {
                base.lock().remove(keys);
                Ok(())
            }
        })?;
        Ok(Self::of(base.into_inner()))
    }

    /// What the overlay of [`after`](Self::after) needs, unless the base has no room to fold it into.
    pub(crate) fn overlay_need(&self, own: &CheckpointId, view: &LookupView) -> Option<Need> {
        let earlier = self.overlay().map_or(0, |overlay| overlay.keys());
        let fits = view.table.rows() as usize <= self.base.read().room.keys;
        fits.then(|| self.shape.need(view.changes(own).saturating_add(earlier)))
    }

    /// This table, which is that of the checkpoint `own`, after the deltas up to `view`.
    pub(crate) fn after(&self, own: &CheckpointId, view: &LookupView, room: Room) -> Result<Self> {
        let overlay = Mutex::new(Overlay::new(&self.shape, room, self.overlay().as_deref())?);
        view.read_changes(Some(own), |change| overlay.lock().apply(change))?;
        let (overlay, base) = (overlay.into_inner(), self.base.clone());
        let len = overlay.len_over(&base.read())?;
        Ok(Self { shape: self.shape.clone(), len, base, overlay: Some(Arc::new(overlay)).into() })
    }

    /// Whether rows on disk could not be read.
    pub(crate) fn has_failed(&self) -> bool {
        self.overlay().is_some_and(|own| own.rows.has_failed()) || self.base.read().has_failed()
    }

    fn overlay(&self) -> Option<Arc<Overlay>> {
        self.overlay.read().clone()
    }

    /// Moves the overlay into the base, unless another version still reads that.
    pub(crate) fn fold(&self) -> Result {
        if let Some(overlay) = self.overlay().filter(|_| Arc::strong_count(&self.base) == 1) {
            overlay.fold_into(&self.base)?;
            *self.overlay.write() = None;
        }
        Ok(())
    }

    /// Whether it has no overlay: all that deltas have changed is in place.
    pub fn is_folded(&self) -> bool {
        self.overlay.read().is_none()
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.shape.name
    }

    /// The width of a row.
    pub fn dim(&self) -> usize {
        self.shape.dim
    }

    /// The type in which it keeps its rows. Lookups give float32 in any case.
    pub fn dtype(&self) -> ExportDtype {
        self.shape.dtype
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The rows that lie on disk, since the budget has no room for them.
    pub fn len_on_disk(&self) -> usize {
        self.overlay().map_or(0, |own| own.rows.len_on_disk()) + self.base.read().len_on_disk()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Writes the row of each key to `out`, or zeros for an unknown key.
    ///
    /// # Errors
    /// Unless `out` holds exactly one row for each key, or if a row on disk is damaged.
    pub fn lookup(&self, keys: &[u64], out: &mut [f32]) -> Result {
        self.read(KeyBatch::plain(keys), out)
    }

    /// Writes one pooled row for each of `bags` to `out`, by the arithmetic that training used.
    ///
    /// # Errors
    /// Unless the bags fit the keys and `out` holds exactly one row for each bag, or if a row on
    /// disk is damaged.
    pub fn lookup_bags(&self, keys: &[u64], bags: Bags<'_>, out: &mut [f32]) -> Result {
        self.read(KeyBatch { keys, bags: Some(bags) }, out)
    }

    /// Writes to `found` whether each key has a row.
    ///
    /// # Errors
    /// Unless `found` is as long as `keys`.
    pub fn contains(&self, keys: &[u64], found: &mut [bool]) -> Result {
        check_length("found", found.len(), keys.len(), 1).map_err(self.shape.refuse())?;
        let overlay = self.overlay();
        found.copy_from_slice(&self.base.read().contains(keys)?);
        if let Some(overlay) = overlay {
            let changes = overlay.rows.contains(keys)?.into_iter().zip(overlay.removes(keys)?);
            for (found, (is_put, is_removed)) in found.iter_mut().zip(changes) {
                *found = is_put || *found && !is_removed;
            }
        }
        Ok(())
    }

    fn read(&self, batch: KeyBatch<'_>, out: &mut [f32]) -> Result {
        let (keys, Shape { dim, dtype, .. }) = (batch.keys, &self.shape);
        batch.check("out", out.len(), *dim).map_err(self.shape.refuse())?;
        // The overlay is taken first: if it is gone by then, the fold is complete.
        let (overlay, base, dim) = (self.overlay(), self.base.read(), *dim);
        if overlay.is_none() && base.len_on_disk() == 0 {
            return base.lookup_in_memory(batch, out);
        }
        let copy_into = |out: &mut [f32]| -> Result {
            for layer in [&*base].into_iter().chain(overlay.iter().map(|own| &own.rows)) {
                layer.visit(keys, |at, row| dtype.decode(row, &mut out[at * dim..][..dim]))?;
            }
            let Some(overlay) = &overlay else { return Ok(()) };
            let rows = out.chunks_exact_mut(dim).zip(overlay.removes(keys)?);
            rows.filter(|(_, is_removed)| *is_removed).for_each(|(row, _)| row.fill(0.0));
            Ok(())
        };
        if batch.bags.is_none() {
            out.fill(0.0);
            return copy_into(out);
        }
        let mut values = filled(0.0, keys.len() * dim).map_err(self.shape.refuse())?;
        copy_into(&mut values)?;
        Packed { values: &values, width: dim }.gather_all(batch.bags, out);
        Ok(())
    }
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Table({:?}, {} rows of {})", self.name(), self.len(), self.dim())
    }
}
