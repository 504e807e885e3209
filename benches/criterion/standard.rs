//! The standard workload: a table of four million rows, and batches of 106,496 keys.
//!
//! Tables are filled on first use, so that a filter skips those that it does not need.

use std::cell::LazyCell;

use criterion::{BatchSize, Bencher, Criterion};
use heter_cli::internal::{BATCH_KEYS, Dist, ROWS, batches, fill};
use heter_ps::{Bags, Pooling};

use crate::stepper::{Stepper, group};

const DIMS: [usize; 2] = [16, 64];
const DISTS: [(&str, Dist); 2] = [("zipf", Dist::Zipf), ("uniform", Dist::Uniform)];

fn filled(dim: usize) -> Stepper {
    let mut table = Stepper::new(dim, BATCH_KEYS);
    fill(ROWS).for_each(|keys| table.step(&keys));
    table
}

/// Batches that take turns from sample to sample, so that none finds its rows still in the cache.
struct Round {
    dist: Dist,
    batches: Vec<Vec<u64>>,
    calls: usize,
}

impl Round {
    fn new(dist: Dist) -> Self {
        Self { dist, batches: Vec::new(), calls: 0 }
    }

    fn time(
        &mut self,
        bencher: &mut Bencher,
        table: &mut Stepper,
        call: impl Fn(&mut Stepper, &[u64]),
    ) {
        if self.batches.is_empty() {
            self.batches = batches(ROWS, self.dist);
        }
        bencher.iter(|| {
            self.calls += 1;
            call(table, &self.batches[self.calls % self.batches.len()]);
        });
    }
}

/// A pull and a push of row-wise Adagrad, and a read-only lookup.
pub(crate) fn plain(criterion: &mut Criterion) {
    for dim in DIMS {
        let mut table = LazyCell::new(|| filled(dim));
        for (name, call) in [("step", Stepper::step as fn(&mut _, &_)), ("lookup", Stepper::lookup)]
        {
            let mut group = group(criterion, name, BATCH_KEYS);
            for (cell, dist) in DISTS {
                let mut round = Round::new(dist);
                group.bench_function(format!("d{dim}/{cell}"), |b| round.time(b, &mut table, call));
            }
        }
    }
}

/// Pulls that fill an empty table, with all its growth.
pub(crate) fn insert(criterion: &mut Criterion) {
    let batches = LazyCell::new(|| Vec::from_iter(fill(ROWS)));
    let mut group = group(criterion, "insert", ROWS as usize);
    group.sample_size(10);
    for dim in DIMS {
        group.bench_function(format!("d{dim}"), |bencher| {
            let batches = &*batches;
            bencher.iter_batched_ref(
                || Stepper::new(dim, BATCH_KEYS),
                |table| batches.iter().for_each(|keys| table.pull(keys)),
                BatchSize::PerIteration,
            );
        });
    }
}

/// A step on bags of 26 Zipf keys, each pooled to one row.
pub(crate) fn bags(criterion: &mut Criterion) {
    let offsets = Vec::from_iter((0..=BATCH_KEYS).step_by(26));
    let weights = Vec::from_iter((0..BATCH_KEYS).map(|at| 0.5 + (at % 7) as f32 / 7.0));
    let (sum, mean) = (Bags::new(&offsets, Pooling::Sum), Bags::new(&offsets, Pooling::Mean));
    let (mut group, mut round) = (group(criterion, "bags", BATCH_KEYS), Round::new(Dist::Zipf));
    for dim in DIMS {
        let mut table = LazyCell::new(|| filled(dim));
        for (name, bags) in [("sum", sum), ("mean", mean), ("weighted", sum.weights(&weights))] {
            group.bench_function(format!("d{dim}/{name}"), |bencher| {
                round.time(bencher, &mut table, |table, keys| table.step_bags(keys, bags));
            });
        }
    }
}
