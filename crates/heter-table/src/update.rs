//! An update that keeps state of its own, under the table's row numbers.

use bytemuck::Pod;

use crate::overflow::Overflows;
use crate::plan::RowSums;
use crate::workers::Workers;
use crate::{Column, Error, Row};

/// What [`Table::push_with`](crate::Table::push_with) applies. `State` in `heter-optim` is one.
///
/// ```
/// use heter_table::{Column, Error, Init, Step, Table, Update};
///
/// /// Gradient descent with momentum.
/// struct Momentum(Column<f32>);
///
/// impl Update for Momentum {
///     type Error = Error;
///
///     fn reserve(&mut self, rows: usize, _dim: usize) -> Result<(), Error> {
///         self.0.reserve(rows)
///     }
///
///     fn apply(&mut self, step: Step) {
///         step.for_each(&mut self.0, |row| {
///             row.state[0] = 0.5 * row.state[0] + row.sum[0];
///             row.weights[0] -= row.state[0];
///         });
///     }
/// }
///
/// let mut table = Table::builder(1).init(Init::Zeros).build()?;
/// let (mut momentum, mut row) = (Momentum(Column::new(1)), [0.0]);
/// table.push_with(&[7], None, &[1.0], &mut momentum)?;
/// table.push_with(&[7], None, &[1.0], &mut momentum)?;
/// table.lookup(&[7], None, &mut row)?;
/// assert_eq!(row, [-2.5]);
/// # Ok::<(), Error>(())
/// ```
pub trait Update {
    /// Why a push fails.
    type Error: From<Error>;

    /// Makes room for the row numbers below `rows`, in a table of width `dim`. It is called after
    /// the gradients have passed their check, and is the last thing that can refuse the push.
    ///
    /// # Errors
    /// Any. The table is then unchanged.
    fn reserve(&mut self, rows: usize, dim: usize) -> Result<(), Self::Error>;

    /// Updates each row of `step` once.
    fn apply(&mut self, step: Step<'_>);
}

/// The distinct rows of one push, each with the sum of its gradients.
pub struct Step<'a> {
    // The fields are for sibling crates, as `internal` is, and may change in any release.
    #[doc(hidden)]
    pub workers: &'a Workers,
    #[doc(hidden)]
    pub weights: &'a mut Column<f32>,
    #[doc(hidden)]
    pub sums: RowSums<'a>,
    #[doc(hidden)]
    pub overflows: &'a Overflows,
    pub(crate) new_rows: &'a [Row],
}

/// One row of a [`Step`].
#[derive(Debug)]
#[non_exhaustive]
pub struct RowStep<'a, T> {
    /// Its key.
    pub key: u64,
    /// Its number.
    pub row: Row,
    /// Its weights.
    pub weights: &'a mut [f32],
    /// The sum of its gradients.
    pub sum: &'a [f32],
    /// Its values in the column of the state.
    pub state: &'a mut [T],
}

impl Step<'_> {
    /// The rows that this step is the first to update. Their numbers may have served other keys.
    pub fn new_rows(&self) -> &[Row] {
        self.new_rows
    }

    /// Calls `update` on each row, from the table's threads. The `state` of a new row starts as
    /// zeros. A row whose weights are then not finite is put back as it was, and the push says so.
    ///
    /// # Panics
    /// If `state` lacks room for a row.
    pub fn for_each<T: Pod + Send + Sync>(
        self,
        state: &mut Column<T>,
        update: impl Fn(RowStep<T>) + Sync,
    ) {
        state.visit_mut(self.new_rows, |_, values| values.fill(T::zeroed()));
        let Self { workers, sums, overflows, .. } = self;
        let (all_weights, all_state) = (self.weights.share(), state.share());
        sums.for_each(workers, &|block| {
            let (mut old_weights, mut old_state) = (Vec::new(), Vec::new());
            for &row in &block.ids[..block.sums.len()] {
                all_weights.prefetch(row);
                all_state.prefetch(row);
            }
            for ((&row, &first), sum) in block.ids.iter().zip(block.firsts).zip(block.sums) {
                // SAFETY: a row is in one block, and there once.
                let (weights, state) =
                    unsafe { (all_weights.get_mut(row), all_state.get_mut(row)) };
                (*weights).clone_into(&mut old_weights);
                (*state).clone_into(&mut old_state);
                update(RowStep { key: sums.key(first), row, weights, sum, state });
                if !weights.iter().fold(true, |all, weight| all & weight.is_finite()) {
                    weights.copy_from_slice(&old_weights);
                    state.copy_from_slice(&old_state);
                    overflows.note(sums.key(first));
                }
            }
        });
    }
}

impl std::fmt::Debug for Step<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Step").field("new_rows", &self.new_rows.len()).finish_non_exhaustive()
    }
}
