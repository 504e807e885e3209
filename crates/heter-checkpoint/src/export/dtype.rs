//! The types in which an export stores weights, and one row's bytes in each.

use std::fmt;
use std::str::FromStr;

use bytemuck::{cast_slice, cast_slice_mut};
use heter_table::Precision::{Bf16, F16};

use crate::{ElementType, Error, Result};

/// The size of an int8 row's scale, which comes before its values.
pub(super) const SCALE_BYTES: usize = size_of::<f32>();

/// The type of an export's weights. Each is rounded to the nearest value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExportDtype {
    /// The bits that were trained.
    #[default]
    Float32,
    /// IEEE 754 half precision, which ends at 65,504.
    Float16,
    /// The range of float32, with 8 significant bits.
    Bfloat16,
    /// Whole numbers from -127 to 127, times a float32 scale for each row.
    Int8,
}

impl ExportDtype {
    /// Every type.
    pub const ALL: &[Self] = &[Self::Float32, Self::Float16, Self::Bfloat16, Self::Int8];

    /// The name that [`FromStr`] takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Float32 => "float32",
            Self::Float16 => "float16",
            Self::Bfloat16 => "bfloat16",
            Self::Int8 => "int8",
        }
    }

    pub(super) fn element_type(self) -> ElementType {
        match self {
            Self::Float32 => ElementType::F32,
            Self::Float16 => ElementType::F16,
            Self::Bfloat16 => ElementType::BF16,
            Self::Int8 => ElementType::I8,
        }
    }

    /// The type of weights that are stored as `element`. Paddle's files call bfloat16 `U16`.
    pub(super) fn of(element: ElementType, is_paddle: bool) -> Option<Self> {
        let is_u16 = is_paddle && element == ElementType::U16;
        let element = if is_u16 { ElementType::BF16 } else { element };
        Self::ALL.iter().copied().find(|dtype| dtype.element_type() == element)
    }

    /// The size of a row of `dim` values, with its scale.
    #[doc(hidden)]
    pub fn row_bytes(self, dim: usize) -> usize {
        let scale = if self == Self::Int8 { SCALE_BYTES } else { 0 };
        scale + dim * self.element_type().bytes()
    }

    /// Appends `row` to `values`, and its scale to `scales`. The error is a value beyond the range.
    pub(super) fn encode(
        self,
        row: &[f32],
        values: &mut Vec<u8>,
        scales: &mut Vec<f32>,
    ) -> Result<(), f32> {
        let fits = |value: f32| match self {
            Self::Float32 => true,
            Self::Float16 => value.abs() <= F16.largest(),
            Self::Bfloat16 => value.abs() <= Bf16.largest(),
            // The product of the scale and 127 may round upwards.
            Self::Int8 => (value / 127.0 * 127.0).is_finite(),
        };
        if let Some(&value) = row.iter().find(|&&value| !fits(value)) {
            return Err(value);
        }
        match self {
            Self::Float32 => values.extend_from_slice(cast_slice(row)),
            Self::Float16 => {
                values.extend(row.iter().flat_map(|&x| F16.narrow(x).to_le_bytes()));
            }
            Self::Bfloat16 => {
                values.extend(row.iter().flat_map(|&x| Bf16.narrow(x).to_le_bytes()));
            }
            Self::Int8 => {
                let scale = row.iter().fold(0f32, |largest, x| largest.max(x.abs())) / 127.0;
                // A row of zeros divides to NaN, which is cast to 0.
                let level = |x: f32| (x / scale).round_ties_even().clamp(-127.0, 127.0) as i8;
                values.extend(row.iter().map(|&x| level(x).cast_unsigned()));
                scales.push(scale);
            }
        }
        Ok(())
    }

    /// Writes the values of a row of [`row_bytes`](Self::row_bytes) to `out`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn decode(self, row: &[u8], out: &mut [f32]) {
        let pairs = row.as_chunks::<2>().0.iter().map(|&pair| u16::from_le_bytes(pair));
        match self {
            Self::Float32 => cast_slice_mut(out).copy_from_slice(row),
            Self::Float16 => out.iter_mut().zip(pairs).for_each(|(out, x)| *out = F16.widen(x)),
            Self::Bfloat16 => out.iter_mut().zip(pairs).for_each(|(out, x)| *out = Bf16.widen(x)),
            Self::Int8 => {
                let (scale, levels) = row.split_at(SCALE_BYTES);
                let scale: f32 = bytemuck::pod_read_unaligned(scale);
                for (out, level) in out.iter_mut().zip(levels) {
                    *out = f32::from(level.cast_signed()) * scale;
                }
            }
        }
    }
}

impl fmt::Display for ExportDtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for ExportDtype {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name).ok_or_else(|| {
            invalid!("an export's dtype is float32, float16, bfloat16 or int8, not '{name}'")
        })
    }
}
