//! Keys joined to one row of floats each: the crate's parts behind a safe face.

use crate::bags::{KeyBatch, check_size};
use crate::error::{check_dim, check_values};
use crate::gather::gather;
use crate::init::Initializer;
use crate::memory::reserve;
use crate::overflow::Overflows;
use crate::plan::Plan;
use crate::read::lookup;
use crate::{Bags, Column, Error, Index, Init, Row, RowStep, Step, Update};

/// One row of `dim` floats for each 64-bit key. It grows as keys arrive.
///
/// A call that is refused leaves the table as it was. The same calls give the same bits at any
/// number of threads.
pub struct Table {
    index: Index,
    plan: Plan,
    weights: Column<f32>,
    initializer: Initializer,
    /// A bit for each row that a push has updated, and the rows of this push that had none.
    updated: Vec<u64>,
    new_rows: Vec<Row>,
    /// The state of an update that has none.
    no_state: Column<u8>,
}

/// The options of a [`Table`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TableBuilder {
    dim: usize,
    init: Init,
    seed: u64,
    threads: usize,
}

impl TableBuilder {
    /// The distribution of new rows. The default is [`Init::Normal`] with a deviation of 0.01.
    pub fn init(self, init: Init) -> Self {
        Self { init, ..self }
    }

    /// The seed that, with its key, decides a row's first value. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The threads that share a large call, the caller included. The default is 1.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// An empty table.
    ///
    /// # Errors
    /// If an option is out of range.
    pub fn build(self) -> Result<Table, Error> {
        check_dim(self.dim)?;
        Ok(Table {
            initializer: Initializer::new(self.init, self.seed, "")?,
            index: Index::new(self.threads)?,
            plan: Plan::default(),
            weights: Column::new(self.dim),
            updated: Vec::new(),
            new_rows: Vec::new(),
            no_state: Column::new(0),
        })
    }
}

impl Table {
    /// Starts a table whose rows hold `dim` floats, from 1 to [`MAX_DIM`](crate::MAX_DIM).
    pub fn builder(dim: usize) -> TableBuilder {
        TableBuilder { dim, init: Init::default(), seed: 0, threads: 1 }
    }

    /// Floats per row.
    pub fn dim(&self) -> usize {
        self.weights.width()
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.index.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    /// The row number of each key.
    pub fn index(&self) -> &Index {
        &self.index
    }

    /// Every key, in no particular order.
    pub fn keys(&self) -> Vec<u64> {
        let mut all = Vec::with_capacity(self.len());
        (0..self.index.parts()).for_each(|part| self.index.scan(part, |keys, _| all.extend(keys)));
        all
    }

    /// Writes one row for each key, or for each of `bags`, creating the rows of unknown keys.
    ///
    /// # Errors
    /// If `out` or the bags do not fit the keys, or memory runs out.
    pub fn pull(&mut self, keys: &[u64], bags: Option<Bags>, out: &mut [f32]) -> Result<(), Error> {
        KeyBatch { keys, bags }.check("out", out.len(), self.dim())?;
        self.plan.find(&self.index, keys)?;
        self.reserve()?;
        self.create();
        gather(&self.index.workers, &self.weights, self.plan.rows(), bags, out);
        Ok(())
    }

    /// As [`Self::pull`], but creates nothing: an unknown key reads as zeros.
    ///
    /// # Errors
    /// If `out` or the bags do not fit the keys.
    pub fn lookup(&self, keys: &[u64], bags: Option<Bags>, out: &mut [f32]) -> Result<(), Error> {
        let batch = KeyBatch { keys, bags };
        batch.check("out", out.len(), self.dim())?;
        lookup(&self.index, &self.weights, batch, out)
    }

    /// Calls `update` once for each distinct key, on its row and the sum of its gradients.
    /// `grads` has the shape of the pull's `out`. Unknown keys are created first.
    ///
    /// # Errors
    /// If `grads` or the bags do not fit the keys, a sum is not finite or above
    /// [`MAX_GRADIENT`](crate::MAX_GRADIENT), or memory runs out. [`Error::Overflow`] follows a push
    /// that was applied.
    pub fn push(
        &mut self,
        keys: &[u64],
        bags: Option<Bags>,
        grads: &[f32],
        update: impl Fn(&mut [f32], &[f32]) + Sync,
    ) -> Result<(), Error> {
        let mut update = Stateless(update, std::mem::replace(&mut self.no_state, Column::new(0)));
        let pushed = self.push_with(keys, bags, grads, &mut update);
        self.no_state = update.1;
        pushed
    }

    /// As [`Self::push`], for an update that keeps state. All pushes of a table should have the same.
    ///
    /// # Errors
    /// As [`Self::push`], and whatever [`Update::reserve`] gives.
    pub fn push_with<U: Update>(
        &mut self,
        keys: &[u64],
        bags: Option<Bags>,
        grads: &[f32],
        update: &mut U,
    ) -> Result<(), U::Error> {
        let (batch, dim) = (KeyBatch { keys, bags }, self.dim());
        batch.check("grads", grads.len(), dim)?;
        self.plan.check(&self.index, batch, grads, dim)?;
        let end = self.reserve()?;
        reserve(&mut self.new_rows, keys.len())?;
        reserve(&mut self.updated, end.div_ceil(64))?;
        update.reserve(end, dim)?;

        self.create();
        let sums = self.plan.sums(&self.index, grads, dim);
        self.updated.resize(end.div_ceil(64).max(self.updated.len()), 0);
        self.new_rows.clear();
        for &row in sums.rows().flatten() {
            let (word, bit) = (&mut self.updated[row.index() / 64], 1 << (row.0 % 64));
            self.new_rows.extend((*word & bit == 0).then_some(row));
            *word |= bit;
        }
        let (workers, overflows) = (&self.index.workers, &Overflows::default());
        let (weights, new_rows) = (&mut self.weights, &self.new_rows);
        update.apply(Step { workers, weights, sums, overflows, new_rows });
        overflows.take().map_or(Ok(()), |overflow| Err(Error::from(overflow).into()))
    }

    /// Sets the row of each key. Of a repeated key, the last value stays.
    ///
    /// # Errors
    /// If `values` does not fit the keys or is not finite, or memory runs out.
    pub fn assign(&mut self, keys: &[u64], values: &[f32]) -> Result<(), Error> {
        let dim = self.dim();
        check_size(keys.len())?;
        check_values(keys, values, dim)?;
        self.plan.find(&self.index, keys)?;
        self.reserve()?;
        self.create();
        let copy = |at: usize, row: &mut [f32]| row.copy_from_slice(&values[at * dim..][..dim]);
        self.weights.visit_mut(self.plan.rows(), copy);
        Ok(())
    }

    /// Removes the rows of `keys`, and returns how many there were. Their memory is reused.
    pub fn erase(&mut self, keys: &[u64]) -> usize {
        let before = self.len();
        self.index.erase(keys, |_, row| {
            if let Some(word) = self.updated.get_mut(row.index() / 64) {
                *word &= !(1 << (row.0 % 64));
            }
        });
        before - self.len()
    }

    /// Makes room for the unknown keys of the plan, and returns the rows that columns must hold.
    fn reserve(&mut self) -> Result<usize, Error> {
        let end = self.plan.reserve(&mut self.index)?;
        self.weights.reserve(end).map(|()| end)
    }

    fn create(&mut self) {
        let (keys, rows) = self.plan.create(&mut self.index);
        // SAFETY: each new key was given a row of its own.
        unsafe { self.initializer.fill_rows(&self.index.workers, &mut self.weights, keys, rows) };
    }
}

/// A closure as an update, with a state of no values.
struct Stateless<F>(F, Column<u8>);

impl<F: Fn(&mut [f32], &[f32]) + Sync> Update for Stateless<F> {
    type Error = Error;

    fn reserve(&mut self, rows: usize, _: usize) -> Result<(), Error> {
        self.1.reserve(rows)
    }

    fn apply(&mut self, step: Step) {
        step.for_each(&mut self.1, |RowStep { weights, sum, .. }| self.0(weights, sum));
    }
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Table").field("dim", &self.dim()).field("len", &self.len()).finish()
    }
}
