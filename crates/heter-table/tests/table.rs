//! The table against a plain map.

use std::collections::HashMap;

use heter_table::{Bags, Error, Init, Pooling, Table, owner_hash};

fn table(dim: usize, threads: usize) -> Table {
    Table::builder(dim).init(Init::Constant(0.5)).threads(threads).build().unwrap()
}

fn descend(row: &mut [f32], sum: &[f32]) {
    row.iter_mut().zip(sum).for_each(|(w, g)| *w -= g * g.abs());
}

fn rows(table: &Table, keys: &[u64]) -> Vec<f32> {
    let mut out = vec![f32::NAN; keys.len() * table.dim()];
    table.lookup(keys, None, &mut out).unwrap();
    out
}

#[test]
fn large_batches_give_the_bits_of_a_plain_map_at_any_thread_count() {
    for (dim, threads, len) in [(1, 4, 40_000), (7, 3, 20_000), (16, 2, 20_000), (1024, 2, 900)] {
        let (mut table, mut map) = (table(dim, threads), HashMap::<u64, Vec<f32>>::new());
        for round in 0..3 {
            let random = |at: usize| owner_hash((round << 32) + at as u64);
            let keys: Vec<u64> = (0..len).map(|at| random(at) % (1 << (at % 16))).collect();
            let grads: Vec<f32> = (0..len * dim).map(|at| random(at) as i8 as f32 / 99.0).collect();
            table.push(&keys, None, &grads, descend).unwrap();
            let mut sums = HashMap::<u64, Vec<f32>>::new();
            for (key, grad) in keys.iter().zip(grads.chunks(dim)) {
                let sum = sums.entry(*key).or_insert(vec![0.0; dim]);
                sum.iter_mut().zip(grad).for_each(|(sum, g)| *sum += g);
            }
            sums.iter()
                .for_each(|(key, sum)| descend(map.entry(*key).or_insert(vec![0.5; dim]), sum));
            let erased = keys[..50].iter().filter_map(|key| map.remove(key)).count();
            assert_eq!(table.erase(&keys[..50]), erased);
        }
        let keys = table.keys();
        assert_eq!((keys.len(), table.len()), (map.len(), map.len()));
        assert!(rows(&table, &keys).chunks(dim).zip(&keys).all(|(row, key)| row == map[key]));
    }
}

#[test]
fn a_plan_that_an_erase_outdated_is_not_trusted() {
    let mut table = table(1, 1);
    table.pull(&[1, 2], None, &mut [0.0; 2]).unwrap();
    table.erase(&[1]);
    table.push(&[1, 2], None, &[1.0, 2.0], descend).unwrap();
    table.assign(&[3, 3], &[8.0, 9.0]).unwrap();
    assert_eq!(rows(&table, &[1, 2, 3]), [-0.5, -3.5, 9.0]);
}

#[test]
fn weighted_mean_bags_pool_forward_and_backward() {
    let mut table = table(1, 1);
    table.assign(&[1, 2], &[2.0, 4.0]).unwrap();
    let bags = Bags::new(&[0, 2, 2, 3], Pooling::Mean).weights(&[1.0, 3.0, 2.0]);
    let mut out = [f32::NAN; 3];
    table.pull(&[1, 2, 1], Some(bags), &mut out).unwrap();
    assert_eq!(out, [7.0, 0.0, 4.0]);
    table.push(&[1, 2, 1], Some(bags), &[2.0, f32::NAN, 1.0], |w, g| w[0] -= g[0]).unwrap();
    assert_eq!(rows(&table, &[1, 2]), [-1.0, 1.0]);
}

#[test]
fn only_the_sum_decides_whether_a_push_is_refused() {
    let mut table = table(1, 1);
    for grads in [[0.0, f32::NAN, 0.0], [0.0, 6e14, 6e14], [0.0, 3e38, 3e38]] {
        let error = table.push(&[4, 9, 9], None, &grads, descend).unwrap_err();
        assert!(matches!(error, Error::Gradient { key: 9, .. }), "{error}");
        assert!(table.is_empty());
    }
    table.push(&[4, 9, 9], None, &[1.0, 3e20, -3e20], descend).unwrap();
    assert_eq!(rows(&table, &[4, 9]), [-0.5, 0.5]);
}

#[test]
fn bad_input_names_its_cause() {
    let mut table = table(2, 1);
    let mut pull = |bags, len| table.pull(&[1, 2], bags, &mut vec![0.0; len]).unwrap_err();
    let sum = |offsets| Bags::new(offsets, Pooling::Sum);
    for (error, cause) in [
        (pull(None, 3), "out has 3 values, expected 4"),
        (pull(Some(sum(&[])), 0), "no offsets"),
        (pull(Some(sum(&[0, 1])), 2), "from 0 to 1, expected 0 to 2"),
        (pull(Some(sum(&[0, 5, 2])), 4), "fall from 5 to 2"),
        (pull(Some(sum(&[0, 2]).weights(&[1.0])), 2), "weights has 1"),
        (pull(Some(sum(&[0, 2]).weights(&[1.0, f32::NAN])), 2), "weight 1 is NaN"),
        (table.assign(&[5], &[0.0, f32::INFINITY]).unwrap_err(), "key 5 is inf"),
        (Table::builder(0).build().unwrap_err(), "dim is 0"),
        (Table::builder(1).threads(0).build().unwrap_err(), "0 threads"),
    ] {
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert!(table.is_empty());
}
