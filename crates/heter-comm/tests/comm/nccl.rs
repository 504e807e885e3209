//! NCCL among threads, each on a GPU of its own.

use std::time::Duration;

use heter_comm::internal::swap_on_device;
use heter_comm::{Error, Group, Nccl, Rank, Topology, conformance, run_threads};
use heter_device::Device;
use parking_lot::Mutex;

/// Two communicators that use one GPU at the same time can deadlock in NCCL.
static GPUS: Mutex<()> = Mutex::new(());

fn on<R: Send>(nodes: usize, devices: usize, rank: impl Fn(Group) -> R + Sync) -> Vec<R> {
    let _gpus = GPUS.lock();
    run_threads(Topology::new(nodes, devices).unwrap(), |threads| {
        let device = Device::open(threads.position()).unwrap();
        let world =
            Nccl::connect(&threads.clone().with_timeout(Duration::from_secs(60)), &device).unwrap();
        assert_eq!((world.rank(), world.topology()), (threads.rank(), threads.topology()));
        rank(world)
    })
}

/// Two to four.
fn gpus() -> usize {
    Device::count().unwrap().clamp(2, 4)
}

#[test]
fn one_rank_conforms() {
    assert!(Nccl::version().unwrap() >= (2, 18, 0));
    on(1, 1, |world| {
        conformance::check(&world).unwrap();
        crate::cuda::check(&world, &Device::open(0).unwrap());
    });
}

#[test]
fn two_gpus_or_more_send_device_memory_as_the_host_does() {
    for (nodes, devices) in [(1, gpus().min(3)), (2, gpus() / 2)] {
        on(nodes, devices, |world| {
            let device = Device::open(world.position()).unwrap();
            crate::cuda::check(&world, &device);
            crate::cuda::check_lengths(&world, &device);
        });
    }
}

#[test]
fn two_gpus_or_more_conform() {
    for (nodes, devices) in [(1, gpus().min(3)), (2, gpus() / 2)] {
        on(nodes, devices, |world| {
            conformance::check(&world).unwrap();
            conformance::check_out_of_order(&world);
        });
    }
}

#[test]
fn two_gpus_or_more_name_the_late_rank() {
    on(1, gpus(), |world| conformance::check_deadline(&world).unwrap());
}

#[test]
fn two_gpus_name_a_rank_that_has_left_and_stay_failed() {
    let errors = on(1, 2, |world| {
        let world = (world.rank() == Rank(1)).then_some(world)?;
        let error = world.barrier("push").unwrap_err();
        assert_eq!(world.barrier("save"), Err(error.clone()));
        Some(error)
    });
    assert_eq!(errors[1], Some(Error::Left { rank: Rank(0), operation: "push".into() }));
}

#[test]
fn two_gpus_name_a_rank_that_stops_just_before_a_transfer() {
    let (timeout, has_failed) = (Duration::from_millis(300), std::sync::Barrier::new(2));
    on(1, 2, |world| {
        if world.rank() == Rank(1) {
            let (stream, nothing) = (Device::open(1).unwrap().stream().unwrap(), [vec![], vec![]]);
            let world = world.clone().with_timeout(timeout);
            let outcome = swap_on_device(&world, "push", &stream, &nothing, &nothing);
            has_failed.wait();
            assert_eq!(
                outcome,
                Err(Error::Timeout { rank: Rank(0), operation: "push".into(), timeout })
            );
        } else {
            has_failed.wait();
        }
    });
}

#[test]
fn two_gpus_end_a_transfer_before_its_deadline_when_one_has_given_up() {
    let (connected, has_failed) = (std::sync::Barrier::new(2), std::sync::Barrier::new(2));
    let errors = on(1, 2, |world| {
        connected.wait();
        let error = if world.rank() == Rank(1) {
            let (stream, nothing) = (Device::open(1).unwrap().stream().unwrap(), [vec![], vec![]]);
            swap_on_device(&world, "push", &stream, &nothing, &nothing).err()
        } else {
            Some(world.abort("pull", "the disk is full"))
        };
        has_failed.wait();
        error
    });
    assert!(matches!(errors[1], Some(Error::Failed { rank: Rank(0), .. })), "{errors:?}");
    assert_eq!(errors[0], errors[1]);
}

#[test]
fn ranks_that_share_a_device_all_get_an_error() {
    let _gpus = GPUS.lock();
    let errors = run_threads(Topology::new(1, 2).unwrap(), |threads| {
        let threads = threads.with_timeout(Duration::from_secs(60));
        Nccl::connect(&threads, &Device::open(0).unwrap()).unwrap_err()
    });
    assert_eq!(errors[0], errors[1]);
    assert!(
        matches!(&errors[0], Error::Failed { cause, .. } if cause.contains("NCCL error 5")),
        "{errors:?}"
    );
}
