//! The bucket of a number. Saved models depend on every bit of this.

use std::sync::LazyLock;

use crate::survey::ENOUGH_ROWS;

#[inline]
pub(crate) fn of_count(count: u64) -> u64 {
    static SMALL: LazyLock<[u8; 4096]> =
        LazyLock::new(|| std::array::from_fn(|count| logarithmic(count as f64) as u8));
    let small = usize::try_from(count).ok().and_then(|count| SMALL.get(count));
    small.map_or_else(|| logarithmic(count as f64), |&bucket| bucket.into())
}

/// Counts up to 2 stand for themselves, and floor(ln(count)²) is numbered on from there.
pub(crate) fn logarithmic(count: f64) -> u64 {
    if count <= 2.0 { count as i64 as u64 } else { (count.ln().powi(2) as u64).saturating_add(2) }
}

/// The sign, the exponent and three bits of the fraction: eight buckets to each doubling.
/// Single precision comes first, so that a value stored in 32 bits lands where its text does.
fn by_size(real: f64) -> u64 {
    u64::from((real as f32 + 0.0).to_bits() >> 20)
}

/// The bucket by size, cut further at `edges`: the sample's least value, quantiles, and greatest.
#[inline]
pub(crate) fn of_real(real: f64, edges: &[f64]) -> u64 {
    let [least, inner @ .., greatest] = edges else { return by_size(real) };
    // A sorted file goes on beyond its sample, where buckets widen with the distance.
    let beyond =
        |distance: f64| by_size(1.0 + distance.max(0.0) / (greatest - least)) - by_size(1.0);
    let within = inner.partition_point(|&edge| edge < real) as u64;
    by_size(real) | within << 12 | beyond(least - real) << 24 | beyond(real - greatest) << 36
}

/// The edges for a sample whose values crowd into buckets by size, as a city's latitudes do.
pub(crate) fn edges(mut sample: Vec<f64>) -> Vec<f64> {
    const MAX_QUANTILES: usize = 32;
    sample.retain(|&real| (real as f32).is_finite());
    sample.sort_by(f64::total_cmp);
    // What a bucket holds beside its most frequent value.
    let merged = |bucket: &[f64]| {
        bucket.len() - bucket.chunk_by(|a, b| a == b).map(<[f64]>::len).max().unwrap_or(0)
    };
    let mut buckets = sample.chunk_by(|&a, &b| by_size(a) == by_size(b));
    if sample.len() < ENOUGH_ROWS || buckets.all(|bucket| merged(bucket) * 8 <= sample.len()) {
        return Vec::new();
    }
    let share = sample.len().div_ceil(sample.len().isqrt().min(MAX_QUANTILES));
    let runs: Vec<_> = sample.chunk_by(|a, b| a == b).collect();
    let (mut edges, mut held) = (vec![sample[0]], 0);
    for pair in runs.windows(2) {
        held += pair[0].len();
        if held >= share || pair[1].len() >= share {
            // Halfway between two values, rounding either to 32 bits does not move it across.
            edges.push(pair[0][0].midpoint(pair[1][0]));
            held = 0;
        }
    }
    edges.extend(sample.last());
    edges
}
