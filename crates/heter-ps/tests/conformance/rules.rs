//! Every rule, at every shape and place, follows the same rule on plain slices.

#[path = "../../../heter-optim/examples/lion.rs"]
#[allow(dead_code, reason = "the example's `main`")]
mod lion;

use heter_ps::{Optimizer, Sgd, TableConfig};

use crate::backend::{builder, server, size};
use crate::data::{Draw, T, assert_refused, built_in, lookup, push_ones, tally};
use crate::model::{Batch, Pair, Setup, quick_ctr};

/// Trains a few steps beside the map. `between` runs after the first.
fn train(setup: &Setup, between: impl Fn(&mut Pair)) -> Pair {
    let (mut pair, draw) = (Pair::new(setup), &mut Draw(5));
    let all = draw.population(size(40, 10));
    for step in 0..size(6, 4) {
        let keys = draw.keys(all.len(), &all);
        pair.step(Batch::plain(draw, setup, keys));
        if step == 0 {
            between(&mut pair);
        }
    }
    pair.check();
    pair
}

fn check_shapes_and_places(optimizer: Optimizer) {
    for (dim, shards) in [(1, 1), (7, 2), (8, 1), (33, 3), (128, 1)] {
        let setup = Setup { dim, shards, optimizer: optimizer.clone(), ..Setup::default() };
        train(&setup, |pair| pair.ps.offload(None).unwrap());
    }
    let setup = Setup { optimizer, ..Setup::default() };
    train(&setup, |pair| pair.begin_pass(&Draw(5).population(40))).end_pass();
    train(&Setup { ctr: Some(quick_ctr()), ..setup }, |_| {});
}

fn check_hyperparameters(optimizer: Optimizer) {
    let setup = Setup { optimizer, shards: 1, ..Setup::default() };
    let weights = |pair: Pair| lookup(&pair.ps, &pair.ps.keys(T).unwrap());
    let usual = weights(train(&setup, |_| {}));
    for (name, _) in setup.optimizer.hyperparameters() {
        let value = if name == "min_bound" { -0.3 } else { 0.3 };
        let changed = train(&setup, |pair| pair.set_hyperparameter(name, value));
        assert_ne!(weights(changed), usual, "{name} of {:?}", setup.optimizer);
    }
}

#[test]
fn built_in_rules_at_each_dim_and_place() {
    built_in().for_each(check_shapes_and_places);
}

#[test]
fn each_hyperparameter_of_each_built_in_rule_takes_effect() {
    built_in().for_each(check_hyperparameters);
}

#[test]
fn an_outside_rule_which_on_a_gpu_needs_nvrtc() {
    check_shapes_and_places(lion::Lion.into());
    check_hyperparameters(lion::Lion.into());
}

#[test]
fn a_stored_program_gives_the_bits_of_its_rule() {
    for name in ["adam", "ftrl", "paddle-shared-adam"] {
        let code = Optimizer::by_name(name).unwrap();
        let program = code.program().unwrap().clone();
        let stored = Optimizer::from_program(program, code.hyperparameters()).unwrap();
        let [stored, code] = [stored, code].map(|optimizer| {
            train(&Setup { optimizer, dim: 19, ..Setup::default() }, |_| {}).ps.snapshot(T).unwrap()
        });
        assert!(stored == code, "{name}");
    }
}

#[test]
fn the_widest_rows() {
    train(&Setup { dim: 1024, ..Setup::default() }, |_| {});
    train(
        &Setup { dim: 1024, ctr: Some(quick_ctr()), clip: Some(2.0), ..Setup::default() },
        |_| {},
    );
}

#[test]
fn tables_of_different_dims_side_by_side_equal_each_alone() {
    let table =
        |dim: usize| TableConfig::new(dim.to_string(), dim).optimizer(heter_ps::Adam::new(0.1));
    let dims = [1, 7, 8, 33, 128];
    let together = dims.iter().fold(builder(2), |all, &dim| all.table(table(dim))).build().unwrap();
    let alone = dims.map(|dim| server(1, table(dim)));
    let (names, draw) = (dims.map(|dim| dim.to_string()), &mut Draw(2));
    let all = draw.population(size(3000, 20));
    for _ in 0..3 {
        let inputs = dims.map(|dim| (draw.keys(all.len(), &all), draw.floats(all.len() * dim)));
        let pushes = names.iter().zip(&inputs);
        let pushes: Vec<_> =
            pushes.map(|(n, (keys, grads))| heter_ps::Push::new(n, keys, grads)).collect();
        together.push_many(&pushes).unwrap();
        alone.iter().zip(pushes).for_each(|(ps, push)| _ = ps.push_many(&[push]).unwrap());
    }
    for (name, ps) in names.iter().zip(alone) {
        assert!(together.snapshot(name).unwrap() == ps.snapshot(name).unwrap(), "dim {name}");
    }
}

#[test]
fn a_misspelt_or_wild_hyperparameter_is_refused_and_changes_nothing() {
    let ps = server(2, tally(1));
    assert_refused(ps.set_hyperparameter(T, "rate", 0.5), &["table 't'", "'rate'", "it has: lr"]);
    assert_refused(ps.set_hyperparameter(T, "scalar.lr", 0.5), &["'scalar.lr'"]);
    assert_refused(ps.set_hyperparameter(T, "lr", -1.0), &["lr is -1", "[0, inf)"]);
    assert_refused(ps.set_hyperparameter(T, "lr", f32::NAN), &["lr is NaN"]);
    push_ones(&ps, &[1]);
    assert_eq!(lookup(&ps, &[1]), [-1.0]);
    assert_refused(builder(1).table(tally(1).optimizer(Sgd::new(-1.0))).build(), &["lr is -1"]);
}
