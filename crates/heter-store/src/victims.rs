//! Finds the rows that are lowest under a policy.
//!
//! Keys lie in the index in no order, so reading each one's value would miss the cache for every
//! row. Instead a sample gives a cutoff, one pass in the order of rows marks those that reach it,
//! and the scan of the index reads only the marks.

use heter_table::{Index, Row};
use parking_lot::Mutex;

use crate::ranking::{Victim, keep_lowest};

/// The rows from which the cutoff is estimated.
const SAMPLE_ROWS: usize = 4096;

/// The words of marks that one task fills.
const TASK_WORDS: usize = 1024;

/// A cutoff that every row reaches.
const HIGHEST: Victim = (u64::MAX, u64::MAX);

/// The lowest `count` rows of `index`, in no order. `value` answers for every row number that has
/// been given out, in use or not.
pub(crate) fn lowest(
    index: &Index,
    count: usize,
    value: impl Fn(Row) -> u64 + Sync,
) -> Vec<Victim> {
    let cutoff = estimate_cutoff(index, count, &value);
    let mut victims = up_to(cutoff, index, &value);
    if victims.len() < count && cutoff != HIGHEST {
        victims = up_to(HIGHEST, index, &value);
    }
    keep_lowest(&mut victims, count);
    victims
}

/// A cutoff that a little more than `count` rows reach, as a rule.
fn estimate_cutoff(index: &Index, count: usize, value: impl Fn(Row) -> u64) -> Victim {
    let mut sample = Vec::with_capacity(SAMPLE_ROWS);
    index.scan(0, |keys, rows| {
        let taken = keys.iter().zip(rows).take(SAMPLE_ROWS - sample.len());
        sample.extend(taken.map(|(&key, &row)| (value(row), key)));
    });
    let expected = count as f64 / index.len().max(1) as f64 * sample.len() as f64;
    // Four standard deviations to spare.
    let rank = (expected + 4.0 * expected.sqrt() + 8.0) as usize;
    if rank < sample.len() { *sample.select_nth_unstable(rank).1 } else { HIGHEST }
}

/// Of 64 rows, those whose value is below that of the cutoff, and those whose value equals it.
#[derive(Clone, Copy, Default)]
struct Marks {
    below: u64,
    equal: u64,
}

/// Every row that reaches `cutoff`.
fn up_to(cutoff: Victim, index: &Index, value: impl Fn(Row) -> u64 + Sync) -> Vec<Victim> {
    let end = index.end();
    let workers = index.workers().for_bytes(32 * end);
    let mut all_marks = vec![Marks::default(); end.div_ceil(64)];
    workers.each(all_marks.chunks_mut(TASK_WORDS).enumerate(), |(task, words)| {
        for (word, first) in words.iter_mut().zip((task * TASK_WORDS * 64..).step_by(64)) {
            let mut marks = Marks::default();
            for bit in 0..64.min(end - first) {
                let value = value(Row((first + bit) as u32));
                marks.below |= u64::from(value < cutoff.0) << bit;
                marks.equal |= u64::from(value == cutoff.0) << bit;
            }
            *word = marks;
        }
    });
    let victims = Mutex::new(Vec::new());
    workers.each(0..index.parts(), |part| {
        let mut found = Vec::new();
        index.scan(part, |keys, rows| {
            for (&key, &row) in keys.iter().zip(rows) {
                let Marks { below, equal } = all_marks[row.index() / 64];
                if (below | (equal * u64::from(key <= cutoff.1))) >> (row.0 % 64) & 1 == 1 {
                    found.push((row, key));
                }
            }
        });
        let valued = found.into_iter().map(|(row, key)| (value(row), key));
        let mut own: Vec<Victim> = valued.collect();
        victims.lock().append(&mut own);
    });
    victims.into_inner()
}

#[cfg(test)]
mod tests {
    use heter_table::owner_hash;

    use super::*;

    #[test]
    fn the_lowest_are_exact_whatever_the_sample_suggests() {
        let (mut index, mut rows) = (Index::new(2).unwrap(), vec![Row::NONE; 100_000]);
        let keys: Vec<u64> = (0..100_000).map(owner_hash).collect();
        index.insert(&keys, &mut rows).unwrap();
        let mut sampled = Vec::new();
        index.scan(0, |_, rows| sampled.extend(rows));
        sampled.truncate(SAMPLE_ROWS);
        sampled.sort_unstable();

        let misleading = |row: Row| sampled.binary_search(&row).is_err().into();
        let policies: [&(dyn Fn(Row) -> u64 + Sync); 4] = [
            &|row| owner_hash(row.0.into()),
            &|_| u64::MAX,
            &|row| u64::from(row.0) / 5000,
            &misleading,
        ];
        for value in policies {
            let valued = keys.iter().zip(&rows).map(|(&key, &row)| (value(row), key));
            let mut all: Vec<Victim> = valued.collect();
            all.sort_unstable();
            for count in [1, 3000, 60_000, usize::MAX] {
                let mut found = lowest(&index, count, value);
                found.sort_unstable();
                assert!(found == all[..count.min(all.len())], "the lowest {count}");
            }
        }
    }
}
