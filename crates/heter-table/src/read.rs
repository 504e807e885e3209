//! A lookup that changes nothing, and so may run beside others.

use std::cell::Cell;

use crate::bags::Batch;
use crate::gather::{Source, gather};
use crate::{Row, RowMap};

/// A buffer above this many rows is not kept for the thread's next lookup.
const KEPT_ROWS: usize = 1 << 20;

thread_local! {
    static ROWS: Cell<Vec<Row>> = const { Cell::new(Vec::new()) };
}

/// Writes the rows of a checked `batch` to `out`. An unknown key reads as zeros.
pub fn lookup(map: &RowMap, source: &impl Source, batch: Batch, out: &mut [f32]) {
    let mut rows = ROWS.take();
    map.find(batch.keys, &mut rows);
    gather(map.workers(), source, &rows, batch.bags, out);
    if rows.capacity() <= KEPT_ROWS {
        ROWS.set(rows);
    }
}
