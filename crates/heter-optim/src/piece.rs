//! Where an update finds the values of a row.

use std::ops::Range;

use heter_table::Row;
use heter_table::internal::Shared;

use crate::half::Halves;

/// Where the weights of the rows lie, or a piece of their state.
#[derive(Clone, Copy)]
pub(crate) enum Piece<'a> {
    Column(Shared<'a, f32>),
    /// Weights that have been widened to `values`, in the order of the rows that are being updated.
    Staged {
        values: *mut f32,
        of: Halves<'a>,
    },
}

impl<'a> Piece<'a> {
    #[inline(always)]
    pub(crate) fn width(self) -> usize {
        match self {
            Self::Column(column) => column.width(),
            Self::Staged { of, .. } => of.column.width(),
        }
    }

    /// As [`Shared::of_width`].
    #[inline(always)]
    pub(crate) fn of_width(self, dim: usize) -> Self {
        match self {
            Self::Column(column) => Self::Column(column.of_width(dim)),
            Self::Staged { values, of } => {
                Self::Staged { values, of: Halves { column: of.column.of_width(dim), ..of } }
            }
        }
    }

    /// The values of `row`, which is at `position` among those that are being updated.
    ///
    /// # Safety
    /// Nothing else touches them while the result lives.
    #[inline(always)]
    pub(crate) unsafe fn get_mut(self, row: Row, position: usize) -> &'a mut [f32] {
        let start = match self {
            Self::Column(column) => column.ptr(row),
            Self::Staged { values, .. } => values.wrapping_add(position * self.width()),
        };
        // SAFETY: both hold a whole row there, which the caller has alone.
        unsafe { std::slice::from_raw_parts_mut(start, self.width()) }
    }

    /// Whether all of `values` can be stored here.
    #[inline(always)]
    pub(crate) fn can_hold(self, values: &[f32]) -> bool {
        let largest = match self {
            Self::Column(_) => f32::MAX,
            Self::Staged { of, .. } => of.precision.largest(),
        };
        values.iter().fold(0, |most, value| most.max(value.abs().to_bits())) <= largest.to_bits()
    }

    /// Whether staged weights at these `positions` have left the range of their type.
    ///
    /// # Safety
    /// The rows at these positions are being updated, and nothing refers to their values.
    #[inline(always)]
    pub(crate) unsafe fn has_left_range(self, positions: Range<usize>) -> bool {
        let Self::Staged { values, .. } = self else { return false };
        let (start, len) = (positions.start * self.width(), positions.len() * self.width());
        // SAFETY: the contract is this method's own.
        !self.can_hold(unsafe { std::slice::from_raw_parts(values.add(start), len) })
    }
}
