//! DeepFM's perceptron: 128 and 64 rectified units, then one output.

use heter_table::internal::Floats;

use super::matrix::Matrix;

const WIDTHS: [usize; 3] = [128, 64, 1];

/// One named piece of the dense vector. The pieces follow each other without gaps.
pub(crate) struct Tensor {
    pub(crate) name: String,
    pub(crate) shape: Vec<usize>,
    /// Its first values are uniform within this bound.
    pub(super) bound: f32,
}

impl Tensor {
    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }
}

/// Where the perceptron's parameters lie in the dense vector.
pub(super) struct Mlp {
    layers: [Layer; WIDTHS.len()],
}

/// Weights of shape (inputs, outputs) from `start` on, then the biases.
#[derive(Clone, Copy)]
struct Layer {
    inputs: usize,
    outputs: usize,
    start: usize,
}

impl Layer {
    fn weights(self, dense: &[f32]) -> Matrix<'_> {
        Matrix::new(&dense[self.start..self.biases().start], self.inputs, self.outputs)
    }

    fn biases(self) -> std::ops::Range<usize> {
        let start = self.start + self.inputs * self.outputs;
        start..start + self.outputs
    }
}

/// The input and each layer's output for a block of examples. Going backward, each in turn is
/// replaced by its gradient.
#[derive(Default)]
pub(super) struct Activations {
    examples: usize,
    levels: [Floats; WIDTHS.len() + 1],
    spare: Floats,
}

impl Mlp {
    /// A perceptron whose parameters begin at `start`.
    pub(super) fn new(mut inputs: usize, mut start: usize) -> Self {
        let layers = WIDTHS.map(|outputs| {
            let layer = Layer { inputs, outputs, start };
            (inputs, start) = (outputs, layer.biases().end);
            layer
        });
        Self { layers }
    }

    pub(super) fn tensors(&self) -> impl Iterator<Item = Tensor> {
        self.layers.iter().enumerate().flat_map(|(at, layer)| {
            let bound = (layer.inputs as f32).sqrt().recip();
            [("weight", vec![layer.inputs, layer.outputs]), ("bias", vec![layer.outputs])]
                .map(|(part, shape)| Tensor { name: format!("mlp.{at}.{part}"), shape, bound })
        })
    }

    pub(super) fn inputs(&self) -> usize {
        self.layers[0].inputs
    }

    /// Starts a block, and returns its input for the caller to add to.
    pub(super) fn input<'a>(&self, block: &'a mut Activations, examples: usize) -> &'a mut [f32] {
        block.examples = examples;
        block.levels[0].zeroed(examples * self.inputs())
    }

    /// One output per example.
    pub(super) fn forward<'a>(&self, dense: &[f32], block: &'a mut Activations) -> &'a [f32] {
        for (at, layer) in self.layers.iter().enumerate() {
            let (lower, upper) = block.levels.split_at_mut(at + 1);
            let output = upper[0].open(block.examples * layer.outputs);
            Matrix::new(&lower[at], block.examples, layer.inputs)
                .times(layer.weights(dense), output);
            let floor = if at + 1 < WIDTHS.len() { 0.0 } else { f32::NEG_INFINITY };
            for units in output.chunks_exact_mut(layer.outputs) {
                for (unit, bias) in units.iter_mut().zip(&dense[layer.biases()]) {
                    // Unlike `max`, this lets a NaN through to be reported.
                    *unit = if *unit + bias < floor { floor } else { *unit + bias };
                }
            }
        }
        &block.levels[WIDTHS.len()]
    }

    /// From the gradient of each output, writes those of the parameters and finds the input's.
    pub(super) fn backward(
        &self,
        dense: &[f32],
        block: &mut Activations,
        output_grads: &[f32],
        dense_grads: &mut [f32],
    ) {
        block.levels[WIDTHS.len()].copy_from_slice(output_grads);
        for (at, layer) in self.layers.iter().enumerate().rev() {
            let (lower, upper) = block.levels.split_at_mut(at + 1);
            let (input, grads) = (&mut lower[at], &upper[0]);
            let bias_grads = &mut dense_grads[layer.biases()];
            bias_grads.fill(0.0);
            for units in grads.chunks_exact(layer.outputs) {
                bias_grads.iter_mut().zip(units).for_each(|(sum, grad)| *sum += grad);
            }
            let grads = Matrix::new(grads, block.examples, layer.outputs);
            let inputs = Matrix::new(input, block.examples, layer.inputs).transposed();
            inputs.times(grads, &mut dense_grads[layer.start..layer.biases().start]);
            let weights = layer.weights(dense).transposed();
            if at == 0 {
                grads.times(weights, input);
            } else {
                grads.times(weights, block.spare.open(input.len()));
                for (unit, &grad) in input.iter_mut().zip(&*block.spare) {
                    *unit = if *unit > 0.0 { grad } else { 0.0 };
                }
            }
        }
    }

    /// The gradient of one example's input, after [`Self::backward`].
    pub(super) fn input_gradient<'a>(&self, block: &'a Activations, example: usize) -> &'a [f32] {
        &block.levels[0][example * self.inputs()..][..self.inputs()]
    }
}
