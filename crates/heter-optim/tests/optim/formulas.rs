//! Properties of the rules' arithmetic.

use heter_optim::{Adam, Ftrl, Optimizer, RowView, Rule, Spec, paddle};
use heter_table::MAX_GRADIENT;

use crate::{bits, every_rule, wave};

/// The weights and state after a step with each of `grads`.
fn train(optimizer: &Optimizer, first: &[f32], grads: &[Vec<f32>]) -> (Vec<f32>, Vec<Vec<f32>>) {
    let (mut weights, mut state) = (first.to_vec(), optimizer.initial_state(first.len()));
    for grad in grads {
        optimizer.step(&mut weights, grad, &mut state).unwrap();
    }
    (weights, state)
}

#[test]
fn every_hyperparameter_of_every_rule_takes_effect() {
    let grads: Vec<_> = (1..6).map(|step| wave(12, step)).collect();
    for optimizer in every_rule() {
        let usual = train(&optimizer, &wave(12, 0), &grads).0;
        for (name, _) in optimizer.hyperparameters() {
            let value = if name == "min_bound" { -0.3 } else { 0.3 };
            let changed = optimizer.clone().with(name, value).unwrap();
            assert_ne!(train(&changed, &wave(12, 0), &grads).0, usual, "{changed:?}");
        }
    }
}

#[test]
fn no_gradient_that_a_push_accepts_makes_a_value_that_is_not_finite() {
    let bare_ftrl = Ftrl::new(0.1).initial_accumulator(0.0).into();
    for optimizer in every_rule().chain([bare_ftrl]) {
        for size in [0.0, 1e-42, 1e-25, MAX_GRADIENT, -MAX_GRADIENT] {
            let grads = [vec![size; 1024], vec![size; 1024], vec![0.0; 1024]];
            let (weights, state) = train(&optimizer, &wave(1024, 0), &grads);
            let mut values = weights.into_iter().chain(state.concat());
            assert!(values.all(f32::is_finite), "{optimizer:?} with gradients of {size:e}");
        }
    }
}

#[test]
fn the_powers_of_beta_reach_zero_instead_of_sticking_at_a_subnormal() {
    let rules: [Optimizer; 3] = [
        Adam::default().into(),
        paddle::Adam::default().into(),
        paddle::SharedAdam::default().into(),
    ];
    for optimizer in rules {
        let (_, state) = train(&optimizer, &[0.0], &vec![vec![1.0]; 1000]);
        assert_eq!(state[2], [0.0], "{optimizer:?}");
        assert!((state[3][0] - 0.999_f32.powi(1000)).abs() < 1e-3, "{optimizer:?}");
    }
}

#[test]
fn ftrl_with_l1_gives_exact_zeros() {
    let ftrl = Ftrl::new(0.1).l1(1.0).into();
    let (weights, _) = train(&ftrl, &[0.0; 2], &[vec![0.9, 1.1]]);
    assert!(weights[0] == 0.0 && weights[1] < 0.0, "{weights:?}");
}

#[test]
fn paddles_adagrad_uses_the_accumulator_from_before_the_step() {
    let (weights, state) = train(&paddle::Adagrad::default().into(), &[0.0], &[vec![-0.625]]);
    assert_eq!((weights[0], state[0][0]), (0.03125, 0.390625));
}

#[test]
fn only_paddles_adagrads_divide_by_show() {
    let dividing: Vec<_> = every_rule().filter(Optimizer::divides_by_show).collect();
    let names: Vec<_> = dividing.iter().map(Optimizer::name).collect();
    assert_eq!(names, ["paddle-adagrad", "paddle-std-adagrad"]);
}

#[test]
fn a_sum_has_eight_lanes_and_one_tree() {
    struct Total;

    impl Rule for Total {
        fn spec(&self) -> Spec {
            Spec::new("total").per_row("total", 0.0)
        }

        fn update<R: RowView>(&self, row: &mut R) {
            row.set_state([row.sum(|_, g, []| g)]);
        }
    }

    for dim in 1..70 {
        let scaled = wave(dim, dim).into_iter().zip([1.0, 1e4, 1e-3].into_iter().cycle());
        let grads: Vec<f32> = scaled.map(|(value, scale)| value * scale).collect();
        let l = |lane: usize| grads.iter().skip(lane).step_by(8).fold(0.0, |sum, g| sum + g);
        let expected = ((l(0) + l(4)) + (l(2) + l(6))) + ((l(1) + l(5)) + (l(3) + l(7)));
        let (_, state) = train(&Total.into(), &grads, std::slice::from_ref(&grads));
        assert_eq!(bits(&state[0]), bits(&[expected]), "dim {dim}");
    }
}
