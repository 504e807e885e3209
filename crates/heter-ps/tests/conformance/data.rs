//! Inputs for the tests, and short forms of the calls on their table.

use std::fmt::Debug;
use std::ops::Range;

use heter_ps::{Error, HeterPs, Init, Optimizer, Pushed, Sgd, TableConfig};

/// The name of the table in tests that have one.
pub(crate) const T: &str = "t";

/// The keys that other stores reserve.
pub(crate) const SENTINELS: [u64; 6] =
    [0, 1 << 63, u64::MAX - 3, u64::MAX - 2, u64::MAX - 1, u64::MAX];

/// A table whose rows are minus the sum of all their gradients.
pub(crate) fn tally(dim: usize) -> TableConfig {
    TableConfig::new(T, dim).optimizer(Sgd::new(1.0)).init(Init::Zeros)
}

#[track_caller]
pub(crate) fn pull(ps: &HeterPs, keys: &[u64]) -> Vec<f32> {
    let mut out = vec![f32::NAN; keys.len() * ps.width(T).unwrap()];
    ps.pull_sparse(T, keys, &mut out).unwrap();
    out
}

#[track_caller]
pub(crate) fn lookup(ps: &HeterPs, keys: &[u64]) -> Vec<f32> {
    let mut out = vec![f32::NAN; keys.len() * ps.width(T).unwrap()];
    ps.lookup(T, keys, &mut out).unwrap();
    out
}

#[track_caller]
pub(crate) fn push(ps: &HeterPs, keys: &[u64], grads: &[f32]) {
    assert_eq!(ps.push_sparse(T, keys, grads).unwrap(), Pushed::Applied);
}

/// One push of a gradient of 1 for each of `keys`.
#[track_caller]
pub(crate) fn push_ones(ps: &HeterPs, keys: &[u64]) {
    push(ps, keys, &vec![1.0; keys.len() * ps.width(T).unwrap()]);
}

#[track_caller]
pub(crate) fn begin_pass(ps: &HeterPs, keys: &[u64]) {
    let mut pass = ps.prepare_pass();
    pass.add(T, keys).unwrap();
    ps.begin_pass(pass).unwrap();
}

/// Checks that `result` is an error whose text has each of `words`.
#[track_caller]
pub(crate) fn assert_refused<V: Debug>(result: Result<V, Error>, words: &[&str]) {
    let text = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| text.contains(word)), "'{text}' lacks one of {words:?}");
}

pub(crate) fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

pub(crate) fn range(keys: Range<usize>) -> Vec<u64> {
    keys.map(|key| key as u64).collect()
}

/// Every built-in rule.
pub(crate) fn built_in() -> impl Iterator<Item = Optimizer> {
    Optimizer::BUILT_IN.iter().map(|name| Optimizer::by_name(name).unwrap())
}

/// A seeded source of inputs.
pub(crate) struct Draw(pub(crate) u64);

impl Draw {
    pub(crate) fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        heter_table::owner_hash(self.0)
    }

    pub(crate) fn below(&mut self, end: usize) -> usize {
        (self.word() % end as u64) as usize
    }

    pub(crate) fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub(crate) fn one_of<V: Clone>(&mut self, values: &[V]) -> V {
        values[self.below(values.len())].clone()
    }

    /// Values from −1 to 1 that use all their bits, so that the order of a sum shows.
    pub(crate) fn floats(&mut self, len: usize) -> Vec<f32> {
        (0..len).map(|_| self.word() as i32 as f32 / i32::MAX as f32).collect()
    }

    /// Some of `all`, of which the first are hot.
    pub(crate) fn keys(&mut self, len: usize, all: &[u64]) -> Vec<u64> {
        let mut key = || {
            let end = if self.one_in(4) { all.len().min(8) } else { all.len() };
            self.one_of(&all[..end])
        };
        (0..len).map(|_| key()).collect()
    }

    /// The sentinels, and after them small, strided and random keys in turn.
    pub(crate) fn population(&mut self, len: usize) -> Vec<u64> {
        let others = (1..).map(|n: u64| [n, n << 32, self.word()][n as usize % 3]);
        SENTINELS.into_iter().chain(others).take(len).collect()
    }
}
