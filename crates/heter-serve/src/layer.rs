//! An index with its rows, in the type in which they were stored.

use heter_checkpoint::ExportDtype;
use heter_table::internal::{KeyBatch, RowSource, lookup};
use heter_table::{Column, Index, Row};

use crate::{Error, Result};

/// Keys that enter an index at once. A fold keeps lookups waiting for no more than so many rows.
const BATCH_KEYS: usize = 1 << 10;

/// What all layers of a table have in common.
#[derive(Clone)]
pub(crate) struct Shape {
    pub(crate) name: String,
    pub(crate) dim: usize,
    pub(crate) dtype: ExportDtype,
}

impl Shape {
    pub(crate) fn row_bytes(&self) -> usize {
        self.dtype.row_bytes(self.dim)
    }

    pub(crate) fn refuse(&self) -> impl Fn(heter_table::Error) -> Error {
        |cause| Error::Table { table: self.name.clone(), cause }
    }
}

/// A map from keys to rows.
pub(crate) struct Layer {
    pub(crate) shape: Shape,
    pub(crate) index: Index,
    rows: Column<u8>,
}

impl Layer {
    /// A layer that is laid out for about so many `rows`.
    pub(crate) fn new(shape: Shape, rows: usize) -> Result<Self> {
        let mut index = Index::new(1).map_err(shape.refuse())?;
        index.expect(rows).map_err(shape.refuse())?;
        Ok(Self { rows: Column::new(shape.row_bytes()), index, shape })
    }

    pub(crate) fn find(&self, keys: &[u64]) -> Result<Vec<Row>> {
        self.index.find(keys).map_err(self.shape.refuse())
    }

    /// Gives `keys` these stored `rows`. Returns the first key that had one already.
    pub(crate) fn put(&mut self, keys: &[u64], rows: &[u8]) -> Result<Option<u64>> {
        let (row_bytes, refuse, mut known) = (self.shape.row_bytes(), self.shape.refuse(), None);
        for (keys, rows) in keys.chunks(BATCH_KEYS).zip(rows.chunks(BATCH_KEYS * row_bytes)) {
            // Every number in the index must have a row, even if this call fails.
            self.rows.reserve(self.index.end() + keys.len()).map_err(&refuse)?;
            let numbers = &mut [Row::NONE; BATCH_KEYS][..keys.len()];
            let created = self.index.insert(keys, numbers).map_err(&refuse)?;
            // On one thread new keys are numbered in order, so only a known one is out of step.
            let is_known = |&at: &usize| created.get(at) != Some(&numbers[at]);
            known = known.or((0..keys.len()).find(is_known).map(|at| keys[at]));
            self.rows.visit_mut(numbers, |at, row| {
                row.copy_from_slice(&rows[at * row_bytes..][..row_bytes]);
            });
        }
        Ok(known)
    }

    pub(crate) fn remove(&mut self, keys: &[u64]) {
        self.index.erase(keys, |_, _| {});
    }

    /// Calls `visit` with the position and the stored bytes of each of `rows` but [`Row::NONE`].
    pub(crate) fn visit(&self, rows: &[Row], visit: impl FnMut(usize, &[u8])) -> Result {
        self.rows.visit(rows, visit);
        Ok(())
    }

    /// Hands `take` all keys with their stored rows, a few at a time.
    pub(crate) fn scan(&self, mut take: impl FnMut(&[u64], &[u8]) -> Result) -> Result {
        let (row_bytes, mut stored) = (self.shape.row_bytes(), Vec::new());
        scan_keys(&self.index, |keys, rows| {
            stored.resize(keys.len() * row_bytes, 0);
            self.visit(rows, |at, row| stored[at * row_bytes..][..row_bytes].copy_from_slice(row))?;
            take(keys, &stored)
        })
    }

    /// Writes the rows of a checked `batch` to `out`, and zeros for unknown keys.
    pub(crate) fn lookup(&self, batch: KeyBatch, out: &mut [f32]) -> Result {
        let Shape { dim, dtype, .. } = self.shape;
        let source = Decoded { rows: &self.rows, dim, dtype };
        lookup(&self.index, &source, batch, out).map_err(self.shape.refuse())
    }
}

/// Hands `take` all keys of `index` with their numbers, a few at a time, until it fails.
pub(crate) fn scan_keys(index: &Index, mut take: impl FnMut(&[u64], &[Row]) -> Result) -> Result {
    let mut outcome = Ok(());
    for part in 0..index.parts() {
        index.scan(part, |keys, rows| {
            if outcome.is_ok() && !keys.is_empty() {
                outcome = take(keys, rows);
            }
        });
    }
    outcome
}

struct Decoded<'a> {
    rows: &'a Column<u8>,
    dim: usize,
    dtype: ExportDtype,
}

impl RowSource for Decoded<'_> {
    #[inline(always)]
    fn width(&self) -> usize {
        self.dim
    }

    #[inline(always)]
    fn prefetch(&self, row: Row, _: usize) {
        self.rows.prefetch(row);
    }

    #[inline(always)]
    fn row<'a>(&'a self, row: Row, spare: &'a mut [f32]) -> &'a [f32] {
        if self.dtype == ExportDtype::Float32 {
            // A column starts on a page, so rows of whole floats are aligned for them.
            return bytemuck::cast_slice(self.rows.get(row));
        }
        self.dtype.decode(self.rows.get(row), spare);
        spare
    }
}
