use std::sync::Barrier;
use std::time::Duration;

use heter_comm::{Error, Group, Rank, Reduce, Topology, conformance, run_threads};

fn on<R: Send>(nodes: usize, devices: usize, rank: impl Fn(Group) -> R + Sync) -> Vec<R> {
    run_threads(Topology::new(nodes, devices).unwrap(), rank)
}

#[test]
fn threads_conform() {
    for (nodes, devices) in [(1, 1), (1, 2), (3, 1), (2, 3)] {
        on(nodes, devices, |world| conformance::check(&world).unwrap());
    }
    on(1, 2, |world| conformance::check_out_of_order(&world));
    on(2, 2, |world| conformance::check_out_of_order(&world));
    on(1, 3, |world| conformance::check_deadline(&world).unwrap());
}

#[test]
fn a_rank_that_leaves_is_named_by_all() {
    let errors = on(2, 2, |world| {
        if world.rank() == Rank(3) {
            return None;
        }
        let step = [world.inner(), world.inter(), world];
        step.iter().try_for_each(|group| group.barrier("push")).err()
    });
    let left = Some(Error::Left { rank: Rank(3), operation: "push".into() });
    assert_eq!(errors, [left.clone(), left.clone(), left, None]);
}

#[test]
fn a_silent_rank_is_named_even_by_those_that_wait_for_its_victim() {
    let end = Barrier::new(4);
    let blamed = on(2, 2, |world| {
        // Rank 0 waits for rank 2, which waits for rank 3, and only rank 0 runs out of time.
        let outcome = match world.rank().0 {
            0 => {
                let world = world.clone().with_timeout(Duration::from_secs(1));
                world.inter().barrier("push")
            }
            2 => world.inner().barrier("push"),
            _ => Ok(()),
        };
        end.wait();
        outcome.err().and_then(|error| error.rank())
    });
    assert_eq!(blamed, [Some(Rank(3)), None, Some(Rank(3)), None]);
}

#[test]
fn a_wrong_argument_on_one_rank_fails_all() {
    type Call = fn(&Group, usize) -> Result<(), Error>;
    let calls: [Call; 5] = [
        |world, wrong| world.all_to_all("step", &[1u8, 2], &[1, 1 + wrong]).map(drop),
        |world, wrong| world.broadcast("step", 2 * wrong, &[1u8]).map(drop),
        |world, wrong| world.gather("step", &[wrong], &[1u8]).map(drop),
        |world, wrong| world.all_reduce("step", &mut vec![0u32; 2 + wrong], Reduce::Sum),
        |world, wrong| world.all_gather_into("step", &vec![0u8; 1 + wrong], &mut [0; 2], &[1, 1]),
    ];
    for call in calls {
        let blamed = on(1, 2, |world| call(&world, world.position()).unwrap_err().rank());
        assert_eq!(blamed, [Some(Rank(1)); 2]);
    }
}

#[test]
fn hosts_give_the_topology_and_traffic_is_counted_by_link() {
    on(1, 4, |world| {
        let host = ["a", "b"][world.position() / 2];
        let world = world.with_host(host).unwrap().with_timeout(Duration::MAX);
        assert_eq!(Ok(world.topology()), Topology::new(2, 2));
        let before = world.traffic();
        world.all_gather("count", &[0u8; 1000]).unwrap();
        let after = world.traffic();
        assert_eq!(after.inner_bytes - before.inner_bytes, 1072);
        assert_eq!(after.inter_bytes - before.inter_bytes, 2 * 1072);
        assert_eq!((world.progress().rounds, &*world.progress().operation), (2, "count"));
        assert!(world.with_topology(Topology::new(3, 1).unwrap()).is_err());
    });
}
