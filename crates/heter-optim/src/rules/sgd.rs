//! Stochastic gradient descent, without momentum and with it.

use crate::{Num, RowView, Rule, Spec};

hyperparameters! {
    /// Gradient descent without state, as `torch.optim.SGD`.
    Sgd {
        lr = 0.01, 0.0..;
        /// Sets the multiple of a weight that is added to its gradient.
        weight_decay = 0.0, 0.0..;
    }
}

impl Rule for Sgd {
    fn spec(&self) -> Spec {
        self.declare("sgd")
    }

    fn update<R: RowView>(&self, row: &mut R) {
        let [lr, decay] = row.hyper();
        row.each(|w, g, []| *w = *w - lr * (g + decay * *w));
    }
}

hyperparameters! {
    /// Gradient descent along a decaying sum of gradients, as `torch.optim.SGD` with momentum. A
    /// row moves, and its sum decays, only in the steps that push it.
    Momentum {
        lr = 0.01, 0.0..;
        /// Sets how much of the velocity a step keeps.
        momentum = 0.9, 0.0..1.0;
        /// Makes it Nesterov's method, at any value above 0.
        nesterov = 0.0, 0.0..=1.0;
        /// Sets the multiple of a weight that is added to its gradient.
        weight_decay = 0.0, 0.0..;
    }
}

impl Rule for Momentum {
    fn spec(&self) -> Spec {
        self.declare("momentum").per_element("velocity", 0.0)
    }

    fn update<R: RowView>(&self, row: &mut R) {
        let [lr, momentum, nesterov, decay] = row.hyper();
        row.each(|w, g, [velocity]| {
            let g = g + decay * *w;
            *velocity = momentum * *velocity + g;
            *w = *w - lr * nesterov.greater_than(0.0).select(g + momentum * *velocity, *velocity);
        });
    }
}
