//! Keys joined to one row of floats each: the crate's parts behind a safe face.

use crate::bags::{Batch, check_size};
use crate::column::Column;
use crate::error::{check_dim, check_values};
use crate::gather::gather;
use crate::gradients::Spread;
use crate::init::Initializer;
use crate::read::lookup;
use crate::workers::Workers;
use crate::{Bags, Error, Init, RowMap};

/// One row of `dim` floats for each 64-bit key. It grows as keys arrive.
///
/// A call that fails leaves the table as it was. The same calls give the same bits at any number
/// of threads.
pub struct Table {
    map: RowMap,
    weights: Column<f32>,
    initializer: Initializer,
    spread: Spread,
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
            map: RowMap::new(Workers::new(self.threads)?)?,
            weights: Column::new(self.dim),
            spread: Spread::default(),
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
        self.map.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.map.is_empty()
    }

    /// Every key, in no particular order.
    pub fn keys(&self) -> Vec<u64> {
        let mut all = Vec::with_capacity(self.len());
        (0..self.map.parts()).for_each(|part| self.map.scan(part, |keys, _| all.extend(keys)));
        all
    }

    /// Writes one row for each key, or for each of `bags`, creating the rows of unknown keys.
    ///
    /// # Errors
    /// If `out` or the bags do not fit the keys, or memory runs out.
    pub fn pull(&mut self, keys: &[u64], bags: Option<Bags>, out: &mut [f32]) -> Result<(), Error> {
        Batch { keys, bags }.check("out", out.len(), self.dim())?;
        self.map.plan(keys);
        self.create()?;
        gather(self.map.workers(), &self.weights, self.map.rows(), bags, out);
        Ok(())
    }

    /// As [`Self::pull`], but creates nothing: an unknown key reads as zeros.
    ///
    /// # Errors
    /// If `out` or the bags do not fit the keys.
    pub fn lookup(&self, keys: &[u64], bags: Option<Bags>, out: &mut [f32]) -> Result<(), Error> {
        let batch = Batch { keys, bags };
        batch.check("out", out.len(), self.dim())?;
        lookup(&self.map, &self.weights, batch, out);
        Ok(())
    }

    /// Calls `update` once for each distinct key, on its row and the sum of its gradients.
    /// `grads` has the shape of the pull's `out`. Unknown keys are created first.
    ///
    /// # Errors
    /// If `grads` or the bags do not fit the keys, a sum is not finite or above
    /// [`MAX_GRADIENT`](crate::MAX_GRADIENT), or memory runs out.
    pub fn push(
        &mut self,
        keys: &[u64],
        bags: Option<Bags>,
        grads: &[f32],
        update: impl Fn(&mut [f32], &[f32]) + Sync,
    ) -> Result<(), Error> {
        let (batch, dim) = (Batch { keys, bags }, self.dim());
        batch.check("grads", grads.len(), dim)?;
        let mut spread = std::mem::take(&mut self.spread);
        spread.plan(batch);
        let gradients = spread.gradients(grads, dim);
        self.map.plan(keys);
        self.map.check(gradients)?;
        self.create()?;
        let (workers, weights) = (self.map.workers().clone(), self.weights.share());
        self.map.sums(gradients).for_each(&workers, &|block| {
            block.ids[..block.sums.len()].iter().for_each(|&row| weights.prefetch(row));
            for (&row, sum) in block.ids.iter().zip(block.sums) {
                // SAFETY: a row is in one group, and a group in one block.
                update(unsafe { weights.get_mut(row) }, sum);
            }
        });
        self.spread = spread;
        Ok(())
    }

    /// Sets the row of each key. Of a repeated key, the last value stays.
    ///
    /// # Errors
    /// If `values` does not fit the keys or is not finite, or memory runs out.
    pub fn assign(&mut self, keys: &[u64], values: &[f32]) -> Result<(), Error> {
        let dim = self.dim();
        check_size(keys.len())?;
        check_values(keys, values, dim)?;
        self.map.plan(keys);
        self.create()?;
        let copy = |at: usize, row: &mut [f32]| row.copy_from_slice(&values[at * dim..][..dim]);
        self.weights.visit_mut(self.map.rows(), copy);
        Ok(())
    }

    /// Removes the rows of `keys`, and returns how many there were. Their memory is reused.
    pub fn erase(&mut self, keys: &[u64]) -> usize {
        let before = self.len();
        self.map.erase(keys, |_, _| ());
        before - self.len()
    }

    fn create(&mut self) -> Result<(), Error> {
        self.weights.reserve(self.map.reserve()?)?;
        let workers = self.map.workers().clone();
        let (keys, rows) = self.map.create();
        // SAFETY: each new key was given a row of its own.
        unsafe { self.initializer.fill_rows(&workers, &mut self.weights, keys, rows) };
        Ok(())
    }
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Table").field("dim", &self.dim()).field("len", &self.len()).finish()
    }
}
