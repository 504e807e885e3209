//! The standard workload, shared by `heter-ps bench` and the criterion benchmarks.

use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

/// Rows in the standard table.
pub const ROWS: u64 = 4_000_000;
/// Keys in a batch: 4,096 examples of 26 features.
pub const BATCH_KEYS: usize = 4096 * 26;
/// Distinct batches in one round.
pub const BATCHES: usize = 48;

/// How the keys of a batch are drawn from the table's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Dist {
    /// Zipf(1.05), with the hot rows scattered over the table
    Zipf,
    /// Every row alike
    Uniform,
}

/// The raw key of row number `row`: its SplitMix64.
pub fn key(row: u64) -> u64 {
    heter_table::owner_hash(row)
}

/// The keys of rows `0..rows` in order, a batch at a time, for filling a table.
pub fn fill(rows: u64) -> impl Iterator<Item = Vec<u64>> {
    let batch = move |first: u64| (first..rows.min(first + BATCH_KEYS as u64)).map(key).collect();
    (0..rows).step_by(BATCH_KEYS).map(batch)
}

/// One round of batches over a table of `rows` rows, at least one.
pub fn batches(rows: u64, dist: Dist) -> Vec<Vec<u64>> {
    (0..BATCHES as u64).map(|number| batch(rows, dist, number)).collect()
}

fn batch(rows: u64, dist: Dist, number: u64) -> Vec<u64> {
    // A prime above any row count, so that multiplying by it permutes the rows.
    const SCATTER: u128 = (1 << 61) - 1;
    let zipf = Zipf::new(rows as f64, 1.05).expect("at least one row");
    let mut random = Random::seed_from_u64(number);
    let mut row = || match dist {
        Dist::Zipf => ((random.sample(zipf) as u128 - 1) * SCATTER % u128::from(rows)) as u64,
        Dist::Uniform => random.random_range(0..rows),
    };
    (0..BATCH_KEYS).map(|_| key(row())).collect()
}

/// `len` small gradients.
pub fn gradients(len: usize) -> Vec<f32> {
    let mut random = Random::seed_from_u64(u64::MAX);
    (0..len).map(|_| random.random_range(-0.01..0.01)).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn batches_have_the_documented_share_of_distinct_keys() {
        for (dist, percent) in [(Dist::Zipf, 35.0), (Dist::Uniform, 99.0)] {
            let distinct = HashSet::<u64>::from_iter(batch(ROWS, dist, 0)).len();
            assert!((distinct as f64 * 100.0 / BATCH_KEYS as f64 - percent).abs() < 1.0);
        }
    }

    #[test]
    fn batches_use_only_the_keys_that_fill_the_table() {
        for rows in [1, 200_000] {
            let table: HashSet<u64> = fill(rows).flatten().collect();
            assert_eq!(table.len() as u64, rows);
            assert!(batch(rows, Dist::Zipf, 3).iter().all(|key| table.contains(key)));
        }
    }
}
