//! The tests that every backend must pass. All ranks of a job call each function together.
//!
//! Run [`check`] at several sizes and topologies. The others break the job, so each needs a new one.

use std::time::Duration;

use crate::{Error, Group, Message, Rank, Reduce};

/// Runs every collective on the whole job and on its inner and inter groups.
///
/// # Panics
/// If a result is wrong.
pub fn check(world: &Group) -> Result<(), Error> {
    for group in [world.clone(), world.inner(), world.inter()] {
        group.barrier("conformance")?;
        all_to_all(&group)?;
        exchange(&group)?;
        gathers(&group)?;
        reductions(&group)?;
        agreement(&group)?;
    }
    // Nodes that make different numbers of calls do not disturb each other.
    for _ in 0..world.topology().node_of(world.rank()) {
        world.inner().barrier("conformance")?;
    }
    world.barrier("conformance")
}

/// The last of two or more ranks makes another call than the rest, and every rank gets an error.
///
/// # Panics
/// If one does not, or the error fails to name that rank and both calls.
pub fn check_out_of_order(world: &Group) {
    let last = Rank(world.size() - 1);
    let outcome = if world.rank() == last {
        world.barrier("saving")
    } else {
        world.all_reduce("stepping", &mut [1.0f32; 100], Reduce::Sum)
    };
    let error = outcome.expect_err("the calls differ");
    let text = error.to_string();
    assert!(text.contains(&format!("{last} called saving")) && text.contains("stepping"), "{text}");
    assert_eq!(world.barrier("afterwards"), Err(error));
}

/// The last of two or more ranks sleeps through a call, and the others name it by the deadline.
///
/// # Panics
/// If they do not.
pub fn check_deadline(world: &Group) -> Result<(), Error> {
    let (last, timeout) = (Rank(world.size() - 1), Duration::from_secs(1));
    world.barrier("conformance")?;
    if world.rank() == last {
        std::thread::sleep(4 * timeout);
        return Ok(());
    }
    let outcome = world.clone().with_timeout(timeout).barrier("stepping");
    assert_eq!(outcome, Err(Error::Timeout { rank: last, operation: "stepping".into(), timeout }));
    Ok(())
}

/// `len` values that tell who sent them to whom.
fn traceable(from: Rank, to: Rank, len: usize) -> Vec<u64> {
    (0..len as u64).map(|at| !((from.0 as u64) << 48 | (to.0 as u64) << 32 | at)).collect()
}

fn all_to_all(group: &Group) -> Result<(), Error> {
    let me = group.rank();
    // Nothing at all; uneven counts with zeros among them; more than any eager buffer holds.
    for scale in [0, 1, 20_000] {
        let len = |from: Rank, to: Rank| (from.0 + 2 * to.0) % 3 * scale;
        let parts: Vec<_> =
            group.ranks().iter().map(|&to| traceable(me, to, len(me, to))).collect();
        let counts: Vec<_> = parts.iter().map(Vec::len).collect();
        let received = group.all_to_all("conformance", &parts.concat(), &counts)?;
        let expected = group.ranks().iter().map(|&from| traceable(from, me, len(from, me)));
        assert!(received.into_iter().eq(expected), "all-to-all at scale {scale} in {group:?}");
    }
    Ok(())
}

fn exchange(group: &Group) -> Result<(), Error> {
    let mut outgoing = vec![Message::default(); group.size()];
    let mut incoming = outgoing.clone();
    // Reused buffers must not show an earlier, longer message.
    for len in [300, 1, 0, 7] {
        for (message, &to) in outgoing.iter_mut().zip(group.ranks()) {
            message.put(b"odd");
            message.put(&traceable(group.rank(), to, len));
        }
        group.exchange("conformance", &mut outgoing, &mut incoming)?;
        for (message, &from) in incoming.iter().zip(group.ranks()) {
            let mut sections = message.sections();
            assert_eq!(sections.read(), Some(&b"odd"[..]));
            assert_eq!(sections.read(), Some(&traceable(from, group.rank(), len)[..]));
            assert_eq!(sections.read::<u8>(), None);
        }
    }
    Ok(())
}

fn gathers(group: &Group) -> Result<(), Error> {
    let of = |rank: Rank| traceable(rank, rank, rank.0);
    let all: Vec<_> = group.ranks().iter().copied().map(of).collect();
    let (mine, root) = (of(group.rank()), group.size() - 1);
    assert_eq!(group.all_gather("conformance", &mine)?, all);
    assert_eq!(group.broadcast("conformance", root, &mine)?, all[root]);
    let expected = if group.position() == root { all } else { vec![Vec::new(); group.size()] };
    assert_eq!(group.gather("conformance", &[root], &mine)?, expected);
    Ok(())
}

fn reductions(group: &Group) -> Result<(), Error> {
    // Magnitudes this far apart make a sum depend on its order.
    let value = |rank: Rank, at: usize| [1e8, 0.3, -1e8, 7.1, -0.02][(rank.0 + at) % 5];
    type Combine = fn(f32, f32) -> f32;
    let ways: [(_, Combine); 3] =
        [(Reduce::Sum, |a, b| a + b), (Reduce::Min, f32::min), (Reduce::Max, f32::max)];
    for (how, combine) in ways {
        for len in [0, 1, 11, 10_001] {
            let total = |at| group.ranks().iter().map(|&rank| value(rank, at)).reduce(combine);
            let expected: Vec<_> = (0..len).filter_map(total).collect();
            let mine: Vec<_> = (0..len).map(|at| value(group.rank(), at)).collect();
            let counts = group.even_counts(len);
            let start = counts[..group.position()].iter().sum();
            let share = start..start + counts[group.position()];
            let (mut part, mut whole) = (vec![0.0; share.len()], vec![0.0; len]);
            group.reduce_scatter("conformance", &mine, &mut part, &counts, how)?;
            assert!(part == expected[share], "reduce-scatter, {how:?} of {len} in {group:?}");
            group.all_gather_into("conformance", &part, &mut whole, &counts)?;
            assert!(whole == expected, "all-gather of {len} in {group:?}");
            whole.copy_from_slice(&mine);
            group.all_reduce("conformance", &mut whole, how)?;
            assert!(whole == expected, "all-reduce, {how:?} of {len} in {group:?}");
        }
    }
    let mut large = [u64::MAX / group.size() as u64];
    group.all_reduce("conformance", &mut large, Reduce::Sum)?;
    assert_eq!(large, [u64::MAX - u64::MAX % group.size() as u64]);
    Ok(())
}

fn agreement(group: &Group) -> Result<(), Error> {
    let last = group.ranks()[group.size() - 1];
    let is_last = group.rank() == last;
    assert_eq!(group.agree("saving", Ok::<_, &str>(7))?, 7);
    let failed =
        Error::Failed { rank: last, operation: "saving".into(), cause: "disk full".into() };
    assert_eq!(group.agree("saving", if is_last { Err("disk full") } else { Ok(()) }), Err(failed));

    group.check_same("the options", "seed 1\ndim 8")?;
    let text = if is_last { "seed 1\ndim 9" } else { "seed 1\ndim 8" };
    let disagreement = Error::Disagreement {
        what: "the options".into(),
        rank: last,
        found: "dim 9".into(),
        other: group.ranks()[0],
        expected: "dim 8".into(),
    };
    let expected = (group.size() > 1).then_some(disagreement);
    assert_eq!(group.check_same("the options", text).err(), expected);
    Ok(())
}
