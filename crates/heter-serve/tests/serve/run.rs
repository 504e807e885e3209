//! A table as a plain map, which saves itself as a trainer would.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use heter_checkpoint::{ALL_HASHES, CheckpointId, Section, Tensor, Writer};
use heter_serve::{Bags, Model, Pooling};
use heter_table::{Dtype, Field, Records};

pub(crate) const DIM: usize = 5;

/// Each key with the number from which its row follows.
pub(crate) type Rows = BTreeMap<u64, u32>;

pub(crate) fn row(key: u64, stamp: u32) -> [f32; DIM] {
    [stamp as f32, (key % 1000) as f32, 0.25, -1.0, key.count_ones() as f32]
}

pub(crate) struct Run {
    writer: Writer,
    last: Option<CheckpointId>,
    pub(crate) rows: Rows,
    changed: BTreeSet<u64>,
    removed: BTreeSet<u64>,
    saves: u32,
}

impl Run {
    pub(crate) fn new(folder: impl AsRef<Path>) -> Self {
        let (last, rows, changed, removed) = Default::default();
        let writer = Writer::lock(folder).unwrap().overwrite(true);
        Self { writer, last, rows, changed, removed, saves: 0 }
    }

    pub(crate) fn put(&mut self, keys: impl IntoIterator<Item = u64>) -> &mut Self {
        for key in keys {
            self.rows.insert(key, self.saves);
            self.changed.insert(key);
        }
        self
    }

    pub(crate) fn remove(&mut self, keys: impl IntoIterator<Item = u64>) -> &mut Self {
        for key in keys {
            self.removed.extend(self.rows.remove(&key).map(|_| key));
            self.changed.remove(&key);
        }
        self
    }

    /// Saves a delta if `delta` and it has a base. Returns the checkpoint's folder.
    pub(crate) fn save(&mut self, delta: bool) -> PathBuf {
        let fields = [Field::new("weights", Dtype::F32, DIM), Field::new("state.m", Dtype::F32, 1)];
        let saved = self.writer.write(self.last.as_ref().filter(|_| delta), |draft| {
            let bias = Tensor::new(&[1], &[self.rows.len() as u64])?;
            draft.tensors(&[("bias".into(), bias.clone()), ("optimizer.m".into(), bias)].into())?;
            draft.metadata("rows", &self.rows.len())?;
            let is_delta = draft.is_delta();
            let keys: Vec<u64> = match is_delta {
                true => self.changed.iter().copied().collect(),
                false => self.rows.keys().copied().collect(),
            };
            let mut records = Records::zeroed(fields, &keys);
            let weights = Vec::from_iter(keys.iter().flat_map(|&key| row(key, self.rows[&key])));
            records.floats_mut("weights").unwrap().copy_from_slice(&weights);
            let mut table = draft.table("t", ALL_HASHES, self.rows.len() as u64);
            table.write(Section::Rows, &records)?;
            let removed = Vec::from_iter(self.removed.iter().copied().filter(|_| is_delta));
            table.write(Section::Removed, &Records::zeroed([], &removed))
        });
        let saved = saved.unwrap();
        (self.last, self.saves) = (Some(saved.id), self.saves + 1);
        (self.changed, self.removed) = Default::default();
        saved.path
    }
}

/// Checks all that `model` says of `keys` against `rows`.
#[track_caller]
pub(crate) fn check(model: &Model, rows: &Rows, keys: impl IntoIterator<Item = u64>) {
    let (table, keys) = (model.table("t").unwrap(), Vec::from_iter(keys));
    let expected = |key: &u64| rows.get(key).map_or([0.0; DIM], |&stamp| row(*key, stamp));
    let (mut out, mut found) = (vec![f32::NAN; keys.len() * DIM], vec![true; keys.len()]);
    table.lookup(&keys, &mut out).unwrap();
    table.contains(&keys, &mut found).unwrap();
    assert!(out == Vec::from_iter(keys.iter().flat_map(expected)), "version {}", model.version());
    assert!(found.into_iter().eq(keys.iter().map(|key| rows.contains_key(key))));

    let offsets = Vec::from_iter((0..keys.len()).step_by(2).chain([keys.len()]));
    let sum = |bag: &[u64]| -> [f32; DIM] {
        std::array::from_fn(|at| bag.iter().map(|key| expected(key)[at]).sum())
    };
    let pooled = &mut out[..(offsets.len() - 1) * DIM];
    table.lookup_bags(&keys, Bags::new(&offsets, Pooling::Sum), pooled).unwrap();
    assert!(pooled == Vec::from_iter(keys.chunks(2).flat_map(sum)));

    assert_eq!((table.len(), model.metadata("rows").unwrap()), (rows.len(), Some(rows.len())));
    assert_eq!(Vec::from_iter(model.tensors().keys()), ["bias"]);
    assert_eq!(model.tensors()["bias"].to_vec::<u64>().unwrap(), [rows.len() as u64]);
}

/// In memory where that is possible, since these tests sync many files.
pub(crate) fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}
