//! Ranks that differ in their settings or calls.

use heter_ps::comm::{self, Rank};
use heter_ps::{Adam, Builder, Error, HeterPs, Placement, Sgd, TableConfig};

use super::{Job, cases, on_job};
use crate::data::{T, lookup, push, tally};

cases!(servers_that_differ_are_not_built, a_step_on_settings_that_differ_is_refused);

#[track_caller]
fn assert_disagree(error: Option<Error>, text: &str) {
    let Some(Error::Comm(error @ comm::Error::Disagreement { .. })) = error else {
        panic!("{error:?}")
    };
    assert!(error.to_string().contains(text), "{error}");
}

fn servers_that_differ_are_not_built(job: &Job) {
    let build = |odd: fn(Builder) -> Builder| {
        if job.is_last() { odd(job.builder(1)) } else { job.builder(1).table(tally(4)) }
            .build()
            .err()
    };
    assert_disagree(build(|own| own.table(tally(8))), "dim = 8 in table 't'");
    assert_disagree(build(|own| own.table(tally(4)).seed(3)), "seed = 3");
    assert_disagree(build(|own| own.table(tally(4).optimizer(Sgd::new(0.5)))), "lr = 0.5");
    assert_disagree(build(|own| own.table(tally(4).optimizer(Adam::new(1.0)))), "= adam");
    assert_disagree(build(|own| own.table(tally(4).admit_after(2))), "admit_after = 2");
    assert_disagree(build(|own| own), "tables = []");
    let placement = if job.is_last() { Placement::Replicated } else { Placement::Sharded };
    assert_disagree(job.builder(1).placement(placement).build().err(), "placement = Replicated");
    let error = build(|own| own.table(tally(0))).unwrap().to_string();
    assert!(error.contains("dim is 0"), "{error}");
}

fn a_step_on_settings_that_differ_is_refused(job: &Job) {
    let ps = job.builder(1).table(tally(1)).table(TableConfig::new("u", 1)).build().unwrap();
    let name = if job.is_last() { "u" } else { T };
    assert_disagree(ps.pull_sparse(name, &[1], &mut [0.0]).err(), "tables = [\"u\"]");
    assert_disagree(ps.push_sparse(name, &[1], &[1.0]).err(), "tables = [\"u\"]");
    assert_disagree(ps.erase(name, &[1]).err(), "table = 'u'");

    let check = |change: fn(&HeterPs), text| {
        job.is_last().then(|| change(&ps));
        assert_disagree(ps.push_sparse(T, &[1], &[1.0]).err(), text);
        (!job.is_last()).then(|| change(&ps));
    };
    check(|ps| ps.set_hyperparameter(T, "lr", 2.0).unwrap(), "lr = 2 in table 't'");
    check(|ps| ps.advance_days(3), "day = 3");
    check(|ps| ps.set_frozen(T, true).unwrap(), "frozen = true");
    ps.set_frozen(T, false).unwrap();
    push(&ps, &[1], &[1.0]);
    assert_eq!(lookup(&ps, &[1]), [-2.0 * job.size() as f32]);
}

#[test]
fn a_rank_that_makes_another_call_is_named() {
    on_job((1, 3), Placement::Sharded, |job| {
        let ps = job.server(tally(1));
        let error = match job.rank() {
            1 => ps.pull_sparse(T, &[1], &mut [0.0]).err(),
            _ => ps.push_sparse(T, &[1], &[1.0]).err(),
        };
        let Some(Error::Comm(comm::Error::OutOfOrder { rank, operation, expected, .. })) = error
        else {
            panic!("{error:?}")
        };
        assert_eq!((rank, &*operation, &*expected), (Rank(1), "pull_sparse", "push_sparse"));
        assert_eq!(ps.len(T).unwrap(), 0);
    });
}
