//! Tables under a budget, beside the same in memory. The whole suite also runs on the tightest tiers:
//! see [`crate::backend::builder_on`].

use heter_ps::checkpoint::Checkpoint;
use heter_ps::{Adam, Eviction, Expiry, HeterPs, Limit, Load, Precision, TableConfig};

use crate::backend::{ON_GPU, SPILL_DIR, resource, size};
use crate::data::{Draw, T, assert_refused, bits, lookup, pull, push, push_ones, range};
use crate::model::quick_ctr;

const BUDGET: usize = size(400 << 10, 100 << 10);

fn server(shards: usize, table: TableConfig) -> HeterPs {
    HeterPs::builder().resource(resource(shards)).threads(2).table(table).build().unwrap()
}

fn adam() -> TableConfig {
    TableConfig::new(T, 32).optimizer(Adam::new(0.1))
}

/// On GPUs that is a cache over host memory over a disk.
fn spilling(table: TableConfig) -> TableConfig {
    table.memory_bytes(BUDGET).spill_dir(SPILL_DIR).cache_bytes(BUDGET / 4)
}

#[test]
fn a_table_ten_times_its_budget_gives_the_bits_of_one_in_memory() {
    let rows = size(6000, 500);
    let tables = [
        adam(),
        adam()
            .dtype(Precision::F16)
            .limit(Limit::rows(rows / 2), Eviction::Lfu)
            .evict_at_once(rows / 20),
        adam()
            .ctr(quick_ctr())
            .expire_after(Expiry::Steps(30))
            .limit(Limit::rows(rows / 2), Eviction::Score),
        adam().admit_after(2).max_waiting(300),
    ];
    for (table, shards) in tables.into_iter().zip([1, 2, 3, 1]) {
        let (plain, tiered) = (server(1, table.clone()), server(shards, spilling(table)));
        let (draw, width) = (&mut Draw(1), plain.width(T).unwrap());
        let all = draw.population(rows);
        let (mut keys, steps) = (draw.keys(size(200, 30), &all), size(150, 40));
        for step in 0..steps {
            let (next, asked) = (draw.keys(keys.len(), &all), draw.keys(20, &all));
            let grads = Vec::from_iter(draw.floats(keys.len() * width).iter().map(|g| g.abs()));
            let [expected, found] = [&plain, &tiered].map(|ps| {
                let pulled = [pull(ps, &keys), lookup(ps, &asked)].concat();
                if step % 3 > 0 {
                    ps.prefetch(T, &next).unwrap();
                }
                push(ps, &keys, &grads);
                match step * 4 {
                    at if at == steps => {
                        ps.assign(T, &all[..rows / 3], &vec![0.5; rows / 3 * width]).unwrap()
                    }
                    at if at == 2 * steps => {
                        _ = (ps.shrink(T).unwrap(), ps.erase(T, &all[..rows / 9]).unwrap())
                    }
                    _ => {}
                }
                bits(&pulled)
            });
            assert!(found == expected, "step {step} of {:?}", plain.config(T));
            keys = next;
        }
        assert!(tiered.snapshot(T).unwrap() == plain.snapshot(T).unwrap());
        let memory = tiered.memory(T).unwrap();
        assert!(
            memory.file_bytes > 0 && (ON_GPU || memory.host_bytes < BUDGET * 5 / 4),
            "{memory:?}"
        );
    }
}

#[test]
fn a_checkpoint_loads_into_any_budget() {
    let (dir, ps) = (tempfile::tempdir().unwrap(), server(1, spilling(adam())));
    range(0..size(4000, 400)).chunks(25).for_each(|keys| push_ones(&ps, keys));
    ps.save(&dir).unwrap();
    let (checkpoint, saved) = (Checkpoint::open(&dir).unwrap(), ps.snapshot(T).unwrap());
    let small = Load::new().memory_bytes(BUDGET).spill_dir(SPILL_DIR);
    for (load, spills) in [(Load::new(), false), (small, true)] {
        let loaded = HeterPs::builder().load_with(&checkpoint, &load).unwrap();
        assert!(loaded.snapshot(T).unwrap() == saved);
        assert_eq!(loaded.memory(T).unwrap().file_bytes > 0, spills);
    }
    ps.load(&dir).unwrap();
    assert!(ps.snapshot(T).unwrap() == saved);
    let tiny = Load::new().memory_bytes(9000).spill_dir(SPILL_DIR);
    assert_refused(
        HeterPs::builder().load_with(&checkpoint, &tiny),
        &["memory_bytes is 9000", "index"],
    );
}

#[test]
fn a_budget_too_small_for_a_batch_or_the_index_leaves_the_table_whole() {
    let ps = server(1, spilling(TableConfig::new(T, 1)));
    push_ones(&ps, &range(0..100));
    let (before, keys) = (ps.snapshot(T).unwrap(), range(0..BUDGET / 10));
    let option = if ON_GPU { "cache_bytes is" } else { "memory_bytes is" };
    assert_refused(
        ps.pull_sparse(T, &keys, &mut vec![0.0; keys.len()]),
        &[option, "smaller batch"],
    );
    assert_refused(
        ps.assign(T, &keys, &vec![1.0; keys.len()]),
        &["memory_bytes is", "the index takes"],
    );
    assert!(ps.snapshot(T).unwrap() == before);
    let refused = keys.chunks(100).position(|keys| ps.push_sparse(T, keys, &[1.0; 100]).is_err());
    assert_eq!(ps.keys(T).unwrap(), keys[..100 * refused.unwrap()]);
}

#[test]
fn a_folder_that_cannot_take_the_rows_is_refused() {
    let build = |table: TableConfig| HeterPs::builder().table(table).build();
    assert_refused(build(adam().spill_dir(SPILL_DIR)), &["'spill_dir': it needs memory_bytes"]);
    assert_refused(build(spilling(adam()).spill_dir("no/such/folder")), &["no/such/folder"]);
    #[cfg(target_os = "linux")]
    assert_refused(
        build(spilling(adam()).spill_dir("/dev/shm")),
        &["/dev/shm is itself in memory"],
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_damaged_spill_file_gives_no_wrong_row_and_spares_the_checkpoint() {
    let (spill, dir) = (tempfile::tempdir_in(SPILL_DIR).unwrap(), tempfile::tempdir().unwrap());
    let (ps, keys) =
        (server(1, spilling(adam()).spill_dir(spill.path())), range(0..size(3000, 400)));
    keys.chunks(25).for_each(|keys| push_ones(&ps, keys));
    ps.save(&dir).unwrap();
    let (saved, rows) = (ps.snapshot(T).unwrap(), lookup(&ps, &keys));
    let mut open = std::fs::read_dir("/proc/self/fd").unwrap().flatten().map(|entry| entry.path());
    let file = open.find(|path| path.read_link().is_ok_and(|to| to.starts_with(&spill))).unwrap();
    let mut bytes = std::fs::read(&file).unwrap();
    bytes.iter_mut().step_by(5000).for_each(|byte| *byte ^= 1);
    std::fs::write(&file, bytes).unwrap();

    let (mut row, mut refused) = ([0.0; 32], 0);
    for (&key, expected) in keys.iter().zip(rows.chunks(32)) {
        match ps.lookup(T, &[key], &mut row) {
            Ok(()) => assert_eq!(row, expected),
            damaged => (assert_refused(damaged, &["is damaged"]), refused += 1).0,
        }
    }
    assert!(refused > 0 && refused < keys.len() / 4);
    assert_refused(ps.save(&dir), &["is damaged"]);
    ps.load(&dir).unwrap();
    assert!(ps.snapshot(T).unwrap() == saved);
}

#[test]
fn prefetches_of_later_batches_lose_no_row_of_this_one() {
    let (plain, tiered) = (server(1, adam()), server(1, spilling(adam())));
    let (len, rounds) = (size(200, 20), size(30, 12));
    let batch = |at: usize| range(at % 8 * len..(at % 8 + 1) * len);
    for ps in [&plain, &tiered] {
        (0..8).for_each(|at| push_ones(ps, &batch(at)));
        for at in 0..rounds {
            pull(ps, &batch(at));
            // Each waits for the one before, and has a key that has no row.
            for ahead in 1..8 {
                ps.prefetch(T, &[batch(at + ahead), vec![u64::MAX]].concat()).unwrap();
            }
            push_ones(ps, &batch(at));
        }
    }
    assert!(tiered.snapshot(T).unwrap() == plain.snapshot(T).unwrap());
}

#[test]
fn a_load_keeps_the_budget_as_the_index_grows() {
    let (dir, budget) = (tempfile::tempdir().unwrap(), 8 << 20);
    let ps = HeterPs::builder().table(TableConfig::new(T, 16)).build().unwrap();
    ps.assign(T, &range(0..200_000), &vec![1.0; 16 * 200_000]).unwrap();
    ps.save(&dir).unwrap();
    let load = Load::new().memory_bytes(budget).spill_dir(SPILL_DIR);
    let ps = HeterPs::builder().load_with(&Checkpoint::open(&dir).unwrap(), &load).unwrap();
    let bytes = ps.memory(T).unwrap().host_bytes;
    assert!(bytes <= budget / 4 * 5, "{bytes}");
}

#[test]
fn narrow_rows_go_on_training_once_they_spill() {
    let table = TableConfig::new(T, 1).memory_bytes(16 << 20).spill_dir(SPILL_DIR);
    let (ps, keys) = (HeterPs::builder().table(table).build().unwrap(), range(0..(16 << 20) / 32));
    (0..2).for_each(|_| keys.chunks(1000).for_each(|keys| push_ones(&ps, keys)));
    assert!(ps.len(T).unwrap() == keys.len() && ps.memory(T).unwrap().file_bytes > 0);
}

#[cfg(not(feature = "cuda"))]
#[test]
fn a_prefetch_in_memory_changes_no_bit_whatever_comes_between() {
    let tables = [adam(), adam().limit(Limit::rows(9000), Eviction::Lru), adam().admit_after(2)];
    for table in tables {
        let (plain, ahead, draw) = (server(1, table.clone()), server(1, table), &mut Draw(2));
        let all = draw.population(30_000);
        let mut keys = draw.keys(8200, &all);
        for step in 0..12 {
            let (next, grads) = (draw.keys(keys.len(), &all), draw.floats(keys.len() * 32));
            // The batch that was announced may differ from the one that comes in its last key alone.
            let mut announced = next.clone();
            announced[8199] ^= u64::from(step % 4 == 3);
            assert!(bits(&pull(&plain, &keys)) == bits(&pull(&ahead, &keys)), "step {step}");
            // A prefetch waits for the one before, so that one is over before the push.
            ahead.prefetch(T, &announced).unwrap();
            ahead.prefetch(T, &announced).unwrap();
            for ps in [&plain, &ahead] {
                push(ps, &keys, &grads);
                ps.erase(T, &next[..step % 3 * 50]).unwrap();
            }
            keys = next;
        }
        assert!(ahead.snapshot(T).unwrap() == plain.snapshot(T).unwrap());
    }
}
