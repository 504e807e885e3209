//! The loops over every feature's vector.
//!
//! Each goes through an example once for each run of lanes, whose length is a constant. So at any
//! dim the sums stay in registers, and the loops compile to vector instructions.

use std::ops::Range;

use multiversion::multiversion;

use super::inputs::Inputs;

/// Evaluates `$body` for runs of `$len` lanes from `$first` on, which together cover `0..$dim`.
macro_rules! for_runs {
    ($dim:expr, |$first:ident, $len:ident| $body:expr) => {
        let mut $first = 0;
        for_runs!($dim, $first, $len, $body, 16 8 4 1);
    };
    ($dim:expr, $first:ident, $len:ident, $body:expr, $($lanes:literal)*) => {
        $(while $dim - $first >= $lanes {
            const $len: usize = $lanes;
            $body;
            $first += $lanes;
        })*
    };
}

#[inline(always)]
fn load<const N: usize>(floats: &[f32], at: usize) -> [f32; N] {
    let mut run = [0.0; N];
    run.copy_from_slice(&floats[at..at + N]);
    run
}

#[inline(always)]
fn add<const N: usize>(floats: &mut [f32], at: usize, terms: [f32; N]) {
    let mut sums = load::<N>(floats, at);
    for lane in 0..N {
        sums[lane] += terms[lane];
    }
    floats[at..at + N].copy_from_slice(&sums);
}

#[inline(always)]
fn scaled<const N: usize>(mut run: [f32; N], scale: f32) -> [f32; N] {
    for lane in &mut run {
        *lane *= scale;
    }
    run
}

/// Writes each example's sum of vectors, and the sum of their squares.
///
/// Adding up the lanes here as well would make the compiler split the vectors.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn sum(dim: usize, inputs: Inputs, sums: &mut [f32], squares: &mut [f32]) {
    let outputs = sums.chunks_exact_mut(dim).zip(squares.chunks_exact_mut(dim));
    for (features, (sums, squares)) in inputs.examples().zip(outputs) {
        for_runs!(dim, |first, N| {
            let (mut sum, mut square) = ([0.0; N], [0.0; N]);
            for (row, _, value) in inputs.features(&features) {
                let run = scaled(load::<N>(inputs.vectors, row * dim + first), value);
                add(&mut sum, 0, run);
                add::<N>(&mut square, 0, std::array::from_fn(|lane| run[lane] * run[lane]));
            }
            sums[first..first + N].copy_from_slice(&sum);
            squares[first..first + N].copy_from_slice(&square);
        });
    }
}

/// Adds each feature's vector to its slot among the `width` floats of its example.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn pool(dim: usize, inputs: Inputs, pooled: &mut [f32], width: usize) {
    for (features, pooled) in inputs.examples().zip(pooled.chunks_exact_mut(width)) {
        for_runs!(dim, |first, N| {
            for (row, slot, value) in inputs.features(&features) {
                let run = load::<N>(inputs.vectors, row * dim + first);
                add(pooled, slot * dim + first, scaled(run, value));
            }
        });
    }
}

/// Adds to the gradient of each row what reaches it through one example's `features`: from its
/// score, given its `sums` of [`sum`], and from its floats of [`pool`] if it has any.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn add_gradients(
    inputs: &Inputs,
    features: &Range<usize>,
    score_grad: f32,
    sums: &[f32],
    pooled_grads: Option<&[f32]>,
    grads: &mut [f32],
) {
    let (dim, vectors) = (sums.len(), inputs.vectors);
    for_runs!(dim, |first, N| {
        let sum = load::<N>(sums, first);
        for (row, slot, value) in inputs.features(features) {
            let own = scaled(load::<N>(vectors, row * dim + first), value);
            let others = std::array::from_fn::<_, N, _>(|lane| sum[lane] - own[lane]);
            let mut grad = scaled(others, score_grad);
            if let Some(pooled_grads) = pooled_grads {
                add(&mut grad, 0, load::<N>(pooled_grads, slot * dim + first));
            }
            add(grads, row * dim + first, scaled(grad, value));
        }
    });
}
