//! The options of a server and of a plain table. Those of the life cycle and of CTR rows, passes
//! and offload are tested with their features.

use heter_ps::{Ctr, Eviction, HeterPs, Init, Limit, Pushed, Resource, Sgd, TableConfig};

use crate::backend::{ON_GPU, builder, resource, server, size};
use crate::data::{T, assert_refused, lookup, pull, push, push_ones, range, tally};

#[test]
fn init_chooses_the_first_values() {
    let first = |init| pull(&server(2, tally(8).init(init)), &range(0..250));
    assert_eq!(first(Init::Zeros), [0.0; 2000]);
    assert_eq!(first(Init::Constant(0.5)), [0.5; 2000]);
    let mean_square = |all: &[f32]| all.iter().map(|x| x * x).sum::<f32>() / all.len() as f32;
    let uniform = first(Init::Uniform { low: 0.0, high: 3.0 });
    assert!(uniform.iter().all(|x| (0.0..=3.0).contains(x)));
    assert!((mean_square(&uniform) - 3.0).abs() < 0.2);
    assert!((mean_square(&first(Init::Normal { std: 2.0 })) - 4.0).abs() < 0.4);
}

#[test]
fn clip_shortens_each_rows_sum_and_leaves_short_ones() {
    let ps = server(2, tally(2).clip(2.5));
    push(&ps, &[1, 2, 1], &[3.0, 0.0, 1.0, 2.0, 0.0, 4.0]);
    assert_eq!(lookup(&ps, &[1, 2]), [-1.5, -2.0, -1.0, -2.0]);
}

#[test]
fn skip_bad_pushes_skips_and_counts_only_bad_gradients() {
    let ps = server(2, tally(1).skip_bad_pushes(true));
    assert_eq!(ps.push_sparse(T, &[1, 2], &[1.0, f32::NAN]).unwrap(), Pushed::Skipped);
    assert_refused(ps.push_sparse(T, &[1, 2], &[1.0]), &["grads has 1"]);
    let counters = ps.counters(T).unwrap();
    assert_eq!((ps.len(T).unwrap(), counters.pushes, counters.skipped_pushes), (0, 0, 1));
}

#[test]
fn a_frozen_table_answers_and_does_not_change() {
    let ps = server(2, tally(1).init(Init::Constant(5.0)).frozen(true));
    ps.assign(T, &[1], &[2.0]).unwrap();
    assert_eq!(pull(&ps, &[1, 2]), [2.0, 0.0]);
    push_ones(&ps, &[1, 2]);
    assert_eq!(lookup(&ps, &[1, 2]), [2.0, 0.0]);
    ps.set_frozen(T, false).unwrap();
    push_ones(&ps, &[1, 2]);
    assert_eq!(lookup(&ps, &[1, 2]), [1.0, 4.0]);
}

#[test]
fn config_gives_the_options_as_they_are_now() {
    let plain = server(1, tally(3)).config(T).unwrap();
    assert_eq!((plain.name(), plain.dim(), plain.get_ctr()), (T, 3, None));
    assert!(plain.get_scalar_optimizer().is_none() && !plain.is_frozen());

    let ps = server(1, tally(3).ctr(Ctr::default()).scalar_optimizer(Sgd::new(0.5)));
    ps.set_hyperparameter(T, "lr", 0.25).unwrap();
    ps.set_frozen(T, true).unwrap();
    let config = ps.config(T).unwrap();
    let rules = [config.get_optimizer(), config.get_scalar_optimizer().unwrap()];
    assert_eq!(rules.map(|rule| rule.hyperparameter("lr").unwrap()), [0.25, 0.5]);
    assert!(config.is_frozen() && config.get_ctr() == Some(Ctr::default()));
}

#[test]
fn capacity_lays_the_index_out_ahead_and_may_be_wrong() {
    let index_bytes = |rows| {
        let ps = crate::backend::untiered(2).capacity(rows).table(tally(1)).build().unwrap();
        push_ones(&ps, &[1]);
        ps.memory(T).unwrap().index_bytes
    };
    let rows = size(1_000_000, 50_000);
    assert!(index_bytes(0) < 8 * rows && 12 * rows <= index_bytes(rows));

    let limited = tally(1).limit(Limit::rows(10), Eviction::Lru);
    let ps = builder(2).capacity(usize::MAX).table(limited).build().unwrap();
    assert!(ps.memory(T).unwrap().index_bytes < 8 * rows);
}

#[test]
fn devices_are_found_by_id() {
    let ps = server(3, tally(1));
    let last = ps.resource().shards() - 1;
    assert_eq!((ps.resource(), ps.resource().is_cpu()), (&resource(3), !ON_GPU));
    assert_eq!(ps.get_index_by_devid(last).unwrap(), last);
    assert_refused(ps.get_index_by_devid(3), &["device 3", "[0"]);
}

#[test]
fn a_resource_parses_from_what_it_prints() {
    for (text, resource) in [("cpu", Resource::cpu(1)), ("cuda:2,0", Resource::cuda([2, 0]))] {
        assert_eq!((resource.to_string(), text.parse().ok()), (text.to_owned(), Some(resource)));
    }
    for text in ["", "gpu", "cuda:", "cuda:0,", "cuda:-1"] {
        assert_refused(text.parse::<Resource>(), &["'resource'", text]);
    }
}

#[test]
fn a_table_option_out_of_range_is_named() {
    let ctr = |change: fn(&mut Ctr)| {
        let mut ctr = Ctr::default();
        change(&mut ctr);
        tally(1).ctr(ctr)
    };
    let limited = |limit| tally(4).limit(limit, Eviction::Lru);
    for (table, words) in [
        (tally(0), "dim is 0"),
        (tally(1025), "dim is 1025"),
        (tally(usize::MAX), "from 1 to 1024"),
        (TableConfig::new("", 1), "'name'"),
        (tally(1).init(Init::Normal { std: -1.0 }), "initial values"),
        (tally(1).clip(0.0), "'clip'"),
        (tally(1).clip(f32::NAN), "'clip'"),
        (tally(1).admit_after(0), "'admit_after'"),
        (tally(1).evict_at_once(1), "needs a limit"),
        (limited(Limit::rows(9)).evict_at_once(0), "'evict_at_once'"),
        (limited(Limit::rows(0)), "no room"),
        (limited(Limit::bytes(16)), "no room"),
        (tally(1).limit(Limit::rows(9), Eviction::Score), "needs CTR rows"),
        (tally(1).scalar_optimizer(Sgd::new(1.0)), "needs CTR rows"),
        (ctr(|_| {}).scalar_optimizer(Sgd::new(-1.0)), "lr is -1"),
        (ctr(|ctr| ctr.decay = 1.5), "'decay'"),
        (ctr(|ctr| ctr.vector_threshold = f32::NAN), "'vector_threshold'"),
    ] {
        assert_refused(builder(1).table(table).build(), &[words]);
    }
}

#[test]
fn a_server_option_out_of_range_is_named() {
    let on = |resource| HeterPs::builder().resource(resource);
    for (builder, words) in [
        (builder(1).threads(0), "'threads'"),
        (builder(1).threads(usize::MAX), "'threads'"),
        (builder(1).table(tally(2)), "two tables are called 't'"),
        (on(Resource::cpu(0)), "0 shards"),
        (on(Resource::cpu(usize::MAX)), "'resource'"),
        (on(Resource::cuda([])), "0 shards"),
        (on(Resource::cuda([0, 0])), "device 0 is named twice"),
    ] {
        assert_refused(builder.table(tally(1)).build(), &[words]);
    }
}
