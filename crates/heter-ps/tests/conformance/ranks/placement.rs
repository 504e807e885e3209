//! A job does what one process does with the batches of all its ranks.

use heter_ps::comm::{Group, Traffic};
use heter_ps::{Adam, Bags, Ctr, Eviction, HeterPs, Limit, Placement, Pooling, Pull, Push};
use heter_ps::{Records, Staging, TableConfig, field};

use super::{Job, cases, grads, keys, on_job};
use crate::backend::{builder, server, size};
use crate::data::{SENTINELS, T, lookup, pull, push, tally};

cases!(
    steps_equal_one_process,
    the_life_cycle_is_that_of_the_whole_table,
    ctr_rows_keep_the_first_slot,
    tables_of_many_dims_pool_in_one_call,
    rows_that_are_set_or_erased_reach_their_holders,
    passes_equal_those_of_one_process,
    a_job_can_be_joined_under_paddles_name,
);

/// The batch of one rank in one step. Some are empty.
fn batch(step: usize, rank: usize) -> Vec<u64> {
    let mut keys = keys(step * 100 + rank, (step + rank) % 4 * 15, 300);
    keys.extend(SENTINELS.iter().filter(|_| step == 1));
    keys
}

/// Takes `step` on `ps`, and with the batches of all ranks on `whole`.
fn step_both(job: &Job, ps: &HeterPs, whole: &HeterPs, step: usize) {
    let width = ps.width(T).unwrap();
    let batches: Vec<_> = (0..job.size()).map(|rank| batch(step, rank)).collect();
    let gradients = |rank: usize| grads(step + rank, batches[rank].len() * width);
    let (own, before) = (&batches[job.rank()], batches[..job.rank()].concat().len());
    let expected = pull(whole, &batches.concat());
    assert_eq!(pull(ps, own), expected[before * width..][..own.len() * width]);
    push(whole, &batches.concat(), &(0..job.size()).flat_map(gradients).collect::<Vec<_>>());
    push(ps, own, &gradients(job.rank()));
}

fn assert_trains_as_one_process(job: &Job, table: TableConfig) -> HeterPs {
    let ps = job.builder(2).table(table.clone()).build().unwrap();
    let whole = server(1, table);
    (0..size(8, 3)).for_each(|step| step_both(job, &ps, &whole, step));
    job.assert_holds_its_share(&ps, &whole, T);
    let probes = keys(job.rank(), 50, 400);
    assert_eq!(lookup(&ps, &probes), lookup(&whole, &probes));
    job.assert_holds_its_share(&ps, &whole, T);
    whole
}

fn steps_equal_one_process(job: &Job) {
    assert_trains_as_one_process(job, TableConfig::new(T, 7).optimizer(Adam::new(0.1)));
}

fn the_life_cycle_is_that_of_the_whole_table(job: &Job) {
    let limit = Limit::rows(20 * job.size() + 50);
    for eviction in [Eviction::Lru, Eviction::Lfu] {
        let table = TableConfig::new(T, 4).limit(limit, eviction);
        let whole = assert_trains_as_one_process(job, table.clone());
        assert!(whole.counters(T).unwrap().evictions > 0);
        assert_trains_as_one_process(job, table.admit_after(2));
    }
}

fn ctr_rows_keep_the_first_slot(job: &Job) {
    let table = TableConfig::new(T, 2).ctr(Ctr::default());
    let (ps, whole) = (job.server(table.clone()), server(1, table));
    let (keys, grads) = (keys(0, 40, 20), [8.0, 2.0, 0.5, 0.25, -1.0].repeat(40));
    let slots: Vec<Vec<i32>> =
        (0..job.size() as i32).map(|rank| (rank..rank + 40).collect()).collect();
    let pushes: Vec<_> = slots.iter().map(|own| Push::new(T, &keys, &grads).slots(own)).collect();
    for _ in 0..2 {
        whole.push_many(&pushes).unwrap();
        ps.push_many(&pushes[job.rank()..][..1]).unwrap();
    }
    job.assert_holds_its_share(&ps, &whole, T);

    let own = if job.is_last() { Push::new(T, &keys, &grads) } else { pushes[0] };
    let error = ps.push_many(&[own]).unwrap_err().to_string();
    assert!(error.contains("pushes with and without them"), "{error}");
    job.assert_holds_its_share(&ps, &whole, T);
}

fn tables_of_many_dims_pool_in_one_call(job: &Job) {
    let dims = [1, 7, 8, 33, 128];
    let names = dims.map(|dim| format!("dim{dim}"));
    let build = |builder: heter_ps::Builder| {
        let tables = names.iter().zip(dims).map(|(name, dim)| TableConfig::new(name, dim));
        tables.fold(builder, heter_ps::Builder::table).build().unwrap()
    };
    let (ps, whole) = (build(job.builder(1)), build(builder(1)));
    let batches: Vec<_> = (0..job.size()).map(|rank| keys(rank, 12, 30)).collect();
    let (bags, all) = (Bags::new(&[0, 4, 4, 12], Pooling::Mean), grads(1, 12 * 128));
    // Each table is used twice: pooled, and plain with the same keys.
    let pushes = |rank: usize| {
        let keys = &batches[rank];
        let twice = |(name, dim): (_, usize)| {
            [
                Push::new(name, keys, &all[..3 * dim]).bags(bags),
                Push::new(name, keys, &all[..12 * dim]),
            ]
        };
        names.iter().map(String::as_str).zip(dims).flat_map(twice).collect::<Vec<_>>()
    };
    whole.push_many(&(0..job.size()).flat_map(pushes).collect::<Vec<_>>()).unwrap();
    ps.push_many(&pushes(job.rank())).unwrap();
    names.iter().for_each(|name| job.assert_holds_its_share(&ps, &whole, name));

    let pulled = |ps: &HeterPs| {
        let mut outs = dims.map(|dim| (vec![f32::NAN; 3 * dim], vec![f32::NAN; 5 * dim]));
        let (keys, mut pulls) = (&batches[job.rank()], Vec::new());
        for (name, (pooled, plain)) in names.iter().zip(&mut outs).rev() {
            pulls.extend([
                Pull::new(name, keys, pooled).bags(bags),
                Pull::new(name, &keys[7..], plain),
            ]);
        }
        ps.pull_many(&mut pulls).unwrap();
        outs
    };
    assert_eq!(pulled(&ps), pulled(&whole));
}

fn rows_that_are_set_or_erased_reach_their_holders(job: &Job) {
    let (ps, whole) = (job.server(tally(2)), server(1, tally(2)));
    let own = |rank| (keys(rank, 30 * (rank % 3), 50), grads(rank, 60 * (rank % 3)));
    (0..job.size()).map(own).for_each(|(keys, values)| whole.assign(T, &keys, &values).unwrap());
    let (own_keys, values) = own(job.rank());
    ps.build_ps(T, &own_keys, &values, Staging::default().chunk_size(7)).unwrap();
    job.assert_holds_its_share(&ps, &whole, T);

    let mut rows = Records::zeroed(ps.read_rows(T, &[]).unwrap().fields().clone(), &SENTINELS);
    rows.floats_mut(field::WEIGHTS).unwrap().fill(3.0);
    whole.write_rows(T, &rows).unwrap();
    rows.resize(if job.is_last() { 6 } else { 0 });
    ps.write_rows(T, &rows).unwrap();
    job.assert_holds_its_share(&ps, &whole, T);

    let erased = whole.erase(T, &(0..job.size() as u64 + 9).collect::<Vec<_>>()).unwrap();
    let own_keys: Vec<u64> = (job.rank() as u64..).take(10).collect();
    assert_eq!(ps.erase(T, &own_keys).unwrap(), erased);
    job.assert_holds_its_share(&ps, &whole, T);

    let value = if job.is_last() { f32::NAN } else { 1.0 };
    let error = ps.assign(T, &[77], &[1.0, value]).unwrap_err().to_string();
    assert!(error.contains("a value for key 77 is NaN"), "{error}");
    job.assert_holds_its_share(&ps, &whole, T);
}

fn passes_equal_those_of_one_process(job: &Job) {
    let table = TableConfig::new(T, 4).admit_after(2).limit(Limit::rows(150), Eviction::Lru);
    let ps = job.builder(2).by_passes(true).table(table.clone()).build().unwrap();
    let whole = builder(1).by_passes(true).table(table).build().unwrap();
    for steps in [0..2, 2..4, 4..6] {
        let (mut own, mut all) = (ps.prepare_pass(), whole.prepare_pass());
        for step in steps.clone() {
            own.add(T, &batch(step, job.rank())).unwrap();
            (0..job.size()).for_each(|rank| all.add(T, &batch(step, rank)).unwrap());
        }
        ps.begin_pass(own).unwrap();
        whole.begin_pass(all).unwrap();
        steps.for_each(|step| step_both(job, &ps, &whole, step));
        ps.end_pass().unwrap();
        whole.end_pass().unwrap();
        job.assert_holds_its_share(&ps, &whole, T);
    }
}

fn a_job_can_be_joined_under_paddles_name(job: &Job) {
    let mut ps = job.builder(1).group(Group::alone()).table(tally(2)).build().unwrap();
    let (inner, inter) = (job.group.inner(), job.group.inter());
    let wrong = inter.size() + usize::from(job.is_last());
    let error = ps.set_nccl_comm_and_size(&inner, &inter, wrong).unwrap_err().to_string();
    assert!(error.contains("option 'nodes'"), "{error}");
    assert!(ps.set_nccl_comm_and_size(&inter, &inner, inner.size()).is_err());

    ps.set_nccl_comm_and_size(&inner, &inter, inter.size()).unwrap();
    assert_eq!(ps.uses_nccl(), job.group.nccl_device().is_some());
    let whole = server(1, tally(2));
    step_both(job, &ps, &whole, 1);
    job.assert_holds_its_share(&ps, &whole, T);
    assert!(ps.set_nccl_comm_and_size(&inner, &inter, inter.size()).is_err());
}

/// What all ranks of 2 nodes of 3 send in `call`, if each has the same 600 keys five times over.
fn traffic(placement: Placement, call: fn(&HeterPs, &[u64])) -> [u64; 2] {
    let sent = on_job((2, 3), placement, |job| {
        let ps = job.server(tally(64));
        let before = job.group.traffic();
        call(&ps, &(0..600).collect::<Vec<_>>().repeat(5));
        let Traffic { inner_bytes, inter_bytes, .. } = job.group.traffic();
        [inner_bytes - before.inner_bytes, inter_bytes - before.inter_bytes]
    });
    [0, 1].map(|link| sent.iter().map(|own| own[link]).sum())
}

#[test]
fn a_key_leaves_its_rank_once_and_its_node_once() {
    let (key, row) = (600 * 8, 600 * 4 * 64);
    let assert_near = |sent: [u64; 2], payload: [u64; 2]| {
        for (sent, payload) in sent.into_iter().zip(payload) {
            assert!((payload..payload + 4000).contains(&sent), "{sent} for {payload}");
        }
    };
    let pulls = |ps: &HeterPs, keys: &[u64]| _ = pull(ps, keys);
    let pushes = |ps: &HeterPs, keys: &[u64]| push(ps, keys, &vec![1.0; keys.len() * 64]);
    // On each node, two ranks send a key to the third. Only one node is not its owner's.
    assert_near(traffic(Placement::Sharded, pulls), [4 * (key + row), key + row]);
    assert_near(traffic(Placement::Sharded, pushes), [4 * (key + row), key + row]);
    assert_near(traffic(Placement::Replicated, pulls), [4 * (key + row), 2 * key]);
    assert_near(traffic(Placement::Replicated, pushes), [4 * (key + row), 2 * (key + row)]);
    assert_eq!(traffic(Placement::Replicated, |ps, keys| _ = lookup(ps, keys))[1], 0);
}
