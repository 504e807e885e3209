//! Threads that each give device buffers to one step: through handles, or as the ranks of a job.

use std::thread;

use heter_ps::comm::{Topology, run_threads, threads};
use heter_ps::device::Stream;
use heter_ps::{DevicePull, DevicePush, Error, Handle, HeterPs, Pushed, Resource};

use super::{builder, server, stream, upload};
use crate::data::{T, assert_refused, pull, push, range, tally};

const BATCHES: [[u64; 5]; 2] = [[0, 1, 1, 3, 3], [0, 1, 2, 2, 3]];
const ROWS: [[f32; 5]; 2] = [[-2.0, -3.0, -3.0, -3.0, -3.0], [-2.0, -3.0, -2.0, -2.0, -3.0]];

enum Caller<'a> {
    Handle(Handle<'a>),
    Rank(&'a HeterPs),
}

impl Caller<'_> {
    fn push(&mut self, push: DevicePush) -> Result<Pushed, Error> {
        match self {
            Self::Handle(handle) => handle.push_many_on_devices(&[push]),
            Self::Rank(ps) => ps.push_many_on_devices(&[push]),
        }
    }

    fn read(&mut self, pull: DevicePull, creates: bool) -> Result<(), Error> {
        match (self, creates) {
            (Self::Handle(handle), true) => handle.pull_many_on_devices(&[pull]),
            (Self::Handle(handle), false) => handle.lookup_many_on_devices(&[pull]),
            (Self::Rank(ps), true) => ps.pull_many_on_devices(&[pull]),
            (Self::Rank(ps), false) => ps.lookup_many_on_devices(&[pull]),
        }
    }

    /// Takes a step, has one refused for the second caller's gradients, and reads its rows.
    fn play(mut self, number: usize, stream: &Stream) {
        let keys = upload(stream, &BATCHES[number]);
        let mut push = |g| self.push(DevicePush::new(stream, T, &keys, &upload(stream, &[g; 5])));
        assert_eq!(push(1.0).unwrap(), Pushed::Applied);
        assert_refused(push([1.0, f32::NAN][number]), &["key 0", "NaN"]);
        for creates in [false, true] {
            let out = upload(stream, &[f32::NAN; 5]);
            self.read(DevicePull::new(stream, T, &keys, &out), creates).unwrap();
            assert_eq!(stream.to_vec(&out).unwrap(), ROWS[number]);
        }
    }
}

#[test]
fn handles_on_two_gpus_make_one_step() {
    let ps = server(Resource::cuda([0, 1]), tally(1));
    thread::scope(|scope| {
        for (number, handle) in ps.handles().unwrap().into_iter().enumerate() {
            scope.spawn(move || Caller::Handle(handle).play(number, &stream(number)));
        }
    });
    assert_eq!(ps.counters(T).unwrap().pushes, 1);
}

#[test]
fn ranks_make_one_step() {
    thread::scope(|scope| {
        for (rank, group) in threads(Topology::new(2, 1).unwrap()).into_iter().enumerate() {
            let ps = builder(Resource::cuda([0]), tally(1)).group(group);
            scope.spawn(move || Caller::Rank(&ps.build().unwrap()).play(rank, &stream(0)));
        }
    });
}

#[test]
fn one_rank_may_give_device_buffers_and_another_host_slices() {
    let rows = run_threads(Topology::new(1, 2).unwrap(), |group| {
        let (rank, stream) = (group.position(), stream(0));
        let ps = builder(Resource::cuda([0]), tally(1)).group(group).build().unwrap();
        if rank == 0 {
            push(&ps, &[7], &[1.0]);
            return pull(&ps, &[7]);
        }
        let (keys, values) = (upload(&stream, &[7]), upload(&stream, &[2.0]));
        ps.on(&stream).push_sparse(T, &keys, &values).unwrap();
        ps.on(&stream).pull_sparse(T, &keys, &values).unwrap();
        stream.to_vec(&values).unwrap()
    });
    assert_eq!(rows, [[-3.0]; 2]);
}

/// The kernel that routes a step and the host code that routes other calls must pick one owner.
#[test]
fn the_two_gpus_of_each_rank_split_its_keys() {
    let keys = &range(0..64);
    thread::scope(|scope| {
        for group in threads(Topology::new(2, 1).unwrap()) {
            let ps = builder(Resource::cuda([0, 1]), tally(1)).group(group);
            scope.spawn(move || {
                let ps = ps.build().unwrap();
                ps.assign(T, keys, &[5.0; 64]).unwrap();
                push(&ps, keys, &[1.0; 64]);
                assert_eq!(pull(&ps, keys), [3.0; 64]);
                assert_eq!(ps.global_len(T).unwrap(), 64);
            });
        }
    });
}
