//! The forward and backward pass over one thread's share of a batch.

use heter_table::internal::Floats;

use super::inputs::{Gradients, Inputs, Targets};
use super::mlp::{Activations, Mlp};
use super::vectors;

/// A model's pub(super) structure, apart from its parameters.
pub(super) struct Shape {
    pub(super) dim: usize,
    pub(super) mlp: Option<Mlp>,
}

/// The results and buffers of one block of examples.
#[derive(Default)]
pub(super) struct Block {
    pub(super) scores: Vec<f32>,
    pub(super) loss: f64,
    pub(super) dense_grads: Floats,
    /// Each example's sum of vectors, and of their squares.
    sums: Floats,
    squares: Floats,
    score_grads: Vec<f32>,
    activations: Activations,
}

impl Block {
    pub(super) fn forward(&mut self, shape: &Shape, inputs: Inputs) {
        self.scores.clear();
        self.scores.extend(inputs.examples().map(|features| {
            let terms = inputs.features(&features).map(|(row, _, x)| inputs.linear[row] * x);
            inputs.dense[0] + terms.sum::<f32>()
        }));
        if shape.dim > 0 {
            self.add_interactions(shape.dim, inputs);
        }
        if let Some(mlp) = &shape.mlp {
            let pooled = mlp.input(&mut self.activations, self.scores.len());
            vectors::pool(shape.dim, inputs, pooled, mlp.inputs());
            let outputs = mlp.forward(inputs.dense, &mut self.activations);
            self.scores.iter_mut().zip(outputs).for_each(|(score, output)| *score += output);
        }
    }

    /// The sum over all pairs of features is half of (the square of the sum − the sum of squares).
    fn add_interactions(&mut self, dim: usize, inputs: Inputs) {
        let len = self.scores.len() * dim;
        vectors::sum(dim, inputs, self.sums.open(len), self.squares.open(len));
        let examples = self.sums.chunks_exact(dim).zip(self.squares.chunks_exact(dim));
        for ((sums, squares), score) in examples.zip(&mut self.scores) {
            let pairs = sums.iter().zip(squares).map(|(sum, square)| sum * sum - square);
            *score += 0.5 * pairs.sum::<f32>();
        }
    }

    /// Follows [`Self::forward`], and goes back as far as the dense parameters.
    pub(super) fn backward(&mut self, shape: &Shape, dense: &[f32], targets: Targets) {
        let Targets { objective, labels, weights, scale, .. } = targets;
        self.loss = 0.0;
        self.score_grads.clear();
        for ((&score, &label), &weight) in self.scores.iter().zip(labels).zip(weights) {
            self.loss += f64::from(weight) * objective.cost(score, label);
            self.score_grads.push(objective.slope(score, label) * (weight * scale));
        }
        let dense_grads = self.dense_grads.open(dense.len());
        dense_grads[0] = self.score_grads.iter().sum();
        if let Some(mlp) = &shape.mlp {
            mlp.backward(dense, &mut self.activations, &self.score_grads, dense_grads);
        }
    }

    /// Follows [`Self::backward`], and adds this block's share to every gradient.
    pub(super) fn add_gradients(&self, shape: &Shape, inputs: Inputs, grads: &mut Gradients) {
        grads.dense.iter_mut().zip(&*self.dense_grads).for_each(|(sum, grad)| *sum += grad);
        let (linear, dim) = (&mut *grads.linear, shape.dim);
        for (at, (features, &score_grad)) in inputs.examples().zip(&self.score_grads).enumerate() {
            inputs.features(&features).for_each(|(row, _, x)| linear[row] += score_grad * x);
            let sums = &self.sums[at * dim..][..dim];
            let pooled = shape.mlp.as_ref().map(|mlp| mlp.input_gradient(&self.activations, at));
            vectors::add_gradients(
                &inputs,
                &features,
                score_grad,
                sums,
                pooled,
                &mut grads.vectors,
            );
        }
    }
}
