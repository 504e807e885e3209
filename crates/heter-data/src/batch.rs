//! Examples in compressed sparse row form.

/// A run of examples. Example `i` has the features `offsets()[i]..offsets()[i + 1]`, each with a
/// key, a slot and a value. A slot may occur any number of times in an example.
#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    pub(crate) labels: Vec<f32>,
    weights: Vec<f32>,
    /// The ids in a row, and where each ends.
    ids: String,
    id_ends: Vec<usize>,
    pub(crate) offsets: Vec<usize>,
    pub(crate) keys: Vec<u64>,
    pub(crate) slots: Vec<u32>,
    pub(crate) values: Vec<f32>,
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            labels: vec![],
            weights: vec![],
            ids: String::new(),
            id_ends: vec![],
            offsets: vec![0],
            keys: vec![],
            slots: vec![],
            values: vec![],
        }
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

    /// Each example's label: from 0 to 1, or with [`real_labels`](crate::Options::real_labels) any
    /// finite number. Empty if the data was opened without labels.
    pub fn labels(&self) -> &[f32] {
        &self.labels
    }

    /// The weight of each label: 1, unless the data gives another. Finite and never negative.
    pub fn weights(&self) -> &[f32] {
        &self.weights
    }

    /// The text of example `index` in the column of [`Options::id`](crate::Options::id), if any.
    pub fn id(&self, index: usize) -> &str {
        let start = index.checked_sub(1).and_then(|before| self.id_ends.get(before));
        self.id_ends.get(index).map_or("", |&end| &self.ids[*start.unwrap_or(&0)..end])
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

    /// Each feature's value, which multiplies its row: 1, except in a `weighted` column. Finite.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// Removes the examples and keeps the memory.
    pub fn clear(&mut self) {
        self.labels.clear();
        self.weights.clear();
        self.ids.clear();
        self.id_ends.clear();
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
        if index < other.id_ends.len() {
            self.set_id(other.id(index).as_bytes());
        }
        let weight = other.weights.get(index).copied().unwrap_or(1.0);
        self.finish_example(other.labels.get(index).copied(), weight);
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

    /// Gives the example under construction its id. Only its finishing may follow.
    pub(crate) fn set_id(&mut self, id: &[u8]) {
        self.id_ends.resize(self.len(), self.ids.len());
        self.ids.push_str(&String::from_utf8_lossy(id));
        self.id_ends.push(self.ids.len());
    }

    #[inline]
    pub(crate) fn finish_example(&mut self, label: Option<f32>, weight: f32) {
        if let Some(label) = label {
            self.labels.push(label);
            self.weights.push(weight);
        }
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
