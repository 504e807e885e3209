//! What it takes to put a row back whose update has overflowed.
//!
//! A rule's view copies each value that it is about to replace, and adds up all that it writes. Both
//! are in registers at that moment. Only if the sum over a group of rows is not finite are those rows
//! read again, so no row waits for a test of the one before.

use std::array::from_fn;
use std::cell::Cell;

use bytemuck::cast;
use heter_table::internal::Floats;

use crate::view::{LANES, whole};

/// The old values of a group of rows take this many floats, or one row's if that is more.
const GROUP_FLOATS: usize = 1024;

thread_local! {
    static OLD: Cell<Floats> = Cell::default();
}

/// Calls `work` with this thread's room for the old values of a group of rows.
pub(crate) fn with_room(row_floats: usize, work: impl FnOnce(&mut [f32])) {
    let mut old = OLD.take();
    work(old.open(row_floats.max(GROUP_FLOATS)));
    OLD.set(old);
}

/// The record of one row's update.
pub(crate) struct Undo<'a> {
    /// The weights, then each piece of per-element state.
    pub(crate) elements: &'a mut [f32],
    /// The per-row state.
    pub(crate) state: &'a mut [f32],
    pub(crate) filled: Filled,
    pub(crate) written: Written,
}

/// Which parts of an [`Undo`] the rule has replaced. No rule branches, so all rows agree in this.
#[derive(Clone, Copy, Default)]
pub(crate) struct Filled {
    pub(crate) elements: bool,
    pub(crate) state: bool,
}

/// A sum of values, which is not finite if one of them is not.
#[derive(Clone, Copy)]
pub(crate) struct Written {
    lanes: Vector,
    rest: f32,
}

/// As an array, the lanes would pass from row to row in several registers.
#[cfg(target_arch = "x86_64")]
type Vector = std::arch::x86_64::__m256;
#[cfg(not(target_arch = "x86_64"))]
type Vector = [f32; LANES];

impl Written {
    /// Adding to −0 changes nothing, so the compiler leaves that addition out.
    #[inline(always)]
    pub(crate) fn none() -> Self {
        Self { lanes: cast([-0.0f32; LANES]), rest: -0.0 }
    }

    /// Each row has a sum of its own, so that it need not wait for that of the one before.
    #[inline(always)]
    pub(crate) fn add<const AVX2: bool>(&mut self, other: Self) {
        self.note::<LANES, AVX2>(&cast(other.lanes));
        self.rest += other.rest;
    }

    #[inline(always)]
    pub(crate) fn note<const N: usize, const AVX2: bool>(&mut self, values: &[f32; N]) {
        if N == LANES {
            let lanes: [f32; LANES] = cast(self.lanes);
            self.lanes = cast(whole::<LANES, AVX2>(from_fn(|lane| lanes[lane] + values[lane])));
        } else if let Some(sum) = values.iter().copied().reduce(|a, b| a + b) {
            self.rest += sum;
        }
    }

    #[inline(always)]
    pub(crate) fn is_finite(&self) -> bool {
        let lanes: [f32; LANES] = cast(self.lanes);
        lanes.iter().fold(self.rest.is_finite(), |all, lane| all & lane.is_finite())
    }
}
