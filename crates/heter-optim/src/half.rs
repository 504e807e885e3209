//! The update of 16-bit weights: a few rows are widened, stepped as any others, and rounded back.

use std::cell::Cell;

use heter_table::internal::{Floats, Noise, Shared};
use heter_table::{Precision, Row};
use multiversion::multiversion;

use crate::places::{Shape, WEIGHTS};

/// The floats that are widened at a time, unless one row has more.
const STAGED_FLOATS: usize = 1024;

thread_local! {
    static STAGED: Cell<Floats> = Cell::default();
}

/// A column of 16-bit weights during one step.
#[derive(Clone, Copy)]
pub(crate) struct Halves<'a> {
    pub(crate) column: Shared<'a, u16>,
    pub(crate) precision: Precision,
    pub(crate) noise: Noise,
}

impl Halves<'_> {
    /// Calls `update` on one group of `grads` after another, with the position of the first, the
    /// `starts` from there on, and the largest weight. The `rows` that lie `ahead` are requested.
    /// `key` gives the key at a position.
    ///
    /// # Safety
    /// Nothing else touches the rows of `grads`.
    pub(crate) unsafe fn update_rows(
        self,
        (shape, ahead): (Shape, usize),
        starts: &mut [*mut f32],
        (rows, grads): (&[Row], &[&[f32]]),
        key: &dyn Fn(usize) -> u64,
        update: impl Fn(usize, &[*mut f32], f32, &[&[f32]]),
    ) {
        let (dim, largest, mut room) = (shape.dim, self.precision.largest(), STAGED.take());
        let group = (STAGED_FLOATS / dim).clamp(1, ahead);
        let staged = room.open(group * dim).as_mut_ptr();
        for (places, at) in starts.chunks_exact_mut(shape.places()).zip((0..group).cycle()) {
            places[WEIGHTS] = staged.wrapping_add(at * dim);
        }
        if grads.is_empty() {
            rows.iter().for_each(|&row| self.column.claim(row, dim));
            update(0, starts, largest, grads);
        }
        for (first, grads) in (0..).step_by(group).zip(grads.chunks(group)) {
            let own = &rows[first..][..grads.len()];
            let later = rows.get(first + ahead..).unwrap_or_default();
            // SAFETY: the rows are this thread's, and the room holds a group, to which nothing else
            // refers while a slice of it lives.
            unsafe {
                let staged = || std::slice::from_raw_parts_mut(staged, own.len() * dim);
                widen(self, own, later, staged());
                update(first, &starts[first * shape.places()..], largest, grads);
                round(self, own, staged(), &|at| key(first + at));
            }
        }
        STAGED.set(room);
    }
}

/// Also requests as many of the rows `ahead`.
///
/// # Safety
/// Nothing else touches `rows`.
#[multiversion(targets("x86_64+avx2"))]
unsafe fn widen(halves: Halves, rows: &[Row], ahead: &[Row], staged: &mut [f32]) {
    let (Halves { column, precision, .. }, mut ahead) = (halves, ahead.iter());
    for (&row, to) in rows.iter().zip(staged.chunks_exact_mut(column.width())) {
        ahead.next().inspect(|&&later| column.claim(later, to.len()));
        // SAFETY: the contract is this function's own.
        precision.load(unsafe { column.get_mut(row) }, to);
    }
}

/// # Safety
/// Nothing else touches `rows`.
#[multiversion(targets("x86_64+avx2"))]
unsafe fn round(halves: Halves, rows: &[Row], staged: &[f32], key: &dyn Fn(usize) -> u64) {
    let Halves { column, precision, noise } = halves;
    for (at, (&row, from)) in rows.iter().zip(staged.chunks_exact(column.width())).enumerate() {
        // SAFETY: the contract is this function's own.
        precision.store_randomly(from, unsafe { column.get_mut(row) }, noise, key(at));
    }
}
