//! RMSprop.

use super::{POSITIVE, blend};
use crate::{Num, RowView, Rule, Spec};

hyperparameters! {
    /// Scales each element's step by the root of its recent squared gradients, as
    /// `torch.optim.RMSprop`.
    RmsProp {
        lr = 0.01, 0.0..;
        /// Sets how much of the mean squared gradient a step keeps.
        alpha = 0.99, 0.0..1.0;
        /// Sets what is added to the root before dividing by it.
        eps = 1e-8, POSITIVE;
        /// Sets the multiple of a weight that is added to its gradient.
        weight_decay = 0.0, 0.0..;
    }
}

impl Rule for RmsProp {
    fn spec(&self) -> Spec {
        self.declare("rmsprop").per_element("square", 0.0)
    }

    fn update<R: RowView>(&self, row: &mut R) {
        let [lr, alpha, eps, decay] = row.hyper();
        row.each(|w, g, [square]| {
            let g = g + decay * *w;
            *square = blend(*square, g * g, alpha);
            *w = *w - lr * g / (square.sqrt() + eps);
        });
    }
}
