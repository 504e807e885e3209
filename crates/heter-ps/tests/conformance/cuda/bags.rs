//! Bags whose offsets and weights lie on the device.

use heter_ps::{Adam, Bags, DeviceBags, DevicePull, DevicePush, Pooling, Pull, Push, TableConfig};

use super::{Twins, same_outcome, upload};
use crate::data::{Draw, T, assert_refused, bits};

/// A lookup, a pull and a push of `keys` in `bags`, which end as on the host. Says whether they passed.
#[track_caller]
fn step(twins: &Twins, keys: &[u64], bags: Bags) -> bool {
    let Twins { gpu, cpu, stream, width } = twins;
    let mut rows = vec![f32::NAN; bags.len() * width];
    let (on_gpu, out) = (upload(stream, keys), upload(stream, &rows));
    let offsets = upload(stream, bytemuck::cast_slice::<_, u64>(bags.offsets));
    let weights = bags.weights.map(|all| upload(stream, all));
    let there = weights.iter().fold(DeviceBags::new(&offsets, bags.pooling), DeviceBags::weights);
    let pulls = [DevicePull::new(stream, T, &on_gpu, &out).device_bags(there)];
    let expected = cpu.lookup_many(&mut [Pull::new(T, keys, &mut rows).bags(bags)]);
    same_outcome(gpu.lookup_many_on_devices(&pulls), expected);
    assert_eq!(bits(&stream.to_vec(&out).unwrap()), bits(&rows));
    let expected = cpu.pull_many(&mut [Pull::new(T, keys, &mut rows).bags(bags)]);
    same_outcome(gpu.pull_many_on_devices(&pulls), expected);
    assert_eq!(bits(&stream.to_vec(&out).unwrap()), bits(&rows));
    let pushes = [DevicePush::new(stream, T, &on_gpu, &out).device_bags(there)];
    let expected = cpu.push_many(&[Push::new(T, keys, &rows).bags(bags)]);
    same_outcome(gpu.push_many_on_devices(&pushes), expected).is_some()
}

fn check(gpus: &[usize]) {
    let table = TableConfig::new(T, 4).optimizer(Adam::new(0.1));
    let (twins, mut draw) = (Twins::new(gpus, table, false), Draw(1));
    let all = draw.population(300);
    let (weights, mut bad_weights) = (draw.floats(20), draw.floats(20));
    bad_weights[13] = f32::INFINITY;
    let (sum, mean) = (|at| Bags::new(at, Pooling::Sum), |at| Bags::new(at, Pooling::Mean));
    for (bags, is_valid) in [
        (mean(&[0, 0, 1, 9, 20, 20]), true),
        (sum(&[0, 21, 20]), false),
        (sum(&[0, 7, 20]).weights(&weights), true),
        (mean(&[1, 7, 20]), false),
        (sum(&[0, 7, 19]), false),
        (mean(&[0, usize::MAX, 1 << 40]), false),
        (sum(&[]), false),
        (sum(&[0, 7, 20]).weights(&bad_weights), false),
        (sum(&[0, 7, 20]).weights(&weights[1..]), false),
        (sum(&[0, 1, 20]), true),
    ] {
        assert_eq!(step(&twins, &draw.keys(20, &all), bags), is_valid, "{bags:?}");
    }
    assert!(step(&twins, &[], sum(&[0])) && step(&twins, &[], mean(&[0, 0, 0])));
    twins.assert_same();
}

#[test]
fn they_pool_and_fail_as_on_the_host() {
    check(&[0]);
}

#[test]
fn they_pool_and_fail_as_on_the_host_on_two_gpus() {
    check(&[0, 1]);
}

#[test]
fn keys_without_a_bag_are_refused() {
    let Twins { gpu, stream, .. } = &Twins::new(&[0], TableConfig::new(T, 4), false);
    let (keys, offsets, none) = (upload(stream, &[5]), upload(stream, &[0]), upload(stream, &[]));
    let bags = DeviceBags::new(&offsets, Pooling::Sum);
    let push = DevicePush::new(stream, T, &keys, &none).device_bags(bags);
    assert_refused(gpu.push_many_on_devices(&[push]), &["no bag", "1 keys"]);
}
