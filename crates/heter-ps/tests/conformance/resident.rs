//! The memory that the system charges the process for. Each test runs in a process of its own.

use std::process::Command;

use heter_ps::{Adam, Eviction, Limit, TableConfig};

use crate::backend::server;
use crate::data::{T, push_ones, range};

const ALONE: &str = "HETER_TEST_ALONE";

fn alone(test: impl FnOnce()) {
    if std::env::var_os(ALONE).is_some() {
        return test();
    }
    let (thread, mut child) =
        (std::thread::current(), Command::new(std::env::current_exe().unwrap()));
    let output = child.args(["--exact", thread.name().unwrap()]).env(ALONE, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
}

fn resident_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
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
        let ps = server(2, adam(16));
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
        let ps = server(2, adam(8).limit(Limit::rows(rows), Eviction::Lru).admit_after(2));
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
