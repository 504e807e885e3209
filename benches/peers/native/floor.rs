//! The floor: a step's memory traffic and nothing else.
//!
//! Row numbers are known, everything is prefetched, and row-wise Adagrad runs once for each
//! occurrence, with no dedup, no check and no lock. Threads race on shared rows, so the result is
//! not repeatable: this is a yardstick, not a store.

use anyhow::{Result, bail};
use heter_table::internal::prefetch;
use multiversion::multiversion;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{BATCH, Batch, Contender, Floats, LEARNING_RATE, Operation, Shape};

/// Cache lines of rows that are requested ahead of their use.
const LINES_AHEAD: usize = 32;

pub(crate) struct Floor {
    dim: usize,
    pool: ThreadPool,
    weights: Floats,
    sums: Floats,
    out: Floats,
    grads: Floats,
}

/// The table, open to every thread at once.
#[derive(Clone, Copy)]
struct Racy<const DIM: usize> {
    weights: *mut [f32; DIM],
    sums: *mut f32,
    rows: usize,
}

// SAFETY: not in the language's terms, since threads race on hot rows; that is what the floor
// measures. The racing values are plain floats, which never decide an address or a branch.
unsafe impl<const DIM: usize> Sync for Racy<DIM> {}

impl Floor {
    pub(crate) fn new(Shape { rows, dim, .. }: Shape, threads: usize) -> Result<Self> {
        let mut sums = Floats::new(rows)?;
        sums.fill(0.0);
        Ok(Self {
            dim,
            pool: ThreadPoolBuilder::new().num_threads(threads).build()?,
            weights: Floats::new(rows * dim)?,
            sums,
            out: Floats::new(BATCH * dim)?,
            grads: Floats::new(BATCH * dim)?,
        })
    }

    fn run_at<const DIM: usize>(&mut self, operation: Operation, rows: &[u32]) {
        let share = BATCH.div_ceil(self.pool.current_num_threads());
        let weights = self.weights.as_chunks_mut::<DIM>().0;
        let (out, grads) = (self.out.as_chunks_mut().0, self.grads.as_chunks().0);
        let sums = &mut self.sums[..];
        self.pool.install(|| {
            let parts = rows.par_chunks(share);
            let reads = parts.clone().zip(out.par_chunks_mut(share));
            reads.for_each(|(rows, out)| gather(weights, rows, out));
            if operation == Operation::Step {
                let table = Racy {
                    weights: weights.as_mut_ptr(),
                    rows: sums.len(),
                    sums: sums.as_mut_ptr(),
                };
                let writes = parts.zip(grads.par_chunks(share));
                writes.for_each(|(rows, grads)| update(&table, rows, grads));
            }
        });
    }
}

impl Contender for Floor {
    fn run(&mut self, operation: Operation, batch: &Batch) -> Result<()> {
        match self.dim {
            16 => self.run_at::<16>(operation, &batch.rows),
            32 => self.run_at::<32>(operation, &batch.rows),
            64 => self.run_at::<64>(operation, &batch.rows),
            128 => self.run_at::<128>(operation, &batch.rows),
            dim => bail!("the floor is compiled for dims 16, 32, 64 and 128, not {dim}"),
        }
        Ok(())
    }

    fn output(&self) -> &[f32] {
        &self.out
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn gather<const DIM: usize>(weights: &[[f32; DIM]], rows: &[u32], out: &mut [[f32; DIM]]) {
    let ahead = (LINES_AHEAD * 16 / DIM).max(12);
    for (at, &row) in rows.iter().enumerate() {
        if let Some(&later) = rows.get(at + ahead) {
            prefetch(&weights[later as usize]);
            prefetch(&out[at + ahead]);
        }
        out[at] = weights[row as usize];
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn update<const DIM: usize>(table: &Racy<DIM>, rows: &[u32], grads: &[[f32; DIM]]) {
    let ahead = (LINES_AHEAD * 16 / DIM).max(12);
    let open = |row: u32| {
        let row = row as usize;
        assert!(row < table.rows);
        // SAFETY: both arrays have `table.rows` entries. `Racy` says why the race is tolerated.
        unsafe { (&mut *table.weights.add(row), &mut *table.sums.add(row)) }
    };
    for (at, (&row, grad)) in rows.iter().zip(grads).enumerate() {
        if let Some(&later) = rows.get(at + ahead) {
            let (weights, sum) = open(later);
            prefetch(&weights[..]);
            prefetch(std::slice::from_ref(sum));
            prefetch(&grads[at + ahead]);
        }
        let mut lanes = [0.0; 8];
        for chunk in grad.as_chunks::<8>().0 {
            (0..8).for_each(|lane| lanes[lane] += chunk[lane] * chunk[lane]);
        }
        let halves: [f32; 4] = std::array::from_fn(|lane| lanes[lane] + lanes[lane + 4]);
        let (weights, sum) = open(row);
        *sum += ((halves[0] + halves[2]) + (halves[1] + halves[3])) / DIM as f32;
        let rate = LEARNING_RATE / (sum.sqrt() + 1e-8);
        let old = *weights;
        *weights = std::array::from_fn(|element| old[element] - rate * grad[element]);
    }
}
