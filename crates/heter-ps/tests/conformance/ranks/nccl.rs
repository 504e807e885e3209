//! Ranks whose rows cross from GPU to GPU. The cases of the other files run over NCCL too.

use std::time::Duration;

use heter_ps::comm::{self, Nccl, Rank};
use heter_ps::device::internal::{Moved, Tally};
use heter_ps::device::{Device, Stream};
use heter_ps::{Absent, Adam, Bags, Builder, DeviceBags, DevicePull, DevicePush, Error, HeterPs};
use heter_ps::{Placement, Pooling, Pull, Push, Resource, TableConfig};
use parking_lot::Mutex;

use super::{Job, keys, on_job};
use crate::cuda::upload;
use crate::data::{Draw, T, assert_refused, lookup, push, tally};

/// Two communicators that use one GPU at the same time can deadlock in NCCL.
static GPUS: Mutex<()> = Mutex::new(());

/// Runs `case` on 2 nodes of 2 GPUs, or of one if there are fewer than four.
fn on_gpus(placement: Placement, case: impl Fn(&Job) + Sync) {
    let _gpus = GPUS.lock();
    on_job((2, Device::count().unwrap().clamp(2, 4) / 2), placement, |job| {
        let group = Nccl::connect(&job.group, &Device::open(job.rank()).unwrap()).unwrap();
        case(&Job { group, placement });
    });
}

pub(super) fn on_both_placements(case: fn(&Job)) {
    [Placement::Sharded, Placement::Replicated].into_iter().for_each(|own| on_gpus(own, case));
}

fn stream(job: &Job) -> Stream {
    Device::open(job.rank()).unwrap().stream().unwrap()
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32]) {
    let far = found.iter().zip(expected).find(|(a, b)| (*a - *b).abs() > 1e-5 || a.is_nan());
    assert!(found.len() == expected.len() && far.is_none(), "{far:?}");
}

#[test]
fn device_buffers_on_two_gpus_or_more_equal_one_cpu_process() {
    on_both_placements(|job| {
        let tables = |builder: Builder| {
            let table = |name, dim| TableConfig::new(name, dim).optimizer(Adam::new(0.01));
            builder.table(table(T, 8)).table(table("pooled", 5).admit_after(3)).build().unwrap()
        };
        let (ps, whole, stream) = (tables(job.builder(1)), tables(HeterPs::builder()), stream(job));
        assert!(ps.uses_nccl());
        for step in 0..4 {
            let batch = |rank: usize| {
                let (len, mut draw) = ((step + rank) % 3 * 20, Draw((step * 9 + rank) as u64));
                let offsets = [0, len / 4, len / 4, len];
                (keys(step * 9 + rank, len, 60), offsets, draw.floats(len * 8), draw.floats(15))
            };
            let all: Vec<_> = (0..job.size()).map(batch).collect();
            let (own, offsets, grads, bag_grads) = &all[job.rank()];
            let bags = |offsets| Bags::new(offsets, Pooling::Mean);
            let on_gpu = upload(&stream, own);
            let bounds = upload(&stream, &offsets.map(|at| at as u64));
            let there = DeviceBags::new(&bounds, Pooling::Mean);
            let (plain, pooled) = (upload(&stream, grads), upload(&stream, bag_grads));
            let pulls = [
                DevicePull::new(&stream, T, &on_gpu, &plain),
                DevicePull::new(&stream, "pooled", &on_gpu, &pooled).device_bags(there),
            ];
            let mut rows = (grads.clone(), bag_grads.clone());
            let mut expected = [
                Pull::new(T, own, &mut rows.0),
                Pull::new("pooled", own, &mut rows.1).bags(bags(offsets)),
            ];
            whole.lookup_many_or(Absent::AsPulled, &mut expected).unwrap();
            for creates in [false, true] {
                match creates {
                    false => ps.lookup_many_on_devices_or(Absent::AsPulled, &pulls).unwrap(),
                    true => ps.pull_many_on_devices(&pulls).unwrap(),
                }
                assert_close(&stream.to_vec(&plain).unwrap(), &rows.0);
                assert_close(&stream.to_vec(&pooled).unwrap(), &rows.1);
                stream.upload(&plain, grads).and(stream.upload(&pooled, bag_grads)).unwrap();
            }
            let pushes = [
                DevicePush::new(&stream, T, &on_gpu, &plain),
                DevicePush::new(&stream, "pooled", &on_gpu, &pooled).device_bags(there),
            ];
            ps.push_many_on_devices(&pushes).unwrap();
            stream.fill(&plain, f32::NAN).unwrap();
            let pushes = all.iter().flat_map(|(keys, offsets, grads, bag_grads)| {
                [
                    Push::new(T, keys, grads),
                    Push::new("pooled", keys, bag_grads).bags(bags(offsets)),
                ]
            });
            whole.push_many(&pushes.collect::<Vec<_>>()).unwrap();
        }
        let all = Vec::from_iter(0..60);
        assert_close(&lookup(&ps, &all), &lookup(&whole, &all));
        for table in [T, "pooled"] {
            assert_eq!(ps.global_len(table).unwrap(), whole.len(table).unwrap());
        }
    });
}

/// The cost of a steady step on `count` tables, with `len` keys of its own on each rank.
fn steady_step(job: &Job, count: usize, len: usize) -> (Tally, Option<Moved>) {
    let table = |n| TableConfig::new(format!("t{n}"), 16).optimizer(Adam::new(0.1));
    // Under a cache the keys do come to the host.
    let untiered = job.builder(1).adjusting(|table| table);
    let ps = (0..count).map(table).fold(untiered, Builder::table).build().unwrap();
    let stream = stream(job);
    let on_gpu = upload(&stream, &keys(job.rank(), len, 2 * len as u64));
    let values = Vec::from_iter((0..count).map(|_| upload(&stream, &vec![0.0; 16 * len])));
    let parts = ps.table_names().iter().zip(&values);
    let pulls = Vec::from_iter(parts.clone().map(|(t, v)| DevicePull::new(&stream, t, &on_gpu, v)));
    let pushes = Vec::from_iter(parts.map(|(t, v)| DevicePush::new(&stream, t, &on_gpu, v)));
    let step = |_| {
        ps.pull_many_on_devices(&pulls).unwrap();
        ps.push_many_on_devices(&pushes).unwrap();
        stream.synchronize().unwrap();
        (Tally::take(), Moved::take())
    };
    [0, 1, 2].map(step)[2]
}

#[test]
fn tables_share_their_launches_between_two_gpus_or_more() {
    on_both_placements(|job| {
        let [one, three] = [1, 3].map(|count| steady_step(job, count, 30).0);
        assert_eq!((three, one.allocations), (one, 0));
    });
}

/// What does reach the host are counts and flags: the same few bytes for any number of keys.
#[test]
fn on_the_stand_in_no_key_row_or_gradient_between_two_gpus_touches_the_host() {
    on_both_placements(|job| {
        let [few, many] = [30, 300].map(|len| {
            let moved = steady_step(job, 1, len).1.expect("only the stand-in driver counts bytes");
            (moved.bytes_from_host, moved.bytes_to_host)
        });
        assert!(few == many && many.0 == 0 && many.1 <= 7 * 32, "{few:?} and {many:?}");
    });
}

#[test]
fn bad_buffers_on_one_of_two_gpus_or_more_fail_all_and_break_nothing() {
    on_both_placements(|job| {
        let (ps, stream) = (job.server(tally(1)), stream(job));
        let (keys, values) = (upload(&stream, &[4, 5]), upload(&stream, &[1.0]));
        let offsets = upload(&stream, &[0, if job.is_last() { 3 } else { 2 }]);
        let bags = DeviceBags::new(&offsets, Pooling::Sum);
        let pull = DevicePull::new(&stream, T, &keys, &values).device_bags(bags);
        assert_refused(ps.pull_many_on_devices(&[pull]), &["offsets run from 0 to 3"]);
        let bad = DevicePush::new(&stream, T, &keys, &values).device_bags(bags);
        assert_refused(ps.push_many_on_devices(&[bad]), &["offsets run from 0 to 3"]);
        assert_eq!(ps.global_len(T).unwrap(), 0);
        // One rank gives host slices in the same call.
        match job.is_last() {
            true => push(&ps, &[4, 5], &[1.0; 2]),
            false => _ = ps.push_many_on_devices(&[bad]).unwrap(),
        }
        assert_eq!(lookup(&ps, &[5]), [-(job.size() as f32)]);
    });
}

#[test]
fn one_of_two_gpus_or_more_that_is_full_fails_all_and_changes_nothing() {
    on_both_placements(|job| {
        let limit = if job.is_last() { 1 << 20 } else { usize::MAX };
        let own = job.builder(1).resource(Resource::cuda([job.rank()]).memory_limit(limit));
        let ps = own.table(tally(64)).build().unwrap();
        push(&ps, &[1], &[1.0; 64]);
        let keys = Vec::from_iter(0..if job.rank() == 0 { 20_000 } else { 0 });
        let mut rows = vec![0.0; keys.len() * 64];
        assert_refused(ps.pull_sparse(T, &keys, &mut rows), &["out of memory"]);
        assert_eq!(ps.global_len(T).unwrap(), 1);
        push(&ps, &[1], &[1.0; 64]);
        assert_eq!(lookup(&ps, &[1]), [-2.0 * job.size() as f32; 64]);
    });
}

#[test]
fn one_of_two_gpus_or_more_that_leaves_or_stalls_is_named_with_the_operation() {
    for stalls in [false, true] {
        let all_ranks = std::sync::Barrier::new(Device::count().unwrap().clamp(2, 4) / 2 * 2);
        on_gpus(Placement::Sharded, |job| {
            let timeout = Duration::from_secs(if stalls { 5 } else { 120 });
            let ps = job.builder(1).group(job.group.clone().with_timeout(timeout));
            let ps = ps.table(tally(1)).build().unwrap();
            push(&ps, &[1], &[1.0]);
            // Or a rank that is still in that push could hear of the failure of the next.
            all_ranks.wait();
            let error = (!job.is_last()).then(|| ps.push_sparse(T, &[1], &[1.0]));
            stalls.then(|| all_ranks.wait());
            match error {
                None => {}
                Some(Err(Error::Comm(
                    comm::Error::Left { rank, operation }
                    | comm::Error::Timeout { rank, operation, .. },
                ))) => assert_eq!((rank, &*operation), (Rank(job.size() - 1), "push_sparse")),
                other => panic!("{other:?}"),
            }
        });
    }
}
