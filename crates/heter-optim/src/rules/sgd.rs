//! Stochastic gradient descent.

use crate::{RowView, Rule, Spec};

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
