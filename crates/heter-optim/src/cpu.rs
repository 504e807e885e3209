//! Runs a rule on the CPU.
//!
//! The rule's number is a plain `f32`. `each` and `sum` copy eight elements into arrays and call
//! the closure on every lane, a shape that the compiler turns into vector instructions. There are
//! no intrinsics, so code that is not inlined into the AVX2 clone merely uses narrower vectors.

use std::array::from_fn;

use heter_table::Row;
use heter_table::internal::{Shared, rows_ahead};
use multiversion::multiversion;
use multiversion::target::target_cfg_f;

use crate::rule::sealed::Backend;
use crate::{RowView, Rule};

/// The lanes of a sum. Every backend uses this number, so that all of them round alike.
pub(crate) const LANES: usize = 8;

/// As the `DIM` of a [`View`]: the width is known only at run time.
const ANY_DIM: usize = 0;

/// Adds up the lanes of a sum, in the order of a butterfly of warp shuffles.
#[inline(always)]
pub(crate) fn add_lanes(l: [f32; LANES]) -> f32 {
    ((l[0] + l[4]) + (l[2] + l[6])) + ((l[1] + l[5]) + (l[3] + l[7]))
}

/// The columns of one table, shared among the threads of a step.
pub(crate) struct Columns<'a> {
    pub(crate) hyper: &'a [f32],
    pub(crate) weights: Shared<'a, f32>,
    /// Each is as wide as the weights.
    pub(crate) per_element: &'a [Shared<'a, f32>],
    /// All per-row state, if the rule has any.
    pub(crate) per_row: Option<Shared<'a, f32>>,
}

/// A rule with its type erased, so that a batch costs one virtual call.
pub(crate) trait Kernel: Send + Sync {
    /// Updates `rows[i]` with `grads[i]`. Further rows are only prefetched.
    ///
    /// # Safety
    /// Every row is within all the columns, and no other thread touches those being updated.
    unsafe fn update_rows(&self, columns: &Columns<'_>, rows: &[Row], grads: &[&[f32]]);

    /// Updates one row. `grads` and each of `per_element` are as long as `weights`.
    fn update_slices(
        &self,
        hyper: &[f32],
        weights: &mut [f32],
        grads: &[f32],
        per_element: &mut [&mut [f32]],
        per_row: &mut [f32],
    );
}

impl<R: Rule> Kernel for R {
    unsafe fn update_rows(&self, columns: &Columns<'_>, rows: &[Row], grads: &[&[f32]]) {
        // SAFETY: the contract is this method's own.
        unsafe { dispatch_rows(self, columns, rows, grads) }
    }

    fn update_slices(
        &self,
        hyper: &[f32],
        weights: &mut [f32],
        grads: &[f32],
        per_element: &mut [&mut [f32]],
        per_row: &mut [f32],
    ) {
        let grads = &grads[..weights.len()];
        dispatch_slices(self, View { hyper, weights, grads, per_element, per_row });
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn dispatch_slices<R: Rule>(rule: &R, mut view: View<'_, &mut [&mut [f32]], ANY_DIM>) {
    rule.update(&mut view);
}

/// # Safety
/// As [`Kernel::update_rows`].
#[multiversion(targets("x86_64+avx2"))]
unsafe fn dispatch_rows<R: Rule>(rule: &R, columns: &Columns<'_>, rows: &[Row], grads: &[&[f32]]) {
    // An x86 without AVX2 is rare, and gets the general loop alone. That halves the code, and
    // leaves each fixed-width `update` one caller, which it is then inlined into.
    const GENERAL_ONLY: bool =
        cfg!(target_arch = "x86_64") && !target_cfg_f!(target_feature = "avx2");
    // SAFETY: the contract is this function's own, and each `DIM` is the columns' width.
    unsafe {
        if GENERAL_ONLY {
            return update_rows::<R, ANY_DIM>(rule, columns, rows, grads);
        }
        match columns.weights.width() {
            1 => update_rows::<R, 1>(rule, columns, rows, grads),
            8 => update_rows::<R, 8>(rule, columns, rows, grads),
            16 => update_rows::<R, 16>(rule, columns, rows, grads),
            32 => update_rows::<R, 32>(rule, columns, rows, grads),
            64 => update_rows::<R, 64>(rule, columns, rows, grads),
            128 => update_rows::<R, 128>(rule, columns, rows, grads),
            _ => update_rows::<R, ANY_DIM>(rule, columns, rows, grads),
        }
    }
}

/// # Safety
/// As [`Kernel::update_rows`], and `DIM` is [`ANY_DIM`] or the columns' width.
#[inline(always)]
unsafe fn update_rows<R: Rule, const DIM: usize>(
    rule: &R,
    columns: &Columns<'_>,
    rows: &[Row],
    grads: &[&[f32]],
) {
    let &Columns { hyper, weights, per_element, per_row } = columns;
    let dim = if DIM == ANY_DIM { weights.width() } else { DIM };
    let distance = rows_ahead(dim * size_of::<f32>() * (1 + per_element.len()));
    for (at, (&row, grads)) in rows.iter().zip(grads).enumerate() {
        if let Some(&ahead) = rows.get(at + distance) {
            weights.prefetch_first(ahead, dim);
            for column in per_element {
                column.prefetch_first(ahead, dim);
            }
            if let Some(column) = per_row {
                column.prefetch(ahead);
            }
        }
        // SAFETY: the row is within the columns, whose widths these are, and is this thread's.
        let (weights, per_row) = unsafe {
            let per_row = match per_row {
                Some(column) => column.get_mut(row),
                None => &mut [],
            };
            (std::slice::from_raw_parts_mut(weights.ptr(row), dim), per_row)
        };
        let per_element = RowOfColumns { columns: per_element, row };
        let grads = &grads[..dim];
        rule.update(&mut View::<_, DIM> { hyper, weights, grads, per_element, per_row });
    }
}

/// Where the per-element state of one row lies.
trait Pieces {
    /// The `N` pieces, each `dim` long.
    ///
    /// # Safety
    /// `dim` is the length of the row's weights.
    unsafe fn get<const N: usize>(&self, dim: usize) -> [&[f32]; N];

    /// The `N` pieces, each `dim` long, to be changed.
    ///
    /// # Safety
    /// `dim` is the length of the row's weights.
    unsafe fn get_mut<const N: usize>(&mut self, dim: usize) -> [&mut [f32]; N];
}

/// A row that is within the columns, and that only the holder touches.
struct RowOfColumns<'a> {
    columns: &'a [Shared<'a, f32>],
    row: Row,
}

impl Pieces for RowOfColumns<'_> {
    #[inline(always)]
    unsafe fn get<const N: usize>(&self, dim: usize) -> [&[f32]; N] {
        // SAFETY: the row is the holder's, and is `dim` wide in every column.
        from_fn(|at| unsafe { std::slice::from_raw_parts(self.columns[at].ptr(self.row), dim) })
    }

    #[inline(always)]
    unsafe fn get_mut<const N: usize>(&mut self, dim: usize) -> [&mut [f32]; N] {
        // SAFETY: as in `get`, and no two columns overlap.
        from_fn(|at| unsafe { std::slice::from_raw_parts_mut(self.columns[at].ptr(self.row), dim) })
    }
}

impl Pieces for &mut [&mut [f32]] {
    #[inline(always)]
    unsafe fn get<const N: usize>(&self, dim: usize) -> [&[f32]; N] {
        from_fn(|at| &self[at][..dim])
    }

    #[inline(always)]
    unsafe fn get_mut<const N: usize>(&mut self, dim: usize) -> [&mut [f32]; N] {
        let mut pieces = self.iter_mut();
        from_fn(|_| &mut pieces.next().expect("tracing has checked the number of pieces")[..dim])
    }
}

/// One row. `DIM` is its width, or [`ANY_DIM`].
struct View<'a, P, const DIM: usize> {
    hyper: &'a [f32],
    weights: &'a mut [f32],
    grads: &'a [f32],
    per_element: P,
    per_row: &'a mut [f32],
}

impl<P, const DIM: usize> View<'_, P, DIM> {
    /// The width, as a constant where it is one, even if the rule is not inlined.
    #[inline(always)]
    fn width(&self) -> usize {
        if DIM == ANY_DIM { self.weights.len() } else { DIM }
    }
}

impl<P, const DIM: usize> Backend for View<'_, P, DIM> {}

impl<P: Pieces, const DIM: usize> RowView for View<'_, P, DIM> {
    type Num = f32;

    #[inline(always)]
    fn hyper<const N: usize>(&self) -> [f32; N] {
        load(self.hyper, 0)
    }

    #[inline(always)]
    fn state<const N: usize>(&self) -> [f32; N] {
        load(self.per_row, 0)
    }

    #[inline(always)]
    fn set_state<const N: usize>(&mut self, state: [f32; N]) {
        self.per_row[..N].copy_from_slice(&state);
    }

    #[inline(always)]
    fn dim(&self) -> f32 {
        self.width() as f32
    }

    #[inline(always)]
    fn each<const N: usize>(&mut self, step: impl Fn(&mut f32, f32, &mut [f32; N])) {
        let dim = self.width();
        let (weights, grads) = (&mut self.weights[..dim], &self.grads[..dim]);
        // SAFETY: `dim` is the length of the weights.
        let mut pieces = unsafe { self.per_element.get_mut::<N>(dim) };
        for block in 0..dim / LANES {
            step_lanes::<N, LANES>(weights, grads, &mut pieces, block * LANES, &step);
        }
        let mut at = dim / LANES * LANES;
        if dim - at >= LANES / 2 {
            step_lanes::<N, { LANES / 2 }>(weights, grads, &mut pieces, at, &step);
            at += LANES / 2;
        }
        for at in at..dim {
            step_lanes::<N, 1>(weights, grads, &mut pieces, at, &step);
        }
    }

    #[inline(always)]
    fn sum<const N: usize>(&self, term: impl Fn(f32, f32, [f32; N]) -> f32) -> f32 {
        let dim = self.width();
        let (weights, grads) = (&self.weights[..dim], &self.grads[..dim]);
        // SAFETY: `dim` is the length of the weights.
        let pieces = unsafe { self.per_element.get::<N>(dim) };
        let mut sums = [0.0; LANES];
        for block in 0..dim / LANES {
            let at = block * LANES;
            let (w, g): ([f32; LANES], [f32; LANES]) = (load(weights, at), load(grads, at));
            let state: [[f32; LANES]; N] = from_fn(|piece| load(pieces[piece], at));
            for lane in 0..LANES {
                sums[lane] += term(w[lane], g[lane], from_fn(|piece| state[piece][lane]));
            }
        }
        // Adding the rest as a block of its own keeps `sums` in a register. Its unused lanes hold
        // +0, which changes no sum that started from +0.
        if !dim.is_multiple_of(LANES) {
            let mut rest = [0.0; LANES];
            for (value, at) in rest.iter_mut().zip(dim / LANES * LANES..dim) {
                *value = term(weights[at], grads[at], from_fn(|piece| pieces[piece][at]));
            }
            sums = from_fn(|lane| sums[lane] + rest[lane]);
        }
        add_lanes(sums)
    }
}

#[inline(always)]
fn load<const N: usize>(values: &[f32], at: usize) -> [f32; N] {
    let mut loaded = [0.0; N];
    loaded.copy_from_slice(&values[at..][..N]);
    loaded
}

/// Steps the `WIDTH` elements from `at` on. Working on copies shows the compiler that no store
/// feeds a later lane's load.
#[inline(always)]
fn step_lanes<const N: usize, const WIDTH: usize>(
    weights: &mut [f32],
    grads: &[f32],
    pieces: &mut [&mut [f32]; N],
    at: usize,
    step: &impl Fn(&mut f32, f32, &mut [f32; N]),
) {
    let (mut w, g): ([f32; WIDTH], [f32; WIDTH]) = (load(weights, at), load(grads, at));
    let mut state: [[f32; WIDTH]; N] = from_fn(|piece| load(pieces[piece], at));
    for lane in 0..WIDTH {
        let mut element = from_fn(|piece| state[piece][lane]);
        step(&mut w[lane], g[lane], &mut element);
        for (piece, value) in state.iter_mut().zip(element) {
            piece[lane] = value;
        }
    }
    weights[at..][..WIDTH].copy_from_slice(&w);
    for (piece, values) in pieces.iter_mut().zip(&state) {
        piece[at..][..WIDTH].copy_from_slice(values);
    }
}
