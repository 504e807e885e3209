//! The random numbers of shuffles and first values. Saved runs resume into them, so the sequences
//! never change, which no library promises.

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
