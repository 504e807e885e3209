//! Names, ranges and malformed rules: each mistake is an error that says what is wrong.

use std::cell::Cell;

use heter_optim::internal::cuda_source;
use heter_optim::{Adam, Error, Optimizer, RowView, Rule, Sgd, Spec, State};

use crate::every_rule;

fn message<T: std::fmt::Debug>(result: Result<T, Error>) -> String {
    result.unwrap_err().to_string()
}

#[test]
fn every_built_in_rule_is_valid_and_has_the_name_that_finds_it() {
    assert_eq!(Optimizer::BUILT_IN.len(), 13);
    for &name in Optimizer::BUILT_IN {
        let optimizer = Optimizer::by_name(name).unwrap();
        optimizer.validate().unwrap();
        assert_eq!(optimizer.name(), name);
    }
}

#[test]
fn a_misspelt_name_is_answered_with_the_right_ones() {
    let unknown = message(Optimizer::by_name("adan"));
    assert!(unknown.contains("'adan'") && unknown.contains("adam, adamw"), "{unknown}");
    assert_eq!(
        message(Optimizer::from(Sgd::new(0.1)).with("learning_rate", 0.1)),
        "optimizer 'sgd' has no hyperparameter 'learning_rate' (it has: lr, weight_decay)"
    );
}

#[test]
fn a_value_out_of_range_is_refused_and_changes_nothing() {
    let mut adam = Optimizer::from(Adam::new(0.5));
    let before = format!("{adam:?}");
    for (name, value, expected) in [
        ("lr", -1.0, "lr is -1, but must be in [0, inf)"),
        ("lr", f32::NAN, "lr is NaN, but must be in [0, inf)"),
        ("lr", f32::INFINITY, "lr is inf, but must be in [0, inf)"),
        ("beta2", 1.0, "beta2 is 1, but must be in [0, 1)"),
        ("eps", 0.0, "eps is 0, but must be in (0, inf)"),
        ("eps", 1e-45, "eps is 0, but must be in (0, inf)"),
    ] {
        assert_eq!(message(adam.set(name, value)), format!("optimizer 'adam': {expected}"));
    }
    assert_eq!(format!("{adam:?}"), before);
    let from_builder = State::new(Adam::new(0.1).beta1(1.5), 4).err().unwrap();
    assert!(from_builder.to_string().contains("beta1 is 1.5"), "{from_builder}");
}

#[test]
fn a_clone_has_its_own_hyperparameters() {
    let first = Optimizer::from(Sgd::new(0.5));
    let second = first.clone().with("lr", 0.25).unwrap();
    assert_eq!(first.hyperparameter("lr").unwrap(), 0.5);
    assert_eq!(format!("{second:?}"), "sgd { lr: 0.25, weight_decay: 0.0 }");
}

#[test]
fn slices_of_the_wrong_size_are_refused() {
    let adam = Optimizer::from(Adam::new(0.1));
    let mut weights = [1.0; 3];
    let mut step =
        |grads: &[f32], state: &mut [Vec<f32>]| message(adam.step(&mut weights, grads, state));
    assert!(step(&[1.0; 2], &mut adam.initial_state(3)).starts_with("gradients: found 2"));
    assert!(step(&[1.0; 3], &mut adam.initial_state(4)).starts_with("state.m: found 4"));
    assert!(step(&[1.0; 3], &mut []).ends_with("found 0 values, expected 4"));
    assert_eq!(weights, [1.0; 3]);
}

#[test]
fn an_empty_row_is_left_alone() {
    for optimizer in every_rule() {
        let mut state = optimizer.initial_state(0);
        optimizer.step(&mut [], &[], &mut state).unwrap();
        assert_eq!(state, optimizer.initial_state(0));
    }
}

enum Mistake {
    Spec(Spec),
    Hyper,
    State,
    SetState,
    Each,
    Sum,
    NestedSum,
    EscapedElement,
}

impl Rule for Mistake {
    fn spec(&self) -> Spec {
        match self {
            Self::Spec(spec) => spec.clone(),
            _ => Spec::new("mistake").per_row("a", 0.0),
        }
    }

    fn update<R: RowView>(&self, row: &mut R) {
        let zero = R::Num::from(0.0);
        match self {
            Self::Spec(_) => {}
            Self::Hyper => row.set_state(row.hyper::<1>()),
            Self::State => row.set_state([row.state::<2>()[1]]),
            Self::SetState => row.set_state([]),
            Self::Each => row.each(|w, _, [m]| *w = *m),
            Self::Sum => row.set_state([row.mean(|_, _, [m, v]| m + v)]),
            Self::NestedSum => row.set_state([row.sum(|_, g, []| g * row.sum(|w, _, []| w))]),
            Self::EscapedElement => {
                let total = Cell::new(zero);
                row.each(|_, g, []| total.set(total.get() + g));
                row.set_state([total.get()]);
            }
        }
    }
}

#[test]
fn a_malformed_rule_is_an_error_before_any_step() {
    let spec = || Spec::new("mistake").hyperparameter("lr", 0.1, ..);
    for (mistake, expected) in [
        (Mistake::Hyper, "`hyper` has 1 hyperparameters, but the spec declares 0"),
        (Mistake::State, "`state` has 2 pieces of per-row state, but the spec declares 1"),
        (Mistake::SetState, "`set_state` has 0 pieces"),
        (Mistake::Each, "`each` has 1 pieces of per-element state, but the spec declares 0"),
        (Mistake::Sum, "`sum` has 2 pieces"),
        (Mistake::NestedSum, "inside a closure"),
        (Mistake::EscapedElement, "outside the closure"),
        (Mistake::Spec(Spec::new("")), "the name '' must be"),
        (Mistake::Spec(spec().per_row("a.b", 0.0)), "the name 'a.b' must be"),
        (Mistake::Spec(spec().hyperparameter("lr", 0.1, ..)), "'lr' is declared twice"),
        (Mistake::Spec(spec().per_row("m", 0.0).per_element("m", 0.0)), "'m' is declared twice"),
        (Mistake::Spec(spec().per_row("m", "beta")), "'beta', which is not declared"),
        (Mistake::Spec(spec().per_row("m", f32::NAN)), "'m' starts at NaN"),
    ] {
        let optimizer = Optimizer::from(mistake);
        let reason = message(optimizer.validate());
        assert!(reason.contains(expected), "{reason}");
        let mut state = optimizer.initial_state(1);
        assert_eq!(message(optimizer.step(&mut [0.0], &[1.0], &mut state)), reason);
        assert_eq!(message(cuda_source(&optimizer)), reason);
        assert!(State::new(optimizer, 1).is_err());
    }
}

#[test]
fn kernel_source_differs_by_rule_and_not_by_hyperparameter() {
    let mut sources = std::collections::BTreeSet::new();
    for optimizer in every_rule() {
        let source = cuda_source(&optimizer).unwrap();
        assert_eq!(cuda_source(&optimizer.with("lr", 0.77).unwrap()).unwrap(), source);
        assert!(sources.insert(source));
    }
}
