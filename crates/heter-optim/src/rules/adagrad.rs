//! Adagrad, with an accumulator for each element or for each row.

use super::POSITIVE;
use crate::{Num, RowView, Rule, Spec};

hyperparameters! {
    /// Scales each element's step by the root of its summed squared gradients, as
    /// `torch.optim.Adagrad`.
    Adagrad {
        lr = 0.01, 0.0..;
        /// Sets what is added to the root before dividing by it.
        eps = 1e-10, POSITIVE;
        /// Sets the sum that a new row starts with.
        initial_accumulator = 0.0, 0.0..;
        /// Sets the multiple of a weight that is added to its gradient.
        weight_decay = 0.0, 0.0..;
    }
}

impl Rule for Adagrad {
    fn spec(&self) -> Spec {
        self.declare("adagrad").per_element("sum", "initial_accumulator")
    }

    fn update<R: RowView>(&self, row: &mut R) {
        let [lr, eps, _, decay] = row.hyper();
        row.each(|w, g, [sum]| {
            let g = g + decay * *w;
            *sum = *sum + g * g;
            *w = *w - lr * g / (sum.sqrt() + eps);
        });
    }
}

hyperparameters! {
    /// Adagrad on the mean squared gradient of a row, as FBGEMM's exact row-wise Adagrad. Its
    /// state is four bytes a row.
    RowwiseAdagrad {
        lr = 0.01, 0.0..;
        /// Sets what is added to the root before dividing by it.
        eps = 1e-8, POSITIVE;
        /// Sets the sum that a new row starts with.
        initial_accumulator = 0.0, 0.0..;
        /// Sets the multiple of a weight that is added to its gradient.
        weight_decay = 0.0, 0.0..;
    }
}

impl Rule for RowwiseAdagrad {
    fn spec(&self) -> Spec {
        self.declare("rowwise-adagrad").per_row("sum", "initial_accumulator")
    }

    fn update<R: RowView>(&self, row: &mut R) {
        let ([lr, eps, _, decay], [sum]) = (row.hyper(), row.state());
        let squares = row.mean(|w, g, []| {
            let g = g + decay * w;
            g * g
        });
        let sum = sum + squares;
        let rate = lr / (sum.sqrt() + eps);
        row.each(|w, g, []| *w = *w - rate * (g + decay * *w));
        row.set_state([sum]);
    }
}
