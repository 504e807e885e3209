//! Inputs for the tests, and short forms of the calls on their table.

use heter_ps::{HeterPs, Init, Sgd, TableConfig};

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
    assert_eq!(ps.push_sparse(T, keys, grads).unwrap(), heter_ps::Pushed::Applied);
}
