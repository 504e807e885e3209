//! A push goes ahead with the sort and the rows of its pull, whatever has come between them.

use heter_ps::device::internal::Tally;
use heter_ps::{Adam, Bags, DevicePull, DevicePush, Pooling, TableConfig};

use super::{Twins, upload};
use crate::data::{Draw, T, pull, range};

fn twins(dim: usize) -> Twins {
    Twins::new(&[0], TableConfig::new(T, dim).optimizer(Adam::new(0.1)), false)
}

#[test]
fn nothing_between_a_pull_and_its_push_misleads_it() {
    let between: [fn(&Twins, &mut Vec<u64>); 7] = [
        |_, _| {},
        |_, keys| keys[29] ^= 1 << 40,
        |_, keys| keys.reverse(),
        |twins, _| twins.pull(&range(0..500), None, false),
        |twins, keys| twins.both(|ps| _ = ps.erase(T, &keys[..9]).unwrap()),
        |twins, _| twins.both(|ps| _ = pull(ps, &range(1000..1030))),
        |twins, keys| assert_eq!(twins.push(keys, None, &[f32::NAN; 120], None), None),
    ];
    let (twins, mut draw) = (twins(4), Draw(1));
    let all = draw.population(150);
    for change in between {
        // The first step makes the next pull sort ahead again.
        for change in [between[0], change] {
            let mut keys = draw.keys(30, &all);
            twins.pull(&keys, None, true);
            change(&twins, &mut keys);
            twins.push(&keys, None, &draw.floats(120), None).unwrap();
        }
        twins.assert_same();
    }
}

#[test]
fn pushes_of_other_keys_wait_twice_only_the_first_time() {
    let Twins { gpu, stream, .. } = &twins(4);
    let (keys, values) = (upload(stream, &[1, 2, 3]), upload(stream, &[0.0; 8]));
    let waits = |first: usize| {
        gpu.pull_many_on_devices(&[DevicePull::new(stream, T, keys.slice(..2), &values)]).unwrap();
        let pushed = keys.slice(first..first + 2);
        gpu.push_many_on_devices(&[DevicePush::new(stream, T, pushed, &values)]).unwrap();
        Tally::take().waits
    };
    assert_eq!([1, 1, 0, 0, 1, 1, 0, 0].map(waits)[3..], [1, 2, 1, 1, 1]);
}

/// A team sums up to 32 occurrences and a block up to 512, both in the CPU's order.
#[test]
fn sums_keep_their_bits_on_either_side_of_a_block() {
    for dim in [1, 6, 16, 132] {
        let (twins, mut draw) = (twins(dim), Draw(dim as u64));
        let counts = [1, 2, 32, 33, 65, 512].into_iter().zip(0u64..);
        let mut keys: Vec<_> = counts.flat_map(|(count, key)| vec![key; count]).collect();
        let len = keys.len();
        (0..len).for_each(|at| keys.swap(at, at * 211 % len));
        let offsets = [0, 1, 2, 300, len];
        for bags in [None, Some(Bags::new(&offsets, Pooling::Mean))] {
            let mut grads = draw.floats(dim * bags.map_or(len, |bags| bags.len()));
            twins.push(&keys, bags, &grads, None).unwrap();
            grads.fill(1e13);
            assert_eq!(twins.push(&keys, bags, &grads, None).is_some(), bags.is_some());
        }
        twins.assert_same();
    }
}
