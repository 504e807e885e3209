//! One version of a table: a base that versions share, under an overlay of its own.

use std::sync::Arc;

use heter_checkpoint::internal::{LookupView, RowChange};
use heter_checkpoint::{Checkpoint, CheckpointId, Export, ExportDtype, SavedTable};
use heter_table::internal::{KeyBatch, MAX_WIDTH, Packed, Workers, check_length, filled, gather};
use heter_table::{Bags, Row};
use parking_lot::{Mutex, RwLock};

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

fn shape(name: &str, dim: usize, dtype: ExportDtype) -> Result<Shape> {
    let shape = Shape { name: name.into(), dim, dtype };
    if dim > MAX_WIDTH {
        return Err(shape.refuse()(heter_table::Error::Dim { dim }));
    }
    Ok(shape)
}

impl Table {
    fn of(base: Layer) -> Self {
        let (shape, len) = (base.shape.clone(), base.index.len());
        Self { shape, len, base: Arc::new(base.into()), overlay: RwLock::default() }
    }

    pub(crate) fn from_export(export: &Export, name: &str) -> Result<Self> {
        let exported = export.table(name)?;
        let mut base = Layer::new(shape(name, exported.dim(), exported.dtype())?, exported.rows())?;
        exported.read_stored(|keys, rows| {
            let Some(key) = base.put(keys, rows)? else { return Ok(()) };
            Err(Error::RepeatedKey { path: export.prefix().into(), table: name.into(), key })
        })?;
        Ok(Self::of(base))
    }

    pub(crate) fn from_checkpoint(checkpoint: &Checkpoint, saved: SavedTable) -> Result<Self> {
        let view = LookupView::new(saved)?;
        let shape = shape(saved.name(), view.dim, ExportDtype::Float32)?;
        let base = Mutex::new(Layer::new(shape, saved.rows() as usize)?);
        view.read_changes(None, |change| match change {
            RowChange::Put(keys, rows) => {
                base.lock().put(keys, bytemuck::cast_slice(rows)).map(drop)
            }
            RowChange::Remove(keys) => {
                base.lock().remove(keys);
                Ok(())
            }
        })?;
        Self::of(base.into_inner()).counted(checkpoint, saved)
    }

    /// This table, which is that of the checkpoint `own`, after the deltas up to `checkpoint`.
    pub(crate) fn after(
        &self,
        own: &CheckpointId,
        checkpoint: &Checkpoint,
        saved: SavedTable,
    ) -> Result<Self> {
        let overlay = Mutex::new(Overlay::new(&self.shape, self.overlay().as_deref())?);
        LookupView::new(saved)?.read_changes(Some(own), |change| overlay.lock().apply(change))?;
        let (overlay, base) = (overlay.into_inner(), self.base.clone());
        let len = overlay.len_over(&base.read())?;
        let overlay = RwLock::new(Some(Arc::new(overlay)));
        Self { shape: self.shape.clone(), len, base, overlay }.counted(checkpoint, saved)
    }

    fn counted(self, checkpoint: &Checkpoint, saved: SavedTable) -> Result<Self> {
        let (expected, found) = (saved.rows(), self.len);
        if expected == found as u64 {
            return Ok(self);
        }
        let (path, table) = (checkpoint.path().into(), self.shape.name);
        Err(Error::Miscounted { path, table, expected, found })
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

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Writes the row of each key to `out`, or zeros for an unknown key.
    ///
    /// # Errors
    /// Unless `out` holds exactly one row for each key.
    pub fn lookup(&self, keys: &[u64], out: &mut [f32]) -> Result {
        self.read(KeyBatch::plain(keys), out)
    }

    /// Writes one pooled row for each of `bags` to `out`, by the arithmetic that training used.
    ///
    /// # Errors
    /// Unless the bags fit the keys and `out` holds exactly one row for each bag.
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
        let mut rows = self.base.read().find(keys)?;
        let own = overlay.as_ref().map(|overlay| overlay.find(keys, &mut rows)).transpose()?;
        found.fill(false);
        for rows in own.iter().map(|(_, own)| own).chain([&rows]) {
            found.iter_mut().zip(rows).for_each(|(found, &row)| *found |= row != Row::NONE);
        }
        Ok(())
    }

    fn read(&self, batch: KeyBatch<'_>, out: &mut [f32]) -> Result {
        let (keys, dim) = (batch.keys, self.dim());
        batch.check("out", out.len(), dim).map_err(self.shape.refuse())?;
        // The overlay is taken first: if it is gone by then, the fold is complete.
        let (overlay, base) = (self.overlay(), self.base.read());
        if overlay.is_none() {
            return base.lookup(batch, out);
        }
        let mut rows = base.find(keys)?;
        let own = overlay.as_ref().map(|overlay| overlay.find(keys, &mut rows)).transpose()?;
        let copy_into = |out: &mut [f32]| {
            own.into_iter().chain([(&*base, rows)]).try_for_each(|(layer, rows)| {
                layer.visit(&rows, |at, row| self.dtype().decode(row, &mut out[at * dim..][..dim]))
            })
        };
        if batch.bags.is_none() {
            out.fill(0.0);
            return copy_into(out);
        }
        let mut values = filled(0.0, keys.len() * dim).map_err(self.shape.refuse())?;
        copy_into(&mut values)?;
        let numbers = Vec::from_iter((0..keys.len() as u32).map(Row));
        let source = Packed { values: &values, width: dim };
        gather(&Workers::default(), &source, &numbers, batch.bags, out);
        Ok(())
    }
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Table({:?}, {} rows of {})", self.name(), self.len(), self.dim())
    }
}
