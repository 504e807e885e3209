//! Rows out: one for each key, or pooled to one for each bag.

use multiversion::multiversion;

use crate::bags::KeyBatch;
use crate::prefetch::{prefetch_range, rows_ahead};
use crate::width::{MAX_WIDTH, Width, with_width};
use crate::workers::{Workers, task_rows};
use crate::{Bags, Row};

/// Pooled rows that are requested ahead of being written.
const BAGS_AHEAD: usize = 8;

/// Rows of floats, by number.
pub trait RowSource: Sync {
    /// Floats per row.
    fn width(&self) -> usize;

    /// Starts to load what `row` points to, halfway between [`Self::prefetch`] and [`Self::row`].
    #[inline(always)]
    fn follow(&self, _row: Row) {}

    /// Starts to load `row`, one of those that are gathered. `width` is the width, as a constant.
    fn prefetch(&self, row: Row, width: usize);

    /// The values of `row`. A source that must assemble them does so in `spare`, which is
    /// one row wide.
    fn row<'a>(&'a self, row: Row, spare: &'a mut [f32]) -> &'a [f32];

    /// Writes the values of `row` to `out`, which like `spare` is one row wide.
    #[inline(always)]
    fn copy(&self, row: Row, out: &mut [f32], spare: &mut [f32]) {
        out.copy_from_slice(&self.row(row, spare)[..out.len()]);
    }
}

/// Rows that lie one after another.
pub struct Packed<'a> {
    /// The rows.
    pub values: &'a [f32],
    /// Floats per row.
    pub width: usize,
}

impl Packed<'_> {
    /// Writes all its rows to `out`, pooled if there are `bags`, which have been checked.
    pub fn gather_all(&self, bags: Option<Bags>, out: &mut [f32]) {
        let rows = Vec::from_iter((0..(self.values.len() / self.width) as u32).map(Row));
        gather(&Workers::default(), self, &rows, bags, out);
    }
}

impl RowSource for Packed<'_> {
    #[inline(always)]
    fn width(&self) -> usize {
        self.width
    }

    #[inline(always)]
    fn prefetch(&self, row: Row, width: usize) {
        prefetch_range(self.values.as_ptr().wrapping_add(row.index() * width), width);
    }

    #[inline(always)]
    fn row<'a>(&'a self, row: Row, _: &'a mut [f32]) -> &'a [f32] {
        &self.values[row.index() * self.width..][..self.width]
    }
}

/// Writes `rows` of `source` to `out`, pooled if there are `bags`. [`Row::NONE`] reads as zeros.
///
/// The bags and the length of `out` have been checked.
pub fn gather(
    workers: &Workers,
    source: &impl RowSource,
    rows: &[Row],
    bags: Option<Bags>,
    out: &mut [f32],
) {
    let width = source.width();
    let workers = workers.for_bytes(rows.len() * (4 * width).max(128));
    let Some(bags) = bags else {
        let tasks = rows.chunks(task_rows(width)).zip(out.chunks_mut(task_rows(width) * width));
        return workers.each(tasks, |(rows, out)| {
            with_width!(width, |width| copy_rows(width, source, rows, out));
        });
    };
    let task_bags = (task_rows(width) * bags.len() / rows.len().max(1)).max(1);
    workers.each(out.chunks_mut(task_bags * width).enumerate(), |(task, out)| {
        let offsets = &bags.offsets[task * task_bags..][..=out.len() / width];
        with_width!(width, |width| pool_rows(width, source, rows, Bags { offsets, ..bags }, out));
    });
}

/// As [`gather`] for each of `pulls`, whose `rows` lie one after another.
pub fn gather_each(
    workers: &Workers,
    source: &impl RowSource,
    mut rows: &[Row],
    pulls: &mut [(KeyBatch, &mut [f32])],
) {
    let workers = workers.for_bytes(rows.len() * (4 * source.width()).max(128));
    let tasks = pulls.iter_mut().map(|(batch, out)| {
        let own;
        (own, rows) = rows.split_at(batch.keys.len());
        (own, batch.bags, out)
    });
    workers.each(tasks, |(rows, bags, out)| gather(workers, source, rows, bags, out));
}

#[multiversion(targets("x86_64+avx2+bmi2"))]
fn copy_rows<W: Width, S: RowSource>(width: W, source: &S, rows: &[Row], out: &mut [f32]) {
    let width = width.get();
    let (ahead, mut spare) = (rows_ahead(4 * width), [0.0; MAX_WIDTH]);
    rows.iter().take(ahead).for_each(|&row| source.prefetch(row, width));
    for (at, (&row, out)) in rows.iter().zip(out.chunks_exact_mut(width)).enumerate() {
        if let Some(&next) = rows.get(at + ahead) {
            source.prefetch(next, width);
            source.follow(rows[at + ahead / 2]);
            prefetch_range(out.as_ptr().wrapping_add(ahead * width), width);
        }
        if row == Row::NONE {
            out.fill(0.0);
        } else {
            source.copy(row, out, &mut spare[..width]);
        }
    }
}

#[multiversion(targets("x86_64+avx2+bmi2"))]
fn pool_rows<W: Width, S: RowSource>(
    width: W,
    source: &S,
    rows: &[Row],
    bags: Bags,
    out: &mut [f32],
) {
    let width = width.get();
    let (ahead, mut spare) = (rows_ahead(4 * width), [0.0; MAX_WIDTH]);
    // At a fixed width the sum stays in registers.
    let sum = &mut [0.0; MAX_WIDTH][..width];
    rows[bags.offsets[0]..].iter().take(ahead).for_each(|&row| source.prefetch(row, width));
    for (bag, out) in bags.offsets.windows(2).zip(out.chunks_exact_mut(width)) {
        prefetch_range(out.as_ptr().wrapping_add(BAGS_AHEAD * width), width);
        sum.fill(0.0);
        for (&row, at) in rows[bag[0]..bag[1]].iter().zip(bag[0]..) {
            if let Some(&next) = rows.get(at + ahead) {
                source.prefetch(next, width);
                source.follow(rows[at + ahead / 2]);
            }
            if row != Row::NONE {
                let weight = bags.weights.map_or(1.0, |weights| weights[at]);
                add_scaled(sum, weight, &source.row(row, &mut spare[..width])[..width]);
            }
        }
        out.copy_from_slice(sum);
        let divisor = bags.divisor(bag[1] - bag[0]);
        if divisor != 1.0 {
            out.iter_mut().for_each(|sum| *sum /= divisor);
        }
    }
}

/// Adds `scale × row` to `sum`, rounding the product first.
#[inline(always)]
pub(crate) fn add_scaled(sum: &mut [f32], scale: f32, row: &[f32]) {
    let ((sum_lanes, sum_rest), (row_lanes, row_rest)) = (sum.as_chunks_mut(), row.as_chunks());
    // Whole vectors are loaded before any is stored, so they need no proof of not overlapping.
    for (sum, row) in sum_lanes.iter_mut().zip(row_lanes) {
        let (old, row): ([f32; 8], [f32; 8]) = (*sum, *row);
        *sum = std::array::from_fn(|lane| old[lane] + scale * row[lane]);
    }
    sum_rest.iter_mut().zip(row_rest).for_each(|(sum, value)| *sum += scale * value);
}
