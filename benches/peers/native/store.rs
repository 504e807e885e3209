//! heter-ps with row-wise Adagrad, on raw ids, through its public interface.

use std::time::{Duration, Instant};

use anyhow::Result;
use heter_ps::{Bags, Eviction, HeterPs, Limit, Pooling, Pull, Push, RowwiseAdagrad, TableConfig};

use crate::{BAGS, BATCH, Batch, Contender, Floats, LEARNING_RATE, Operation, Shape, raw_key};

/// How long a model on another device computes between a pull and its push.
const MODEL: Duration = Duration::from_millis(5);

pub(crate) struct Store {
    ps: HeterPs,
    names: Vec<String>,
    /// Floats that each table's vectors take in `out` and `grads`.
    share: usize,
    out: Floats,
    grads: Floats,
}

impl Store {
    pub(crate) fn new(Shape { rows, dim, tables, limited }: Shape, threads: usize) -> Result<Self> {
        let names: Vec<_> = (0..tables).map(|table| format!("t{table}")).collect();
        let mut builder = HeterPs::builder().threads(threads);
        for name in &names {
            let optimizer = RowwiseAdagrad::new(LEARNING_RATE);
            let table = TableConfig::new(name, dim).optimizer(optimizer);
            let limit = |table: TableConfig| table.limit(Limit::rows(rows), Eviction::Lru);
            builder = builder.table(if limited { limit(table) } else { table });
        }
        let ps = builder.build()?;
        let grads = Floats::new(BATCH * dim)?;
        for first in (0..rows).step_by(BATCH) {
            let keys: Vec<_> = (first..rows.min(first + BATCH)).map(raw_key).collect();
            for name in &names {
                ps.push_sparse(name, &keys, &grads[..keys.len() * dim])?;
            }
        }
        let share = if tables == 1 { BATCH * dim } else { BAGS * dim };
        Ok(Self { ps, names, share, out: Floats::new(tables * share)?, grads })
    }

    fn run_pooled(&mut self, operation: Operation, batch: &Batch) -> Result<()> {
        let keys = batch.keys.chunks(BATCH / self.names.len());
        let bags = batch.offsets.chunks(BAGS + 1).map(|offsets| Bags::new(offsets, Pooling::Sum));
        let tables = self.names.iter().zip(keys).zip(bags);
        let mut pulls: Vec<_> = (tables.clone().zip(self.out.chunks_mut(self.share)))
            .map(|(((name, keys), bags), out)| Pull::new(name, keys, out).bags(bags))
            .collect();
        if operation == Operation::Lookup {
            return Ok(self.ps.lookup_many(&mut pulls)?);
        }
        self.ps.pull_many(&mut pulls)?;
        if operation == Operation::Step {
            let pushes: Vec<_> = (tables.zip(self.grads.chunks(self.share)))
                .map(|(((name, keys), bags), grads)| Push::new(name, keys, grads).bags(bags))
                .collect();
            self.ps.push_many(&pushes)?;
        }
        Ok(())
    }
}

impl Contender for Store {
    fn run(&mut self, operation: Operation, batch: &Batch) -> Result<()> {
        let [name] = &self.names[..] else { return self.run_pooled(operation, batch) };
        if operation == Operation::Lookup {
            return Ok(self.ps.lookup(name, &batch.keys, &mut self.out)?);
        }
        let len = self.share / BATCH * batch.keys.len();
        self.ps.pull_sparse(name, &batch.keys, &mut self.out[..len])?;
        if operation == Operation::Step {
            self.ps.push_sparse(name, &batch.keys, &self.grads[..len])?;
        }
        Ok(())
    }

    fn prefetched(&mut self, batch: &Batch, next: &Batch) -> Result<Duration> {
        let (name, pulling) = (&self.names[0], Instant::now());
        self.ps.pull_sparse(name, &batch.keys, &mut self.out)?;
        self.ps.prefetch(name, &next.keys)?;
        let pulled = pulling.elapsed();
        std::thread::sleep(MODEL);
        let pushing = Instant::now();
        self.ps.push_sparse(name, &batch.keys, &self.grads)?;
        Ok(pulled + pushing.elapsed())
    }

    fn output(&self) -> &[f32] {
        &self.out
    }
}
