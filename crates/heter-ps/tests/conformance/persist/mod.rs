//! Saving and loading live tables. The file formats have tests of their own in `heter-checkpoint`.

mod background;
mod concurrent;
mod deltas;
mod ownership;
mod ranks;
mod refusals;
mod resume;

// These read files of the repository, which does not travel with the GPU tests.
#[cfg(not(feature = "cuda"))]
mod paddle_text;
#[cfg(not(feature = "cuda"))]
mod versions;

use std::ops::Range;

use heter_ps::checkpoint::{Export, Saved, Writer};
use heter_ps::{
    Adagrad, Adam, Builder, Ctr, Eviction, Expiry, Ftrl, HeterPs, Limit, Num, Resource, RowView,
    Rule, Save, Snapshot, Spec, TableConfig, paddle,
};
use heter_table::owner_hash;
use tempfile::TempDir;

use crate::backend::{resource, size};

const EXTREME_KEYS: [u64; 6] = [0, 1 << 63, u64::MAX - 3, u64::MAX - 2, u64::MAX - 1, u64::MAX];

/// A rule that the library does not know.
struct Lion;

impl Rule for Lion {
    fn spec(&self) -> Spec {
        Spec::new("lion").hyperparameter("lr", 0.01, 0.0..).per_element("m", 0.0)
    }

    fn update<R: RowView>(&self, row: &mut R) {
        let [lr] = row.hyper();
        row.each(|w, g, [m]| {
            *w = *w - lr * (g + (*m - g) * 0.9).sign();
            *m = g + (*m - g) * 0.99;
        });
    }
}

/// In memory where that is possible, since these tests sync thousands of files.
fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

fn adam() -> TableConfig {
    TableConfig::new("adam", 7).optimizer(Adam::new(0.01))
}

fn lion() -> TableConfig {
    TableConfig::new("lion", 33).optimizer(Lion)
}

/// Plain tables whose rows come and go.
fn bounded() -> Vec<TableConfig> {
    let lru = TableConfig::new("lru", 8).limit(Limit::rows(48), Eviction::Lru).admit_after(2);
    let lfu = TableConfig::new("lfu", 1).optimizer(Ftrl::new(0.1));
    vec![lru, lfu.limit(Limit::rows(60), Eviction::Lfu).expire_after(Expiry::Steps(3))]
}

fn ctr() -> TableConfig {
    let mut ctr = Ctr::default();
    (ctr.vector_threshold, ctr.delete_threshold) = (1.5, 0.15);
    let table = TableConfig::new("ctr", 4).ctr(ctr).expire_after(Expiry::Days(1));
    table.optimizer(paddle::Adam::new(0.01)).scalar_optimizer(Adagrad::new(0.1))
}

/// Tables that together have every kind of state, under built-in rules.
fn every_kind() -> Vec<TableConfig> {
    [vec![adam(), ctr()], bounded()].concat()
}

fn builder(resource: &Resource, tables: &[TableConfig]) -> Builder {
    let builder = crate::backend::builder_on(resource.clone()).threads(1);
    tables.iter().cloned().fold(builder, Builder::table)
}

fn server(resource: &Resource, tables: &[TableConfig]) -> HeterPs {
    builder(resource, tables).seed(7).build().unwrap()
}

/// Hot keys, a cold range that moves on, and two keys that a sentinel could be taken for.
fn batch(step: u64) -> Vec<u64> {
    let draw = |at: u64| owner_hash(step << 8 | at);
    let keys = (0..30).map(|at| if at % 2 == 0 { draw(at) % 12 } else { 8 * step + draw(at) % 60 });
    keys.chain([0, 3].map(|at| EXTREME_KEYS[(step as usize + at) % 6])).collect()
}

/// One pull and push of `keys` on each table. Gradients depend on what was pulled.
fn step_on(ps: &HeterPs, keys: &[u64]) {
    for name in ps.table_names() {
        let width = ps.width(name).unwrap();
        let mut rows = vec![0.0; keys.len() * width];
        ps.pull_sparse(name, keys, &mut rows).unwrap();
        for (row, &key) in rows.chunks_mut(width).zip(keys) {
            row.iter_mut().for_each(|value| *value += (key % 7) as f32 / 4.0 - 0.8);
            if name == "ctr" {
                row[..2].copy_from_slice(&[1.0, f32::from(key % 3 == 0)]);
            }
        }
        ps.push_sparse(name, keys, &rows).unwrap();
    }
}

/// Takes `steps`. Every fourth ends a day. Ranks take turns to bring a whole batch, so a job ends
/// with the bits of one process.
fn train(ps: &HeterPs, steps: Range<u64>) {
    for step in steps {
        let has_turn = step as usize % ps.group().size() == ps.group().position();
        step_on(ps, &if has_turn { batch(step) } else { Vec::new() });
        if step % 4 == 3 {
            ps.advance_days(1);
            ps.table_names().iter().for_each(|name| _ = ps.shrink(name).unwrap());
        }
    }
}

fn trained(resource: &Resource, tables: &[TableConfig], steps: u64) -> HeterPs {
    let ps = server(resource, tables);
    train(&ps, 0..steps);
    ps
}

fn state(ps: &HeterPs) -> Vec<Snapshot> {
    ps.table_names().iter().map(|name| ps.snapshot(name).unwrap()).collect()
}

fn tracked(tables: Vec<TableConfig>) -> Vec<TableConfig> {
    tables.into_iter().map(|table| table.track_changes(true)).collect()
}

fn save_delta(ps: &HeterPs, writer: &mut Writer) -> Saved {
    ps.save_with(writer, &Save::new().delta(true)).unwrap()
}

fn assert_is_export_of(export: &Export, ps: &HeterPs) {
    for name in ps.table_names() {
        let table = export.table(name).unwrap();
        assert_eq!(table.rows(), ps.len(name).unwrap());
        let compare = |keys: &[u64], weights: &[f32]| {
            let mut live = vec![0.0; weights.len()];
            ps.lookup(name, keys, &mut live).map(|()| assert_eq!(weights, live))
        };
        table.read(compare).unwrap();
    }
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, heter_ps::Error>, words: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(words), "`{words}` is not in: {message}");
}
