//! LR, FM and DeepFM as functions of a batch's rows and one flat vector of dense parameters.

mod block;
mod matrix;
mod mlp;
#[cfg(test)]
mod tests;
mod vectors;

use heter_table::internal::{Floats, Workers};
use serde::{Deserialize, Serialize};

use self::block::Block;
use self::mlp::Mlp;
use crate::random::Random;

/// What a model adds up to get an example's logit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    /// Logistic regression: a weight per feature
    Lr,
    /// Factorization machine: also the dot product of the vectors of every two features
    Fm,
    /// DeepFM: also a perceptron over each column's vector
    Deepfm,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Lr => "lr",
            Self::Fm => "fm",
            Self::Deepfm => "deepfm",
        }
    }
}

/// One named piece of the dense vector. The pieces follow each other without gaps.
pub(crate) struct Tensor {
    pub(crate) name: String,
    pub(crate) shape: Vec<usize>,
    /// Its first values are uniform within this bound.
    bound: f32,
}

impl Tensor {
    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }
}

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

/// The gradients of a batch's loss, laid out like the [`Inputs`].
#[derive(Default)]
pub(crate) struct Gradients {
    pub(crate) linear: Floats,
    pub(crate) vectors: Floats,
    pub(crate) dense: Floats,
}

/// A model's structure, apart from its parameters.
struct Shape {
    dim: usize,
    mlp: Option<Mlp>,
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

    /// Appends each example's logit to `logits`.
    pub(crate) fn predict(&mut self, inputs: Inputs, logits: &mut Vec<f32>) {
        let (parts, bytes) = (self.split(inputs), self.work_bytes(inputs));
        let blocks = &mut self.blocks[..parts.len()];
        let work = blocks.iter_mut().zip(parts);
        self.workers.for_bytes(bytes).each(work, |(block, part)| block.forward(&self.shape, part));
        blocks.iter().for_each(|block| logits.extend(&block.logits));
    }

    /// Returns the sum of the examples' log losses, and writes the gradients of `scale` times it.
    pub(crate) fn differentiate(
        &mut self,
        inputs: Inputs,
        labels: &[f32],
        scale: f32,
        grads: &mut Gradients,
    ) -> f64 {
        let (parts, bytes) = (self.split(inputs), self.work_bytes(inputs));
        let blocks = &mut self.blocks[..parts.len()];
        let work = blocks.iter_mut().zip(&parts).zip(labels.chunks(block_len(labels.len())));
        self.workers.for_bytes(bytes).each(work, |((block, &part), labels)| {
            block.forward(&self.shape, part);
            block.backward(&self.shape, part.dense, labels, scale);
        });
        grads.linear.zeroed(inputs.linear.len());
        grads.vectors.zeroed(inputs.vectors.len());
        grads.dense.zeroed(self.dense_len);
        for (block, part) in blocks.iter().zip(parts) {
            block.add_gradients(&self.shape, part, grads);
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
