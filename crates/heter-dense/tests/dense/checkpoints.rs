use std::collections::BTreeMap;

use heter_checkpoint::{
    Export, InferenceOptions, SaveOptions, StateType, Tensor, load, save, save_for_auto_inference,
};
use heter_comm::Group;
use heter_dense::{Dense, Strategy, Unit};

use crate::model::{builder, on, step, weights};

/// The model after `steps` steps in which four callers, dealt to the ranks of `group`, take part.
fn trained(optimizer: &str, strategy: Strategy, group: &Group, steps: usize) -> Dense {
    let mut dense = builder(optimizer, strategy, group.clone()).build().unwrap();
    (0..steps).for_each(|at| step(&mut dense, at, (group.position()..4).step_by(group.size())));
    dense
}

#[test]
fn tensors_from_any_strategy_resume_under_any_other() {
    for optimizer in ["adam", "rowwise-adagrad"] {
        let expected = weights(&mut trained(optimizer, Strategy::NoShard, &Group::alone(), 3));
        for &from in Strategy::ALL {
            let parts = on(2, 2, |world| trained(optimizer, from, &world, 2).tensors().unwrap());
            let count = parts.iter().map(BTreeMap::len).sum::<usize>();
            let tensors: BTreeMap<_, _> = parts.into_iter().flatten().collect();
            assert_eq!(tensors.len(), count, "no tensor is written twice");
            on(1, 2, |world| {
                for &to in Strategy::ALL {
                    let mut dense = trained(optimizer, to, &world, 1);
                    dense.restore(&tensors).unwrap();
                    step(&mut dense, 2, (world.position()..4).step_by(2));
                    assert_eq!(weights(&mut dense), expected, "{optimizer} from {from} to {to}");
                }
            });
        }
    }
}

#[test]
fn gathered_saves_and_exports_equal_those_of_one_rank() {
    let mut alone = trained("adam", Strategy::NoShard, &Group::alone(), 2);
    let (parameters, state) = (alone.parameters().unwrap(), alone.optimizer_state().unwrap());
    assert_eq!((parameters.tensors().len(), state.tensors().len()), (3, 3 * 2 + 3 * 2));
    for &strategy in Strategy::ALL {
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().join(name);
        on(2, 2, |world| {
            let mut dense = trained("adam", strategy, &world, 2);
            let to =
                |kind| SaveOptions::new().gather_to([3]).state_type(kind).max_grouped_size(2000);
            let (parameters, state) =
                (dense.parameters().unwrap(), dense.optimizer_state().unwrap());
            save(&parameters, path("m.pdparams"), &to(StateType::Params), &world).unwrap();
            save(&state, path("m.pdopt"), &to(StateType::Opt), &world).unwrap();
            let options = InferenceOptions::new().cvt2cpu(true);
            save_for_auto_inference(path("export/m"), &mut dense, &options, &world).unwrap();
        });
        assert_eq!(load(path("m.pdparams")).unwrap(), parameters, "{strategy}");
        assert_eq!(load(path("m.pdopt")).unwrap(), state, "{strategy}");
        let export = Export::find(path("export/m")).unwrap().unwrap();
        assert_eq!(&export.dense_tensors().unwrap(), parameters.tensors(), "{strategy}");
    }
}

#[test]
fn a_load_that_fails_on_one_rank_changes_none() {
    let good = trained("adam", Strategy::NoShard, &Group::alone(), 2).tensors().unwrap();
    let wrong = [
        (None, "is missing"),
        (Tensor::new(&[1, 1], &[0f32]).ok(), "has shape"),
        (Tensor::new(&[1], &[0u32]).ok(), "U32"),
        (Tensor::new(&[1], &[f32::NAN]).ok(), "non-finite"),
    ];
    on(1, 2, |world| {
        let mut dense = trained("adam", Strategy::Full, &world, 1);
        let before = weights(&mut dense);
        for (tensor, expected) in wrong.clone() {
            let (mut tensors, name) = (good.clone(), "optimizer.b.weight.state.v");
            if world.position() == 1 {
                tensors.remove(name).unwrap();
                tensors.extend(tensor.map(|tensor| (name.to_owned(), tensor)));
            }
            let error = dense.restore(&tensors).unwrap_err().to_string();
            assert!(error.contains(name) && error.contains(expected), "{error}");
            assert_eq!(weights(&mut dense), before);
        }
        let state = dense.optimizer_state().unwrap();
        dense.restore_parameters(&good).unwrap();
        assert_ne!(weights(&mut dense), before);
        assert_eq!(dense.optimizer_state().unwrap(), state);
    });
}

#[test]
fn parameters_that_have_overflowed_are_not_handed_to_a_save() {
    for &strategy in Strategy::ALL {
        on(2, 2, |world| {
            let mut dense = builder("sgd", strategy, world).build().unwrap();
            dense.set_hyperparameter("lr", 1e30).unwrap();
            dense.add_gradients(Unit(1), &[1e14]).unwrap();
            dense.step().unwrap();
            for error in [dense.tensors().unwrap_err(), dense.parameters().unwrap_err()] {
                assert!(error.to_string().contains("'b.weight' has a non-finite value"), "{error}");
            }
        });
    }
}
