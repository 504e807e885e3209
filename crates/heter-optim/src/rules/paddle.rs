//! The five sparse rules of PaddlePaddle's parameter server, with its defaults and state layout.
//!
//! Each clamps the weights to its bounds after a step. On a CTR table the two Adagrads divide the
//! gradient by the push's show count and the others do not, as on Paddle's CPU server.

use super::{POSITIVE, blend, next_power};
use crate::{Num, RowView, Rule, Spec};

hyperparameters! {
    /// Paddle's `naive`: gradient descent.
    Naive {
        lr = 0.05, 0.0..;
        /// Sets the lowest value of a weight after a step.
        min_bound = -10.0, ..=0.0;
        /// Sets the highest value of a weight after a step.
        max_bound = 10.0, 0.0..;
    }
}

impl Rule for Naive {
    fn spec(&self) -> Spec {
        self.declare("paddle-naive")
    }

    fn update<R: RowView>(&self, row: &mut R) {
        let [lr, low, high] = row.hyper();
        row.each(|w, g, []| *w = (*w - lr * g).clamp(low, high));
    }
}

hyperparameters! {
    /// Paddle's `adagrad`, its default: one accumulator a row, read before the step adds to it.
    Adagrad {
        lr = 0.05, 0.0..;
        /// Sets the sum of squared gradients at which the rate has fallen by a factor of √2.
        initial_g2sum = 3.0, POSITIVE;
        /// Sets the lowest value of a weight after a step.
        min_bound = -10.0, ..=0.0;
        /// Sets the highest value of a weight after a step.
        max_bound = 10.0, 0.0..;
    }
}

impl Rule for Adagrad {
    fn spec(&self) -> Spec {
        self.declare("paddle-adagrad").per_row("g2sum", 0.0).divide_by_show()
    }

    fn update<R: RowView>(&self, row: &mut R) {
        let ([lr, initial, low, high], [g2sum]) = (row.hyper(), row.state());
        let rate = lr * (initial / (initial + g2sum)).sqrt();
        row.set_state([g2sum + row.mean(|_, g, []| g * g)]);
        row.each(|w, g, []| *w = (*w - rate * g).clamp(low, high));
    }
}

hyperparameters! {
    /// Paddle's `std_adagrad`: an accumulator for each element, read before the step adds to it.
    StdAdagrad {
        lr = 0.05, 0.0..;
        /// Sets the sum of squared gradients at which the rate has fallen by a factor of √2.
        initial_g2sum = 3.0, POSITIVE;
        /// Sets the lowest value of a weight after a step.
        min_bound = -10.0, ..=0.0;
        /// Sets the highest value of a weight after a step.
        max_bound = 10.0, 0.0..;
    }
}

impl Rule for StdAdagrad {
    fn spec(&self) -> Spec {
        self.declare("paddle-std-adagrad").per_element("g2sum", 0.0).divide_by_show()
    }

    fn update<R: RowView>(&self, row: &mut R) {
        let [lr, initial, low, high] = row.hyper();
        row.each(|w, g, [g2sum]| {
            let rate = lr * (initial / (initial + *g2sum)).sqrt();
            *w = (*w - rate * g).clamp(low, high);
            *g2sum = *g2sum + g * g;
        });
    }
}

hyperparameters! {
    /// Paddle's `adam`. Unlike [`Adam`](crate::Adam), it adds `eps` before the bias correction.
    Adam {
        lr = 0.001, 0.0..;
        /// Sets how much of the mean gradient a step keeps.
        beta1 = 0.9, 0.0..1.0;
        /// Sets how much of the mean squared gradient a step keeps.
        beta2 = 0.999, 0.0..1.0;
        /// Sets what is added to the root before dividing by it.
        eps = 1e-8, POSITIVE;
        /// Sets the lowest value of a weight after a step.
        min_bound = -10.0, ..=0.0;
        /// Sets the highest value of a weight after a step.
        max_bound = 10.0, 0.0..;
    }
}

impl Rule for Adam {
    fn spec(&self) -> Spec {
        with_powers(self.declare("paddle-adam").per_element("m", 0.0).per_element("v", 0.0))
    }

    fn update<R: RowView>(&self, row: &mut R) {
        let ([lr, beta1, beta2, eps, low, high], [power1, power2]) = (row.hyper(), row.state());
        let rate = corrected(lr, power1, power2);
        row.each(|w, g, [m, v]| {
            (*m, *v) = (blend(*m, g, beta1), blend(*v, g * g, beta2));
            *w = (*w - rate * *m / (v.sqrt() + eps)).clamp(low, high);
        });
        row.set_state([next_power(power1, beta1), next_power(power2, beta2)]);
    }
}

hyperparameters! {
    /// Paddle's `shared_adam`: [`Adam`] that stores only a row's mean of each moment.
    SharedAdam {
        lr = 0.001, 0.0..;
        /// Sets how much of the mean gradient a step keeps.
        beta1 = 0.9, 0.0..1.0;
        /// Sets how much of the mean squared gradient a step keeps.
        beta2 = 0.999, 0.0..1.0;
        /// Sets what is added to the root before dividing by it.
        eps = 1e-8, POSITIVE;
        /// Sets the lowest value of a weight after a step.
        min_bound = -10.0, ..=0.0;
        /// Sets the highest value of a weight after a step.
        max_bound = 10.0, 0.0..;
    }
}

impl Rule for SharedAdam {
    fn spec(&self) -> Spec {
        with_powers(self.declare("paddle-shared-adam").per_row("m", 0.0).per_row("v", 0.0))
    }

    fn update<R: RowView>(&self, row: &mut R) {
        let [lr, beta1, beta2, eps, low, high] = row.hyper();
        let [m, v, power1, power2] = row.state();
        let rate = corrected(lr, power1, power2);
        let (m_of, v_of) = (|g| blend(m, g, beta1), |g: R::Num| blend(v, g * g, beta2));
        row.each(|w, g, []| *w = (*w - rate * m_of(g) / (v_of(g).sqrt() + eps)).clamp(low, high));
        let (m, v) = (row.mean(|_, g, []| m_of(g)), row.mean(|_, g, []| v_of(g)));
        row.set_state([m, v, next_power(power1, beta1), next_power(power2, beta2)]);
    }
}

/// Paddle stores the powers that the next step will use, so they start at beta.
fn with_powers(spec: Spec) -> Spec {
    spec.per_row("beta1_power", "beta1").per_row("beta2_power", "beta2")
}

/// The learning rate with both bias corrections.
#[inline(always)]
fn corrected<N: Num>(lr: N, power1: N, power2: N) -> N {
    lr * (N::from(1.0) - power2).sqrt() / (N::from(1.0) - power1)
}
