//! Keys that defeat a weak hash or a naive sum of duplicates, beside random ones.

use std::cell::LazyCell;

use criterion::{BatchSize, Criterion};
use heter_cli::internal::key;

use crate::stepper::{Stepper, group};

const KEYS: usize = 1_000_000;

/// Gives the key at a position.
type Pattern = fn(u64) -> u64;

const PATTERNS: [(&str, Pattern); 4] = [
    ("random", key),
    ("sequential", |at| at),
    ("multiples-of-2^32", |at| at << 32),
    ("one-key", |at| at / KEYS as u64),
];

fn empty() -> Stepper {
    Stepper::new(16, KEYS)
}

/// A pull of a million keys into an empty table, and a step on a million that are there.
pub(crate) fn patterns(criterion: &mut Criterion) {
    let mut group = group(criterion, "pattern", KEYS);
    for (name, pattern) in PATTERNS {
        // Two batches take turns, since a table reuses its plan for the keys of its last call.
        let keys = Vec::from_iter((0..2 * KEYS as u64).map(pattern));
        let mut batches = keys.chunks(KEYS).cycle();
        group.bench_function(format!("insert/{name}"), |bencher| {
            let pull = |table: &mut Stepper| table.pull(&keys[..KEYS]);
            bencher.iter_batched_ref(empty, pull, BatchSize::PerIteration);
        });
        let mut table = LazyCell::new(|| {
            let mut table = empty();
            keys.chunks(KEYS).for_each(|keys| table.step(keys));
            table
        });
        group.bench_function(format!("step/{name}"), |bencher| {
            let table = &mut *table;
            bencher.iter(|| batches.next().map(|keys| table.step(keys)));
        });
    }
}
