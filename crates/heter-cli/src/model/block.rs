//! The forward and backward pass over one thread's share of a batch.

use std::ops::Range;

use super::mlp::Activations;
use super::{Inputs, Shape};
use crate::metrics::{log_loss, probability};

/// The results and buffers of one block of examples.
#[derive(Default)]
pub(super) struct Block {
    pub(super) logits: Vec<f32>,
    pub(super) loss: f64,
    pub(super) dense_grads: Vec<f32>,
    /// Each example's sum of vectors.
    sums: Vec<f32>,
    squares: Vec<f32>,
    logit_grads: Vec<f32>,
    activations: Activations,
}

/// Where the gradients of a block's features go, from its first feature on.
pub(super) struct BlockGradients<'a> {
    pub(super) linear: &'a mut [f32],
    pub(super) vectors: &'a mut [f32],
}

impl Inputs<'_> {
    fn examples(&self) -> impl ExactSizeIterator<Item = Range<usize>> {
        self.offsets.windows(2).map(|bounds| bounds[0]..bounds[1])
    }

    fn vector(&self, feature: usize, dim: usize) -> &[f32] {
        &self.vectors[feature * dim..][..dim]
    }
}

impl Block {
    pub(super) fn forward(&mut self, shape: &Shape, inputs: Inputs) {
        self.logits.clear();
        self.logits.extend(inputs.examples().map(|features| {
            let terms = inputs.linear[features.clone()].iter().zip(&inputs.values[features]);
            inputs.dense[0] + terms.map(|(weight, value)| weight * value).sum::<f32>()
        }));
        if shape.dim > 0 {
            self.add_interactions(shape.dim, inputs);
        }
        if let Some(mlp) = &shape.mlp {
            let pooled = mlp.input(&mut self.activations, self.logits.len());
            for (features, pooled) in inputs.examples().zip(pooled.chunks_exact_mut(mlp.inputs())) {
                for at in features {
                    let slot = &mut pooled[inputs.slots[at] as usize * shape.dim..][..shape.dim];
                    add_scaled(slot, inputs.vector(at, shape.dim), inputs.values[at]);
                }
            }
            add_scaled(&mut self.logits, mlp.forward(inputs.dense, &mut self.activations), 1.0);
        }
    }

    /// The sum over all pairs of features is half of (the square of the sum − the sum of squares).
    fn add_interactions(&mut self, dim: usize, inputs: Inputs) {
        self.sums.clear();
        self.sums.resize(self.logits.len() * dim, 0.0);
        let outputs = self.sums.chunks_exact_mut(dim).zip(&mut self.logits);
        for (features, (sums, logit)) in inputs.examples().zip(outputs) {
            self.squares.clear();
            self.squares.resize(dim, 0.0);
            for at in features {
                let lanes = sums.iter_mut().zip(&mut self.squares).zip(inputs.vector(at, dim));
                let value = inputs.values[at];
                for ((sum, square), element) in lanes {
                    *sum += element * value;
                    *square += (element * value) * (element * value);
                }
            }
            let pairs = sums.iter().zip(&self.squares).map(|(sum, square)| sum * sum - square);
            *logit += 0.5 * pairs.sum::<f32>();
        }
    }

    /// Follows [`Self::forward`] on the same inputs.
    pub(super) fn backward(
        &mut self,
        shape: &Shape,
        inputs: Inputs,
        labels: &[f32],
        scale: f32,
        grads: BlockGradients,
    ) {
        let outcomes = self.logits.iter().zip(labels);
        self.loss = outcomes.clone().map(|(&logit, &label)| log_loss(logit, label)).sum();
        self.logit_grads.clear();
        self.logit_grads.extend(outcomes.map(|(&z, label)| (probability(z) - label) * scale));
        self.dense_grads.resize(inputs.dense.len(), 0.0);
        self.dense_grads[0] = self.logit_grads.iter().sum();
        let pooled_grads = shape.mlp.as_ref().map(|mlp| {
            let (block, dense_grads) = (&mut self.activations, &mut self.dense_grads);
            (mlp.backward(inputs.dense, block, &self.logit_grads, dense_grads), mlp.inputs())
        });

        let (dim, first) = (shape.dim, inputs.offsets[0]);
        for (example, features) in inputs.examples().enumerate() {
            let (logit_grad, sums) =
                (self.logit_grads[example], &self.sums[example * dim..][..dim]);
            for at in features {
                let value = inputs.values[at];
                grads.linear[at - first] = logit_grad * value;
                let vector_grads = &mut grads.vectors[(at - first) * dim..][..dim];
                let lanes = vector_grads.iter_mut().zip(sums).zip(inputs.vector(at, dim));
                for ((grad, sum), element) in lanes {
                    *grad = logit_grad * value * (sum - element * value);
                }
                if let Some((pooled_grads, width)) = pooled_grads {
                    let slot = example * width + inputs.slots[at] as usize * dim;
                    add_scaled(vector_grads, &pooled_grads[slot..][..dim], value);
                }
            }
        }
    }
}

fn add_scaled(sums: &mut [f32], terms: &[f32], scale: f32) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term * scale);
}
