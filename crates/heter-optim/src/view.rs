//! One row as a rule sees it on the CPU.
//!
//! The rule's number is a plain `f32`. `each` and `sum` copy eight elements into arrays and call
//! the closure on every lane, a shape that the compiler turns into vector instructions. Code
//! that is not inlined into the AVX2 kernel merely uses narrower vectors.

use std::array::from_fn;

use crate::RowView;
use crate::rule::sealed::Backend;
use crate::undo::{Undo, Written};

/// The lanes of a sum. Every backend uses this number, so that all of them round alike.
pub(crate) const LANES: usize = 8;

/// As the `DIM` of a [`View`]: the width is known only at run time.
pub(crate) const ANY_DIM: usize = 0;

/// Adds up the lanes of a sum, in the order of a butterfly of warp shuffles.
#[inline(always)]
pub(crate) fn add_lanes(l: [f32; LANES]) -> f32 {
    // Left to itself, the compiler vectorises the whole sum two lanes wide to suit this tree.
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and both types are eight floats.
    unsafe {
        use std::arch::x86_64::{__m128, _mm_add_ps, _mm_movehl_ps};
        let [low, high] = std::mem::transmute::<[f32; LANES], [__m128; 2]>(l);
        let four = _mm_add_ps(low, high);
        let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
        let [even, odd, ..] = std::mem::transmute::<__m128, [f32; 4]>(two);
        even + odd
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        ((l[0] + l[4]) + (l[2] + l[6])) + ((l[1] + l[5]) + (l[3] + l[7]))
    }
}

/// Where the per-element state of one row lies.
pub(crate) trait Pieces {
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

/// Where each piece starts, of a row that only the holder touches.
pub(crate) struct Starts<'a>(&'a [*mut f32]);

impl<'a> Starts<'a> {
    /// # Safety
    /// Each piece is as long as the weights, none overlaps another, and nothing else touches them.
    #[inline(always)]
    pub(crate) unsafe fn new(starts: &'a [*mut f32]) -> Self {
        Self(starts)
    }
}

impl Pieces for Starts<'_> {
    #[inline(always)]
    unsafe fn get<const N: usize>(&self, dim: usize) -> [&[f32]; N] {
        // SAFETY: the pieces are the holder's, and are `dim` long.
        from_fn(|at| unsafe { std::slice::from_raw_parts(self.0[at], dim) })
    }

    #[inline(always)]
    unsafe fn get_mut<const N: usize>(&mut self, dim: usize) -> [&mut [f32]; N] {
        // SAFETY: as in `get`, and no two overlap.
        from_fn(|at| unsafe { std::slice::from_raw_parts_mut(self.0[at], dim) })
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

/// What a rule reads and writes. `grads` and each per-element piece are as long as `weights`.
pub(crate) struct RowParts<'a, P> {
    pub(crate) hyper: &'a [f32],
    pub(crate) weights: &'a mut [f32],
    pub(crate) grads: &'a [f32],
    pub(crate) per_element: P,
    pub(crate) per_row: &'a mut [f32],
}

/// A row outside any table.
pub(crate) type Slices<'a, 'b> = RowParts<'a, &'a mut [&'b mut [f32]]>;

/// One row. `DIM` is its width, or [`ANY_DIM`]. `AVX2` says that the CPU has it, and gives each
/// kernel a type of its own.
pub(crate) struct View<'a, P, const DIM: usize, const AVX2: bool>(
    pub(crate) RowParts<'a, P>,
    pub(crate) Option<Undo<'a>>,
);

impl<P, const DIM: usize, const AVX2: bool> View<'_, P, DIM, AVX2> {
    /// The width, as a constant where it is one, even if the rule is not inlined.
    #[inline(always)]
    fn width(&self) -> usize {
        if DIM == ANY_DIM { self.0.weights.len() } else { DIM }
    }
}

impl<P, const DIM: usize, const AVX2: bool> Backend for View<'_, P, DIM, AVX2> {}

impl<P: Pieces, const DIM: usize, const AVX2: bool> RowView for View<'_, P, DIM, AVX2> {
    type Num = f32;

    #[inline(always)]
    fn hyper<const N: usize>(&self) -> [f32; N] {
        load(self.0.hyper, 0)
    }

    #[inline(always)]
    fn state<const N: usize>(&self) -> [f32; N] {
        load(self.0.per_row, 0)
    }

    #[inline(always)]
    fn set_state<const N: usize>(&mut self, state: [f32; N]) {
        if let Some(undo) = &mut self.1 {
            if !std::mem::replace(&mut undo.filled.state, true) {
                undo.state[..N].copy_from_slice(&self.0.per_row[..N]);
            }
            undo.written.note::<_, AVX2>(&state);
        }
        self.0.per_row[..N].copy_from_slice(&state);
    }

    #[inline(always)]
    fn dim(&self) -> f32 {
        self.width() as f32
    }

    #[inline(always)]
    fn each<const N: usize>(&mut self, step: impl Fn(&mut f32, f32, &mut [f32; N])) {
        let dim = self.width();
        let (weights, grads) = (&mut self.0.weights[..dim], &self.0.grads[..dim]);
        // SAFETY: `dim` is the length of the weights.
        let pieces = unsafe { self.0.per_element.get_mut::<N>(dim) };
        let (mut old, mut written) = (None, Written::none());
        if let Some(undo) = &mut self.1 {
            let is_first = !std::mem::replace(&mut undo.filled.elements, true);
            (old, written) = (is_first.then(|| &mut undo.elements[..dim * (N + 1)]), undo.written);
        }
        let mut row = Elements { weights, grads, pieces, old, written };
        for block in 0..dim / LANES {
            row.step::<LANES, AVX2>(block * LANES, &step);
        }
        let mut at = dim / LANES * LANES;
        if dim - at >= LANES / 2 {
            row.step::<{ LANES / 2 }, AVX2>(at, &step);
            at += LANES / 2;
        }
        for at in at..dim {
            row.step::<1, AVX2>(at, &step);
        }
        let written = row.written;
        if let Some(undo) = &mut self.1 {
            undo.written = written;
        }
    }

    #[inline(always)]
    fn sum<const N: usize>(&self, term: impl Fn(f32, f32, [f32; N]) -> f32) -> f32 {
        let dim = self.width();
        let (weights, grads) = (&self.0.weights[..dim], &self.0.grads[..dim]);
        // SAFETY: `dim` is the length of the weights.
        let pieces = unsafe { self.0.per_element.get::<N>(dim) };
        let mut sums = [0.0; LANES];
        for block in 0..dim / LANES {
            let at = block * LANES;
            let (w, g) = (vector::<LANES, AVX2>(weights, at), vector::<LANES, AVX2>(grads, at));
            let state: [[f32; LANES]; N] = from_fn(|piece| vector::<_, AVX2>(pieces[piece], at));
            for lane in 0..LANES {
                sums[lane] += term(w[lane], g[lane], from_fn(|piece| state[piece][lane]));
            }
        }
        // Adding the rest as a block of its own keeps `sums` in a register. Its unused lanes hold
        // +0, which changes no sum that started from +0.
        if !dim.is_multiple_of(LANES) {
            let mut rest = [0.0; LANES];
            for (lane, value) in rest.iter_mut().enumerate() {
                let at = dim / LANES * LANES + lane;
                if at < dim {
                    *value = term(weights[at], grads[at], from_fn(|piece| pieces[piece][at]));
                }
            }
            sums = from_fn(|lane| sums[lane] + rest[lane]);
        }
        add_lanes(if dim >= LANES { whole::<_, AVX2>(sums) } else { sums })
    }
}

/// Hides from the compiler how `lanes` are used, or it computes them in pieces to suit that.
#[inline(always)]
pub(crate) fn whole<const WIDTH: usize, const AVX2: bool>(lanes: [f32; WIDTH]) -> [f32; WIDTH] {
    #[cfg(target_arch = "x86_64")]
    if AVX2 && WIDTH == LANES {
        // SAFETY: the CPU has AVX2.
        return load(&unsafe { as_one_vector(load(&lanes, 0)) }, 0);
    }
    lanes
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn as_one_vector(lanes: [f32; LANES]) -> [f32; LANES] {
    let mut vector: std::arch::x86_64::__m256 = bytemuck::cast(lanes);
    // SAFETY: it has no instruction.
    unsafe {
        std::arch::asm!("/* {0} */", inout(ymm_reg) vector, options(pure, nomem, nostack, preserves_flags));
    }
    bytemuck::cast(vector)
}

/// The `N` values from `at` on, loaded as one.
#[inline(always)]
fn vector<const N: usize, const AVX2: bool>(values: &[f32], at: usize) -> [f32; N] {
    whole::<N, AVX2>(load(values, at))
}

#[inline(always)]
fn load<const N: usize>(values: &[f32], at: usize) -> [f32; N] {
    let mut loaded = [0.0; N];
    loaded.copy_from_slice(&values[at..][..N]);
    loaded
}

/// The elements of a row during one `each`. The slices are as long as `weights`.
struct Elements<'a, const N: usize> {
    weights: &'a mut [f32],
    grads: &'a [f32],
    pieces: [&'a mut [f32]; N],
    /// Where the weights and the pieces are copied to before they change, one after the other.
    old: Option<&'a mut [f32]>,
    written: Written,
}

impl<const N: usize> Elements<'_, N> {
    /// Steps the `WIDTH` elements from `at` on. Working on copies shows the compiler that no store
    /// feeds a later lane's load.
    #[inline(always)]
    fn step<const WIDTH: usize, const AVX2: bool>(
        &mut self,
        at: usize,
        step: &impl Fn(&mut f32, f32, &mut [f32; N]),
    ) {
        let Self { weights, grads, pieces, old, written } = self;
        let (mut w, g) = (vector::<WIDTH, AVX2>(weights, at), vector::<WIDTH, AVX2>(grads, at));
        let mut state: [[f32; WIDTH]; N] = from_fn(|piece| vector::<_, AVX2>(pieces[piece], at));
        if let Some(old) = old {
            old[at..][..WIDTH].copy_from_slice(&w);
            for (piece, values) in state.iter().enumerate() {
                old[(piece + 1) * weights.len() + at..][..WIDTH].copy_from_slice(values);
            }
        }
        for lane in 0..WIDTH {
            let mut element = from_fn(|piece| state[piece][lane]);
            step(&mut w[lane], g[lane], &mut element);
            for (piece, value) in state.iter_mut().zip(element) {
                piece[lane] = value;
            }
        }
        let w = whole::<_, AVX2>(w);
        weights[at..][..WIDTH].copy_from_slice(&w);
        written.note::<_, AVX2>(&w);
        for (piece, values) in pieces.iter_mut().zip(&state) {
            let values = whole::<_, AVX2>(*values);
            piece[at..][..WIDTH].copy_from_slice(&values);
            written.note::<_, AVX2>(&values);
        }
    }
}
