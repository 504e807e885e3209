use super::*;
use crate::hash::mix;

fn add(index: &mut HashTable, keys: &[u64], first_row: u32) {
    let workers = Workers::new(3).unwrap();
    let rows: Vec<_> = (first_row..).map(Row).take(keys.len()).collect();
    index.reserve(&workers, keys.iter().copied(), 1).unwrap();
    index.insert(&workers, keys, &rows);
}

fn rows_of(index: &HashTable, keys: &[u64]) -> Vec<Row> {
    let mut rows = vec![Row(0); keys.len()];
    index.find(keys, &mut rows);
    rows
}

fn assert_numbered(index: &HashTable, keys: &[u64]) {
    assert!(rows_of(index, keys).iter().zip(0..).all(|(row, number)| *row == Row(number)));
}

#[test]
fn no_key_is_special() {
    let keys = [0, 1 << 63, u64::MAX, u64::MAX - 1, u64::MAX - 2, u64::MAX - 3];
    let mut index = HashTable::new().unwrap();
    assert_eq!(rows_of(&index, &keys), [Row::NONE; 6]);
    add(&mut index, &keys, 0);
    assert_numbered(&index, &keys);
    index.remove(&[0, 0, 9], |key, row| assert_eq!((key, row), (0, Row(0))));
    assert_eq!(rows_of(&index, &keys[..2]), [Row::NONE, Row(1)]);
}

#[test]
fn growth_is_gradual_and_costs_at_most_24_bytes_a_row() {
    let keys: Vec<u64> = (0..4_000_000).map(mix).collect();
    let (mut index, mut costs) = (HashTable::new().unwrap(), Vec::new());
    for (batch, chunk) in keys.chunks(50_000).enumerate() {
        let before = index.parts();
        add(&mut index, chunk, batch as u32 * 50_000);
        assert!(index.parts() <= before + 3, "{before} segments became {}", index.parts());
        costs.push(index.bytes() as f64 / ((batch + 1) * 50_000) as f64);
    }
    let mean = costs.iter().sum::<f64>() / costs.len() as f64;
    assert!(mean <= 24.0, "{mean} bytes a row");
    assert_numbered(&index, &keys);
}

#[test]
fn patterned_keys_probe_no_further_than_random_ones() {
    let patterns: [fn(u64) -> u64; 4] = [mix, |i| i, |i| i << 32, |i| i << 44];
    for pattern in patterns {
        let keys: Vec<u64> = (0..300_000).map(pattern).collect();
        let mut index = HashTable::new().unwrap();
        add(&mut index, &keys, 0);
        assert_numbered(&index, &keys);
        assert!(index.probes().total < 360_000, "{:?}", index.probes());
    }
}

#[test]
fn churn_leaves_searches_as_short_as_in_a_fresh_index() {
    let keys: Vec<u64> = (0..400_000).map(mix).collect();
    let mut index = HashTable::new().unwrap();
    add(&mut index, &keys[..4000], 0);
    for start in (4000..keys.len()).step_by(200) {
        index.remove(&keys[start - 4000..][..200], |_, _| ());
        add(&mut index, &keys[start..][..200], start as u32);
    }
    let mut fresh = HashTable::new().unwrap();
    add(&mut fresh, &keys[396_000..], 396_000);
    assert_eq!(rows_of(&index, &keys), rows_of(&fresh, &keys));
    assert_eq!(index.probes().total, fresh.probes().total);
}

#[test]
fn keys_that_share_a_prefix_do_not_blow_up_the_directory() {
    let shares_prefix = |&key: &u64| IndexHash::of(key, 0).prefix(9) == 0;
    let keys: Vec<u64> = (0..).filter(shares_prefix).take(140_000).collect();
    let mut index = HashTable::new().unwrap();
    index.directory = vec![0; 1 << 6];
    (index.depth, index.segments[0].depth) = (6, 6);
    add(&mut index, &keys, 0);
    assert_eq!((index.parts(), index.directory.len()), (1, 1 << 6));
    assert_numbered(&index, &keys);
}

#[test]
fn keys_in_the_order_of_another_index_probe_no_further_than_random_ones() {
    let fill = |keys: &[u64], check: fn(&HashTable)| {
        let mut index = HashTable::new().unwrap();
        for chunk in keys.chunks(20_000) {
            index.salt_once(chunk);
            add(&mut index, chunk, 0);
            check(&index);
        }
        index
    };
    let (first, mut keys) = (fill(&Vec::from_iter(0..400_000), |_| ()), Vec::new());
    (0..first.parts()).for_each(|part| first.scan(part, |run, _| keys.extend(run)));
    fill(&keys, |second| assert!(second.probes().longest < 100, "{:?}", second.probes()));
}
