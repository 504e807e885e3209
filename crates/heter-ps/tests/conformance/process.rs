//! What the system charges a process for, and what it denies one. Each test has a process of its own.

use std::process::Command;

use heter_ps::{Adam, Eviction, Expiry, HeterPs, Limit, TableConfig};

use crate::backend::{SPILL_DIR, untiered as builder};
use crate::data::{T, assert_refused, begin_pass, push_ones, range};
use crate::model::quick_ctr;

const ALONE: &str = "HETER_TEST_ALONE";

fn alone(test: impl FnOnce()) {
    if std::env::var_os(ALONE).is_some() {
        return test();
    }
    let (thread, mut child) =
        (std::thread::current(), Command::new(std::env::current_exe().unwrap()));
    // A new thread's own arena is mapped at twice its size for a moment, which would be measured.
    child.env("MALLOC_ARENA_MAX", "1");
    let output = child.args(["--exact", thread.name().unwrap()]).env(ALONE, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
}

fn server(shards: usize, table: TableConfig) -> HeterPs {
    builder(shards).table(table).build().unwrap()
}

fn resident_kib() -> usize {
    status_kib("RssAnon:")
}

fn status_kib(name: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

/// What the system can run out of.
enum Scarce {
    Memory,
    Disk,
}

/// Runs `work` while only `bytes` more may be mapped, or while a file may have only `bytes`.
fn with_only<V>(bytes: usize, scarce: Scarce, work: impl FnOnce() -> V) -> V {
    let (resource, most) = match scarce {
        Scarce::Memory => (libc::RLIMIT_AS, 1024 * status_kib("VmSize:") + bytes),
        Scarce::Disk => (libc::RLIMIT_FSIZE, bytes),
    };
    let mut usual = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointers are to live values, and ignoring a signal installs no handler.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        assert_eq!(libc::getrlimit(resource, &mut usual), 0);
        assert_eq!(libc::setrlimit(resource, &libc::rlimit { rlim_cur: most as _, ..usual }), 0);
    }
    let result = work();
    // SAFETY: the pointer is to a live value.
    assert_eq!(unsafe { libc::setrlimit(resource, &usual) }, 0);
    result
}

/// A helper adds its buffers to the process once, at a moment that the scheduler picks.
fn on_one_thread(shards: usize, table: TableConfig) -> HeterPs {
    builder(shards).threads(1).table(table).build().unwrap()
}

fn adam(dim: usize) -> TableConfig {
    TableConfig::new(T, dim).optimizer(Adam::new(0.1))
}

#[test]
fn offloading_adam_frees_three_fifths() {
    alone(|| {
        let ps = server(1, adam(64));
        range(0..300_000).chunks(1000).for_each(|keys| push_ones(&ps, keys));
        let before = resident_kib();
        ps.offload(None).unwrap();
        assert!(resident_kib() <= before * 2 / 5, "{before} KiB became {}", resident_kib());
    });
}

#[test]
fn fifty_offloads_and_reloads_leave_it_flat() {
    alone(|| {
        let ps = on_one_thread(2, adam(16));
        push_ones(&ps, &range(0..10_000));
        let after = |rounds| {
            (0..rounds).for_each(|_| ps.offload(None).and_then(|()| ps.reload()).unwrap());
            (resident_kib(), std::fs::read_dir("/proc/self/fd").unwrap().count())
        };
        let (early, late) = (after(3), after(50));
        assert!(late.0 <= early.0 + 1024 && late.1 == early.1, "{early:?} became {late:?}");
    });
}

#[test]
fn keys_that_stream_through_a_limit_leave_it_flat() {
    alone(|| {
        let rows = 50_000;
        let ps = on_one_thread(2, adam(8).limit(Limit::rows(rows), Eviction::Lru).admit_after(2));
        let after = |batches: std::ops::Range<usize>| {
            for first in batches.map(|batch| batch * 10_000) {
                // Half of the keys are admitted, and the others are counted and forgotten.
                push_ones(
                    &ps,
                    &[range(first..first + 10_000), range(first..first + 5000)].concat(),
                );
            }
            resident_kib()
        };
        let (early, late) = (after(0..50), after(50..200));
        assert!(late <= early + early / 10, "{early} KiB became {late}");
        assert!(ps.counters(T).unwrap().evictions > 10 * rows as u64);
    });
}

#[test]
fn a_thousand_small_tables_map_little_and_share_their_threads() {
    alone(|| {
        let (mapped, threads) = (status_kib("VmData:"), status_kib("Threads:"));
        let filled = |_| {
            let ps = builder(1).threads(4).table(adam(16)).build().unwrap();
            push_ones(&ps, &range(0..100));
            ps
        };
        let servers: Vec<_> = (0..1000).map(filled).collect();
        let each = (status_kib("VmData:") - mapped) / servers.len();
        assert!(each < 1024, "a table of 100 rows maps {each} KiB");
        assert!(status_kib("Threads:") <= threads + 3);
    });
}

#[test]
fn what_one_huge_batch_needed_is_given_back() {
    alone(|| {
        let ps = on_one_thread(2, adam(4).limit(Limit::rows(2000), Eviction::Lru));
        let small = || (0..20).for_each(|_| push_ones(&ps, &range(0..100)));
        small();
        let before = resident_kib();
        push_ones(&ps, &range(0..1000).repeat(3000));
        let keys = range(0..2_000_000);
        assert_refused(ps.push_sparse(T, &keys, &vec![1.0; 4 * keys.len()]), &["limit of 2000"]);
        drop(keys);
        small();
        assert!(resident_kib() < before + (16 << 10), "{before} KiB became {}", resident_kib());
    });
}

#[test]
fn a_huge_batch_leaves_no_more_admission_counts_than_the_limit() {
    let ps = server(2, adam(4).limit(Limit::rows(2000), Eviction::Lru).admit_after(2));
    push_ones(&ps, &range(0..500_000));
    assert_eq!(ps.snapshot(T).unwrap().admission.len(), 2000);
    assert!(ps.memory(T).unwrap().host_bytes < 1 << 20, "{:?}", ps.memory(T));
}

#[test]
fn the_rows_of_a_large_shrink_are_given_back() {
    alone(|| {
        let (ps, empty) =
            (on_one_thread(2, adam(16).expire_after(Expiry::Days(1))), resident_kib());
        range(0..400_000).chunks(10_000).for_each(|keys| push_ones(&ps, keys));
        ps.advance_days(5);
        push_ones(&ps, &range(0..1000));
        let (full, kept) = (resident_kib() - empty, ps.read_rows(T, &range(0..1000)).unwrap());
        assert_eq!(ps.shrink(T).unwrap(), 399_000);
        assert!(resident_kib() < empty + full / 4, "{full} KiB became {}", resident_kib() - empty);
        assert!(ps.snapshot(T).unwrap().rows == kept);
    });
}

#[test]
fn a_batch_too_large_for_memory_is_an_error() {
    alone(|| {
        let (keys, mut values) = (range(0..2_000_000), vec![1.0; 2_000_000]);
        for (shards, table) in [(1, adam(1)), (3, adam(1)), (1, adam(1).admit_after(1))] {
            for mib in [4, 24, 48] {
                let ps = on_one_thread(shards, table.clone());
                let pushed = with_only(mib << 20, Scarce::Memory, || {
                    _ = ps.lookup(T, &keys, &mut values);
                    ps.push_sparse(T, &keys, &values)
                });
                assert_refused(pushed, &["out of host memory"]);
                assert_eq!(ps.len(T).unwrap(), 0);
            }
        }
    });
}

#[test]
fn an_offload_that_fails_for_one_table_moves_no_other() {
    alone(|| {
        let small = TableConfig::new("small", 1).optimizer(Adam::new(0.1));
        let ps = builder(2).table(small).table(adam(64)).build().unwrap();
        ps.push_sparse("small", &[1], &[1.0]).unwrap();
        push_ones(&ps, &range(0..10_000));
        assert_refused(with_only(1 << 20, Scarce::Disk, || ps.offload(None)), &["table 't'"]);
        assert!(!ps.is_offloaded("small").unwrap() && !ps.is_offloaded(T).unwrap());
    });
}

#[test]
fn a_call_that_finds_no_memory_leaves_the_table_whole() {
    alone(|| {
        // At this dim, the rows after the first 8,192 of a shard need a new mapping of 32 MiB.
        let (dim, rows) = (1024, 8190);
        let plain = TableConfig::new(T, dim).optimizer(heter_ps::Sgd::new(1.0));
        let limited = plain.clone().limit(Limit::rows(rows + 10), Eviction::Lru).evict_at_once(1);
        for table in [plain.clone(), limited, plain.ctr(quick_ctr())] {
            let (ps, new) = (on_one_thread(1, table), range(rows - 1..rows + 20));
            let (old, width) = (range(0..rows), ps.width(T).unwrap());
            old.chunks(10).for_each(|keys| ps.assign(T, keys, &vec![1.0; 10 * width]).unwrap());
            let state = || (ps.keys(T).unwrap(), ps.read_rows(T, &new).unwrap());
            let (before, mut values) = (state(), vec![1.0; new.len() * width]);
            let mut pass = ps.prepare_pass();
            pass.add(T, &range(100..rows + 20)).unwrap();
            let results = with_only(16 << 20, Scarce::Memory, || {
                let push = ps.push_sparse(T, &new, &values).map(drop);
                [push, ps.assign(T, &new, &values), ps.begin_pass(pass)]
            });
            results.into_iter().for_each(|result| assert_refused(result, &["out of host memory"]));
            assert!(state() == before, "{:?}", ps.config(T));
            ps.pull_sparse(T, &new, &mut values).unwrap();
            push_ones(&ps, &new);
        }
    });
}

#[test]
fn state_survives_a_full_disk_and_a_reload_without_memory() {
    alone(|| {
        // The state takes 24 MiB.
        let ([ps, calm], keys) = ([2, 1].map(|shards| server(shards, adam(1024))), range(0..3000));
        let words = ["table 't'", "cannot write the optimizer's offload file"];
        for ps in [&ps, &calm] {
            push_ones(ps, &keys);
            begin_pass(ps, &keys);
            push_ones(ps, &keys);
        }
        assert_refused(with_only(1000, Scarce::Disk, || ps.offload(None)), &words);
        ps.offload(None).unwrap();
        assert_refused(with_only(1000, Scarce::Disk, || ps.end_pass()), &words);
        for ps in [&ps, &calm] {
            push_ones(ps, &keys);
            ps.end_pass().unwrap();
        }
        let refused = with_only(16 << 20, Scarce::Memory, || ps.push_sparse(T, &[1], &[1.0; 1024]));
        assert_refused(refused, &["out of host memory"]);
        for ps in [&ps, &calm] {
            push_ones(ps, &keys);
        }
        assert!(ps.snapshot(T).unwrap() == calm.snapshot(T).unwrap());
    });
}

#[test]
fn a_table_ten_times_its_budget_trains_saves_and_loads_within_it() {
    alone(|| {
        const BUDGET: usize = 32 << 20;
        let (dir, empty) = (tempfile::tempdir_in(SPILL_DIR).unwrap(), status_kib("VmHWM:"));
        let table = adam(128).memory_bytes(BUDGET).spill_dir(SPILL_DIR);
        let (ps, rows) = (HeterPs::builder().threads(2).table(table).build().unwrap(), 210_000);
        for step in 0..2 * rows / 1000 {
            push_ones(
                &ps,
                &Vec::from_iter((0..1000).map(|at| (step * 1000 + at) as u64 * 7919 % rows as u64)),
            );
        }
        ps.save(&dir).unwrap();
        assert!(ps.memory(T).unwrap().file_bytes < 2 * rows * 1552);
        ps.load(&dir).unwrap();
        let most = (status_kib("VmHWM:") - empty) << 10;
        // What any process maps of its own code weighs here as it does not under a real budget.
        assert!(most < BUDGET * 5 / 4 + (status_kib("RssFile:") << 10), "{most} bytes at most");
        assert_eq!(ps.len(T).unwrap(), rows);
    });
}

#[test]
fn a_full_disk_refuses_the_step_and_loses_no_row() {
    alone(|| {
        let table = adam(32).memory_bytes(400 << 10).spill_dir(SPILL_DIR);
        let (ps, plain) = (
            HeterPs::builder().table(table).build().unwrap(),
            HeterPs::builder().table(adam(32)).build().unwrap(),
        );
        let keys = range(0..6000);
        let mut batches = keys.chunks(100);
        let refused = with_only(1 << 20, Scarce::Disk, || {
            batches.find_map(|keys| match ps.push_sparse(T, keys, &[1.0; 3200]) {
                Ok(_) => (push_ones(&plain, keys), None).1,
                Err(error) => Some(error),
            })
        });
        assert_refused(Err::<(), _>(refused.unwrap()), &["cannot grow the spill file"]);
        assert!(ps.snapshot(T).unwrap() == plain.snapshot(T).unwrap());
        batches.for_each(|keys| [&ps, &plain].into_iter().for_each(|ps| push_ones(ps, keys)));
        assert!(ps.snapshot(T).unwrap() == plain.snapshot(T).unwrap());
    });
}
