//! A small model whose sizes leave some ranks a padded row and others nothing.

use heter_comm::{Group, Topology, run_threads};
use heter_dense::{Builder, Dense, Strategy, Unit};
use heter_optim::Optimizer;

pub(crate) const UNITS: [Unit; 3] = [Unit(0), Unit(1), Unit(2)];

pub(crate) fn on<R: Send>(
    nodes: usize,
    devices: usize,
    rank: impl Fn(Group) -> R + Sync,
) -> Vec<R> {
    run_threads(Topology::new(nodes, devices).unwrap(), rank)
}

/// Eighths, whose sums are exact in any order.
pub(crate) fn values(len: usize, seed: usize) -> Vec<f32> {
    (0..len).map(|at| ((at * 7 + seed * 13) % 23) as f32 / 8.0 - 1.0).collect()
}

pub(crate) fn builder(optimizer: &str, strategy: Strategy, group: Group) -> Builder {
    // Only the first rank's values count.
    let seed = group.position();
    Dense::builder(Optimizer::by_name(optimizer).unwrap())
        .strategy(strategy)
        .group(group)
        .parameter("a.weight", &[30, 11], &values(330, seed))
        .parameter("a.bias", &[11], &values(11, seed))
        .next_unit()
        .parameter("b.weight", &[1], &values(1, seed))
        .next_unit()
}

/// One step with the gradients of `callers`, which between them play ranks 0, 1, 2 and so on.
pub(crate) fn step(dense: &mut Dense, step: usize, callers: impl Iterator<Item = usize>) {
    for caller in callers {
        for unit in UNITS {
            let len = dense.gather(unit).unwrap().len();
            dense.add_gradients(unit, &values(len, 5 * step + caller)).unwrap();
        }
    }
    dense.step().unwrap();
}

pub(crate) fn weights(dense: &mut Dense) -> Vec<f32> {
    UNITS.iter().flat_map(|&unit| dense.gather(unit).unwrap().to_vec()).collect()
}
