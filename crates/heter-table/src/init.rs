//! The first value of a row: a function of the seed, the table and the key alone.

use multiversion::multiversion;
use serde::{Deserialize, Serialize};

use crate::column::{Column, Shared};
use crate::hash::{mix, mix32};
use crate::prefetch::rows_ahead;
use crate::workers::Workers;
use crate::{Error, MAX_GRADIENT, Row};

/// The distribution of a new row's elements.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Init {
    /// All zero.
    Zeros,
    /// All the same.
    Constant(f32),
    /// Uniform between two bounds.
    Uniform {
        /// The lower bound.
        low: f32,
        /// The upper bound.
        high: f32,
    },
    /// A bell around zero: the sum of four uniform draws, which ends at ±3.46 `std`.
    Normal {
        /// The standard deviation.
        std: f32,
    },
}

impl Default for Init {
    fn default() -> Self {
        Self::Normal { std: 0.01 }
    }
}

/// An [`Init`] bound to a seed and a table. Each element is `offset + scale × draw`.
///
/// A draw is integer arithmetic, so every device gives the same bits. Users rely on them, so they
/// never change.
#[derive(Clone, Copy, Debug)]
pub struct Initializer {
    /// Stands for the seed and the table.
    pub stream: u64,
    /// Whether draws are bell-shaped; if not, they are uniform below 2^24.
    pub bell: bool,
    /// The element for a draw of zero.
    pub offset: f32,
    /// What one unit of a draw adds.
    pub scale: f32,
}

/// The mean and the standard deviation of a sum of four uniform 16-bit numbers.
const BELL_MEAN: i32 = 131_070;
const BELL_STD: f32 = 37_837.227;

impl Initializer {
    /// Binds `init` to a seed and the name of a table.
    pub fn new(init: Init, seed: u64, table: &str) -> Result<Self, Error> {
        let (bell, offset, scale) = match init {
            Init::Zeros => (false, 0.0, 0.0),
            Init::Constant(value) => (false, value, 0.0),
            Init::Uniform { low, high } => (false, low, (high - low) / (1 << 24) as f32),
            Init::Normal { std } => (true, 0.0, std / BELL_STD),
        };
        if !(offset.abs() <= MAX_GRADIENT && scale.abs() <= MAX_GRADIENT) {
            return Err(Error::Init { init, reason: "its numbers must be finite and moderate" });
        }
        if scale < 0.0 {
            return Err(Error::Init { init, reason: "its spread is negative" });
        }
        let stream = table.bytes().fold(mix(!seed), |hash, byte| mix(hash ^ u64::from(byte)));
        Ok(Self { stream, bell, offset, scale })
    }

    /// A size that no first value exceeds.
    pub fn largest(&self) -> f32 {
        let draw = if self.bell { BELL_MEAN } else { 1 << 24 };
        self.offset.abs().max((self.offset + self.scale * draw as f32).abs())
    }

    /// Writes the first value of `key`.
    #[inline(always)]
    pub fn fill(&self, key: u64, row: &mut [f32]) {
        if self.scale == 0.0 {
            return row.fill(self.offset);
        }
        let hash = mix(key ^ self.stream);
        for (i, value) in row.iter_mut().enumerate() {
            let a = mix32((hash as u32).wrapping_add((i as u32).wrapping_mul(0x9e37_79b9)));
            let b = mix32(a ^ (hash >> 32) as u32);
            let bell = ((a & 0xffff) + (a >> 16) + (b & 0xffff) + (b >> 16)) as i32 - BELL_MEAN;
            let draw = if self.bell { bell } else { (b >> 8) as i32 };
            *value = self.offset + self.scale * draw as f32;
        }
    }

    /// Writes the first value of each of `keys` to its row of `column`.
    ///
    /// # Safety
    /// `rows` are distinct.
    pub unsafe fn fill_rows(
        &self,
        workers: &Workers,
        column: &mut Column<f32>,
        keys: &[u64],
        rows: &[Row],
    ) {
        column.create(workers, rows, |column, first, rows| {
            // SAFETY: rows are distinct, so no other task has these.
            unsafe { fill_rows(self, column, &keys[first..], rows) }
        });
    }
}

/// # Safety
/// Nothing else touches `rows` meanwhile.
#[multiversion(targets("x86_64+avx2"))]
unsafe fn fill_rows(initializer: &Initializer, column: Shared<f32>, keys: &[u64], rows: &[Row]) {
    let ahead = rows_ahead(4 * column.width());
    for (at, (&key, &row)) in keys.iter().zip(rows).enumerate() {
        column.prefetch(rows.get(at + ahead).copied().unwrap_or(Row::NONE));
        // SAFETY: the caller has the row alone.
        initializer.fill(key, unsafe { column.get_mut(row) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draws(init: Init, seed: u64, table: &str) -> Vec<f32> {
        let initializer = Initializer::new(init, seed, table).unwrap();
        let mut values = vec![0.0; 16 * 10_000];
        values.chunks_mut(16).zip(0..).for_each(|(row, key)| initializer.fill(key, row));
        values
    }

    fn mean(values: impl ExactSizeIterator<Item = f32>) -> f64 {
        let len = values.len() as f64;
        values.map(f64::from).sum::<f64>() / len
    }

    #[test]
    fn draws_follow_their_distribution() {
        let normal = draws(Init::Normal { std: 2.0 }, 0, "t");
        assert!(mean(normal.iter().copied()).abs() < 0.02);
        assert!((mean(normal.iter().map(|x| x * x)).sqrt() - 2.0).abs() < 0.02);
        let uniform = draws(Init::Uniform { low: -1.0, high: 3.0 }, 0, "t");
        assert!(uniform.iter().all(|x| (-1.0..=3.0).contains(x)));
        assert!((mean(uniform.iter().copied()) - 1.0).abs() < 0.02);
        assert!(draws(Init::Constant(0.5), 0, "t").iter().all(|&x| x == 0.5));
    }

    #[test]
    fn elements_keys_seeds_and_tables_are_uncorrelated() {
        let init = Init::Normal { std: 1.0 };
        let base = draws(init, 0, "t");
        for other in [&base[1..], &base[16..], &draws(init, 1, "t"), &draws(init, 0, "u")] {
            assert!(mean(base.iter().zip(other).map(|(a, b)| a * b)).abs() < 0.01);
        }
    }

    #[test]
    fn what_is_no_distribution_is_refused() {
        let backwards = Init::Uniform { low: 1.0, high: 0.0 };
        for init in [Init::Constant(f32::NAN), Init::Normal { std: -1.0 }, backwards] {
            assert!(matches!(Initializer::new(init, 0, "t"), Err(Error::Init { .. })));
        }
    }
}
