//! The update of 16-bit weights: a few rows are widened, stepped as any others, and rounded back.

use std::cell::Cell;

use heter_table::internal::{Floats, Noise, Shared};
use heter_table::{Precision, Row};
use multiversion::multiversion;

use crate::cpu::{Columns, Kernel};
use crate::piece::Piece;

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

impl<'a> Halves<'a> {
    /// As [`Kernel::update_rows`], with these in place of the weights of `columns`. `key` gives the
    /// key at a position.
    ///
    /// # Safety
    /// As that.
    pub(crate) unsafe fn update_rows(
        self,
        kernel: &dyn Kernel,
        columns: &Columns<'a>,
        (rows, grads): (&[Row], &[&[f32]]),
        key: &dyn Fn(usize) -> u64,
    ) {
        let (dim, mut room) = (self.column.width(), STAGED.take());
        // The kernel requests rows ahead, and those of the next group must be among them.
        let group = (STAGED_FLOATS / dim).clamp(1, columns.rows_ahead() / 2);
        for first in (0..grads.len().max(1)).step_by(group) {
            let (rows, grads) = (&rows[first..], &grads[first..grads.len().min(first + group)]);
            let (own, staged) = (&rows[..grads.len()], room.open(grads.len() * dim));
            let undone = |at: usize| (columns.undone)(first + at);
            // SAFETY: the rows are this thread's, and `staged` has room for each of `grads`.
            unsafe {
                widen(self, own, staged);
                let weights = Piece::Staged { values: staged.as_mut_ptr(), of: self };
                kernel.update_rows(&Columns { weights, undone: &undone, ..*columns }, rows, grads);
                round(self, own, staged, &|at| key(first + at));
            }
        }
        STAGED.set(room);
    }
}

/// # Safety
/// Nothing else touches `rows`.
#[multiversion(targets("x86_64+avx2"))]
unsafe fn widen(halves: Halves, rows: &[Row], staged: &mut [f32]) {
    for (&row, to) in rows.iter().zip(staged.chunks_exact_mut(halves.column.width())) {
        // SAFETY: the contract is this function's own.
        halves.precision.load(unsafe { halves.column.get_mut(row) }, to);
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
