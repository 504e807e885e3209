//! Refuses a push whose summed gradients are not finite or too large, before anything changes.

use std::sync::atomic::{AtomicU32, Ordering};

use multiversion::multiversion;
use parking_lot::Mutex;

use crate::gradients::Gradients;
use crate::prefetch::rows_ahead;
use crate::sums::Sums;
use crate::width::{Width, with_width};
use crate::workers::Workers;
use crate::{Error, MAX_GRADIENT};

/// The bits of a magnitude that the term of none of the rising `positions` exceeds.
pub(crate) fn bound_on_terms(gradients: Gradients, positions: &[u32]) -> u32 {
    let bits = match gradients.span_if_dense(positions) {
        Some(values) => largest_bits(values),
        None => with_width!(gradients.width, |width| largest_at(width, gradients, positions)),
    };
    let (Some(spread), Some(&first), Some(&last)) =
        (gradients.spread, positions.first(), positions.last())
    else {
        return bits;
    };
    let share = largest_bits(&spread.shares[first as usize..=last as usize]);
    (f32::from_bits(bits) * f32::from_bits(share)).abs().to_bits()
}

/// The largest magnitude that any thread has seen.
#[derive(Default)]
pub(crate) struct Largest(AtomicU32);

impl Largest {
    pub(crate) fn raise(&self, bits: u32) {
        // A write would take the cache line from the other threads.
        if bits > self.0.load(Ordering::Relaxed) {
            self.0.fetch_max(bits, Ordering::Relaxed);
        }
    }

    pub(crate) fn get(self) -> f32 {
        f32::from_bits(self.0.into_inner())
    }
}

/// The bits of the largest magnitude. As integers, NaN lies above infinity, so it is never lost.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn largest_bits(values: &[f32]) -> u32 {
    values.iter().map(magnitude).fold(0, u32::max)
}

/// As [`largest_bits`], in the rows of gradients at `positions`.
#[multiversion(targets("x86_64+avx2"))]
fn largest_at<W: Width>(width: W, gradients: Gradients, positions: &[u32]) -> u32 {
    let (width, ahead) = (width.get(), rows_ahead(4 * width.get()));
    let mut largest = Magnitudes::default();
    positions.iter().take(ahead).for_each(|&at| gradients.prefetch(width, at));
    for (turn, &at) in positions.iter().enumerate() {
        if let Some(&later) = positions.get(turn + ahead) {
            gradients.prefetch(width, later);
        }
        largest.note(gradients.term(width, at).1);
    }
    largest.bits()
}

/// The largest magnitude in some rows, in lanes.
#[derive(Default)]
pub(crate) struct Magnitudes {
    lanes: [u32; 8],
    rest: u32,
}

impl Magnitudes {
    #[inline(always)]
    pub(crate) fn note(&mut self, row: &[f32]) {
        let (vectors, tail) = row.as_chunks::<8>();
        for vector in vectors {
            self.lanes = std::array::from_fn(|lane| self.lanes[lane].max(magnitude(&vector[lane])));
        }
        self.rest = tail.iter().map(magnitude).fold(self.rest, u32::max);
    }

    #[inline(always)]
    pub(crate) fn bits(self) -> u32 {
        self.lanes.into_iter().fold(self.rest, u32::max)
    }
}

#[inline(always)]
fn magnitude(value: &f32) -> u32 {
    value.to_bits() & !(1 << 31)
}

/// Checks the `sums` of the gradients of `keys`, of which none exceeds `bound`.
pub(crate) fn check_sums(
    workers: &Workers,
    keys: &[u64],
    sums: Sums,
    bound: f32,
) -> Result<(), Error> {
    if bound <= MAX_GRADIENT {
        return Ok(());
    }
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
    use crate::{Bags, Error, Pooling, Table};

    /// How many keys repeat decides which loop reads a lone key's gradient.
    #[test]
    fn a_bad_gradient_is_found_at_any_position() {
        for (threads, repeats) in [(1, 0), (2, 3), (2, 6), (5, 6), (1, 9)] {
            let key = |at: u64| if at % 10 < repeats { at % 3 } else { 3 + at };
            let keys = Vec::from_iter((0..20_481).map(key));
            let offsets = Vec::from_iter(0..=keys.len());
            let mut table = Table::builder(9).threads(threads).build().unwrap();
            let mut grads = vec![0.5; keys.len() * 9];
            for at in [0, 9, 63, 64, 2039, 2047, 2048, 2049, 10_239, 20_479, 20_480] {
                grads[at * 9 + at % 9] = -2e15;
                for bags in [None, Some(Bags::new(&offsets, Pooling::Sum))] {
                    let pushed = table.push(&keys, bags, &grads, |_, _| ());
                    assert!(matches!(pushed, Err(Error::Gradient { key, .. }) if key == keys[at]));
                }
                grads[at * 9 + at % 9] = 0.5;
            }
        }
    }

    #[test]
    fn a_weight_can_make_a_lone_gradient_too_large() {
        let mut table = Table::builder(1).build().unwrap();
        let bags = Bags::new(&[0, 3], Pooling::Sum).weights(&[1.0, -1e10, 1.0]);
        let pushed = table.push(&[4, 5, 6], Some(bags), &[1e6], |_, _| ());
        assert!(matches!(pushed, Err(Error::Gradient { key: 5, .. })));
    }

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
