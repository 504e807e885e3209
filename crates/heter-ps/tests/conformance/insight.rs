//! Counters, spans and the summary of a table.

use std::time::Duration;

use heter_ps::{Eviction, Limit, TableConfig};

use crate::backend::{ON_GPU, server, size};
use crate::data::{T, begin_pass, pull, push_ones, range, tally};
use crate::spans;

#[test]
fn counters_add_up_keys_rows_and_bytes() {
    let ps = server(2, tally(2).limit(Limit::rows(3), Eviction::Lru));
    pull(&ps, &[1, 2, 2]);
    pull(&ps, &[1, 3]);
    push_ones(&ps, &[4, 4, 1, 1]);
    let c = ps.counters(T).unwrap();
    assert_eq!([c.pulled_keys, c.hits, c.pulled_bytes], [5, 2, 40]);
    assert_eq!([c.pushes, c.pushed_keys, c.pushed_bytes], [1, 4, 32]);
    assert_eq!([c.inserts, c.evictions, c.skipped_pushes, c.pass_bytes], [4, 1, 0, 0]);
    assert!(![c.pull_time, c.check_time, c.update_time, c.evict_time].contains(&Duration::ZERO));
    assert_eq!(c.pass_time, Duration::ZERO);

    begin_pass(&ps, &[1, 5]);
    ps.end_pass().unwrap();
    // One row goes in, since a new one needs no copy, and two come back.
    let (c, row_bytes) = (ps.counters(T).unwrap(), 8 + 2 * 4 + 24);
    assert!(c.pass_bytes == 3 * row_bytes && c.pass_time > Duration::ZERO, "{c:?}");
}

#[test]
fn each_phase_has_a_span_that_names_its_table() {
    let name = "traced phases";
    let ps = server(2, TableConfig::new(name, 1).limit(Limit::rows(1), Eviction::Lru));
    spans::take(name);
    ps.pull_sparse(name, &[1], &mut [0.0]).unwrap();
    ps.push_sparse(name, &[2], &[1.0]).unwrap();
    ps.lookup(name, &[2], &mut [0.0]).unwrap();
    ps.begin_pass(ps.prepare_pass()).unwrap();
    ps.end_pass().unwrap();
    ps.shrink(name).unwrap();
    ps.offload(None).unwrap();
    ps.reload().unwrap();
    let phases: Vec<_> = spans::take(name).into_iter().map(|(phase, _)| phase).collect();
    let expected = "pull check update evict lookup begin_pass end_pass shrink offload reload";
    assert_eq!(phases.join(" "), expected);
}

#[test]
fn a_summary_shows_size_load_probes_bytes_and_the_lowest_keys() {
    let (ps, rows) = (server(2, tally(9)), size(100_000, 2000));
    push_ones(&ps, &range(10..rows + 10));
    let summary = ps.show_one_table(T).unwrap();
    assert_eq!((summary.rows, summary.pass_rows, summary.waiting_keys), (rows, 0, 0));
    assert!((0.01..1.0).contains(&summary.load), "{summary}");
    assert!((1.0..2.0).contains(&summary.mean_probe), "{summary}");
    assert!(summary.longest_probe as f64 >= summary.mean_probe, "{summary}");
    let memory = summary.memory;
    let bytes = if ON_GPU { memory.device_bytes } else { memory.host_bytes };
    assert!(
        memory.index_bytes >= rows * 12 && bytes >= memory.index_bytes + rows * 36,
        "{summary}"
    );
    assert_eq!(summary.samples, [10, 11, 12, 13, 14].map(|key| (key, vec![-1.0; 9])));
    let text = summary.to_string();
    assert!(text.starts_with(&format!("table 't': {rows} rows")) && text.contains("\n14: [-1.0, "));
}
