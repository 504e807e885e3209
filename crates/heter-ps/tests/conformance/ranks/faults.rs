//! Faults that other stores have shown across ranks.

use std::time::Duration;

use heter_ps::comm::{self, Rank};
use heter_ps::{Adagrad, Bags, Error, Eviction, Limit, Placement, Pooling, Pull, Push, Pushed};
use heter_ps::{HeterPs, TableConfig, TableError};

use super::{Job, cases, held, on_job};
use crate::backend::server;
use crate::data::{T, lookup, pull, push, tally};

cases!(
    duplicates_on_two_ranks_get_one_update,
    empty_ranks_hold_nobody_up,
    a_bad_gradient_on_one_rank_is_refused_on_all,
    a_bad_gradient_on_one_rank_is_skipped_on_all,
    an_overflow_at_one_owner_is_reported_on_all,
    servers_that_push_together_change_all_or_none,
    a_mean_is_taken_over_the_whole_bag,
    a_full_table_refuses_on_all_ranks,
    a_wrong_argument_on_one_rank_fails_all_and_breaks_nothing,
    state_may_be_offloaded_on_one_rank,
);

fn duplicates_on_two_ranks_get_one_update(job: &Job) {
    let keys: &[u64] = match job.rank() {
        0 => &[0, 1, 1, 3, 3],
        _ if job.is_last() => &[0, 1, 2, 2, 3],
        _ => &[],
    };
    let ps = job.server(tally(1));
    push(&ps, keys, &vec![1.0; keys.len()]);
    assert_eq!(lookup(&ps, &[0, 1, 2, 3]), [-2.0, -3.0, -2.0, -3.0]);

    let table = tally(1).optimizer(Adagrad::new(0.5));
    let (ps, whole) = (job.server(table.clone()), server(1, table));
    push(&ps, keys, &vec![1.0; keys.len()]);
    push(&whole, &[0, 1, 2, 3], &[2.0, 3.0, 2.0, 3.0]);
    job.assert_holds_its_share(&ps, &whole, T);
}

fn an_overflow_at_one_owner_is_reported_on_all(job: &Job) {
    let ps = job.server(tally(1).optimizer(heter_ps::Sgd::new(1e30)));
    let (keys, grads): (&[u64], &[f32]) =
        if job.is_last() { (&[7, 8], &[1e10, 1.0]) } else { (&[], &[]) };
    let error = ps.push_sparse(T, keys, grads).unwrap_err();
    assert!(matches!(&error, Error::Table { cause, .. } if cause.is_overflow()), "{error}");
    assert!(error.to_string().contains("key 7"), "{error}");
    assert_eq!(lookup(&ps, &[7, 8]), [0.0, -1e30]);
}

fn servers_that_push_together_change_all_or_none(job: &Job) {
    let servers = [job.server(tally(1)), server(1, tally(1)), job.server(tally(1))];
    for bad in 0..=servers.len() {
        let grad = |at: usize| [if at == bad && job.is_last() { f32::NAN } else { 1.0 }];
        let grads = [0, 1, 2].map(grad);
        let pushes = grads.each_ref().map(|grads| [Push::new(T, &[7], grads)]);
        let steps = Vec::from_iter(servers.iter().zip(&pushes).map(|(ps, own)| (ps, &own[..])));
        assert_eq!(HeterPs::push_together(&steps).is_ok(), bad == servers.len());
    }
    let ranks = job.size() as f32;
    assert_eq!(servers.each_ref().map(|ps| lookup(ps, &[7])[0]), [-ranks, -1.0, -ranks]);
    let twice = HeterPs::push_together(&[(&servers[1], &[]), (&servers[1], &[])]);
    assert!(twice.unwrap_err().to_string().contains("twice"));
}

fn empty_ranks_hold_nobody_up(job: &Job) {
    let ps = job.server(tally(1));
    assert!(pull(&ps, &[]).is_empty());
    push(&ps, &[], &[]);
    ps.pull_many(&mut []).unwrap();
    ps.push_many(&[]).unwrap();
    assert_eq!(ps.global_len(T).unwrap(), 0);
    // One rank has a key, and all but one own none.
    let keys = if job.is_last() { &[5][..] } else { &[] };
    assert_eq!(pull(&ps, keys), vec![0.0; keys.len()]);
    push(&ps, keys, &vec![2.0; keys.len()]);
    assert_eq!((lookup(&ps, &[5, 6]), ps.global_len(T).unwrap()), (vec![-2.0, 0.0], 1));
}

/// For the keys 9, 9, 4 and 100, gradients that are bad in one way each. The last kind is bad only
/// once the ranks' sums meet.
fn bad_gradients(job: &Job) -> [[f32; 4]; 4] {
    let last = |bad| if job.is_last() { bad } else { [1.0; 4] };
    let (nan, infinite) = ([f32::NAN, 1.0, 1.0, f32::NAN], [1.0, f32::INFINITY, 1.0, 1.0]);
    [last(nan), last(infinite), last([3e38, 3e38, 1.0, 1.0]), [9e14, 0.0, 1.0, 1.0]]
}

fn a_bad_gradient_on_one_rank_is_refused_on_all(job: &Job) {
    let other = TableConfig::new("other", 1);
    let ps = job.builder(1).table(other).table(tally(1).admit_after(100)).build().unwrap();
    push(&ps, &[4], &[1.0]);
    let before = ps.snapshot(T).unwrap();
    for grads in bad_gradients(job) {
        let pushes =
            [Push::new("other", &[1, 2], &[1.0; 2]), Push::new(T, &[9, 9, 4, 100], &grads)];
        let error = ps.push_many(&pushes).unwrap_err();
        assert!(matches!(&error, Error::Table { cause, .. } if cause.is_bad_gradient()), "{error}");
        assert!(error.to_string().starts_with("table 't': the gradient of key 9 "), "{error}");
        job.group.check_same("the error", &error.to_string()).unwrap();
        assert_eq!((ps.snapshot(T).unwrap(), ps.len("other").unwrap()), (before.clone(), 0));
    }
}

fn a_bad_gradient_on_one_rank_is_skipped_on_all(job: &Job) {
    let ps = job.server(tally(1).skip_bad_pushes(true));
    for grads in bad_gradients(job) {
        assert_eq!(ps.push_sparse(T, &[9, 9, 4, 100], &grads).unwrap(), Pushed::Skipped);
    }
    assert_eq!((ps.counters(T).unwrap().skipped_pushes, ps.len(T).unwrap()), (4, 0));
    push(&ps, &[4], &[1.0]);
    assert_eq!(lookup(&ps, &[4]), [-(job.size() as f32)]);
}

fn a_mean_is_taken_over_the_whole_bag(job: &Job) {
    let (ps, keys) = (job.server(tally(1)), (0..20).collect::<Vec<u64>>());
    ps.assign(T, &keys, &[2.0; 20]).unwrap();
    let (bags, mut out) = (Bags::new(&[0, 20, 20], Pooling::Mean), [f32::NAN; 2]);
    ps.pull_many(&mut [Pull::new(T, &keys, &mut out).bags(bags)]).unwrap();
    assert_eq!(out, [2.0, 0.0]);
}

fn a_full_table_refuses_on_all_ranks(job: &Job) {
    for eviction in [Eviction::Lru, Eviction::Refuse] {
        let ps = job.server(tally(1).limit(Limit::rows(40), eviction));
        push(&ps, &(0..40).collect::<Vec<_>>(), &[1.0; 40]);
        let before = held(&ps);
        let keys: Vec<u64> = (100..141).filter(|_| job.is_last()).collect();
        let mut rows = vec![0.0; keys.len()];
        let errors =
            [ps.pull_sparse(T, &keys, &mut rows).err(), ps.push_sparse(T, &keys, &rows).err()];
        for error in errors {
            let Some(Error::Table { cause, .. }) = error else { panic!("{error:?}") };
            assert!(matches!(cause, TableError::Full { .. } | TableError::BatchAboveLimit { .. }));
        }
        assert_eq!(held(&ps), before);
    }
}

fn a_wrong_argument_on_one_rank_fails_all_and_breaks_nothing(job: &Job) {
    let ps = job.server(tally(2));
    let (len, name) = if job.is_last() { (3, "typo") } else { (2, T) };
    for (error, cause) in [
        (ps.pull_sparse(T, &[1], &mut vec![0.0; len]).err(), "out has 3 values"),
        (ps.push_sparse(T, &[1], &vec![0.0; len]).err(), "grads has 3 values"),
        (ps.pull_sparse(name, &[1], &mut [0.0; 2]).err(), "there is no table 'typo'"),
        (ps.push_sparse(name, &[1], &[0.0; 2]).err(), "there is no table 'typo'"),
    ] {
        let error = error.unwrap();
        assert!(error.to_string().contains(cause), "{error}");
        let blamed = if let Error::Comm(error) = &error { error.rank() } else { None };
        assert_eq!(blamed, (!job.is_last()).then_some(Rank(job.size() - 1)));
    }
    assert_eq!(ps.global_len(T).unwrap(), 0);
    push(&ps, &[1], &[1.0; 2]);
}

fn state_may_be_offloaded_on_one_rank(job: &Job) {
    for reloads in [true, false] {
        let table = TableConfig::new(T, 2).reload_on_push(reloads);
        let (ps, whole, keys) = (job.server(table.clone()), server(1, table), [1, 2, 3, 4, 5, 6]);
        let (own, all) = ([1.0; 12], [job.size() as f32; 12]);
        push(&ps, &keys, &own);
        push(&whole, &keys, &all);
        if job.is_last() {
            ps.offload(None).unwrap();
        }
        match ps.push_sparse(T, &keys, &own) {
            Ok(_) if reloads => push(&whole, &keys, &all),
            Err(error) if !reloads => assert!(error.to_string().contains("offloaded"), "{error}"),
            other => panic!("{other:?}"),
        }
        job.assert_holds_its_share(&ps, &whole, T);
    }
}

#[test]
fn a_rank_that_leaves_or_stalls_is_named_with_the_operation() {
    for (stalls, operation) in [(false, "build"), (false, "push_sparse"), (true, "push_sparse")] {
        let others_failed = std::sync::Barrier::new(4);
        on_job((2, 2), Placement::Sharded, |job| {
            let timeout = Duration::from_secs(if stalls { 3 } else { 120 });
            let build = || job.builder(1).group(job.group.clone().with_timeout(timeout));
            let build = || build().table(tally(1)).build();
            if job.is_last() {
                let _ps = (operation != "build").then(|| build().unwrap());
                return stalls.then(|| others_failed.wait());
            }
            let error = build().and_then(|ps| ps.push_sparse(T, &[1], &[1.0]));
            let waited = stalls.then(|| others_failed.wait());
            match error {
                Err(Error::Comm(
                    comm::Error::Left { rank, operation: during }
                    | comm::Error::Timeout { rank, operation: during, .. },
                )) => assert_eq!((rank, &*during), (Rank(3), operation)),
                other => panic!("{other:?}"),
            }
            waited
        });
    }
}
