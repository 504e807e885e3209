//! What a steady step may cost in launches, waits and allocations.

use std::collections::BTreeSet;

use heter_ps::device::internal::{Moved, Tally};
use heter_ps::{Adam, Ctr, DevicePull, DevicePush, HeterPs, Pull, Push, Resource, Staging};
use heter_ps::{Bags, Builder, DeviceBags, Pooling, TableConfig};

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

/// The cost of the third Adam step on `keys`, one list for each table of `dim`.
fn third_step(dim: usize, keys: &[Vec<u64>]) -> (Tally, Option<Moved>) {
    let table = |n| TableConfig::new(format!("t{n}"), dim).optimizer(Adam::new(0.1));
    let builder = HeterPs::builder().resource(Resource::cuda([0])).threads(1);
    let builder = builder.capacity(2 * keys[0].len());
    let (ps, stream) = ((0..keys.len()).map(table).fold(builder, Builder::table), stream(0));
    let ps = ps.build().unwrap();
    let buffers =
        |keys: &Vec<u64>| (upload(&stream, keys), upload(&stream, &vec![0.0; keys.len() * dim]));
    let buffers: Vec<_> = keys.iter().map(buffers).collect();
    let parts = ps.table_names().iter().zip(&buffers);
    let pulls = Vec::from_iter(parts.clone().map(|(t, (k, v))| DevicePull::new(&stream, t, k, v)));
    let pushes = Vec::from_iter(parts.map(|(t, (k, v))| DevicePush::new(&stream, t, k, v)));
    let step = |_| {
        (_, _) = (Tally::take(), Moved::take());
        ps.pull_many_on_devices(&pulls).unwrap();
        ps.push_many_on_devices(&pushes).unwrap();
        let tally = Tally::take();
        stream.synchronize().unwrap();
        (tally, Moved::take())
    };
    [0, 1, 2].map(step)[2]
}

/// Keys under the benchmark's power law, of which about a third are distinct, as there.
fn skewed(seed: u64, len: usize) -> Vec<u64> {
    let top = (2.0 * len as f64).powf(-0.05);
    let share = |at: u64| heter_table::owner_hash(seed << 32 | at) as f64 / u64::MAX as f64;
    (0..len as u64).map(|at| (1.0 + share(at) * (top - 1.0)).powi(-20) as u64).collect()
}

/// As in the benchmark, there are ten tables and the sort takes three passes.
#[test]
fn the_adam_step_takes_at_most_24_launches_and_one_wait() {
    let keys = Vec::from_iter((0..10).map(|n| skewed(n, if n == 0 { 66_000 } else { 40 })));
    let (tally, _) = third_step(4, &keys);
    assert_eq!((tally.launches, tally.waits, tally.allocations), (23, 1, 0));
}

#[test]
fn on_the_stand_in_the_adam_step_moves_little_more_than_it_must() {
    const DIM: usize = 128;
    let keys = [0, 1].map(|seed| skewed(seed, 4000));
    let all = keys.iter().map(Vec::len).sum::<usize>();
    let distinct = keys.iter().map(|own| BTreeSet::from_iter(own).len()).sum::<usize>();
    assert!((0.3..0.37).contains(&(distinct as f64 / all as f64)), "{distinct} of {all}");
    // The pull reads each key and each distinct row, and writes a row for each key. The push reads
    // each key and its gradient, and reads and writes each distinct row with its two moments.
    let least = (2 * 8 * all + 4 * DIM * (2 * all + 7 * distinct)) as f64 / 32.0;
    let moved = third_step(DIM, &keys).1.expect("only the stand-in driver counts sectors");
    let ratio = (moved.sectors_read + moved.sectors_written) as f64 / least;
    println!("{moved:?} against {least} sectors for {distinct} of {all} keys: {ratio:.3}");
    assert!((1.0..=1.25).contains(&ratio), "{ratio}");
    assert!(moved.bytes_from_host == 0 && moved.bytes_to_host <= 2 * 3 * 32, "{moved:?}");
}

#[test]
fn bags_cost_no_wait_from_the_host_and_one_on_the_device() {
    let (ps, stream) = (tables(&[0], 1, |table| table).build().unwrap(), stream(0));
    let (keys, values) = (upload(&stream, &[1, 2, 1]), upload(&stream, &[0.0; 8]));
    let offsets = upload(&stream, &[0, 1, 3]);
    let (on_host, on_device) =
        (Bags::new(&[0, 1, 3], Pooling::Mean), DeviceBags::new(&offsets, Pooling::Mean));
    let pull = DevicePull::new(&stream, "t0", &keys, &values);
    let push = DevicePush::new(&stream, "t0", &keys, &values);
    let cost = |pull, push| {
        let step = |_| {
            ps.pull_many_on_devices(&[pull]).unwrap();
            ps.push_many_on_devices(&[push]).unwrap();
            Tally::take()
        };
        let third = [0, 1, 2].map(step)[2];
        (third.waits, third.allocations)
    };
    assert_eq!(cost(pull.bags(on_host), push.bags(on_host)), (1, 0));
    assert_eq!(cost(pull.device_bags(on_device), push.device_bags(on_device)), (2, 0));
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
