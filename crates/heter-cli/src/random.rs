//! Seeded random numbers. Saved runs resume into the same shuffles, so the sequences never change.

use heter_table::owner_hash as splitmix64;

/// A SplitMix64 stream.
pub(crate) struct Random(u64);

impl Random {
    /// The stream named by `path`, such as (seed, epoch, window).
    pub(crate) fn new(path: &[u64]) -> Self {
        Self(path.iter().fold(0, |state, &part| splitmix64(state ^ part)))
    }

    fn bits(&mut self) -> u64 {
        let bits = splitmix64(self.0);
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        bits
    }

    /// Uniform in `0..bound`.
    pub(crate) fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.bits()) * u128::from(bound)) >> 64) as u64
    }

    /// Uniform in `[0, 1)`.
    pub(crate) fn unit(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Uniform between `-bound` and `bound`.
    pub(crate) fn within(&mut self, bound: f32) -> f32 {
        (2.0 * self.unit() - 1.0) as f32 * bound
    }

    /// Permutes `items` uniformly.
    pub(crate) fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last as u64 + 1) as usize);
        }
    }
}

/// Ranks in `0..count`, where rank r has a weight of (r + 1)^-exponent.
///
/// Rejection-inversion (Hörmann and Derflinger, 1996) draws them exactly and needs no table.
pub(crate) struct Zipf {
    count: f64,
    exponent: f64,
    low: f64,
    high: f64,
}

impl Zipf {
    /// `count` is at least 1, and `exponent` is positive and not 1.
    pub(crate) fn new(count: u64, exponent: f64) -> Self {
        let count = count as f64;
        Self { count, exponent, low: area(1.5, exponent) - 1.0, high: area(count + 0.5, exponent) }
    }

    pub(crate) fn draw(&self, random: &mut Random) -> u64 {
        let rise = 1.0 - self.exponent;
        // The curve exceeds the weights by a few percent in all, so few draws are rejected.
        loop {
            let at = self.low + random.unit() * (self.high - self.low);
            let rank = (at * rise).powf(1.0 / rise).round().clamp(1.0, self.count);
            if at >= area(rank + 0.5, self.exponent) - rank.powf(-self.exponent) {
                return rank as u64 - 1;
            }
        }
    }
}

/// An antiderivative of x^-exponent.
fn area(x: f64, exponent: f64) -> f64 {
    x.powf(1.0 - exponent) / (1.0 - exponent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zipf_ranks_come_in_proportion_to_their_weights() {
        for exponent in [0.6, 1.05] {
            let (zipf, mut random) = (Zipf::new(5, exponent), Random::new(&[1]));
            let mut shares = [0.0; 5];
            (0..200_000).for_each(|_| shares[zipf.draw(&mut random) as usize] += 1.0 / 200_000.0);
            let weights = [1.0, 2.0, 3.0, 4.0, 5.0].map(|rank: f64| rank.powf(-exponent));
            for (share, weight) in shares.iter().zip(weights) {
                assert!((share - weight / weights.iter().sum::<f64>()).abs() < 0.004, "{shares:?}");
            }
        }
    }
}
