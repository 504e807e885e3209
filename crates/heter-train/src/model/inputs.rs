//! What a model reads of a batch, and what it gives back.

use std::ops::Range;

use heter_table::internal::Floats;

use crate::loss::Objective;

/// Examples, with the parameters that they read.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    /// Example i has the features `offsets[i]..offsets[i + 1]`.
    pub(crate) offsets: &'a [usize],
    /// Each feature's slot.
    pub(crate) slots: &'a [u32],
    /// Each feature's value, which scales its weight and its vector.
    pub(crate) values: &'a [f32],
    /// Each feature's row. Features with one key may share it.
    pub(crate) rows: &'a [u32],
    /// Each row's weight.
    pub(crate) linear: &'a [f32],
    /// Each row's vector. Empty for LR.
    pub(crate) vectors: &'a [f32],
    /// The bias, then the perceptron.
    pub(crate) dense: &'a [f32],
}

/// A feature's row, slot and value.
type Feature = (usize, usize, f32);

impl Inputs<'_> {
    /// Each example's features.
    #[inline(always)]
    pub(super) fn examples(&self) -> impl ExactSizeIterator<Item = Range<usize>> {
        self.offsets.windows(2).map(|bounds| bounds[0]..bounds[1])
    }

    #[inline(always)]
    pub(super) fn features(&self, range: &Range<usize>) -> impl Iterator<Item = Feature> {
        let places = self.rows[range.clone()].iter().zip(&self.slots[range.clone()]);
        let features = places.zip(&self.values[range.clone()]);
        features.map(|((&row, &slot), &value)| (row as usize, slot as usize, value))
    }
}

/// What the scores of a batch are held to.
#[derive(Clone, Copy)]
pub(crate) struct Targets<'a> {
    pub(crate) objective: Objective,
    pub(crate) labels: &'a [f32],
    pub(crate) weights: &'a [f32],
    /// Multiplies every gradient.
    pub(crate) scale: f32,
    /// Each use of a row adds this multiple of it to its gradient.
    pub(crate) l2: f32,
}

/// The gradients of a batch's loss, laid out like the [`Inputs`].
#[derive(Default)]
pub(crate) struct Gradients {
    pub(crate) linear: Floats,
    pub(crate) vectors: Floats,
    pub(crate) dense: Floats,
    /// The weight of the examples that use each row, under L2.
    uses: Floats,
}

impl Gradients {
    pub(super) fn add_l2(&mut self, dim: usize, inputs: Inputs, targets: Targets) {
        let uses = self.uses.zeroed(inputs.linear.len());
        for (features, weight) in inputs.examples().zip(targets.weights) {
            inputs.features(&features).for_each(|(row, ..)| uses[row] += weight);
        }
        for (row, uses) in uses.iter().enumerate() {
            let (decay, vector) = (uses * targets.scale * targets.l2, row * dim..(row + 1) * dim);
            self.linear[row] += decay * inputs.linear[row];
            let elements = self.vectors[vector.clone()].iter_mut().zip(&inputs.vectors[vector]);
            elements.for_each(|(grad, element)| *grad += decay * element);
        }
    }
}
