//! Bags of keys, and many tables in one call.

use heter_ps::{Bags, Init, Pooling, Pull, Push, Sgd, TableConfig};

use crate::backend::{builder, server, size};
use crate::data::{Draw, T, lookup, range, tally};
use crate::model::{Batch, Pair, Setup};

#[test]
fn each_pooling_forward_and_backward() {
    let (keys, offsets, weights) = ([1, 2, 2, 3], [0, 2, 2, 4], [1.0, 2.0, 0.5, -1.0]);
    let [sum, mean] = [Pooling::Sum, Pooling::Mean].map(|pooling| Bags::new(&offsets, pooling));
    for (bags, pooled, trained) in [
        (sum, [30.0, 0.0, 60.0], [8.0, 10.0, 32.0]),
        (mean, [15.0, 0.0, 30.0], [9.0, 15.0, 36.0]),
        (sum.weights(&weights), [50.0, 0.0, -30.0], [8.0, 12.0, 48.0]),
        (mean.weights(&weights), [25.0, 0.0, -15.0], [9.0, 16.0, 44.0]),
    ] {
        let (ps, mut out) = (server(3, tally(1)), [f32::NAN; 3]);
        ps.assign(T, &[1, 2, 3], &[10.0, 20.0, 40.0]).unwrap();
        ps.pull_many(&mut [Pull::new(T, &keys, &mut out).bags(bags)]).unwrap();
        ps.push_many(&[Push::new(T, &keys, &[2.0, 99.0, 8.0]).bags(bags)]).unwrap();
        assert_eq!((out, &lookup(&ps, &[1, 2, 3])[..]), (pooled, &trained[..]), "{bags:?}");
    }
}

#[test]
fn a_mean_over_several_shards_divides_once() {
    let (ps, keys) = (server(2, tally(1).init(Init::Constant(2.0))), range(0..16));
    let (bags, mut out) = (Bags::new(&[0, 16, 16], Pooling::Mean), [f32::NAN; 2]);
    ps.pull_many(&mut [Pull::new(T, &keys, &mut out).bags(bags)]).unwrap();
    assert_eq!(out, [2.0, 0.0]);
}

#[test]
fn a_small_batch_sees_nothing_of_the_large_one_before_it() {
    for shards in [1, 3] {
        let setup = Setup { shards, ..Setup::default() };
        let (mut pair, draw) = (Pair::new(&setup), &mut Draw(9));
        let all = draw.population(size(10_000, 300));
        let (large, small) = (draw.keys(2 * all.len(), &all), draw.keys(3, &all));
        pair.step(Batch::pooled(draw, &setup, large));
        let bags = Some((vec![0, 0, 3, 3], Pooling::Mean));
        pair.step(Batch { bags, ..Batch::plain(draw, &setup, small.clone()) });
        pair.step(Batch::plain(draw, &setup, small));
        pair.check();
    }
}

#[test]
fn plain_and_pooled_uses_of_a_table_in_one_step_make_one_update() {
    let setup = Setup::default();
    let (mut pair, draw) = (Pair::new(&setup), &mut Draw(4));
    let uses =
        [Batch::pooled, Batch::plain, Batch::pooled].map(|make| make(draw, &setup, range(0..9)));
    pair.pull(&uses);
    pair.push(&uses);
    pair.check();
    assert_eq!(pair.ps.counters(T).unwrap().pushes, 1);
}

#[test]
fn one_call_serves_many_tables_in_any_order() {
    let names: Vec<String> = (1..=size(26, 4)).map(|dim| dim.to_string()).collect();
    let table = |(name, dim): (&String, usize)| {
        TableConfig::new(name, dim).optimizer(Sgd::new(1.0)).init(Init::Constant(dim as f32))
    };
    let tables = names.iter().zip(1..).map(table);
    let ps = tables.fold(builder(2), |all, table| all.table(table)).build().unwrap();
    let keys = range(0..size(1000, 10));
    let mut outs: Vec<_> = (1..=names.len()).map(|dim| vec![0.0; keys.len() * dim]).collect();
    let pulls = names.iter().zip(&mut outs).rev().map(|(name, out)| Pull::new(name, &keys, out));
    ps.pull_many(&mut pulls.collect::<Vec<_>>()).unwrap();

    // Each row is pushed its own value twice, which turns its sign.
    let pushes = names.iter().zip(&outs).map(|(name, out)| Push::new(name, &keys, out));
    ps.push_many(&pushes.clone().chain(pushes.rev()).collect::<Vec<_>>()).unwrap();
    let pulls = names.iter().zip(&mut outs).map(|(name, out)| Pull::new(name, &keys, out));
    ps.lookup_many(&mut pulls.collect::<Vec<_>>()).unwrap();
    for (out, dim) in outs.iter().zip(1..) {
        assert!(out.iter().all(|&value| value == -dim as f32), "dim {dim}");
    }
}
