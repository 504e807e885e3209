//! Random sequences of calls give what a plain map gives, at 1 to 4 threads and 1 to 7 shards.

use std::cell::RefCell;

use heter_ps::{Eviction, Expiry, Init, Selection};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::backend::size;
use crate::data::{Draw, T, built_in};
use crate::model::{Batch, Pair, Refusal, Setup, quick_ctr};

/// The size of a test.
#[derive(Clone, Copy)]
struct Scale {
    cases: usize,
    calls: usize,
    /// The keys in all, and the most in a batch.
    keys: usize,
    batch: usize,
}

const SMALL: Scale = Scale { cases: size(96, 24), calls: size(60, 40), keys: 200, batch: 60 };

/// What the cases of a test met with, to show that they reached what the test is about.
#[derive(Default)]
struct Met {
    refusals: Vec<Refusal>,
    evictions: u64,
    pass_bytes: u64,
    pushes: u64,
}

/// Runs random calls on servers whose options are random, but for what `adjust` sets.
fn explore(seed: u64, scale: Scale, adjust: impl Fn(&mut Draw, &mut Setup)) -> Met {
    let mut runner = TestRunner::new(ProptestConfig {
        cases: scale.cases as u32,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..ProptestConfig::default()
    });
    let (any_seed, met) = (any::<u64>().no_shrink(), RefCell::new(Met::default()));
    let cases = (any_seed, prop::collection::vec(any_seed, 1..scale.calls));
    let outcome = runner.run(&cases, |(seed, calls)| {
        let draw = &mut Draw(seed);
        let mut setup = any_setup(draw);
        adjust(draw, &mut setup);
        let (mut pair, all) = (Pair::new(&setup), draw.population(scale.keys));
        for seed in calls {
            call(&mut Draw(seed), &mut pair, &setup, &all, scale.batch);
        }
        pair.check();
        let (counters, mut met) = (pair.ps.counters(T).unwrap(), met.borrow_mut());
        met.refusals.extend(pair.refusals);
        met.evictions += counters.evictions;
        met.pass_bytes += counters.pass_bytes;
        met.pushes += counters.pushes;
        Ok(())
    });
    outcome.unwrap_or_else(|error| panic!("{error}"));
    met.into_inner()
}

fn any_setup(draw: &mut Draw) -> Setup {
    let (uniform, normal) = (Init::Uniform { low: -1.0, high: 2.0 }, Init::Normal { std: 0.5 });
    Setup {
        threads: 1 + draw.below(4),
        shards: 1 + draw.below(7),
        seed: draw.word(),
        dim: draw.one_of(&[1, 2, 4, 7, 8, 16, 33]),
        init: draw.one_of(&[uniform, normal, normal, Init::Constant(0.25), Init::Zeros]),
        optimizer: draw.one_of(&built_in().collect::<Vec<_>>()),
        clip: draw.one_in(4).then_some(1.5),
        skip_bad_pushes: draw.one_in(3),
        ..Setup::default()
    }
}

fn with_limit(draw: &mut Draw, setup: &mut Setup, rows: usize) {
    let best = if setup.ctr.is_some() { Eviction::Score } else { Eviction::Lru };
    let eviction = draw.one_of(&[best, best, Eviction::Lru, Eviction::Lfu, Eviction::Refuse]);
    setup.limit = Some((rows / 2 + draw.below(rows), eviction));
    setup.evict_at_once = draw.one_in(2).then(|| 1 + draw.below(rows));
}

fn with_ctr(draw: &mut Draw, setup: &mut Setup) {
    let mut ctr = quick_ctr();
    ctr.divide_by_show = draw.one_of(&[None, None, Some(true), Some(false)]);
    setup.ctr = Some(ctr);
    setup.scalar_optimizer = draw.one_in(2).then(|| draw.one_of(&built_in().collect::<Vec<_>>()));
}

/// Any mix of CTR rows, a limit of about `rows`, admission and expiry.
fn with_anything(draw: &mut Draw, setup: &mut Setup, rows: usize) {
    if draw.one_in(2) {
        with_ctr(draw, setup);
    }
    if !draw.one_in(3) {
        with_limit(draw, setup, rows);
    }
    setup.admit_after = draw.one_of(&[None, None, Some(2), Some(3)]);
    setup.expiry = draw.one_of(&[None, Some(Expiry::Steps(3)), Some(Expiry::Days(1))]);
}

/// Makes one random call on some of `all`.
fn call(draw: &mut Draw, pair: &mut Pair, setup: &Setup, all: &[u64], most: usize) {
    if setup.by_passes && pair.pass().is_none() && !draw.one_in(3) {
        return pair.begin_pass(&draw.keys(most, all));
    }
    let pass = pair.pass().filter(|keys| !keys.is_empty() && !draw.one_in(20));
    let slots = setup.ctr.is_some() && draw.one_in(2);
    let batch = |draw: &mut Draw| {
        let len = if draw.one_in(12) { draw.below(2) } else { draw.below(most) };
        let keys = draw.keys(len, pass.as_deref().unwrap_or(all));
        let mut batch = draw.one_of(&[Batch::plain, Batch::pooled])(draw, setup, keys);
        batch.slots = slots.then(|| (0..len).map(|_| draw.below(100) as i32).collect());
        batch
    };
    let mut one = batch(draw);
    match draw.below(32) {
        0..=9 => pair.step(one),
        10..=11 => pair.pull(&[one]),
        12..=13 => pair.push(&[one]),
        14 => pair.pull(&[one, batch(draw)]),
        15 => pair.push(&[one, batch(draw)]),
        16..=17 => pair.lookup(&one),
        18 => {
            // A plan from before the erasure must not serve the push.
            pair.pull(std::slice::from_ref(&one));
            pair.erase(&one.keys[..one.keys.len() / 2]);
            pair.push(&[one]);
        }
        19 if !one.grads.is_empty() => {
            let at = draw.below(one.grads.len());
            one.grads[at] = draw.one_of(&[f32::NAN, f32::NEG_INFINITY, 1e30]);
            pair.push(&[one]);
        }
        20 => {
            let mut values = Batch::plain(draw, setup, one.keys.clone()).grads;
            let rows = values.chunks_mut(setup.width()).step_by(3);
            rows.for_each(|row| row[setup.width() - setup.dim..].fill(0.0));
            pair.assign(&one.keys, &values);
        }
        21 => pair.erase(&one.keys),
        22 => pair.advance_days(1),
        23 => pair.shrink(),
        24 => pair.ps.offload(None).unwrap(),
        25 => pair.ps.reload().unwrap(),
        26 => pair.set_hyperparameter("lr", draw.one_of(&[0.003, 0.02, 0.3])),
        27 => pair.set_frozen(draw.one_in(3)),
        28 if setup.ctr.is_some() => {
            pair.publish(draw.one_of(&[Selection::Base, Selection::Delta]))
        }
        29 if draw.one_in(2) => pair.begin_pass(&one.keys),
        29..=30 => pair.end_pass(),
        _ => {}
    }
    if draw.one_in(6) {
        pair.check();
    }
    if pair.pass().is_some() && draw.one_in(5) {
        pair.end_pass();
    }
}

#[test]
fn on_plain_tables() {
    let met = explore(1, SMALL, |_, _| {});
    assert!(met.refusals.iter().any(|refusal| matches!(refusal, Refusal::Gradient { .. })));
}

#[test]
fn under_a_limit() {
    let met = explore(2, SMALL, |draw, setup| with_limit(draw, setup, 50));
    assert!(met.evictions > 0 && met.refusals.contains(&Refusal::BatchAboveLimit));
}

#[test]
fn with_admission() {
    let met = explore(3, SMALL, |draw, setup| {
        with_anything(draw, setup, 40);
        setup.admit_after = Some(1 + draw.below(4) as u32);
    });
    assert!(met.evictions > 0);
}

#[test]
fn on_ctr_rows() {
    let met = explore(4, SMALL, |draw, setup| {
        with_ctr(draw, setup);
        with_anything(draw, setup, 100);
    });
    assert!(met.evictions > 0);
}

#[test]
fn by_passes() {
    let met = explore(5, SMALL, |draw, setup| {
        with_anything(draw, setup, 80);
        setup.by_passes = true;
    });
    assert!(met.evictions > 0 && met.pass_bytes > 0 && met.refusals.contains(&Refusal::PassOpen));
}

/// On a CPU these batches are shared among threads. A GPU adds up a key with more than 512
/// gradients in another order, so there they stay below that.
#[test]
fn in_large_batches() {
    let batch = size(40_000, 1500);
    let scale = Scale { cases: size(10, 2), calls: size(14, 8), keys: 2 * batch, batch };
    let met = explore(6, scale, |draw, setup| {
        with_anything(draw, setup, batch);
        (setup.threads, setup.shards) = (2 + draw.below(3), draw.one_of(&[1, 1, 2, 7]));
        setup.dim = setup.dim.min(8);
    });
    assert!(met.pushes > 0);
}
