//! Each rule against the library whose rule it follows. `golden/generate.py` wrote the values.

use std::collections::BTreeMap;

use heter_optim::Optimizer;
use serde::Deserialize;

#[derive(Deserialize)]
struct Golden {
    rule: String,
    origin: String,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    hyperparameters: BTreeMap<String, f32>,
    initial: Vec<f32>,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    grad: Vec<f32>,
    weights: Vec<f32>,
}

fn check(json: &str) {
    let Golden { rule, origin, cases } = serde_json::from_str(json).unwrap();
    assert!(cases.len() >= 4 && cases.iter().all(|case| case.steps.len() >= 6));
    for case in cases {
        let mut optimizer = Optimizer::by_name(&rule).unwrap();
        for (name, &value) in &case.hyperparameters {
            optimizer.set(name, value).unwrap();
        }
        let mut state = optimizer.initial_state(case.initial.len());
        let mut weights = case.initial;
        for (number, step) in case.steps.iter().enumerate() {
            optimizer.step(&mut weights, &step.grad, &mut state).unwrap();
            for (ours, theirs) in weights.iter().zip(&step.weights) {
                assert!(
                    (ours - theirs).abs() <= 1e-6 * (1.0 + theirs.abs()),
                    "{optimizer:?}, step {number}: {ours}, but {theirs} in {origin}"
                );
            }
        }
    }
}

#[test]
fn sgd_matches_pytorch() {
    check(include_str!("../golden/sgd.json"));
}

#[test]
fn momentum_matches_pytorch() {
    check(include_str!("../golden/momentum.json"));
}

#[test]
fn rmsprop_matches_pytorch() {
    check(include_str!("../golden/rmsprop.json"));
}

#[test]
fn adagrad_matches_pytorch() {
    check(include_str!("../golden/adagrad.json"));
}

#[test]
fn adam_matches_pytorch() {
    check(include_str!("../golden/adam.json"));
}

#[test]
fn adamw_matches_pytorch() {
    check(include_str!("../golden/adamw.json"));
}

#[test]
fn rowwise_adagrad_matches_fbgemm() {
    check(include_str!("../golden/rowwise-adagrad.json"));
}

#[test]
fn ftrl_matches_tensorflow() {
    check(include_str!("../golden/ftrl.json"));
}
