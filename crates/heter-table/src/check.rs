//! Refuses a push whose summed gradients are not finite or too large, before anything changes.

use std::sync::atomic::{AtomicU32, Ordering};

use multiversion::multiversion;
use parking_lot::Mutex;

use crate::gradients::Gradients;
use crate::reduce::Sums;
use crate::width::{Width, with_width};
use crate::workers::Workers;
use crate::{Error, MAX_GRADIENT, Row};

/// Floats that one task reads.
const TASK_FLOATS: usize = 1 << 16;

/// Checks the `sums` of the gradients of `keys`.
pub(crate) fn check_sums(workers: &Workers, keys: &[u64], sums: Sums<Row>) -> Result<(), Error> {
    let distinct = sums.parts.iter().map(|part| part.ids().len()).sum::<usize>();
    // Picking a row out costs about twice as much as reading it in a run.
    let bound = if 2 * distinct * sums.gradients.width < sums.gradients.values.len() {
        largest_sum(workers, sums)
    } else {
        bound_on_sums(workers, sums.gradients)
    };
    if bound <= MAX_GRADIENT { Ok(()) } else { check_exactly(workers, keys, sums) }
}

fn largest_sum(workers: &Workers, sums: Sums<Row>) -> f32 {
    let largest = Largest::default();
    sums.for_each(workers, &|block| {
        largest.raise(with_width!(sums.gradients.width, |width| largest_bits(width, block.sums)));
    });
    largest.get()
}

/// A magnitude that no sum exceeds, whichever positions it joins.
fn bound_on_sums(workers: &Workers, gradients: Gradients) -> f32 {
    let bits = |values: &[f32]| largest_bits(values.len(), &[values]);
    let (largest, tasks) = (Largest::default(), gradients.values.chunks(TASK_FLOATS));
    workers.for_bytes(4 * gradients.values.len()).each(tasks, |values| largest.raise(bits(values)));
    let share = gradients.spread.map_or(1.0, |spread| f32::from_bits(bits(&spread.shares)));
    // Rounding at most doubles a sum.
    4.0 * largest.get() * share * gradients.positions() as f32
}

/// The largest magnitude that any thread has seen.
#[derive(Default)]
struct Largest(AtomicU32);

impl Largest {
    fn raise(&self, bits: u32) {
        // A write would take the cache line from the other threads.
        if bits > self.0.load(Ordering::Relaxed) {
            self.0.fetch_max(bits, Ordering::Relaxed);
        }
    }

    fn get(self) -> f32 {
        f32::from_bits(self.0.into_inner())
    }
}

/// The bits of the largest magnitude. As integers, NaN lies above infinity, so it is never lost.
#[multiversion(targets("x86_64+avx2"))]
fn largest_bits<W: Width>(width: W, rows: &[&[f32]]) -> u32 {
    let magnitude = |value: &f32| value.to_bits() & !(1 << 31);
    let (mut lanes, mut rest) = ([0; 8], 0);
    for row in rows {
        let (vectors, tail) = row[..width.get()].as_chunks::<8>();
        for vector in vectors {
            lanes = std::array::from_fn(|lane| lanes[lane].max(magnitude(&vector[lane])));
        }
        rest = tail.iter().map(magnitude).fold(rest, u32::max);
    }
    lanes.into_iter().fold(rest, u32::max)
}

fn check_exactly(workers: &Workers, keys: &[u64], sums: Sums<Row>) -> Result<(), Error> {
    let lowest = Mutex::new(None::<(u64, f32)>);
    sums.for_each(workers, &|block| {
        for (&first, sum) in block.firsts.iter().zip(block.sums) {
            let key = keys[first as usize];
            if let Some(&value) = sum.iter().find(|x| x.is_nan() || x.abs() > MAX_GRADIENT) {
                let mut lowest = lowest.lock();
                *lowest = lowest.filter(|(other, _)| *other < key).or(Some((key, value)));
            }
        }
    });
    lowest.into_inner().map_or(Ok(()), |(key, value)| Err(Error::Gradient { key, value }))
}

#[cfg(test)]
mod tests {
    use crate::{Error, Table};

    /// Whether few keys make up the batch decides which values the check reads.
    #[test]
    fn one_bad_sum_is_found_among_many_repeats_or_few() {
        for (threads, dim, distinct) in [(1, 3, 50), (3, 16, 50), (3, 19, 30_000), (1, 8, 30_000)] {
            let mut keys: Vec<u64> = (0..40_000).map(|at| at % distinct).collect();
            keys[39_999] = u64::MAX;
            let mut table = Table::builder(dim).threads(threads).build().unwrap();
            let mut grads = vec![0.0; keys.len() * dim];
            table.pull(&keys, None, &mut grads).unwrap();
            let mut refused = |values: &[(usize, f32)]| {
                grads.fill(0.5);
                values.iter().for_each(|&(at, value)| grads[(at + 1) * dim - 1] = value);
                match table.push(&keys, None, &grads, |_, _| ()) {
                    Err(Error::Gradient { key, .. }) => Some(key),
                    other => other.map(|()| None).unwrap(),
                }
            };
            let again = 7 + distinct as usize;
            assert_eq!(refused(&[(39_999, f32::NAN)]), Some(u64::MAX));
            assert_eq!(refused(&[(again, f32::NEG_INFINITY)]), Some(7));
            assert_eq!(refused(&[(7, 6e14), (again, 6e14)]), Some(7));
            assert_eq!(refused(&[(7, 6e20), (again, -6e20), (39_999, 1e15)]), None);
        }
    }
}
