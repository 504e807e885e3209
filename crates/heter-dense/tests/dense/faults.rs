use heter_comm::Group;
use heter_dense::{Error, Strategy, Unit};

use crate::model::{builder, on, step, weights};

#[test]
fn a_bad_gradient_on_one_rank_refuses_the_step_on_all() {
    for &strategy in Strategy::ALL {
        on(2, 2, |world| {
            let build = || builder("adam", strategy, world.clone()).build().unwrap();
            let (mut dense, mut spared, me) = (build(), build(), world.position());
            // The last pair is fine on each rank, and too large only as a sum.
            for bad in [[f32::NAN, 0.0], [0.0, f32::INFINITY], [6e14, 6e14]] {
                let mut gradients = [1.0; 341];
                gradients[335] = [bad[0], 0.0, 0.0, bad[1]][me];
                dense.add_gradients(Unit(0), &gradients).unwrap();
                let error = dense.step().unwrap_err();
                assert!(
                    matches!(error, Error::BadGradient { parameter, .. } if parameter == "a.bias")
                );
            }
            step(&mut dense, 0, me..=me);
            step(&mut spared, 0, me..=me);
            assert_eq!(weights(&mut dense), weights(&mut spared));
        });
    }
}

#[test]
fn ranks_that_disagree_get_an_error() {
    on(1, 3, |world| {
        let odd = world.position() == 1;
        let strategy = if odd { Strategy::Full } else { Strategy::GradOp };
        let error = builder("sgd", strategy, world.clone()).build().unwrap_err().to_string();
        assert!(error.contains("rank 1 has `full`"), "{error}");

        let mut dense = builder("sgd", Strategy::Full, world).build().unwrap();
        assert!(dense.set_hyperparameter("lr", if odd { 0.1 } else { 0.2 }).is_err());
        let error = dense.gather(Unit(odd.into())).unwrap_err().to_string();
        assert!(error.contains("rank 1 called the dense gather of unit 1"), "{error}");
    });
}

#[test]
fn a_wrong_length_on_one_rank_fails_the_others_at_once() {
    on(1, 2, |world| {
        let len = 341 - world.position();
        let mut dense = builder("sgd", Strategy::NoShard, world).build().unwrap();
        let outcome = dense.add_gradients(Unit(0), &vec![0.0; len]).and_then(|()| dense.step());
        assert!(outcome.unwrap_err().to_string().contains("341 values, not 340"));
    });
}

#[test]
fn bad_configurations_are_errors() {
    let base = || builder("sgd", Strategy::Full, Group::alone());
    let cases = [
        (base().parameter("a.bias", &[1], &[0.0]), "two parameters"),
        (base().parameter("c", &[2, 2], &[0.0]), "do not fill"),
        (base().parameter("c", &[usize::MAX, 2], &[0.0]), "do not fill"),
        (base().parameter("c", &[2], &[0.0, f32::NAN]), "'c' has a non-finite value"),
        (base().parameter("optimizer.gate", &[1], &[0.0]), "takes it for optimizer state"),
    ];
    for (builder, expected) in cases {
        assert!(builder.build().unwrap_err().to_string().contains(expected));
    }
    assert!(base().build().unwrap().gather(Unit(3)).is_err());
    on(2, 2, |world| assert!(builder("sgd", Strategy::Hybrid, world.inter()).build().is_err()));
}
