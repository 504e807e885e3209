//! Batches and tables large enough to reach what the kernels do in several blocks, runs or passes.

use std::sync::Arc;

use heter_ps::device::Device;
use heter_ps::{Eviction, Limit, Resource, TableConfig, field};
use heter_store::Table;
use heter_store::internal::{Gpus, Host, Placement};

use super::{Twins, server};
use crate::data::{Draw, T, bits, lookup, push, range, tally};

/// The most occurrences of a key that are added in the order of the batch.
const RUN: usize = 512;

#[test]
fn a_batch_of_several_spans_follows_the_host() {
    let (twins, mut draw) = (Twins::new(&[0], TableConfig::new(T, 1), false), Draw(1));
    let all = draw.population(6000);
    for _ in 0..2 {
        let keys = draw.keys(4500, &all);
        twins.pull(&keys, None, true);
        twins.push(&keys, None, &draw.floats(keys.len()), None);
        twins.both(|ps| _ = ps.erase(T, &keys[..2200]).unwrap());
    }
    twins.assert_same();
}

fn check_hot_keys(gpus: &[usize]) {
    let counts = [1, RUN - 1, RUN, RUN + 1, 7, 2 * RUN, 3 * RUN + 5];
    let mut draw = Draw(2);
    let mut keys: Vec<u64> = (0..).zip(counts).flat_map(|(key, n)| vec![key; n]).collect();
    (1..keys.len()).for_each(|at| keys.swap(at, draw.below(at + 1)));
    let grads = draw.floats(keys.len());
    let ps = server(Resource::cuda(gpus.to_vec()), tally(1));
    push(&ps, &keys, &grads);

    let sum = |key: u64| {
        let own = keys.iter().zip(&grads).filter(|(other, _)| **other == key).map(|(_, &g)| g);
        -own.collect::<Vec<_>>().chunks(RUN).map(|run| run.iter().sum::<f32>()).sum::<f32>()
    };
    let distinct = range(0..counts.len());
    let expected: Vec<f32> = distinct.iter().copied().map(sum).collect();
    assert_eq!(bits(&lookup(&ps, &distinct)), bits(&expected));
}

#[test]
fn a_hot_key_is_summed_in_runs() {
    check_hot_keys(&[0]);
}

#[test]
fn a_hot_key_has_the_same_runs_on_two_gpus() {
    check_hot_keys(&[0, 1]);
}

#[test]
fn victims_are_found_among_ticks_that_lie_in_the_future() {
    let config = tally(1).limit(Limit::rows(40), Eviction::Lru).evict_at_once(9);
    let gpus = Arc::new(Gpus::new(&[Device::open(0).unwrap()], false).unwrap());
    let host = Host { shards: 1, workers: Default::default() };
    let placement = Placement { home: gpus.clone(), device: gpus, host, passes_only: false };
    let mut table = Table::place(config, 0, placement).unwrap();
    let mut rows = table.layout().records(&[field::TICK], &range(0..40));
    let ticks = rows.words_mut(field::TICK).unwrap();
    (3..40).for_each(|key| ticks[2 * key + 1] = 100 - key as u32);
    table.restore(&rows).unwrap();
    // Those rows count as in use, so they go only if the three others are too few.
    table.pull(&range(77..81), None, &mut [0.0; 4]).unwrap();
    assert_eq!(table.keys().unwrap(), [range(3..34), range(77..81)].concat());
}
