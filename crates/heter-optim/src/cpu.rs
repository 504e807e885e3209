//! Runs a rule over a batch of rows on the CPU: vector dispatch, fixed widths and prefetch.

use std::ops::Range;

use heter_table::internal::rows_ahead;

use crate::Rule;
use crate::places::{PER_ELEMENT, PER_ROW, Places, Shape, WEIGHTS};
use crate::undo::{Filled, Undo, Written};
use crate::view::{ANY_DIM, LANES, RowParts, Slices, Starts, View};

/// A rule with its type erased, so that a batch costs one virtual call.
pub(crate) trait Kernel: Send + Sync {
    /// How many rows before their update they are requested.
    fn rows_ahead(&self, shape: Shape) -> usize {
        (rows_ahead(shape.elements() * size_of::<f32>()) / 2).clamp(8, 32)
    }

    /// Updates the row at each position of `grads`. One that is then not finite is put back.
    ///
    /// # Safety
    /// The places of those rows are valid, and no other thread touches them.
    unsafe fn update_rows(&self, places: &Places<'_>, grads: &[&[f32]]);

    /// Updates one row that lies in slices.
    fn update_slices(&self, row: Slices<'_, '_>);
}

#[cfg(target_arch = "x86_64")]
pub(crate) fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2")
}

impl<R: Rule> Kernel for R {
    unsafe fn update_rows(&self, places: &Places<'_>, grads: &[&[f32]]) {
        // SAFETY: the contract is this method's own, and AVX2 is used only where it is found.
        crate::undo::with_room(old_floats(places.shape), |old| unsafe {
            #[cfg(target_arch = "x86_64")]
            if has_avx2() {
                self.update_rows_avx2(places, grads, old);
            } else {
                // Such a CPU is too rare to compile every fixed width a second time.
                update_rows::<R, ANY_DIM, false>(self, places, grads, old);
            }
            #[cfg(not(target_arch = "x86_64"))]
            update_rows_by_width::<R, false>(self, places, grads, old);
        });
    }

    fn update_slices(&self, row: Slices<'_, '_>) {
        #[cfg(target_arch = "x86_64")]
        if has_avx2() {
            // SAFETY: the CPU has AVX2.
            return unsafe { self.update_slices_avx2(row) };
        }
        self.update(&mut View::<_, ANY_DIM, false>(row, None));
    }
}

/// The kernels, compiled for AVX2.
///
/// A rule's `update` gets the wider vectors only by being inlined here, which must not depend on
/// its author writing `#[inline]`. The compiler inlines a function of any size that has one caller
/// in its own codegen unit. `View`'s parameters give each instance one caller, and being methods
/// of the rule's type puts these in its unit; a free function, as dispatch macros emit, is not.
#[cfg(target_arch = "x86_64")]
trait Avx2 {
    /// # Safety
    /// As [`Kernel::update_rows`], and the CPU has AVX2.
    unsafe fn update_rows_avx2(&self, places: &Places<'_>, grads: &[&[f32]], old: &mut [f32]);

    /// # Safety
    /// The CPU has AVX2.
    unsafe fn update_slices_avx2(&self, row: Slices<'_, '_>);
}

#[cfg(target_arch = "x86_64")]
impl<R: Rule> Avx2 for R {
    #[target_feature(enable = "avx2,bmi2")]
    unsafe fn update_rows_avx2(&self, places: &Places<'_>, grads: &[&[f32]], old: &mut [f32]) {
        // SAFETY: the contract is this method's own.
        unsafe { update_rows_by_width::<R, true>(self, places, grads, old) }
    }

    #[target_feature(enable = "avx2,bmi2")]
    unsafe fn update_slices_avx2(&self, row: Slices<'_, '_>) {
        self.update(&mut View::<_, ANY_DIM, true>(row, None));
    }
}

/// # Safety
/// As [`Kernel::update_rows`].
#[inline(always)]
unsafe fn update_rows_by_width<R: Rule, const AVX2: bool>(
    rule: &R,
    places: &Places<'_>,
    grads: &[&[f32]],
    old: &mut [f32],
) {
    // SAFETY: the contract is this function's own, and each `DIM` is the rows' width.
    unsafe {
        match places.shape.dim {
            1 => update_rows::<R, 1, AVX2>(rule, places, grads, old),
            4 => update_rows::<R, 4, AVX2>(rule, places, grads, old),
            8 => update_rows::<R, 8, AVX2>(rule, places, grads, old),
            16 => update_rows::<R, 16, AVX2>(rule, places, grads, old),
            32 => update_rows::<R, 32, AVX2>(rule, places, grads, old),
            64 => update_rows::<R, 64, AVX2>(rule, places, grads, old),
            128 => update_rows::<R, 128, AVX2>(rule, places, grads, old),
            _ => update_rows::<R, ANY_DIM, AVX2>(rule, places, grads, old),
        }
    }
}

/// # Safety
/// As [`Kernel::update_rows`], and `DIM` is [`ANY_DIM`] or the rows' width.
#[inline(always)]
unsafe fn update_rows<R: Rule, const DIM: usize, const AVX2: bool>(
    rule: &R,
    shared: &Places<'_>,
    grads: &[&[f32]],
    old: &mut [f32],
) {
    let dim = if DIM == ANY_DIM { shared.shape.dim } else { DIM };
    let shape = Shape { dim, ..shared.shape };
    let (places, ahead) = (Places { shape, ..*shared }, shared.ahead);
    let group = old.len() / old_floats(shape);
    for (first, grads) in (0..).step_by(group).zip(grads.chunks(group)) {
        let (own, mut filled, mut total) =
            (first..first + grads.len(), Filled::default(), Written::none());
        let rows = places.rows(own.clone()).zip(places.rows(first + ahead..own.end + ahead));
        for (((row, later), grads), old) in
            rows.zip(grads).zip(old.chunks_exact_mut(old_floats(shape)))
        {
            places.claim(later);
            // SAFETY: the row is one to update, and is this thread's.
            let parts = unsafe {
                RowParts {
                    hyper: places.hyper,
                    weights: places.values(row, WEIGHTS),
                    grads: &grads[..dim],
                    per_element: Starts::new(&row[PER_ELEMENT..]),
                    per_row: places.values(row, PER_ROW),
                }
            };
            let (elements, state) = old.split_at_mut(shape.elements());
            let undo =
                Undo { elements, state, filled: Filled::default(), written: Written::none() };
            let mut view = View::<_, DIM, AVX2>(parts, Some(undo));
            rule.update(&mut view);
            if let Some(undo) = view.1 {
                filled = undo.filled;
                total.add::<AVX2>(undo.written);
            }
        }
        // SAFETY: the rows are this thread's.
        unsafe {
            let is_beyond = |row| !places.can_hold(WEIGHTS, places.values(row, WEIGHTS));
            let is_narrow = places.largest < f32::MAX;
            if !total.is_finite() || is_narrow && places.rows(own.clone()).any(is_beyond) {
                undo(shared, own, old, filled);
            }
        }
    }
}

/// The room for a row's old values: its weights, its per-element state and its per-row state. It
/// fills whole vectors, so that no store spans two cache lines.
#[inline(always)]
fn old_floats(shape: Shape) -> usize {
    (shape.elements() + shape.per_row).next_multiple_of(LANES)
}

/// Gives the rows at those of `positions` that have overflowed their `old` values.
///
/// # Safety
/// Nothing else touches the rows.
#[cold]
unsafe fn undo(places: &Places<'_>, positions: Range<usize>, old: &[f32], filled: Filled) {
    let changed = places.element_places().filter(|_| filled.elements);
    let changed = changed.chain(filled.state.then_some(PER_ROW));
    let skipped = if filled.elements { 0 } else { places.shape.elements() };
    for (at, old) in positions.zip(old.chunks(old_floats(places.shape))) {
        // SAFETY: the contract is this function's own.
        unsafe { places.undo(at, changed.clone(), old[skipped..].iter().copied()) };
    }
}
