//! A lookup that changes nothing, and so may run beside others.

use std::cell::Cell;

use crate::bags::Batch;
use crate::gather::{Source, gather};
use crate::row_map::TASK_KEYS;
use crate::workers::{Workers, task_rows};
use crate::{Row, RowMap};

/// A buffer above this many rows is not kept for the thread's next lookup.
const KEPT_ROWS: usize = 1 << 20;

thread_local! {
    static ROWS: Cell<Vec<Row>> = const { Cell::new(Vec::new()) };
}

/// Writes the rows of a checked `batch` to `out`. An unknown key reads as zeros.
pub fn lookup(map: &RowMap, source: &impl Source, batch: Batch, out: &mut [f32]) {
    let width = source.width();
    if batch.bags.is_none() {
        // Each task finds and copies its own keys, so threads meet once and not twice.
        let step = TASK_KEYS.min(task_rows(width));
        let tasks = batch.keys.chunks(step).zip(out.chunks_mut(step * width));
        let workers = map.workers().for_bytes(batch.keys.len() * (4 * width).max(256));
        return workers.each(tasks, |(keys, out)| {
            let rows = &mut [Row::NONE; TASK_KEYS][..keys.len()];
            map.find_here(keys, rows);
            gather(&Workers::default(), source, rows, None, out);
        });
    }
    let mut rows = ROWS.take();
    map.find(batch.keys, &mut rows);
    gather(map.workers(), source, &rows, batch.bags, out);
    if rows.capacity() <= KEPT_ROWS {
        ROWS.set(rows);
    }
}
