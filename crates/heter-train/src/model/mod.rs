//! LR, FM and DeepFM as functions of a batch's rows and one flat vector of dense parameters.

mod block;
mod inputs;
mod matrix;
mod mlp;
#[cfg(test)]
mod tests;
mod vectors;

use heter_table::internal::Workers;
use serde::{Deserialize, Serialize};

use self::block::{Block, Shape};
pub(crate) use self::inputs::{Gradients, Inputs, Targets};
use self::mlp::{Mlp, Tensor};
use crate::random::Random;

/// What a model adds up to get an example's score.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// Logistic regression: a weight per feature.
    Lr,
    /// Factorization machine: also the dot product of the vectors of every two features.
    Fm,
    /// DeepFM: also a perceptron over each column's vector.
    Deepfm,
}

impl Kind {
    /// Every model.
    pub const ALL: &[Self] = &[Self::Lr, Self::Fm, Self::Deepfm];

    /// `lr`, `fm` or `deepfm`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Lr => "lr",
            Self::Fm => "fm",
            Self::Deepfm => "deepfm",
        }
    }
}

/// A model's arithmetic, with buffers that it reuses from batch to batch.
///
/// A batch is cut into blocks by its size alone. Threads take whole blocks, and the blocks' sums
/// are added in order, so the number of threads changes no bit.
pub(crate) struct Model {
    shape: Shape,
    dense_len: usize,
    blocks: Vec<Block>,
    workers: Workers,
}

impl Model {
    pub(crate) fn new(kind: Kind, dim: usize, slots: usize, workers: Workers) -> Self {
        let dim = if kind == Kind::Lr { 0 } else { dim };
        let mlp = (kind == Kind::Deepfm).then(|| Mlp::new(slots * dim, 1));
        let mut model =
            Self { shape: Shape { dim, mlp }, dense_len: 0, blocks: Vec::new(), workers };
        model.dense_len = model.tensors().iter().map(Tensor::len).sum();
        model
    }

    /// The length of a feature's vector: 0 for LR.
    pub(crate) fn dim(&self) -> usize {
        self.shape.dim
    }

    pub(crate) fn tensors(&self) -> Vec<Tensor> {
        let bias = Tensor { name: "bias".into(), shape: vec![1], bound: 0.0 };
        [bias].into_iter().chain(self.shape.mlp.iter().flat_map(Mlp::tensors)).collect()
    }

    pub(crate) fn initial_dense(&self, seed: u64) -> Vec<f32> {
        let mut random = Random::new(&[seed]);
        let bounds = self.tensors().into_iter().flat_map(|t| std::iter::repeat_n(t.bound, t.len()));
        bounds.map(|bound| random.within(bound)).collect()
    }

    /// Appends each example's score to `scores`.
    pub(crate) fn predict(&mut self, inputs: Inputs, scores: &mut Vec<f32>) {
        let (parts, bytes) = (self.split(inputs), self.work_bytes(inputs));
        let blocks = &mut self.blocks[..parts.len()];
        let work = blocks.iter_mut().zip(parts);
        self.workers.for_bytes(bytes).each(work, |(block, part)| block.forward(&self.shape, part));
        blocks.iter().for_each(|block| scores.extend(&block.scores));
    }

    /// Returns the weighted sum of the examples' losses, and writes the gradients.
    pub(crate) fn differentiate(
        &mut self,
        inputs: Inputs,
        targets: Targets,
        grads: &mut Gradients,
    ) -> f64 {
        let (parts, bytes) = (self.split(inputs), self.work_bytes(inputs));
        let (blocks, len) = (&mut self.blocks[..parts.len()], block_len(targets.labels.len()));
        let own = targets.labels.chunks(len).zip(targets.weights.chunks(len));
        let work = blocks.iter_mut().zip(&parts).zip(own);
        self.workers.for_bytes(bytes).each(work, |((block, &part), (labels, weights))| {
            block.forward(&self.shape, part);
            block.backward(&self.shape, part.dense, Targets { labels, weights, ..targets });
        });
        grads.linear.zeroed(inputs.linear.len());
        grads.vectors.zeroed(inputs.vectors.len());
        grads.dense.zeroed(self.dense_len);
        for (block, part) in blocks.iter().zip(parts) {
            block.add_gradients(&self.shape, part, grads);
        }
        if targets.l2 > 0.0 {
            grads.add_l2(self.shape.dim, inputs, targets);
        }
        blocks.iter().map(|block| block.loss).sum()
    }

    /// The bytes that could be moved in the time of the blocks' work, at about one for each product.
    fn work_bytes(&self, inputs: Inputs) -> usize {
        inputs.rows.len() * self.shape.dim + inputs.examples().len() * self.dense_len
    }

    /// The inputs of each block, for which it makes sure that there are buffers.
    fn split<'a>(&mut self, inputs: Inputs<'a>) -> Vec<Inputs<'a>> {
        let examples = inputs.offsets.len() - 1;
        let len = block_len(examples);
        let part = |first: usize| Inputs {
            offsets: &inputs.offsets[first..=examples.min(first + len)],
            ..inputs
        };
        let parts: Vec<_> = (0..examples).step_by(len).map(part).collect();
        self.blocks.resize_with(self.blocks.len().max(parts.len()), Block::default);
        parts
    }
}

/// Examples in a block: enough to pay for packing the perceptron's weights, and so many that the
/// blocks' copies of the dense gradients stay few.
fn block_len(examples: usize) -> usize {
    examples.div_ceil(32).max(128)
}
