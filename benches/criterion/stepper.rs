//! A server with one table, and the buffers that its calls need.

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, SamplingMode, Throughput};
use heter_cli::internal::gradients;
use heter_ps::{Bags, HeterPs, Pull, Push, RowwiseAdagrad, TableConfig};

const TABLE: &str = "bench";

/// A group whose every iteration handles `keys` keys.
pub(crate) fn group<'a>(
    criterion: &'a mut Criterion,
    name: &str,
    keys: usize,
) -> BenchmarkGroup<'a, WallTime> {
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(keys as u64)).sampling_mode(SamplingMode::Flat);
    group
}

pub(crate) struct Stepper {
    ps: HeterPs,
    dim: usize,
    out: Vec<f32>,
    grads: Vec<f32>,
}

impl Stepper {
    /// An empty table, for batches of up to `batch_keys` keys.
    pub(crate) fn new(dim: usize, batch_keys: usize) -> Self {
        let table = TableConfig::new(TABLE, dim).optimizer(RowwiseAdagrad::default());
        let ps = HeterPs::builder().table(table).build().unwrap();
        // Writing the output once keeps its page faults out of the first timed call.
        let grads = gradients(batch_keys * dim);
        Self { ps, dim, out: grads.clone(), grads }
    }

    pub(crate) fn pull(&mut self, keys: &[u64]) {
        self.ps.pull_sparse(TABLE, keys, &mut self.out[..keys.len() * self.dim]).unwrap();
    }

    pub(crate) fn lookup(&mut self, keys: &[u64]) {
        self.ps.lookup(TABLE, keys, &mut self.out[..keys.len() * self.dim]).unwrap();
    }

    pub(crate) fn step(&mut self, keys: &[u64]) {
        self.pull(keys);
        self.ps.push_sparse(TABLE, keys, &self.grads[..keys.len() * self.dim]).unwrap();
    }

    pub(crate) fn step_bags(&mut self, keys: &[u64], bags: Bags) {
        let len = bags.len() * self.dim;
        self.ps.pull_many(&mut [Pull::new(TABLE, keys, &mut self.out[..len]).bags(bags)]).unwrap();
        self.ps.push_many(&[Push::new(TABLE, keys, &self.grads[..len]).bags(bags)]).unwrap();
    }
}
