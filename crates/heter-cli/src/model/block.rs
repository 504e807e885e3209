//! The forward and backward pass over one thread's share of a batch.

use super::mlp::Activations;
use super::{Floats, Gradients, Inputs, Shape, vectors};
use crate::metrics::{log_loss, probability};

/// The results and buffers of one block of examples.
#[derive(Default)]
pub(super) struct Block {
    pub(super) logits: Vec<f32>,
    pub(super) loss: f64,
    pub(super) dense_grads: Floats,
    /// Each example's sum of vectors, and of their squares.
    sums: Floats,
    squares: Floats,
    logit_grads: Vec<f32>,
    activations: Activations,
}

impl Block {
    pub(super) fn forward(&mut self, shape: &Shape, inputs: Inputs) {
        self.logits.clear();
        self.logits.extend(inputs.examples().map(|features| {
            let terms = inputs.features(&features).map(|(row, _, x)| inputs.linear[row] * x);
            inputs.dense[0] + terms.sum::<f32>()
        }));
        if shape.dim > 0 {
            self.add_interactions(shape.dim, inputs);
        }
        if let Some(mlp) = &shape.mlp {
            let pooled = mlp.input(&mut self.activations, self.logits.len());
            vectors::pool(shape.dim, inputs, pooled, mlp.inputs());
            let outputs = mlp.forward(inputs.dense, &mut self.activations);
            self.logits.iter_mut().zip(outputs).for_each(|(logit, output)| *logit += output);
        }
    }

    /// The sum over all pairs of features is half of (the square of the sum − the sum of squares).
    fn add_interactions(&mut self, dim: usize, inputs: Inputs) {
        let len = self.logits.len() * dim;
        vectors::sum(dim, inputs, self.sums.open(len), self.squares.open(len));
        let examples = self.sums.chunks_exact(dim).zip(self.squares.chunks_exact(dim));
        for ((sums, squares), logit) in examples.zip(&mut self.logits) {
            let pairs = sums.iter().zip(squares).map(|(sum, square)| sum * sum - square);
            *logit += 0.5 * pairs.sum::<f32>();
        }
    }

    /// Follows [`Self::forward`], and goes back as far as the dense parameters.
    pub(super) fn backward(&mut self, shape: &Shape, dense: &[f32], labels: &[f32], scale: f32) {
        let outcomes = self.logits.iter().zip(labels);
        self.loss = outcomes.clone().map(|(&logit, &label)| log_loss(logit, label)).sum();
        self.logit_grads.clear();
        self.logit_grads.extend(outcomes.map(|(&z, label)| (probability(z) - label) * scale));
        let dense_grads = self.dense_grads.open(dense.len());
        dense_grads[0] = self.logit_grads.iter().sum();
        if let Some(mlp) = &shape.mlp {
            mlp.backward(dense, &mut self.activations, &self.logit_grads, dense_grads);
        }
    }

    /// Follows [`Self::backward`], and adds this block's share to every gradient.
    pub(super) fn add_gradients(&self, shape: &Shape, inputs: Inputs, grads: &mut Gradients) {
        grads.dense.iter_mut().zip(&*self.dense_grads).for_each(|(sum, grad)| *sum += grad);
        let (linear, dim) = (&mut *grads.linear, shape.dim);
        for (at, (features, &logit_grad)) in inputs.examples().zip(&self.logit_grads).enumerate() {
            inputs.features(&features).for_each(|(row, _, x)| linear[row] += logit_grad * x);
            let sums = &self.sums[at * dim..][..dim];
            let pooled = shape.mlp.as_ref().map(|mlp| mlp.input_gradient(&self.activations, at));
            vectors::add_gradients(
                &inputs,
                &features,
                logit_grad,
                sums,
                pooled,
                &mut grads.vectors,
            );
        }
    }
}
