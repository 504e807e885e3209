//! How weights are stored: loaded as `f32`, and stored rounded. The twin for GPUs is `half.cuh`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::hash::{mix, mix32};

/// The type in which a table keeps its weights. Arithmetic and optimizer state are always `f32`.
///
/// It parses from `float32`, `bfloat16` and `float16`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Precision {
    /// 32 bits.
    #[default]
    #[serde(rename = "float32")]
    F32,
    /// 16 bits, with the range of `f32` and 8 significant bits.
    #[serde(rename = "bfloat16")]
    Bf16,
    /// 16 bits, with 11 significant bits and no value above 65,504.
    #[serde(rename = "float16")]
    F16,
}

/// The least normal `float16`, and how much larger the bias of an `f32`'s exponent is.
const F16_NORMAL: f32 = 1.0 / 16_384.0;
const F16_BIAS: u32 = 112;

impl Precision {
    const NAMES: [(Self, &str); 3] =
        [(Self::F32, "float32"), (Self::Bf16, "bfloat16"), (Self::F16, "float16")];

    /// The size of one weight.
    pub fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    /// The largest finite value.
    pub fn largest(self) -> f32 {
        match self {
            Self::F32 => f32::MAX,
            Self::Bf16 => f32::from_bits(0x7f7f_0000),
            Self::F16 => 65_504.0,
        }
    }
}

/// The codec of the two 16-bit types. Every value is at most [`largest`](Self::largest) in size.
#[doc(hidden)]
impl Precision {
    /// Checks that `values`, which are rows of `width` for `keys`, can be stored.
    pub fn check(self, keys: &[u64], values: &[f32], width: usize) -> Result<(), Error> {
        match values.iter().position(|value| value.abs() > self.largest()) {
            Some(at) => Err(Error::Range { key: keys[at / width], value: values[at], dtype: self }),
            None => Ok(()),
        }
    }

    /// The value of 16 `bits`.
    #[inline(always)]
    pub fn widen(self, bits: u16) -> f32 {
        let bits = u32::from(bits);
        if self != Self::F16 {
            return f32::from_bits(bits << 16);
        }
        // A subnormal is read as the normal value that lies `F16_NORMAL` above it.
        let (size, is_small) = ((bits & 0x7fff) << 13, bits & 0x7c00 == 0);
        let raised = f32::from_bits(size + ((F16_BIAS + u32::from(is_small)) << 23));
        let size = raised - if is_small { F16_NORMAL } else { 0.0 };
        f32::from_bits(size.to_bits() | (bits & 0x8000) << 16)
    }

    /// Adds 16 bits of `noise` below the last place of `value`, and cuts off what lies there.
    #[inline(always)]
    fn cut(self, value: f32, noise: impl Fn(u32) -> u32) -> u16 {
        if self != Self::F16 {
            return (value.to_bits().wrapping_add(noise(value.to_bits() >> 16)) >> 16) as u16;
        }
        let is_small = value.abs() < F16_NORMAL;
        let raised = (value.abs() + if is_small { F16_NORMAL } else { 0.0 }).to_bits();
        let size = raised.wrapping_add(noise(raised >> 13) >> 3) >> 13;
        let size = size.wrapping_sub((F16_BIAS + u32::from(is_small)) << 10);
        (size | (value.to_bits() >> 16) & 0x8000) as u16
    }

    /// The nearest 16 bits, and of two the even.
    #[inline(always)]
    pub fn narrow(self, value: f32) -> u16 {
        self.cut(value, |kept| 0x7fff + (kept & 1))
    }

    /// The value that storing `value` leaves, in any of the three types.
    #[inline(always)]
    pub fn nearest(self, value: f32) -> f32 {
        if self == Self::F32 { value } else { self.widen(self.narrow(value)) }
    }

    /// [`Self::widen`] for a row.
    #[inline(always)]
    pub fn load(self, from: &[u16], to: &mut [f32]) {
        match self {
            Self::F16 => convert(from, to, |_, bits| Self::F16.widen(bits)),
            _ => convert(from, to, |_, bits| Self::Bf16.widen(bits)),
        }
    }

    /// [`Self::narrow`] for a row.
    #[inline(always)]
    pub fn store(self, from: &[f32], to: &mut [u16]) {
        match self {
            Self::F16 => convert(from, to, |_, value| Self::F16.narrow(value)),
            _ => convert(from, to, |_, value| Self::Bf16.narrow(value)),
        }
    }

    /// Rounds each value of the row of `key` up or down, by chances that keep its mean.
    #[inline(always)]
    pub fn store_randomly(self, from: &[f32], to: &mut [u16], noise: Noise, key: u64) {
        let first = mix(key ^ noise.0) as u32;
        let draw =
            |at: usize| mix32(first.wrapping_add((at as u32).wrapping_mul(0x9e37_79b9))) >> 16;
        match self {
            Self::F16 => convert(from, to, |at, value| Self::F16.cut(value, |_| draw(at))),
            _ => convert(from, to, |at, value| Self::Bf16.cut(value, |_| draw(at))),
        }
    }
}

#[inline(always)]
fn convert<A: Copy, B>(from: &[A], to: &mut [B], each: impl Fn(usize, A) -> B) {
    to.iter_mut().zip(from).enumerate().for_each(|(at, (to, &from))| *to = each(at, from));
}

/// Stands for the seed, the table and the step. With a key and an element it decides a rounding,
/// which therefore depends on no row number, thread or shard.
#[derive(Clone, Copy, Debug)]
pub struct Noise(pub u64);

impl Noise {
    /// That of `step`, in the table whose first values have this `stream`.
    pub fn new(stream: u64, step: u64) -> Self {
        Self(mix(mix(!stream).wrapping_add(step)))
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize].1)
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = Self::NAMES.into_iter().find(|&(_, name)| name == text);
        found.map(|(own, _)| own).ok_or_else(|| Error::UnknownDtype { name: text.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_comes_back_and_a_tie_goes_to_the_even_one() {
        for (dtype, infinity) in [(Precision::Bf16, 0x7f80), (Precision::F16, 0x7c00)] {
            assert_eq!(dtype.widen(infinity - 1), dtype.largest());
            for bits in (0..infinity).flat_map(|size| [size, size | 0x8000]) {
                let (value, mut stored) = (dtype.widen(bits), [0]);
                dtype.store_randomly(&[value], &mut stored, Noise::new(1, 2), bits.into());
                assert_eq!((dtype.narrow(value), stored[0]), (bits, bits), "{dtype} {value}");
                if bits & 0x7fff < infinity - 1 {
                    let tie = value / 2.0 + dtype.widen(bits + 1) / 2.0;
                    assert_eq!(dtype.narrow(tie), bits + (bits & 1), "{dtype} {tie}");
                }
            }
        }
        let known = [0x3c00, 0x0001, 0x0400, 0xc500].map(|bits| Precision::F16.widen(bits));
        assert_eq!(known, [1.0, 2f32.powi(-24), 2f32.powi(-14), -5.0]);
    }

    #[test]
    fn random_rounding_keeps_the_mean_also_of_subnormals() {
        for dtype in [Precision::Bf16, Precision::F16] {
            for value in [1.0003, -0.017, 2e-8, -3.3e-6] {
                let (mut stored, mut sum) = ([0; 100], 0.0);
                for key in 0..1000 {
                    dtype.store_randomly(
                        &[value; 100],
                        &mut stored,
                        Noise::new(0, key / 10),
                        key % 10,
                    );
                    sum += stored.iter().map(|&bits| f64::from(dtype.widen(bits))).sum::<f64>();
                }
                let place = dtype.widen(dtype.narrow(value) + 1) - dtype.nearest(value);
                let error = (sum / 1e5 - f64::from(value)) / f64::from(place);
                assert!(error.abs() < 0.01, "{dtype} {value}: {error} of a place");
            }
        }
    }
}
