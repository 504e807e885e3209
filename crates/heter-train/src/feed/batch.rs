//! The examples of one step, with each distinct key once.

use heter_table::internal::{Part, check_size};

use super::window::Example;
use crate::error::Result;

/// Buffers for finding the keys that repeat.
pub(crate) type Dedup = Part<u64>;

/// Example i has the features `offsets[i]..offsets[i + 1]`, each with a slot, a value and a row.
///
/// Most keys of a click log repeat within a batch. Finding that out once for all tables also keeps
/// the rows and their gradients within a core's cache.
pub(crate) struct StepBatch {
    pub(crate) labels: Vec<f32>,
    pub(crate) weights: Vec<f32>,
    pub(crate) offsets: Vec<usize>,
    pub(crate) slots: Vec<u32>,
    pub(crate) values: Vec<f32>,
    pub(crate) rows: Vec<u32>,
    /// Each row's key.
    pub(crate) keys: Vec<u64>,
}

impl Default for StepBatch {
    fn default() -> Self {
        let (labels, weights, slots, values, rows, keys) = Default::default();
        Self { labels, weights, offsets: vec![0], slots, values, rows, keys }
    }
}

impl StepBatch {
    /// The number of examples.
    pub(crate) fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub(crate) fn clear(&mut self) {
        self.labels.clear();
        self.weights.clear();
        self.offsets.truncate(1);
        self.slots.clear();
        self.values.clear();
        self.rows.clear();
        self.keys.clear();
    }

    /// Appends `example`, with a new row for each feature.
    pub(super) fn push(&mut self, example: Example) {
        let first = self.keys.len();
        self.keys.extend_from_slice(example.keys);
        self.rows.extend((first..self.keys.len()).map(|row| row as u32));
        self.slots.extend_from_slice(example.slots);
        self.values.extend_from_slice(example.values);
        self.offsets.push(self.rows.len());
        self.labels.push(example.label);
        self.weights.push(example.weight);
    }

    /// Becomes the features of `read`, with a row for each.
    pub(crate) fn copy_features(&mut self, read: &heter_data::Batch) {
        self.clear();
        self.offsets.extend_from_slice(&read.offsets()[1..]);
        self.keys.extend_from_slice(read.keys());
        self.rows.extend(0..read.keys().len() as u32);
        self.slots.extend_from_slice(read.slots());
        self.values.extend_from_slice(read.values());
    }

    /// Appends the examples of `other`, with rows of their own.
    pub(crate) fn append(&mut self, other: &Self) {
        let (features, rows) = (self.rows.len(), self.keys.len());
        self.keys.extend_from_slice(&other.keys);
        self.rows.extend(other.rows.iter().map(|&row| (rows + row as usize) as u32));
        self.slots.extend_from_slice(&other.slots);
        self.values.extend_from_slice(&other.values);
        self.offsets.extend(other.offsets[1..].iter().map(|end| features + end));
        self.labels.extend_from_slice(&other.labels);
        self.weights.extend_from_slice(&other.weights);
    }

    /// Joins the rows that have one key.
    pub(crate) fn join_rows(&mut self, dedup: &mut Dedup) -> Result {
        check_size(self.keys.len())?;
        dedup.build(&self.keys, |_| true)?;
        // The keys make room for each old row's new number.
        self.keys.iter_mut().zip(dedup.members()).for_each(|(key, (_, new))| *key = new as u64);
        self.rows.iter_mut().for_each(|row| *row = self.keys[*row as usize] as u32);
        self.keys.clear();
        self.keys.extend_from_slice(dedup.ids());
        Ok(())
    }
}
