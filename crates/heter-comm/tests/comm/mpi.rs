use std::time::Duration;

use heter_comm::internal::test_as_ranks;
use heter_comm::{Error, Group, Mpi, Rank, Topology, conformance};

fn start() -> Mpi {
    Mpi::start(Group::DEFAULT_TIMEOUT).unwrap()
}

/// Runs `rank` in a job that it breaks, which is therefore never finished.
fn breaking(size: usize, rank: impl FnOnce(Group)) {
    test_as_ranks(&[size], || rank(start().world()));
}

#[test]
fn mpi_conforms() {
    test_as_ranks(&[1, 3, 4], || {
        let mpi = start();
        let world = mpi.world();
        assert_eq!(world.topology().nodes(), 1);
        let nodes = if world.size() == 4 { 2 } else { 1 };
        let topology = Topology::new(nodes, world.size() / nodes).unwrap();
        conformance::check(&world.clone().with_topology(topology).unwrap()).unwrap();
        assert!(Mpi::start(Group::DEFAULT_TIMEOUT).is_err());
        mpi.finish().unwrap();
        assert_eq!(world.barrier("too late").is_err(), world.size() > 1);
    });
}

#[test]
fn calls_out_of_order_fail_on_every_rank() {
    breaking(3, |world| conformance::check_out_of_order(&world));
}

#[test]
fn a_late_rank_is_named() {
    breaking(3, |world| conformance::check_deadline(&world).unwrap());
}

#[test]
fn a_silent_rank_is_named_even_by_those_that_wait_for_its_victim() {
    breaking(4, |world| {
        let world = world.with_topology(Topology::new(2, 2).unwrap()).unwrap();
        let outcome = match world.rank().0 {
            0 => world.with_timeout(Duration::from_secs(2)).inter().barrier("push"),
            2 => world.inner().barrier("push"),
            _ => return,
        };
        assert_eq!(outcome.unwrap_err().rank(), Some(Rank(3)));
    });
}

#[test]
fn a_rank_that_gives_up_tells_the_others_why() {
    breaking(3, |world| {
        let error = match world.rank().0 {
            1 => world.abort("reading", "no such file"),
            _ => world.barrier("push").unwrap_err(),
        };
        let (operation, cause) = ("reading".into(), "no such file".into());
        assert_eq!(error, Error::Failed { rank: Rank(1), operation, cause });
    });
}
