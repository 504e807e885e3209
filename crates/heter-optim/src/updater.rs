//! A table's rule and columns, lent to the threads of one step.

use heter_table::Row;
use heter_table::internal::{Overflows, Shared};
use smallvec::SmallVec;

use crate::Optimizer;
use crate::cpu::Columns;
use crate::piece::Piece;

/// Applies the rule to rows of one table, from any number of threads.
pub struct Updater<'a> {
    pub(crate) optimizer: &'a Optimizer,
    /// Staged weights have no values yet: each call stages its own.
    pub(crate) weights: Piece<'a>,
    /// Inline, so that a step allocates nothing.
    pub(crate) state: SmallVec<[Shared<'a, f32>; 4]>,
}

// SAFETY: its one raw pointer is null, and is never followed.
unsafe impl Sync for Updater<'_> {}

impl Updater<'_> {
    /// Steps `rows[i]`, whose key is `key(i)`, with `grads[i]`, for each of `grads`. Further rows are
    /// only prefetched, so a caller that works in blocks passes all the rows that remain, and starts
    /// with a call that has no `grads`. An update that overflows is undone, and noted in `overflows`.
    ///
    /// # Safety
    /// The rows being stepped are reserved in the state and in the weights, and no other thread
    /// touches them during the call.
    ///
    /// # Panics
    /// If a gradient is shorter than a row.
    #[inline]
    pub unsafe fn apply(
        &self,
        rows: &[Row],
        grads: &[&[f32]],
        key: &dyn Fn(usize) -> u64,
        overflows: &Overflows,
    ) {
        let Optimizer { spec, kernel, .. } = self.optimizer;
        let (per_element, per_row) = self.state.split_at(spec.per_element.len());
        let columns = Columns {
            hyper: &spec.values,
            weights: self.weights,
            per_element,
            per_row: per_row.first().copied(),
            undone: &|at| overflows.note(key(at)),
        };
        // SAFETY: the contract is this method's own, and `State` gave its columns their widths.
        unsafe {
            match self.weights {
                Piece::Column(_) => kernel.update_rows(&columns, rows, grads),
                Piece::Staged { of, .. } => of.update_rows(&**kernel, &columns, (rows, grads), key),
            }
        }
    }
}
