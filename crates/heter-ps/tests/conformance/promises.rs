//! What every table promises, whatever its options.

use heter_ps::TableConfig;

use crate::backend::{server, size};
use crate::data::{SENTINELS, T, lookup, pull, push, tally};

#[test]
fn every_u64_is_a_key_through_training_and_growth() {
    let ps = server(2, tally(1));
    push(&ps, &SENTINELS, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let others: Vec<u64> = (1..=size(200_000, 2000) as u64).collect();
    pull(&ps, &others);
    assert_eq!(lookup(&ps, &SENTINELS), [-1.0, -2.0, -3.0, -4.0, -5.0, -6.0]);
    assert_eq!(ps.erase(T, &others).unwrap(), others.len());
    assert_eq!(ps.keys(T).unwrap(), SENTINELS);
}

#[test]
fn a_first_value_depends_on_no_order_and_no_shard() {
    let (one, three) = (server(1, TableConfig::new(T, 1)), server(3, TableConfig::new(T, 1)));
    let first = pull(&one, &[1, 2, 3, 3]);
    assert!(first[0] != first[1] && first[2] == first[3], "{first:?}");
    assert_eq!(pull(&one, &[1, 2, 3, 3]), first);
    assert!(pull(&three, &[3, 3, 2, 1]).iter().rev().eq(&first));
}

#[test]
fn duplicates_are_summed() {
    let ps = server(2, tally(1));
    push(&ps, &[0, 1, 1, 3, 3, 0, 1, 2, 2, 3], &[1.0; 10]);
    assert_eq!(lookup(&ps, &[0, 1, 2, 3]), [-2.0, -3.0, -2.0, -3.0]);
}
