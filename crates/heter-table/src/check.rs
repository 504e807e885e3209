//! Refuses a push whose summed gradients are not finite or too large, before anything changes.

use std::sync::atomic::{AtomicU32, Ordering};

use multiversion::multiversion;
use parking_lot::Mutex;

use crate::dedup::Groups;
use crate::reduce::{Gradients, for_each_sum};
use crate::workers::Workers;
use crate::{Error, MAX_GRADIENT};

/// Floats that one task reads.
const TASK_FLOATS: usize = 1 << 16;

/// Checks the sum of the gradients of each of `keys`, while other threads run the tasks `beside`.
pub(crate) fn check_sums(
    workers: &Workers,
    keys: &[u64],
    gradients: Gradients,
    beside: impl Iterator<Item = impl FnOnce() + Send> + Send,
) -> Result<(), Error> {
    let largest = AtomicU32::new(0);
    let tasks = beside.map(Err).chain(gradients.values.chunks(TASK_FLOATS).map(Ok));
    let workers = workers.for_bytes(4 * gradients.values.len() + 64 * keys.len());
    workers.each(tasks, |task| match task {
        Ok(values) => _ = largest.fetch_max(largest_bits(values), Ordering::Relaxed),
        Err(other) => other(),
    });
    let share = gradients.spread.map_or(1.0, |spread| f32::from_bits(largest_bits(&spread.shares)));
    // Rounding at most doubles a sum, so under this bound none can fail, and none need be formed.
    let bound = f32::from_bits(largest.into_inner()) * share * keys.len() as f32;
    if bound <= MAX_GRADIENT / 4.0 { Ok(()) } else { check_exactly(workers, keys, gradients) }
}

/// The bits of the largest magnitude. As integers, NaN lies above infinity, so it is never lost.
#[multiversion(targets("x86_64+avx2"))]
fn largest_bits(values: &[f32]) -> u32 {
    values.iter().fold(0, |largest, value| largest.max(value.to_bits() & !(1 << 31)))
}

fn check_exactly(workers: &Workers, keys: &[u64], gradients: Gradients) -> Result<(), Error> {
    let mut groups = Groups::default();
    groups.build(workers, keys, gradients.width);
    let lowest = Mutex::new(None::<(u64, f32)>);
    for_each_sum(workers, groups.parts(), gradients, &|block| {
        for (&key, sum) in block.ids.iter().zip(block.sums) {
            if let Some(&value) = sum.iter().find(|x| x.is_nan() || x.abs() > MAX_GRADIENT) {
                let mut lowest = lowest.lock();
                *lowest = lowest.filter(|(other, _)| *other < key).or(Some((key, value)));
            }
        }
    });
    lowest.into_inner().map_or(Ok(()), |(key, value)| Err(Error::Gradient { key, value }))
}
