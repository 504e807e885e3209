//! One caller for each device.

use std::time::Duration;

use heter_ps::comm::{self, Rank};
use heter_ps::{Bags, Error, Eviction, Handle, HeterPs, Limit, Placement, Pooling, Pull, Push};
use heter_ps::{Pushed, TableConfig};

use super::{keys, on_job};
use crate::backend::{server, size};
use crate::data::{T, lookup, tally};

/// Runs `caller` on a thread for each handle, and returns the results in handle order.
fn on_handles<R: Send>(ps: &HeterPs, caller: impl Fn(Handle) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let start = |handle| scope.spawn(|| caller(handle));
        let threads: Vec<_> = ps.handles().unwrap().into_iter().map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn the_calls_of_all_handles_are_one_step_in_handle_order() {
    let table = TableConfig::new(T, 3).limit(Limit::rows(70), Eviction::Lru);
    let (ps, whole) = (server(3, table.clone()), server(1, table));
    // Sums of these depend on their order.
    let values: Vec<f32> = (0..200).map(|at| (at as f32).sin() * 10f32.powi(at % 5)).collect();
    let bags = Bags::new(&[0, 5, 5, 20], Pooling::Mean).weights(&values[..20]);
    let (steps, callers) = (size(10, 3), ps.resource().shards());
    let batch = |step: usize, caller: usize| keys(step * 10 + caller, 20, 100);
    let grads = |caller: usize| &values[caller * 9..][..9];

    let pulled = on_handles(&ps, |mut handle| {
        let step = |step| {
            let (keys, mut out) = (batch(step, handle.index()), [f32::NAN; 9]);
            handle.pull_many(&mut [Pull::new(T, &keys, &mut out).bags(bags)]).unwrap();
            handle.push_many(&[Push::new(T, &keys, grads(handle.index())).bags(bags)]).unwrap();
            out
        };
        (0..steps).map(step).collect::<Vec<_>>()
    });
    for step in 0..steps {
        let batches: Vec<_> = (0..callers).map(|caller| batch(step, caller)).collect();
        let mut outs = vec![[f32::NAN; 9]; callers];
        let pulls =
            batches.iter().zip(&mut outs).map(|(keys, out)| Pull::new(T, keys, out).bags(bags));
        whole.pull_many(&mut pulls.collect::<Vec<_>>()).unwrap();
        assert_eq!(outs, pulled.iter().map(|own| own[step]).collect::<Vec<_>>());
        let pushes = (0..callers).map(|at| Push::new(T, &batches[at], grads(at)).bags(bags));
        whole.push_many(&pushes.collect::<Vec<_>>()).unwrap();
    }
    assert_eq!(ps.snapshot(T).unwrap(), whole.snapshot(T).unwrap());
    assert_eq!(ps.counters(T).unwrap().pushes, steps as u64);
}

#[test]
fn a_fault_of_one_handle_is_reported_to_all() {
    for skips in [false, true] {
        let ps = server(3, tally(1).skip_bad_pushes(skips));
        let last = ps.resource().shards() - 1;
        on_handles(&ps, |mut handle| {
            let (grad, len) = if handle.index() == last { (f32::NAN, 2) } else { (1.0, 1) };
            match handle.push_sparse(T, &[7], &[grad]) {
                Ok(Pushed::Skipped) if skips => {}
                Err(Error::Table { cause, .. }) if !skips => assert!(cause.is_bad_gradient()),
                other => panic!("{other:?}"),
            }
            let error = handle.pull_sparse(T, &[7], &mut vec![0.0; len]).unwrap_err().to_string();
            assert!(error.contains("out has 2 values"), "{error}");
            let mut row = [f32::NAN];
            handle.lookup(T, &[7], &mut row).unwrap();
            assert_eq!((row, ps.len(T).unwrap()), ([0.0], 0));
        });
    }
}

#[test]
fn a_handle_that_is_dropped_or_silent_is_named() {
    let ps =
        HeterPs::builder().resource(heter_ps::Resource::cpu(2)).table(tally(1)).build().unwrap();
    for is_dropped in [true, false] {
        let mut handles = ps.handles().unwrap();
        let _silent = handles.pop().filter(|_| !is_dropped);
        let mut first = handles.remove(0).with_timeout(Duration::from_millis(50));
        match first.push_sparse(T, &[1], &[1.0]) {
            Err(Error::Comm(comm::Error::Left { rank: Rank(1), .. })) if is_dropped => {}
            Err(Error::Comm(comm::Error::Timeout { rank: Rank(1), .. })) if !is_dropped => {}
            other => panic!("{other:?}"),
        }
    }
    assert_eq!(ps.len(T).unwrap(), 0);
}

#[test]
fn the_handles_of_all_ranks_are_one_step() {
    on_job((2, 1), Placement::Sharded, |job| {
        let ps = job.builder(2).table(tally(1)).build().unwrap();
        on_handles(&ps, |mut handle| handle.push_sparse(T, &[7, 7], &[1.0, 0.5]).unwrap());
        assert_eq!(lookup(&ps, &[7]), [-3.0 * ps.resource().shards() as f32]);
        assert_eq!(ps.counters(T).unwrap().pushes, 1);
    });
}
