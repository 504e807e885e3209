//! Follow the regularised leader.

use super::POSITIVE;
use crate::{Num, RowView, Rule, Spec};

hyperparameters! {
    /// FTRL-proximal, as TensorFlow's `Ftrl` with a learning-rate power of −0.5. With `l1` it
    /// drives weights to exactly zero.
    Ftrl {
        lr = 0.05, POSITIVE;
        /// Sets the strength of the L1 penalty.
        l1 = 0.0, 0.0..;
        /// Sets the strength of the L2 penalty.
        l2 = 0.0, 0.0..;
        /// Sets what is added to the root of the accumulator, to damp a row's first steps.
        beta = 0.0, 0.0..;
        /// Sets the sum of squared gradients that a new row starts with.
        initial_accumulator = 0.1, 0.0..;
    }
}

impl Rule for Ftrl {
    fn spec(&self) -> Spec {
        let spec = self.declare("ftrl");
        spec.per_element("accumulator", "initial_accumulator").per_element("linear", 0.0)
    }

    fn update<R: RowView>(&self, row: &mut R) {
        let [lr, l1, l2, beta, _] = row.hyper();
        let per_lr = R::Num::from(1.0) / lr;
        row.each(|w, g, [accumulator, linear]| {
            let old_root = accumulator.sqrt();
            *accumulator = *accumulator + g * g;
            let root = accumulator.sqrt();
            *linear = *linear + g - (root - old_root) * per_lr * *w;
            let curvature = (root + beta) * per_lr + l2 * 2.0;
            // An element without curvature has seen no gradient, and would become 0 / 0.
            let solution = (linear.clamp(-l1, l1) - *linear) / curvature;
            *w = curvature.greater_than(0.0).select(solution, *w);
        });
    }
}
