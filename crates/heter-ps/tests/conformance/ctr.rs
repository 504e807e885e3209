//! CTR rows: counts, a scalar, and a vector that must be earned.

use heter_ps::{Ctr, HeterPs, Init, Optimizer, Push, Selection, Sgd, TableConfig, field, paddle};

use crate::backend::{server, size};
use crate::data::{T, assert_refused, lookup, pull, push, push_ones, range, tally};

/// A table of dim 2 whose new vectors hold 5.
fn table(change: impl Fn(&mut Ctr)) -> TableConfig {
    let mut ctr = Ctr::default();
    change(&mut ctr);
    tally(2).init(Init::Constant(5.0)).ctr(ctr)
}

/// Adds shows and clicks to each key, with gradients of zero.
fn show(ps: &HeterPs, events: &[(u64, f32, f32)]) {
    let rows = events.iter().map(|&(key, show, click)| (key, [show, click, 0.0, 0.0, 0.0]));
    let (keys, grads): (Vec<_>, Vec<_>) = rows.unzip();
    push(ps, &keys, grads.as_flattened());
}

fn floats(ps: &HeterPs, name: &str) -> Vec<f32> {
    ps.snapshot(T).unwrap().rows.floats(name).unwrap().to_vec()
}

#[test]
fn the_push_that_earns_the_vector_does_not_train_it() {
    let ps = server(2, table(|ctr| ctr.vector_threshold = 2.0));
    assert_eq!(pull(&ps, &[1]), [0.0; 5]);
    let rows = [(); 3].map(|()| {
        push_ones(&ps, &[1]);
        pull(&ps, &[1])
    });
    let expected = [[1., 1., -1., 0., 0.], [2., 2., -2., 5., 5.], [3., 3., -3., 4., 4.]];
    assert_eq!(rows, expected);
}

#[test]
fn a_vector_takes_no_memory_until_it_is_earned() {
    let (dim, keys) = (256, range(0..size(20_000, 3000)));
    let mut ctr = Ctr::default();
    ctr.vector_threshold = 1.0;
    let ps = crate::backend::untiered(1).table(tally(dim).ctr(ctr)).build().unwrap();
    let bytes = || ps.memory(T).map(|memory| memory.host_bytes + memory.device_bytes).unwrap();
    let batches = keys.chunks(keys.len() / 20);
    batches.clone().for_each(|keys| push(&ps, keys, &vec![0.0; keys.len() * (dim + 3)]));
    let without = bytes();
    batches.for_each(|keys| push_ones(&ps, keys));
    let grown = bytes() - without;
    assert!(grown >= keys.len() * dim * 2, "from {without} bytes by {grown}");
}

#[test]
fn the_weights_of_the_score_take_effect() {
    let ps = server(2, table(|ctr| (ctr.nonclick_weight, ctr.click_weight) = (0.5, 4.0)));
    show(&ps, &[(1, 3.0, 1.0), (2, 20.0, 0.0), (3, 2.0, 2.0), (3, 1.0, 1.0)]);
    assert_eq!(floats(&ps, field::DELTA_SCORE), [5.0, 10.0, 12.0]);
    assert_eq!(floats(&ps, field::WEIGHTS), [0.0, 0.0, 5.0, 5.0, 5.0, 5.0]);
}

#[test]
fn paddles_worked_example() {
    let ps = server(2, table(|_| {}).optimizer(paddle::Adagrad::default()));
    push(&ps, &[3, 3], &[1.0, 1.0, -2.25, 9.0, 9.0, 1.0, 0.0, 1.0, 9.0, 9.0]);
    assert_eq!(lookup(&ps, &[3]), [2.0, 1.0, 0.03125, 0.0, 0.0]);
    assert_eq!(floats(&ps, "scalar.state.g2sum"), [0.390625]);
}

#[test]
fn the_rule_or_the_option_decides_on_dividing_by_shows_and_zero_never_divides() {
    for (rule, divides, shows, expected) in [
        ("paddle-adagrad", None, 4.0, -2.0),
        ("paddle-adagrad", None, 0.0, -8.0),
        ("paddle-adagrad", Some(false), 4.0, -8.0),
        ("paddle-naive", None, 4.0, -8.0),
        ("paddle-naive", Some(true), 4.0, -2.0),
    ] {
        let optimizer = Optimizer::by_name(rule).unwrap().with("lr", 1.0).unwrap();
        let table = table(|ctr| (ctr.divide_by_show, ctr.vector_threshold) = (divides, 0.0));
        let ps = server(2, table.optimizer(optimizer));
        show(&ps, &[(1, 0.0, 0.0)]);
        push(&ps, &[1], &[shows, 0.0, 8.0, 8.0, 0.0]);
        assert_eq!(lookup(&ps, &[1])[2..], [expected, 5.0 + expected, 5.0], "{rule} {divides:?}");
    }
}

#[test]
fn a_sliver_of_a_show_leaves_everything_finite() {
    let ps = server(1, table(|_| {}).optimizer(paddle::Adagrad::default()));
    push(&ps, &[1], &[1e-38, 0.0, 1e15, 0.0, 0.0]);
    assert!(floats(&ps, "scalar.state.g2sum")[0].is_finite());
}

#[test]
fn the_scalar_shares_the_vectors_rule_unless_it_has_its_own() {
    let eager = || table(|ctr| ctr.vector_threshold = 0.0);
    let (shared, own) = (server(2, eager()), server(2, eager().scalar_optimizer(Sgd::new(0.25))));
    let step = |ps: &HeterPs| {
        push_ones(ps, &[1]);
        lookup(ps, &[1])[2..4].to_vec()
    };
    assert_eq!([step(&shared), step(&own)], [[-1.0, 5.0], [-0.25, 5.0]]);
    for ps in [&shared, &own] {
        ps.set_hyperparameter(T, "lr", 2.0).unwrap();
    }
    assert_eq!([step(&shared), step(&own)], [[-3.0, 3.0], [-0.5, 3.0]]);
    own.set_hyperparameter(T, "scalar.lr", 4.0).unwrap();
    assert_eq!(step(&own), [-4.5, 1.0]);
}

#[test]
fn a_row_keeps_the_first_slot_of_its_last_push_that_named_one() {
    let ps = server(3, table(|_| {}));
    let with = |keys, slots| Push::new(T, keys, &[0.0; 15]).slots(slots);
    ps.push_many(&[with(&[1, 2, 1], &[7, 8, 9])]).unwrap();
    ps.push_many(&[with(&[2, 2, 2], &[-5, 6, 6]), with(&[2, 3, 3], &[1, 2, 3])]).unwrap();
    push_ones(&ps, &[1, 4]);
    assert_eq!(
        ps.snapshot(T).unwrap().rows.words(field::SLOT).unwrap(),
        [7, -5, 2, -1].map(|s| s as u32)
    );

    assert_refused(ps.push_many(&[with(&[1, 2, 3], &[1])]), &["slots has 1", "expected 3"]);
    let mixed = [with(&[1, 2, 3], &[1, 2, 3]), Push::new(T, &[1], &[0.0; 5])];
    assert_refused(ps.push_many(&mixed), &["'slots'", "with and without"]);
}

#[test]
fn shrink_decays_the_counts_and_then_deletes_by_score() {
    let change = |ctr: &mut Ctr| {
        (ctr.decay, ctr.delete_threshold, ctr.vector_threshold) = (0.5, 2.0, 4.0);
    };
    let ps = server(2, table(change));
    show(&ps, &[(1, 3.0, 3.0), (2, 4.0, 4.0)]);
    assert_eq!(ps.shrink(T).unwrap(), 1);
    // The score is below the vector's threshold again, and the vector stays.
    assert_eq!(lookup(&ps, &[1, 2]), [0., 0., 0., 0., 0., 2., 2., 0., 5., 5.]);
    assert_eq!(floats(&ps, field::DELTA_SCORE), [4.0]);
}

#[test]
fn rows_expire_after_thirty_days_without_a_push() {
    let ps = server(2, table(|_| {}));
    show(&ps, &[(1, 9.0, 9.0), (2, 9.0, 9.0)]);
    ps.advance_days(1);
    show(&ps, &[(2, 0.0, 0.0)]);
    ps.advance_days(30);
    pull(&ps, &[1]);
    assert_eq!((ps.shrink(T).unwrap(), ps.keys(T).unwrap()), (1, vec![2]));
}

#[test]
fn a_base_and_a_delta_select_by_score_gain_and_age() {
    let change = |ctr: &mut Ctr| {
        (ctr.base_threshold, ctr.delta_threshold, ctr.keep_days) = (3.0, 2.0, 4);
    };
    let ps = server(3, table(change));
    let selected = || [Selection::Base, Selection::Delta].map(|kind| ps.select(T, kind).unwrap());
    show(&ps, &[(1, 2.0, 2.0), (2, 3.0, 3.0), (3, 9.0, 9.0), (4, 9.0, 9.0)]);
    assert_eq!(selected(), [[2, 3, 4], [2, 3, 4]]);
    ps.reset_delta_scores(T, &[2, 3, 4, 99]).unwrap();
    ps.advance_days(4);
    show(&ps, &[(1, 1.0, 1.0), (2, 1.0, 1.0), (3, 2.0, 2.0)]);
    assert_eq!(selected(), [&[1, 2, 3, 4][..], &[1, 3]]);
    ps.advance_days(1);
    assert_eq!(selected(), [&[1, 2, 3][..], &[1, 3]]);
}

#[test]
fn a_reused_vector_starts_afresh() {
    let table = || table(|ctr| ctr.vector_threshold = 1.0).optimizer(paddle::Adam::new(0.1));
    let (used, fresh) = (server(1, table()), server(1, table()));
    (0..3).for_each(|_| push_ones(&used, &[1]));
    used.erase(T, &[1]).unwrap();
    for ps in [&used, &fresh] {
        assert_eq!(pull(ps, &[2]), [0.0; 5]);
        (0..2).for_each(|_| push_ones(ps, &[2]));
    }
    for name in [field::WEIGHTS, "state.m", "state.beta2_power", "scalar.state.v"] {
        assert_eq!(floats(&used, name), floats(&fresh, name), "{name}");
    }
}
