use heter_comm::Group;
use heter_dense::{Dense, Strategy, Unit};
use heter_optim::{Adam, Optimizer};

use crate::model::{builder, on, step, values, weights};

#[test]
fn every_strategy_and_rule_equals_one_rank_on_the_summed_gradients() {
    for optimizer in Optimizer::BUILT_IN {
        for (nodes, devices) in [(1, 2), (3, 1), (2, 4)] {
            let ranks = nodes * devices;
            let mut alone = builder(optimizer, Strategy::NoShard, Group::alone()).build().unwrap();
            let before = weights(&mut alone);
            (0..3).for_each(|at| step(&mut alone, at, 0..2 * ranks));
            let expected = weights(&mut alone);
            assert_ne!(expected, before);
            on(nodes, devices, |world| {
                for &strategy in Strategy::ALL {
                    let mut dense = builder(optimizer, strategy, world.clone()).build().unwrap();
                    let callers = [world.position(), ranks + world.position()];
                    (0..3).for_each(|at| step(&mut dense, at, callers.into_iter()));
                    assert_eq!(weights(&mut dense), expected, "{optimizer}, {strategy}, {world:?}");
                }
            });
        }
    }
}

#[test]
fn one_rank_equals_the_rule_on_a_plain_vector() {
    let mut optimizer = Optimizer::from(Adam::new(0.1));
    let (mut expected, mut state) = (values(150, 0), optimizer.initial_state(150));
    let mut dense =
        Dense::builder(Adam::new(0.1)).parameter("w", &[150], &expected).build().unwrap();
    for lr in [0.1, 0.5, 0.01] {
        optimizer.set("lr", lr).unwrap();
        dense.set_hyperparameter("lr", lr).unwrap();
        optimizer.step(&mut expected, &values(150, 3), &mut state).unwrap();
        dense.add_gradients(Unit(0), &values(150, 3)).unwrap();
        dense.step().unwrap();
        assert_eq!(dense.gather(Unit(0)).unwrap(), expected);
    }
    assert_eq!((dense.locate("w"), dense.locate("x")), (Some((Unit(0), 0..150)), None));
}

#[test]
fn strategies_parse_by_name() {
    for &strategy in Strategy::ALL {
        assert_eq!(strategy.to_string().parse::<Strategy>().unwrap(), strategy);
    }
    assert!("zero3".parse::<Strategy>().unwrap_err().to_string().contains("grad-op"));
}
