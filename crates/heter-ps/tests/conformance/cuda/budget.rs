//! What a steady step may cost in launches, waits and allocations.

use heter_ps::device::internal::Tally;
use heter_ps::{Adam, Ctr, DevicePull, DevicePush, HeterPs, Pull, Push, Resource, Staging};
use heter_ps::{Builder, TableConfig};

use super::{assert_same_rows, server, stream, upload};
use crate::data::{Draw, T, range};

const KEYS: usize = 24;

fn tables(gpus: &[usize], count: usize, config: fn(TableConfig) -> TableConfig) -> Builder {
    let table = |n| config(TableConfig::new(format!("t{n}"), 4 + n).optimizer(Adam::new(0.1)));
    let builder = HeterPs::builder().resource(Resource::cuda(gpus.to_vec())).capacity(1000);
    (0..count).map(table).fold(builder.threads(1), Builder::table)
}

/// The cost of the third step on device buffers. Each has new keys, outside a pass.
fn steady_step(ps: &HeterPs) -> Tally {
    let (stream, names) = (stream(0), ps.table_names());
    let zeros = |name: &String| upload(&stream, &vec![0.0; KEYS * ps.width(name).unwrap()]);
    let (keys, values) = (upload(&stream, &[0; KEYS]), names.iter().map(zeros).collect::<Vec<_>>());
    let parts = names.iter().zip(&values);
    let pulls: Vec<_> = parts.clone().map(|(t, v)| DevicePull::new(&stream, t, &keys, v)).collect();
    let pushes: Vec<_> = parts.map(|(t, v)| DevicePush::new(&stream, t, &keys, v)).collect();
    let step = |first: usize| {
        stream.upload(&keys, &range(first..first + KEYS)).unwrap();
        Tally::take();
        ps.pull_many_on_devices(&pulls).unwrap();
        ps.push_many_on_devices(&pushes).unwrap();
        Tally::take()
    };
    [0, 1, 2].map(step)[2]
}

#[test]
fn a_step_waits_once_allocates_nothing_and_launches_as_often_for_any_number_of_tables() {
    let configs: [fn(_) -> _; 2] = [|table| table, |table: TableConfig| table.ctr(Ctr::default())];
    for config in configs {
        let [one, five] = [1, 5].map(|n| steady_step(&tables(&[0], n, config).build().unwrap()));
        assert_eq!((one.waits, one.allocations), (1, 0));
        assert_eq!(five, one);
    }
}

#[test]
fn in_a_pass_the_pull_waits_too() {
    let [one, five] = [1, 5].map(|count| {
        let ps = tables(&[0], count, |table| table).by_passes(true).build().unwrap();
        let mut pass = ps.prepare_pass();
        ps.table_names().iter().for_each(|name| pass.add(name, &range(0..2 * KEYS)).unwrap());
        ps.begin_pass(pass).unwrap();
        steady_step(&ps)
    });
    assert_eq!((one.waits, one.allocations), (2, 0));
    assert_eq!(five, one);
}

#[test]
fn a_lookup_waits_only_in_a_pass_and_then_just_once() {
    let (ps, stream) = (tables(&[0], 1, |table| table).build().unwrap(), stream(0));
    let (keys, out) = (upload(&stream, &[1, 2]), upload(&stream, &[0.0; 8]));
    let waits = || {
        Tally::take();
        ps.on(&stream).lookup("t0", &keys, &out).unwrap();
        Tally::take().waits
    };
    assert_eq!(waits(), 0);
    let mut pass = ps.prepare_pass();
    pass.add("t0", &[1, 2]).unwrap();
    ps.begin_pass(pass).unwrap();
    assert_eq!(waits(), 1);
}

#[test]
fn tables_share_their_launches_and_waits_on_two_gpus() {
    let [one, five] = [1, 5].map(|n| steady_step(&tables(&[0, 1], n, |t| t).build().unwrap()));
    // The counts of the pull's and the push's routes, and the outcome of each owner.
    assert_eq!((one.waits, one.allocations), (4, 0));
    assert_eq!(five, one);
}

#[test]
fn tables_share_their_launches_for_host_slices_too() {
    let [one, five] = [1, 5].map(|count| {
        let (ps, keys) = (tables(&[0], count, |table| table).build().unwrap(), range(0..KEYS));
        let names = ps.table_names();
        let mut rows: Vec<_> = (0..count).map(|n| vec![0.0; KEYS * (4 + n)]).collect();
        let mut step = || {
            let pulls = names.iter().zip(&mut rows).map(|(name, out)| Pull::new(name, &keys, out));
            ps.pull_many(&mut pulls.collect::<Vec<_>>()).unwrap();
            let pushes = names.iter().zip(&rows).map(|(name, grads)| Push::new(name, &keys, grads));
            ps.push_many(&pushes.collect::<Vec<_>>()).unwrap();
            Tally::take()
        };
        [step(), step()][1]
    });
    assert_eq!((five.launches, five.allocations), (one.launches, 0));
}

fn check_build_ps(gpus: &[usize]) {
    let table = || TableConfig::new(T, 3).ctr(Ctr::default());
    let mut draw = Draw(5);
    let all = draw.population(90);
    let (keys, values) = (draw.keys(100, &all), draw.floats(100 * 6));
    let expected = server(Resource::cpu(1), table());
    expected.assign(T, &keys, &values).unwrap();
    for streams in [1, 3] {
        let ps = server(Resource::cuda(gpus.to_vec()), table());
        Tally::take();
        ps.build_ps(T, &keys, &values, Staging::default().chunk_size(16).stream_num(streams))
            .unwrap();
        assert_eq!(Tally::take().streams as usize, streams * gpus.len());
        assert_same_rows(&ps, &expected);
    }
}

#[test]
fn build_ps_copies_on_as_many_streams_as_asked() {
    check_build_ps(&[0]);
}

#[test]
fn build_ps_has_its_streams_on_each_of_two_gpus() {
    check_build_ps(&[0, 1]);
}
