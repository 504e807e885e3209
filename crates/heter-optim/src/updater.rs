//! A table's rule and columns, lent to the threads of one step.

use std::cell::Cell;
use std::ptr::NonNull;

use heter_table::Row;
use heter_table::internal::{Overflows, Shared};
use multiversion::multiversion;
use smallvec::SmallVec;

use crate::Optimizer;
use crate::half::Halves;
use crate::places::{PER_ELEMENT, PER_ROW, Places, Shape, WEIGHTS};

thread_local! {
    static STARTS: Cell<Vec<*mut f32>> = Cell::default();
}

/// Applies the rule to rows of one table, from any number of threads.
pub struct Updater<'a> {
    pub(crate) optimizer: &'a Optimizer,
    pub(crate) dim: usize,
    pub(crate) weights: SharedWeights<'a>,
    /// Inline, so that a step allocates nothing.
    pub(crate) state: SmallVec<[Shared<'a, f32>; 4]>,
}

pub(crate) enum SharedWeights<'a> {
    Full(Shared<'a, f32>),
    Half(Halves<'a>),
}

impl Updater<'_> {
    /// Steps `rows[i]`, whose key is `key(i)`, with `grads[i]`, for each of `grads`. Further rows are
    /// only prefetched, so a caller that works in blocks passes all the rows that remain, and starts
    /// with a call that has no `grads`. An update that overflows is undone, and noted in `overflows`.
    ///
    /// # Safety
    /// No other thread touches the rows being stepped during the call.
    ///
    /// # Panics
    /// If a gradient is shorter than a row, or a row being stepped is not reserved.
    pub unsafe fn apply(
        &self,
        rows: &[Row],
        grads: &[&[f32]],
        key: &dyn Fn(usize) -> u64,
        overflows: &Overflows,
    ) {
        let Optimizer { spec, kernel, .. } = self.optimizer;
        let (per_element, per_row) = (spec.per_element.len(), spec.per_row.len());
        let (shape, mut room) = (Shape { dim: self.dim, per_element, per_row }, STARTS.take());
        let ahead = kernel.rows_ahead(shape);
        let len = grads.len() + ahead;
        let rows = &rows[..len.min(rows.len())];
        // What has no row still gets an address that is cheap to request.
        room.resize(room.len().max(len * shape.places()), NonNull::dangling().as_ptr());
        let (nowhere, starts) = (room.as_mut_ptr().cast(), &mut room[..len * shape.places()]);
        starts[if per_row > 0 { rows.len() * shape.places() } else { 0 }..].fill(nowhere);
        let places = (PER_ELEMENT..shape.places()).chain([PER_ROW]);
        for (&column, place) in self.state.iter().zip(places) {
            locate(column, rows, grads.len(), &mut starts[place..], shape.places());
        }
        let update = |first: usize, starts: &[*mut f32], largest, grads: &[&[f32]]| {
            let undone = &|at| overflows.note(key(first + at));
            let places = Places { shape, starts, ahead, hyper: &spec.values, largest, undone };
            if grads.is_empty() {
                return places.rows(0..rows.len()).for_each(|row| places.claim(row));
            }
            // SAFETY: the rows are this thread's, and `State` gave its columns this shape.
            unsafe { kernel.update_rows(&places, grads) }
        };
        match self.weights {
            SharedWeights::Full(column) => {
                locate(column, rows, grads.len(), &mut starts[WEIGHTS..], shape.places());
                update(0, starts, f32::MAX, grads);
            }
            // SAFETY: the contract is this method's own.
            SharedWeights::Half(halves) => unsafe {
                halves.update_rows((shape, ahead), starts, (rows, grads), key, update);
            },
        }
        STARTS.set(room);
    }
}

/// [`Shared::locate`], with a shift that takes one step.
#[multiversion(targets("x86_64+avx2+bmi2"))]
fn locate(column: Shared<f32>, rows: &[Row], used: usize, starts: &mut [*mut f32], stride: usize) {
    column.locate(rows, used, starts, stride);
}
