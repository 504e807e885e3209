//! Dense parameters on a GPU against the same on the host.

use heter_checkpoint::{Export, InferenceOptions, save_for_auto_inference};
use heter_comm::Group;
use heter_dense::{Dense, DeviceDense, DeviceOptions, Error, Strategy, Unit};
use heter_device::Device;
use heter_optim::{Adam, Optimizer};

use crate::model::{UNITS, builder, on, step, values, weights};

fn upload(dense: &Dense, ordinal: usize, offloaded: bool) -> DeviceDense {
    let stream = Device::open(ordinal).unwrap().stream().unwrap();
    dense.to_device(stream, &DeviceOptions::new().offloaded(offloaded)).unwrap()
}

fn add(dense: &mut DeviceDense, unit: Unit, gradients: &[f32]) -> Result<(), Error> {
    let buffer = dense.stream().device().alloc(gradients.len())?;
    dense.stream().upload(&buffer, gradients)?;
    dense.add_gradients(unit, &buffer)
}

/// Takes one step on each, with two rounds of gradients whose sums depend on their order.
fn step_both(host: &mut Dense, device: &mut DeviceDense, seed: usize) {
    let stream = device.stream().clone();
    for (unit, round) in UNITS.into_iter().flat_map(|unit| [(unit, 1.0), (unit, 7.3)]) {
        let gathered = stream.to_vec(device.gather(unit).unwrap()).unwrap();
        assert!(gathered == host.gather(unit).unwrap(), "{unit:?} of {host:?}");
        let gradients: Vec<_> =
            values(gathered.len(), seed).iter().map(|g| g.sin() / round).collect();
        host.add_gradients(unit, &gradients).unwrap();
        add(device, unit, &gradients).unwrap();
    }
    host.step().unwrap();
    device.step().unwrap();
}

fn check(optimizer: &str, strategy: Strategy, world: &Group, ordinal: usize, offloaded: bool) {
    let mut host = builder(optimizer, strategy, world.clone()).build().unwrap();
    let (mut device, before) = (upload(&host, ordinal, offloaded), weights(&mut host));
    step_both(&mut host, &mut device, world.position());
    host.set_hyperparameter("lr", 0.3).unwrap();
    device.set_hyperparameter("lr", 0.3).unwrap();
    step_both(&mut host, &mut device, world.position() + 9);
    assert_ne!(weights(&mut host), before);
    let tensors = device.to_host().unwrap().tensors().unwrap();
    assert!(tensors == host.tensors().unwrap(), "{host:?}, offloaded: {offloaded}");
}

#[test]
fn every_rule_gives_the_bits_of_the_host() {
    for optimizer in Optimizer::BUILT_IN {
        on(1, 2, |world| check(optimizer, Strategy::Full, &world, 0, world.position() == 1));
    }
}

#[test]
fn every_strategy_gives_the_bits_of_the_host() {
    for (nodes, devices) in [(1, 1), (3, 1), (2, 4)] {
        for &strategy in Strategy::ALL {
            on(nodes, devices, |world| check("adam", strategy, &world, 0, nodes == 3));
        }
    }
}

#[cfg(feature = "nccl")]
#[test]
fn two_gpus_or_more_give_them_over_nccl() {
    on(Device::count().unwrap().clamp(2, 4) / 2, 2, |threads| {
        let ordinal = threads.position();
        let world = heter_comm::Nccl::connect(&threads, &Device::open(ordinal).unwrap()).unwrap();
        for &strategy in Strategy::ALL {
            check("adam", strategy, &world, ordinal, ordinal == 1);
        }
    });
}

#[test]
fn offloaded_state_takes_no_device_memory_between_steps() {
    const LEN: usize = 4096;
    let unit = |dense: heter_dense::Builder, name| dense.parameter(name, &[LEN], &values(LEN, 0));
    let mut host =
        unit(unit(Dense::builder(Adam::new(0.1)), "a").next_unit(), "b").build().unwrap();
    let mut dense = upload(&host, 0, false);
    let (device, resident) = (dense.stream().device().clone(), dense.memory());
    assert_eq!((resident.total(), resident.state), (device.allocated_bytes(), host.memory().state));
    let mut step = |dense: &mut DeviceDense, seed| {
        for unit in [Unit(0), Unit(1)] {
            host.add_gradients(unit, &values(LEN, seed)).unwrap();
            add(dense, unit, &values(LEN, seed)).unwrap();
        }
        dense.step().unwrap();
        host.step().unwrap();
        assert!(dense.to_host().unwrap().tensors().unwrap() == host.tensors().unwrap());
    };
    step(&mut dense, 1);

    dense.offload().unwrap();
    let rest = resident.total() - resident.state;
    // One byte short of a unit's state: neither a step nor a reload fits, and neither does harm.
    device.set_memory_limit(rest + resident.state / 2 - 1);
    assert!(matches!(dense.step(), Err(Error::Device(heter_device::Error::OutOfMemory { .. }))));
    assert!(dense.reload().is_err());
    // One unit's state fits, and a reload that cannot bring both brings none.
    device.set_memory_limit(rest + resident.state / 2);
    assert!(dense.reload().is_err());
    assert_eq!((dense.memory().state, device.allocated_bytes()), (0, rest));
    for seed in 2..5 {
        step(&mut dense, seed);
        assert_eq!((dense.memory().state, device.allocated_bytes()), (0, rest));
    }

    device.set_memory_limit(usize::MAX);
    dense.reload().unwrap();
    step(&mut dense, 5);
    assert_eq!((dense.memory(), device.allocated_bytes()), (resident, resident.total()));
}

#[test]
fn a_bad_gradient_on_one_rank_refuses_the_step_on_all() {
    for &strategy in Strategy::ALL {
        on(2, 2, |world| {
            let (mut host, me) =
                (builder("adam", strategy, world.clone()).build().unwrap(), world.position());
            let mut dense = upload(&host, 0, me == 2);
            let cases = [
                (0, 329, [f32::NAN, 0.0], "a.weight"),
                (0, 330, [0.0, f32::NEG_INFINITY], "a.bias"),
                (1, 0, [6e14, 6e14], "b.weight"),
            ];
            for (unit, at, bad, name) in cases {
                let mut gradients = vec![1.0; [341, 1][unit]];
                gradients[at] = [bad[0], 0.0, 0.0, bad[1]][me];
                add(&mut dense, Unit(unit), &gradients).unwrap();
                let error = dense.step().unwrap_err();
                assert!(
                    matches!(&error, Error::BadGradient { parameter, .. } if parameter == name),
                    "{error}"
                );
            }
            step_both(&mut host, &mut dense, me);
            assert!(dense.to_host().unwrap().tensors().unwrap() == host.tensors().unwrap());
        });
    }
}

#[test]
fn a_failure_on_one_rank_reaches_the_others_at_once() {
    on(1, 2, |world| {
        let host = builder("adam", Strategy::Full, world.clone()).build().unwrap();
        let device = Device::open(0).unwrap();
        device.set_memory_limit([usize::MAX, 100][world.position()]);
        let error = host.to_device(device.stream().unwrap(), &DeviceOptions::new()).unwrap_err();
        assert!(error.to_string().contains("out of memory"), "{error}");

        let mut dense = upload(&host, 0, false);
        let error = add(&mut dense, Unit(0), &vec![0.0; 341 - world.position()]).unwrap_err();
        assert!(error.to_string().contains("341 values on cuda:0, not 340"), "{error}");
    });
}

#[test]
fn exports_are_the_same_wherever_they_are_gathered() {
    let mut alone = builder("adam", Strategy::NoShard, Group::alone()).build().unwrap();
    step(&mut alone, 0, 0..3);
    for cvt2cpu in [false, true] {
        let dir = tempfile::tempdir().unwrap();
        let prefix = dir.path().join("export/m");
        on(1, 3, |world| {
            let mut host = builder("adam", Strategy::Full, world.clone()).build().unwrap();
            step(&mut host, 0, world.position()..=world.position());
            let options = InferenceOptions::new().cvt2cpu(cvt2cpu);
            save_for_auto_inference(&prefix, &mut upload(&host, 0, true), &options, &world)
                .unwrap();
        });
        let export = Export::find(&prefix).unwrap().unwrap();
        assert_eq!(&export.dense_tensors().unwrap(), alone.parameters().unwrap().tensors());
    }
}
