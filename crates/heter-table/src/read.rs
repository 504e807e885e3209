//! A lookup that changes nothing, and so may run beside others.

use crate::bags::KeyBatch;
use crate::gather::{RowSource, gather};
use crate::index::TASK_KEYS;
use crate::workers::{Workers, task_rows};
use crate::{Error, Index, Row};

/// Writes the rows of a checked `batch` to `out`. An unknown key reads as zeros.
pub fn lookup(
    index: &Index,
    source: &impl RowSource,
    batch: KeyBatch,
    out: &mut [f32],
) -> Result<(), Error> {
    if batch.bags.is_some() {
        gather(&index.workers, source, &index.find(batch.keys)?, batch.bags, out);
        return Ok(());
    }
    // Each task finds and copies its own keys, so threads meet once and not twice.
    let (width, step) = (source.width(), TASK_KEYS.min(task_rows(source.width())));
    let tasks = batch.keys.chunks(step).zip(out.chunks_mut(step * width));
    let workers = index.workers.for_bytes(batch.keys.len() * (4 * width).max(256));
    workers.each(tasks, |(keys, out)| {
        let rows = &mut [Row::NONE; TASK_KEYS][..keys.len()];
        index.table.find(keys, rows);
        gather(&Workers::default(), source, rows, None, out);
    });
    Ok(())
}
