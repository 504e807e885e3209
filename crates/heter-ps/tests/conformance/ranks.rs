//! Servers that are the ranks of a job. Each case runs on threads, and under `mpi` on processes.

mod disagreement;
mod faults;
mod handles;
#[cfg(feature = "nccl")]
mod nccl;
mod placement;

use std::time::Duration;

use heter_ps::comm::{Group, Topology, run_threads};
use heter_ps::{Builder, HeterPs, Placement, Records, TableConfig};

use crate::backend::builder;
use crate::data::T;

/// One rank's view of a job under test.
struct Job {
    group: Group,
    placement: Placement,
}

impl Job {
    fn rank(&self) -> usize {
        self.group.position()
    }

    fn size(&self) -> usize {
        self.group.size()
    }

    fn is_last(&self) -> bool {
        self.rank() + 1 == self.size()
    }

    fn builder(&self, shards: usize) -> Builder {
        let own = match self.group.nccl_device() {
            Some(gpu) => builder(1).resource(heter_ps::Resource::cuda([gpu.ordinal()])),
            None => builder(shards),
        };
        own.group(self.group.clone()).placement(self.placement)
    }

    #[track_caller]
    fn server(&self, table: TableConfig) -> HeterPs {
        self.builder(1).table(table).build().unwrap()
    }

    /// Checks that this rank holds exactly its share of `whole`, with every field's bits.
    #[track_caller]
    fn assert_holds_its_share(&self, ps: &HeterPs, whole: &HeterPs, table: &str) {
        let holders = match self.placement {
            Placement::Replicated => self.group.inner(),
            _ => self.group.clone(),
        };
        let mut keys = whole.keys(table).unwrap();
        keys.retain(|&key| heter_table::owner_of(key, holders.size()) == holders.position());
        assert_eq!(ps.keys(table).unwrap(), keys, "{:?} {:?}", self.group, self.placement);
        assert_eq!(ps.read_rows(table, &keys).unwrap(), whole.read_rows(table, &keys).unwrap());
        assert_eq!(ps.global_len(table).unwrap(), whole.len(table).unwrap());
    }
}

/// All that this rank holds of the table.
fn held(ps: &HeterPs) -> (Records, Records) {
    let snapshot = ps.snapshot(T).unwrap();
    (snapshot.rows, snapshot.admission)
}

/// Runs `case` on each rank of `nodes` nodes of `devices` ranks.
fn on_job<R: Send>(
    (nodes, devices): (usize, usize),
    placement: Placement,
    case: impl Fn(&Job) -> R + Sync,
) -> Vec<R> {
    run_threads(Topology::new(nodes, devices).unwrap(), |group| {
        case(&Job { group: group.with_timeout(Duration::from_secs(120)), placement })
    })
}

/// Runs `case` under both placements on one node, on nodes of one rank, and on nodes of several.
fn on_every_job(case: fn(&Job)) {
    for shape in [(1, 3), (2, 1), (2, 3)] {
        for placement in [Placement::Sharded, Placement::Replicated] {
            on_job(shape, placement, case);
        }
    }
}

/// Declares cases that leave their job whole: for each a test on threads and one over NCCL, and one
/// under MPI for all.
macro_rules! cases {
    ($($case:ident),* $(,)?) => {
        mod threads {
            $(#[test]
            fn $case() {
                crate::ranks::on_every_job(super::$case);
            })*
        }

        #[cfg(feature = "nccl")]
        mod nccl_on_two_gpus_or_more {
            $(#[test]
            fn $case() {
                crate::ranks::nccl::on_both_placements(super::$case);
            })*
        }

        #[cfg(feature = "mpi")]
        mod mpi {
            #[test]
            fn every_case() {
                crate::ranks::on_processes(&[$(super::$case),*]);
            }
        }
    };
}
use cases;

#[cfg(feature = "mpi")]
fn on_processes(cases: &[fn(&Job)]) {
    heter_ps::comm::internal::test_as_ranks(&[2, 4], || {
        let mpi = heter_ps::comm::Mpi::start(Duration::from_secs(120)).unwrap();
        let topology = Topology::new(mpi.world().size() / 2, 2).unwrap();
        for placement in [Placement::Sharded, Placement::Replicated] {
            let job = Job { group: mpi.world().with_topology(topology).unwrap(), placement };
            cases.iter().for_each(|case| case(&job));
        }
        mpi.finish().unwrap();
    });
}

/// `len` keys below `range`, many of them twice, that differ by `seed`.
fn keys(seed: usize, len: usize, range: u64) -> Vec<u64> {
    (0..len).map(|at| heter_table::owner_hash((seed * 1_000_003 + at) as u64) % range).collect()
}

/// Small multiples of a quarter, whose sums are exact in any order.
fn grads(seed: usize, len: usize) -> Vec<f32> {
    keys(seed, len, 9).into_iter().map(|n| n as f32 / 4.0 - 1.0).collect()
}
