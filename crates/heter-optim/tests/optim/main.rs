//! The rules and their state, through the crate's interface.

mod declarations;
mod formulas;
mod golden;
mod programs;
mod state;

#[path = "../../examples/lion.rs"]
#[allow(dead_code, reason = "the example's `main`")]
mod lion;

use heter_optim::Optimizer;

/// Every built-in rule, and one from outside the crate.
fn every_rule() -> impl Iterator<Item = Optimizer> {
    let built_in = Optimizer::BUILT_IN.iter().map(|name| Optimizer::by_name(name).unwrap());
    built_in.chain([lion::Lion.into()])
}

/// Values of both signs that differ with `seed`.
fn wave(len: usize, seed: usize) -> Vec<f32> {
    (0..len).map(|at| (at as f32 * 1.7 + seed as f32 * 0.9 + 0.3).sin()).collect()
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}
