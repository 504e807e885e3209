//! Adds an optimizer from outside the crate: Lion, which steps by the sign of its momentum.

use heter_optim::{Error, Num, Optimizer, RowView, Rule, Spec};

pub(crate) struct Lion;

impl Rule for Lion {
    fn spec(&self) -> Spec {
        Spec::new("lion")
            .hyperparameter("lr", 0.01, 0.0..)
            .hyperparameter("beta1", 0.9, 0.0..1.0)
            .hyperparameter("beta2", 0.99, 0.0..1.0)
            .hyperparameter("weight_decay", 0.0, 0.0..)
            .per_element("m", 0.0)
    }

    fn update<R: RowView>(&self, row: &mut R) {
        let [lr, beta1, beta2, decay] = row.hyper();
        row.each(|w, g, [m]| {
            let direction = (g + beta1 * (*m - g)).sign();
            *w = *w - lr * (direction + decay * *w);
            *m = g + beta2 * (*m - g);
        });
    }
}

fn main() -> Result<(), Error> {
    let (lion, target) = (Optimizer::from(Lion), [0.5, -1.0, 2.0]);
    let (mut weights, mut state) = ([0.0; 3], lion.initial_state(3));
    for _ in 0..1000 {
        let grads = [0, 1, 2].map(|at| weights[at] - target[at]);
        lion.step(&mut weights, &grads, &mut state)?;
    }
    println!("{lion:?} moved from zero to {weights:.1?}, aiming at {target:?}");
    Ok(())
}
