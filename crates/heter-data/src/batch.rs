//! Examples in compressed sparse row form.

/// A run of examples. Example `i` has the features `offsets()[i]..offsets()[i + 1]`, each with a
/// key, a slot and a value. A slot may occur any number of times in an example.
#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    pub(crate) labels: Vec<f32>,
    pub(crate) offsets: Vec<usize>,
    pub(crate) keys: Vec<u64>,
    pub(crate) slots: Vec<u32>,
    pub(crate) values: Vec<f32>,
}

impl Default for Batch {
    fn default() -> Self {
        Self { labels: vec![], offsets: vec![0], keys: vec![], slots: vec![], values: vec![] }
    }
}

impl Batch {
    /// The number of examples.
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Whether there is no example.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Each example's label, 0 or 1. Empty if the data was opened without labels.
    pub fn labels(&self) -> &[f32] {
        &self.labels
    }

    /// Where each example's features start, and lastly their total.
    pub fn offsets(&self) -> &[usize] {
        &self.offsets
    }

    /// Each feature's key: a hash of its column and its value.
    pub fn keys(&self) -> &[u64] {
        &self.keys
    }

    /// Each feature's slot, below [`Schema::slots`](crate::Schema::slots).
    pub fn slots(&self) -> &[u32] {
        &self.slots
    }

    /// Each feature's weight: 1, except in libsvm and libffm files.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// Removes the examples and keeps the memory.
    pub fn clear(&mut self) {
        self.labels.clear();
        self.offsets.truncate(1);
        self.abandon_example();
    }

    /// Appends example `index` of `other`.
    ///
    /// # Panics
    /// If `index` is not below `other.len()`.
    pub fn push_from(&mut self, other: &Batch, index: usize) {
        let features = other.offsets[index]..other.offsets[index + 1];
        self.keys.extend_from_slice(&other.keys[features.clone()]);
        self.slots.extend_from_slice(&other.slots[features.clone()]);
        self.values.extend_from_slice(&other.values[features]);
        self.finish_example(other.labels.get(index).copied());
    }

    /// Adds a feature to the example under construction.
    #[inline]
    pub(crate) fn push_feature(&mut self, key: u64, slot: u32, value: f32) {
        self.keys.push(key);
        self.slots.push(slot);
        self.values.push(value);
    }

    /// The number of features in the example under construction.
    pub(crate) fn open_features(&self) -> usize {
        self.keys.len() - self.offsets[self.len()]
    }

    pub(crate) fn finish_example(&mut self, label: Option<f32>) {
        self.labels.extend(label);
        self.offsets.push(self.keys.len());
    }

    /// Drops the features of the example under construction.
    pub(crate) fn abandon_example(&mut self) {
        let end = self.offsets[self.len()];
        self.keys.truncate(end);
        self.slots.truncate(end);
        self.values.truncate(end);
    }
}
