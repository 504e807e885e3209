//! A table's rows during a pass: some have a copy in an engine of their own, and later come home.

use heter_table::internal::{KeyBatch, Packed, Workers, filled, gather};
use heter_table::{Records, Row};

use crate::RowLayout;
use crate::clock::Clock;
use crate::engine::Engine;
use crate::error::Result;
use crate::rows::{Memory, Rows};
use crate::stack::Stack;

/// The bytes of rows that are copied at a time.
const CHUNK_BYTES: usize = 8 << 20;

/// Rows at `home`, of which some may have a newer copy on `top`.
pub(crate) struct Tiered {
    pub(crate) home: Stack,
    pub(crate) top: Option<Engine>,
}

impl Tiered {
    /// As [`Rows::read`], with the newest values.
    pub(crate) fn read(&self, records: &mut Records) -> Result {
        self.home.read(records)?;
        self.top.as_ref().map_or(Ok(()), |top| top.read(records))
    }

    /// As [`Rows::lookup`], with the newest values, which are `width` floats each.
    pub(crate) fn lookup(&self, batch: KeyBatch, width: usize, out: &mut [f32]) -> Result {
        match &self.top {
            Some(top) => look_up_in(&[&**top, &self.home], batch, width, out),
            None => self.home.lookup(batch, out),
        }
    }

    /// The positions of the keys that have a row in neither place.
    pub(crate) fn missing(&self, keys: &[u64]) -> Result<Vec<u32>> {
        let mut unknown = self.home.missing(keys)?;
        if let Some(top) = &self.top {
            let outside = top.missing(keys)?;
            unknown.retain(|at| outside.binary_search(at).is_ok());
        }
        Ok(unknown)
    }

    /// Copies the rows on top home. It may be repeated after an error.
    pub(crate) fn write_back(&mut self, layout: &RowLayout, now: Clock) -> Result {
        let Self { home, top } = self;
        top.as_ref().map_or(Ok(()), |top| copy_all(layout, &**top, |rows| home.write(rows, now)))
    }

    pub(crate) fn memory(&self) -> Memory {
        self.top.iter().map(|top| top.memory()).chain([self.home.memory()]).sum()
    }

    /// The engine that pulls and pushes go to.
    pub(crate) fn engine(&self) -> &Engine {
        self.top.as_ref().unwrap_or(&self.home.engine)
    }

    pub(crate) fn engine_mut(&mut self) -> &mut Engine {
        self.top.as_mut().unwrap_or(&mut self.home.engine)
    }

    /// That of home, and then the top.
    pub(crate) fn engines_mut(&mut self) -> impl Iterator<Item = &mut Engine> {
        std::iter::once(&mut self.home.engine).chain(&mut self.top)
    }
}

/// As [`Rows::lookup`], from the first of `tiers` that has a key. Rows are `width` floats each.
pub(crate) fn look_up_in(
    tiers: &[&dyn Rows],
    batch: KeyBatch,
    width: usize,
    out: &mut [f32],
) -> Result {
    let (keys, top, lower) = (batch.keys, tiers[0], &tiers[1..]);
    let outside = if lower.is_empty() { Vec::new() } else { top.missing(keys)? };
    if outside.is_empty() {
        return top.lookup(batch, out);
    }
    let others: Vec<u64> = outside.iter().map(|&at| keys[at as usize]).collect();
    let mut values = filled(0.0, (keys.len() + others.len()) * width)?;
    let (of_top, of_lower) = values.split_at_mut(keys.len() * width);
    top.lookup(KeyBatch::plain(keys), of_top)?;
    look_up_in(lower, KeyBatch::plain(&others), width, of_lower)?;
    let mut rows: Vec<Row> = (0..keys.len() as u32).map(Row).collect();
    outside.iter().zip(keys.len() as u32..).for_each(|(&at, row)| rows[at as usize] = Row(row));
    gather(&Workers::default(), &Packed { values: &values, width }, &rows, batch.bags, out);
    Ok(())
}

/// Hands `write` the whole rows of `keys`, a chunk at a time.
pub(crate) fn copy(
    layout: &RowLayout,
    keys: &[u64],
    from: &dyn Rows,
    mut write: impl FnMut(&Records) -> Result,
) -> Result {
    let mut records = Records::new(layout.fields.clone());
    keys.chunks(CHUNK_BYTES.div_ceil(layout.row_bytes())).try_for_each(|keys| {
        layout.check_room_for(keys.len().saturating_sub(records.len()))?;
        records.resize(keys.len());
        records.keys_mut().copy_from_slice(keys);
        from.read(&mut records)?;
        write(&records)
    })
}

/// Hands `write` every row.
pub(crate) fn copy_all(
    layout: &RowLayout,
    from: &dyn Rows,
    mut write: impl FnMut(&Records) -> Result,
) -> Result {
    (0..from.parts()).try_for_each(|part| copy(layout, &from.keys(part)?, from, &mut write))
}
