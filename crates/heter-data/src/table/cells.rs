//! A column of values in memory, each spelled as a file would have it.

use std::fmt::{Display, Write};

/// The values of one column, for [`RowEncoder::bind`](crate::RowEncoder::bind). A number gets the
/// key that it has in a CSV or Parquet file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cells {
    text: String,
    ends: Vec<usize>,
}

impl Cells {
    /// The number of values.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there is no value.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// Appends text, a whole number or a truth value. A list is `[1, 2]`, and a missing value empty.
    pub fn push(&mut self, value: impl Display) {
        // Only a `Display` that fails by itself can fail here, and then leaves what it has written.
        _ = write!(self.text, "{value}");
        self.ends.push(self.text.len());
    }

    /// Appends a number. NaN is a missing value.
    pub fn push_f64(&mut self, value: f64) {
        self.push(Double(value));
    }

    /// Appends a number, with the digits that it was made of: 0.1, not 0.10000000149.
    pub fn push_f32(&mut self, value: f32) {
        self.push(Single(value));
    }

    pub(super) fn get(&self, row: usize) -> &str {
        let start = row.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.text[start..self.ends[row]]
    }
}

impl<T: Display> FromIterator<T> for Cells {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let mut cells = Self::default();
        values.into_iter().for_each(|value| cells.push(value));
        cells
    }
}

/// Displays an `f64` as a cell.
pub(super) struct Double(pub(super) f64);

impl Display for Double {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // pandas stores a column of whole numbers with gaps as floats, and the gaps as NaN.
        match self.0 {
            x if f64::from(x as u32).to_bits() == x.to_bits() => {
                f.write_str(itoa::Buffer::new().format(x as u32))
            }
            x if x.is_nan() => Ok(()),
            x => write!(f, "{x:?}"),
        }
    }
}

/// Displays an `f32` as a cell.
pub(super) struct Single(pub(super) f32);

impl Display for Single {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // The shortest spelling of a large id would round it further.
        match self.0 {
            x if x.fract() == 0.0 || x.is_nan() => Double(x.into()).fmt(f),
            x => write!(f, "{x:?}"),
        }
    }
}
