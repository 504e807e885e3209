//! Rows under keys, in the type in which they were stored: in memory, and beyond that on disk.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use heter_checkpoint::ExportDtype;
use heter_spill::SpillFile;
use heter_table::internal::{KeyBatch, MAX_WIDTH, RowSource, lookup};
use heter_table::{Column, Index, Row};
use parking_lot::Mutex;

use crate::budget::{Need, Room};
use crate::{Error, Result};

/// Keys that enter an index at once.
const BATCH_KEYS: usize = 1 << 11;

/// What all layers of a table have in common.
#[derive(Clone)]
pub(crate) struct Shape {
    pub(crate) name: String,
    pub(crate) dim: usize,
    pub(crate) dtype: ExportDtype,
}

impl Shape {
    pub(crate) fn new(name: &str, dim: usize, dtype: ExportDtype) -> Result<Self> {
        let shape = Self { name: name.into(), dim, dtype };
        if dim > MAX_WIDTH {
            return Err(shape.refuse()(heter_table::Error::Dim { dim }));
        }
        Ok(shape)
    }

    pub(crate) fn need(&self, keys: usize) -> Need {
        Need { keys, row_bytes: self.row_bytes() }
    }

    pub(crate) fn row_bytes(&self) -> usize {
        self.dtype.row_bytes(self.dim)
    }

    pub(crate) fn refuse(&self) -> impl Fn(heter_table::Error) -> Error {
        |cause| Error::Table { table: self.name.clone(), cause }
    }
}

/// A map from keys to rows. A key is in memory or on disk, and stays there until it is removed.
pub(crate) struct Layer {
    pub(crate) shape: Shape,
    pub(crate) room: Room,
    index: Index,
    rows: Column<u8>,
    disk: Option<SpillFile>,
    has_failed: AtomicBool,
}

impl Layer {
    /// A layer that is laid out for about so many `keys`.
    pub(crate) fn new(shape: Shape, room: Room, keys: usize) -> Result<Self> {
        let mut index = Index::new(1).map_err(shape.refuse())?;
        index.expect(keys.min(room.rows)).map_err(shape.refuse())?;
        let rows = Column::new(shape.row_bytes());
        Ok(Self { shape, room, index, rows, disk: None, has_failed: false.into() })
    }

    pub(crate) fn len(&self) -> usize {
        self.index.len() + self.len_on_disk()
    }

    pub(crate) fn len_on_disk(&self) -> usize {
        self.disk.as_ref().map_or(0, SpillFile::len)
    }

    /// Whether a read of its file has failed, so that only loading it anew brings its rows back.
    pub(crate) fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    fn find(&self, keys: &[u64]) -> Result<Vec<Row>> {
        self.index.find(keys).map_err(self.shape.refuse())
    }

    /// Whether each of `keys` has a row.
    pub(crate) fn contains(&self, keys: &[u64]) -> Result<Vec<bool>> {
        let mut found = Vec::from_iter(self.find(keys)?.into_iter().map(|row| row != Row::NONE));
        if let Some(disk) = &self.disk {
            found.iter_mut().zip(disk.find(keys)?).for_each(|(is, slot)| *is |= slot != Row::NONE);
        }
        Ok(found)
    }

    /// Gives `keys` these stored `rows`.
    pub(crate) fn put(&mut self, keys: &[u64], rows: &[u8]) -> Result {
        let row_bytes = self.shape.row_bytes();
        for (keys, rows) in keys.chunks(BATCH_KEYS).zip(rows.chunks(BATCH_KEYS * row_bytes)) {
            let row = |at: usize| &rows[at * row_bytes..][..row_bytes];
            let mut free = self.room.rows.saturating_sub(self.index.len());
            if self.disk.is_none() && keys.len() <= free {
                self.put_in_memory(keys, row)?;
                continue;
            }
            let (known, in_memory) = (self.contains(keys)?, self.find(keys)?);
            let (near, far): (Vec<_>, Vec<_>) = (0..keys.len()).partition(|&at| {
                let is_taken_in = !known[at] && free > 0;
                free -= usize::from(is_taken_in);
                is_taken_in || in_memory[at] != Row::NONE
            });
            let keys_at =
                |positions: &[usize]| Vec::from_iter(positions.iter().map(|&at| keys[at]));
            self.put_in_memory(&keys_at(&near), |at| row(near[at]))?;
            if !far.is_empty() {
                let disk = match &mut self.disk {
                    Some(disk) => disk,
                    none => none.insert(SpillFile::new(&self.room.spill_dir, row_bytes, 1)?),
                };
                disk.write(&keys_at(&far), |at, record| record.copy_from_slice(row(far[at])))?;
            }
        }
        Ok(())
    }

    fn put_in_memory<'a>(&mut self, keys: &[u64], row: impl Fn(usize) -> &'a [u8]) -> Result {
        // Every number in the index must have a row, even if this call fails.
        self.rows.reserve(self.index.end() + keys.len()).map_err(self.shape.refuse())?;
        let numbers = &mut [Row::NONE; BATCH_KEYS][..keys.len()];
        self.index.insert(keys, numbers).map_err(self.shape.refuse())?;
        self.rows.visit_mut(numbers, |at, stored| stored.copy_from_slice(row(at)));
        Ok(())
    }

    pub(crate) fn remove(&mut self, keys: &[u64]) {
        self.index.erase(keys, |_, _| {});
        self.disk.iter_mut().for_each(|disk| drop(disk.erase(keys)));
    }

    /// Calls `visit` with the position and the stored bytes of each of `keys` that has a row.
    pub(crate) fn visit(&self, keys: &[u64], mut visit: impl FnMut(usize, &[u8]) + Send) -> Result {
        self.rows.visit(&self.find(keys)?, &mut visit);
        let (Some(disk), visit) = (&self.disk, Mutex::new(visit)) else { return Ok(()) };
        let read = disk.read(keys, |at, row| visit.lock()(at, row));
        if let Err(heter_spill::Error::Damaged { .. } | heter_spill::Error::Io { .. }) = read {
            self.has_failed.store(true, Relaxed);
        }
        Ok(read?)
    }

    /// Hands `take` all keys, a few hundred at a time, until it fails.
    pub(crate) fn scan_keys(&self, mut take: impl FnMut(&[u64]) -> Result) -> Result {
        scan_keys(&self.index, &mut take)?;
        let Some(disk) = &self.disk else { return Ok(()) };
        let mut outcome = Ok(());
        (0..disk.parts()).for_each(|part| disk.scan(part, until_error(&mut outcome, &mut take)));
        outcome
    }

    /// As [`scan_keys`](Self::scan_keys), with their stored rows.
    pub(crate) fn scan(&self, mut take: impl FnMut(&[u64], &[u8]) -> Result) -> Result {
        let (row_bytes, mut stored) = (self.shape.row_bytes(), Vec::new());
        self.scan_keys(|keys| {
            stored.resize(keys.len() * row_bytes, 0);
            self.visit(keys, |at, row| stored[at * row_bytes..][..row_bytes].copy_from_slice(row))?;
            take(keys, &stored)
        })
    }

    /// Writes the rows of a checked `batch` to `out`. All of the layer's rows must be in memory.
    pub(crate) fn lookup_in_memory(&self, batch: KeyBatch, out: &mut [f32]) -> Result {
        let Shape { dim, dtype, .. } = self.shape;
        let source = Decoded { rows: &self.rows, dim, dtype };
        lookup(&self.index, &source, batch, out).map_err(self.shape.refuse())
    }
}

/// Hands `take` all keys of `index`, a few hundred at a time, until it fails.
pub(crate) fn scan_keys(index: &Index, mut take: impl FnMut(&[u64]) -> Result) -> Result {
    let mut outcome = Ok(());
    (0..index.parts()).for_each(|part| index.scan(part, until_error(&mut outcome, &mut take)));
    outcome
}

fn until_error(
    outcome: &mut Result,
    mut take: impl FnMut(&[u64]) -> Result,
) -> impl FnMut(&[u64], &[Row]) {
    move |keys, _| {
        if outcome.is_ok() && !keys.is_empty() {
            *outcome = take(keys);
        }
    }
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
