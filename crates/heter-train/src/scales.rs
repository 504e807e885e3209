//! Brings the values that multiply features, as in libsvm files, to a size of about 1.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

/// So many of the commonest keys have a scale of their own.
const LISTED_KEYS: usize = 4096;

/// What each key's values are divided by. The default divides by 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Scales {
    keys: BTreeMap<u64, f32>,
    other: f32,
}

impl Default for Scales {
    fn default() -> Self {
        Self { keys: BTreeMap::new(), other: 1.0 }
    }
}

impl Scales {
    /// The scales of a sample of `features`, each a key and its value.
    pub(crate) fn of(features: impl Iterator<Item = (u64, f32)>) -> Self {
        let mut sizes = HashMap::<u64, Vec<f32>>::new();
        for (key, value) in features.filter(|(_, value)| value.is_normal()) {
            sizes.entry(key).or_default().push(value.abs());
        }
        let mut listed = Vec::from_iter(sizes);
        listed.sort_unstable_by_key(|(key, sizes)| (Reverse(sizes.len()), *key));
        let rest = listed.split_off(listed.len().min(LISTED_KEYS));
        let other = nearly_largest(rest.into_iter().flat_map(|(_, sizes)| sizes).collect());
        let keys = listed.into_iter().map(|(key, sizes)| (key, nearly_largest(sizes)));
        Self { keys: keys.filter(|&(_, scale)| scale != other).collect(), other }
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.keys.values().chain([&self.other]).all(|&scale| scale > 0.0)
    }

    /// Whether it leaves `values` as they are, whatever their keys.
    pub(crate) fn keeps(&self, values: &[f32]) -> bool {
        // Without an early exit the loop compiles to vector instructions.
        *self == Self::default() && values.iter().fold(true, |all, x| all & (x.abs() <= 1.0))
    }

    pub(crate) fn scale_of(&self, key: u64) -> f32 {
        self.keys.get(&key).copied().unwrap_or(self.other)
    }
}

/// `value` in units of `scale`. Beyond one unit it grows by its logarithm, so that values keep
/// their order and no outlier can overturn a model.
pub(crate) fn scaled(value: f32, scale: f32) -> f32 {
    if value.abs() <= scale {
        return value / scale;
    }
    (1.0 + (f64::from(value.abs()) / f64::from(scale)).ln() as f32).copysign(value)
}

/// The largest of `sizes` but for one in a thousand, or 1 if there is none.
fn nearly_largest(mut sizes: Vec<f32>) -> f32 {
    let Some(last) = sizes.len().checked_sub(1) else { return 1.0 };
    *sizes.select_nth_unstable_by(last - last.div_ceil(1000), f32::total_cmp).1
}
