//! Adam and AdamW. A step touches only the rows pushed, so each row keeps its own powers of beta.

use super::{POSITIVE, blend, next_power};
use crate::{Num, RowView, Rule, Spec};

hyperparameters! {
    /// Adam, as `torch.optim.Adam` with each row a parameter of its own.
    Adam {
        lr = 0.001, 0.0..;
        /// Sets how much of the mean gradient a step keeps.
        beta1 = 0.9, 0.0..1.0;
        /// Sets how much of the mean squared gradient a step keeps.
        beta2 = 0.999, 0.0..1.0;
        /// Sets what is added to the root before dividing by it.
        eps = 1e-8, POSITIVE;
        /// Sets the multiple of a weight that is added to its gradient.
        weight_decay = 0.0, 0.0..;
    }
}

impl Rule for Adam {
    fn spec(&self) -> Spec {
        with_moments(self.declare("adam"))
    }

    fn update<R: RowView>(&self, row: &mut R) {
        let [_, _, _, _, decay] = row.hyper();
        step(row, |w, g| (w, g + decay * w));
    }
}

hyperparameters! {
    /// Adam with decoupled weight decay, as `torch.optim.AdamW` with each row a parameter of its
    /// own. A row decays only in the steps that push it.
    AdamW {
        lr = 0.001, 0.0..;
        /// Sets how much of the mean gradient a step keeps.
        beta1 = 0.9, 0.0..1.0;
        /// Sets how much of the mean squared gradient a step keeps.
        beta2 = 0.999, 0.0..1.0;
        /// Sets what is added to the root before dividing by it.
        eps = 1e-8, POSITIVE;
        /// Sets the share of a weight that a step removes, per unit of learning rate.
        weight_decay = 0.01, 0.0..;
    }
}

impl Rule for AdamW {
    fn spec(&self) -> Spec {
        with_moments(self.declare("adamw"))
    }

    fn update<R: RowView>(&self, row: &mut R) {
        let [lr, _, _, _, decay] = row.hyper();
        let kept = R::Num::from(1.0) - lr * decay;
        step(row, |w, g| (w * kept, g));
    }
}

fn with_moments(spec: Spec) -> Spec {
    let spec = spec.per_element("m", 0.0).per_element("v", 0.0);
    spec.per_row("beta1_power", 1.0).per_row("beta2_power", 1.0)
}

/// One Adam step on the weight and gradient that `decay` returns.
#[inline(always)]
fn step<R: RowView>(row: &mut R, decay: impl Fn(R::Num, R::Num) -> (R::Num, R::Num)) {
    let ([lr, beta1, beta2, eps, _], [power1, power2]) = (row.hyper(), row.state());
    let (power1, power2) = (next_power(power1, beta1), next_power(power2, beta2));
    // Folding the second bias correction into the rate and eps saves a division per element.
    let one = R::Num::from(1.0);
    let correction = (one - power2).sqrt();
    let (rate, eps) = (lr * correction / (one - power1), eps * correction);
    row.each(|w, g, [m, v]| {
        let (decayed, g) = decay(*w, g);
        *m = blend(*m, g, beta1);
        *v = blend(*v, g * g, beta2);
        *w = decayed - rate * *m / (v.sqrt() + eps);
    });
    row.set_state([power1, power2]);
}
