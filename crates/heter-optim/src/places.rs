//! Where the rows of an update lie, worked out before a rule runs.
//!
//! A rule's loop then has few instructions beside its arithmetic, so the processor works on several
//! rows at once, while each waits for its root and its quotient.

use std::ops::Range;

use heter_table::internal::claim_range;

/// The places of a row start with these two. One for each piece of per-element state follows.
pub(crate) const WEIGHTS: usize = 0;
pub(crate) const PER_ROW: usize = 1;
pub(crate) const PER_ELEMENT: usize = 2;

/// The floats in each part of a row.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// In the weights, and in each piece of per-element state.
    pub(crate) dim: usize,
    /// The number of those pieces.
    pub(crate) per_element: usize,
    /// In all per-row state.
    pub(crate) per_row: usize,
}

impl Shape {
    /// The number of a row's places.
    #[inline(always)]
    pub(crate) fn places(self) -> usize {
        PER_ELEMENT + self.per_element
    }

    /// The floats in the weights with the per-element state.
    #[inline(always)]
    pub(crate) fn elements(self) -> usize {
        self.dim * (1 + self.per_element)
    }
}

/// The rows of one call of a kernel.
#[derive(Clone, Copy)]
pub(crate) struct Places<'a> {
    pub(crate) shape: Shape,
    /// The places of one row after another's: of those to update, and of `ahead` more, which are
    /// only requested.
    pub(crate) starts: &'a [*mut f32],
    pub(crate) ahead: usize,
    pub(crate) hyper: &'a [f32],
    /// The largest magnitude that a weight can have.
    pub(crate) largest: f32,
    /// Is told the position of each row whose update was undone.
    pub(crate) undone: &'a dyn Fn(usize),
}

impl<'a> Places<'a> {
    /// The places of each row at `positions`.
    #[inline(always)]
    pub(crate) fn rows(&self, positions: Range<usize>) -> std::slice::ChunksExact<'a, *mut f32> {
        let places = self.shape.places();
        self.starts[positions.start * places..positions.end * places].chunks_exact(places)
    }

    /// The places that hold elements: the weights, then each piece of state.
    #[inline(always)]
    pub(crate) fn element_places(&self) -> impl Iterator<Item = usize> + Clone + use<> {
        [WEIGHTS].into_iter().chain(PER_ELEMENT..self.shape.places())
    }

    /// Starts to load all that an update of the row with these `places` changes.
    #[inline(always)]
    pub(crate) fn claim(&self, places: &[*mut f32]) {
        claim_range(places[WEIGHTS], self.shape.dim);
        claim_range(places[PER_ROW], 1);
        for &start in &places[PER_ELEMENT..] {
            claim_range(start, self.shape.dim);
        }
    }

    /// Whether all of `values` can be stored at `place`.
    #[inline(always)]
    pub(crate) fn can_hold(&self, place: usize, values: &[f32]) -> bool {
        let largest = if place == WEIGHTS { self.largest } else { f32::MAX };
        values.iter().fold(0, |most, value| most.max(value.abs().to_bits())) <= largest.to_bits()
    }

    /// The values at `place` of the row with these `places`.
    ///
    /// # Safety
    /// It is one of the rows to update, and nothing else touches them while the result lives.
    #[inline(always)]
    pub(crate) unsafe fn values(&self, places: &[*mut f32], place: usize) -> &'a mut [f32] {
        let len = if place == PER_ROW { self.shape.per_row } else { self.shape.dim };
        // SAFETY: the contract is this method's own.
        unsafe { std::slice::from_raw_parts_mut(places[place], len) }
    }

    /// If the row at `position` has overflowed in one of `places`, gives them all their `old` values.
    ///
    /// # Safety
    /// As [`Self::values`].
    pub(crate) unsafe fn undo(
        &self,
        position: usize,
        places: impl Iterator<Item = usize> + Clone,
        old: impl Iterator<Item = f32>,
    ) {
        let row = &self.starts[position * self.shape.places()..];
        // SAFETY: the caller has the row alone, and one of its slices lives at a time.
        let now = |place| unsafe { self.values(row, place) };
        if places.clone().any(|place| !self.can_hold(place, now(place))) {
            places.flat_map(now).zip(old).for_each(|(now, old)| *now = old);
            (self.undone)(position);
        }
    }
}
