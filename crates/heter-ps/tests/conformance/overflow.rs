//! A row never holds NaN or infinity, whatever the settings.

use heter_ps::{Adagrad, Adam, Ctr, Dtype, Error, HeterPs, Optimizer, Push, Sgd, TableConfig};

use crate::backend::{builder, server};
use crate::data::{T, assert_refused, begin_pass, built_in, lookup, push, tally};

fn explosive(dim: usize) -> TableConfig {
    tally(dim).optimizer(Sgd::new(1e30))
}

#[track_caller]
fn assert_finite(ps: &HeterPs) {
    let rows = ps.snapshot(T).unwrap().rows;
    for (field, words) in rows.columns().filter(|(field, _)| field.dtype == Dtype::F32) {
        let is_finite = words.iter().all(|&word| f32::from_bits(word).is_finite());
        assert!(is_finite, "'{}' of {:?}", field.name, ps.config(T));
    }
}

#[test]
fn the_row_keeps_its_values_and_the_others_are_updated() {
    for dim in [1, 3, 8, 16, 67] {
        let ps = server(3, explosive(dim));
        push(&ps, &[5, 7, 9], &vec![1.0; 3 * dim]);
        let mut grads = vec![1.0; 3 * dim];
        (grads[2 * dim - 1], grads[2 * dim]) = (1e10, 1e10);
        let error = ps.push_sparse(T, &[5, 9, 7], &grads).unwrap_err();
        assert!(matches!(&error, Error::Table { cause, .. } if cause.is_overflow()), "{error}");
        assert_refused(Err::<(), _>(error), &["table 't'", "key 7", "overflows"]);
        let expected = [-2e30, -1e30, -1e30].map(|value| vec![value; dim]).concat();
        assert_eq!(lookup(&ps, &[5, 7, 9]), expected);
        let counters = ps.counters(T).unwrap();
        assert_eq!((counters.overflows, counters.pushes), (2, 2));
        push(&ps, &[7], &vec![1.0; dim]);
    }
}

#[test]
fn the_optimizers_state_is_kept_with_the_row() {
    let ps = server(2, TableConfig::new(T, 4).optimizer(Adam::new(3e38)));
    push(&ps, &[7], &[1.0; 4]);
    let before = ps.read_rows(T, &[7]).unwrap();
    assert_refused(ps.push_sparse(T, &[7], &[1.0; 4]), &["key 7", "overflows"]);
    assert_eq!(ps.read_rows(T, &[7]).unwrap(), before);
}

#[test]
fn no_rule_leaves_a_value_that_is_not_finite() {
    let extreme = |rule: Optimizer| rule.with("lr", 3e38).unwrap();
    for (rule, ctr) in
        built_in().map(extreme).flat_map(|rule| [(rule.clone(), false), (rule, true)])
    {
        let table = TableConfig::new(T, 5).optimizer(rule);
        let ps = server(2, if ctr { table.ctr(Ctr::default()) } else { table });
        let width = ps.width(T).unwrap();
        for grad in [1e15, 1e-30, 0.0, 1e15, -1e15, 1e15] {
            if let Err(error) = ps.push_sparse(T, &[1, 2], &vec![grad; 2 * width]) {
                assert!(error.to_string().contains("overflows"), "{error}");
            }
            assert_finite(&ps);
        }
    }
}

#[test]
fn it_is_reported_in_a_pass_and_beside_tables_that_are_updated() {
    let other = TableConfig::new("other", 1);
    let ps = builder(2).table(explosive(1)).table(other).build().unwrap();
    let pushes = [Push::new("other", &[1], &[1.0]), Push::new(T, &[7], &[1e10])];
    assert_refused(ps.push_many(&pushes), &["table 't'", "key 7"]);
    assert_eq!(ps.counters("other").unwrap().pushes, 1);
    begin_pass(&ps, &[8]);
    assert_refused(ps.push_sparse(T, &[8], &[1e10]), &["key 8"]);
    ps.end_pass().unwrap();
    assert_eq!(lookup(&ps, &[7, 8]), [0.0; 2]);
}

#[test]
fn settings_that_divide_by_zero_are_refused() {
    for eps in [0.0, 1e-44] {
        for rule in [Optimizer::from(Adagrad::new(0.1).eps(eps)), Adam::new(0.1).eps(eps).into()] {
            assert_refused(builder(1).table(tally(1).optimizer(rule)).build(), &["eps"]);
        }
        let ps = server(1, tally(1).optimizer(Adagrad::new(0.1)));
        assert_refused(ps.set_hyperparameter(T, "eps", eps), &["eps"]);
    }
}
