//! The way of a batch to the owners of its keys, and back. Only distinct keys travel.

use heter_table::Row;
use heter_table::internal::{Batch, Gradients, Packed, Part, Workers};
use heter_table::internal::{gather, owner_within, write_sums};

/// A batch's distinct keys by owner, and a buffer with one row for each, owner after owner.
pub struct Route {
    /// The owners split one of this many ranges of the owner hash.
    ranges: usize,
    keys: Vec<u64>,
    parts: Vec<Part<u64>>,
    /// For each position of the batch, its row in `values`. Empty until a pull needs it.
    rows: Vec<Row>,
    values: Vec<f32>,
}

impl Default for Route {
    fn default() -> Self {
        Self::within(1)
    }
}

impl Route {
    /// A route to owners that split one of `ranges` ranges of the owner hash among them.
    pub fn within(ranges: usize) -> Self {
        let (keys, parts, rows, values) = Default::default();
        Self { ranges, keys, parts, rows, values }
    }

    /// Routes `keys` to `owners`, unless that is the route already.
    pub fn plan(&mut self, workers: &Workers, keys: &[u64], owners: usize) {
        if self.parts.len() == owners && self.keys == keys {
            return;
        }
        self.keys.clear();
        self.keys.extend_from_slice(keys);
        self.rows.clear();
        self.parts.resize_with(owners, Part::default);
        let ranges = self.ranges;
        Part::build_all(workers, &mut self.parts, keys, |key| owner_within(key, ranges, owners));
    }

    /// Each owner's part of the batch.
    pub fn parts(&self) -> &[Part<u64>] {
        &self.parts
    }

    /// Each owner's part, with the buffer's rows of `width` for its distinct keys.
    pub fn shares(&mut self, width: usize) -> impl Iterator<Item = (&Part<u64>, &mut [f32])> {
        let distinct = self.parts.iter().map(|part| part.ids().len()).sum::<usize>();
        self.values.resize(distinct * width, 0.0);
        let mut rest = &mut self.values[..];
        self.parts.iter().map(move |part| {
            let own;
            (own, rest) = std::mem::take(&mut rest).split_at_mut(part.ids().len() * width);
            (part, own)
        })
    }

    /// The buffer's rows of `width` for the distinct keys of `owner`.
    pub fn share(&mut self, owner: usize, width: usize) -> &mut [f32] {
        self.shares(width).nth(owner).map(|(_, rows)| rows).unwrap_or_default()
    }

    /// Writes the rows of the planned `batch` to `out`, from the buffer that the owners filled.
    pub fn expand(&mut self, workers: &Workers, batch: Batch, width: usize, out: &mut [f32]) {
        self.expand_from(workers, 0, batch, width, out);
    }

    /// As [`Self::expand`], for the `batch` that starts at position `start` of the planned keys.
    pub fn expand_from(
        &mut self,
        workers: &Workers,
        start: usize,
        batch: Batch,
        width: usize,
        out: &mut [f32],
    ) {
        if self.rows.is_empty() {
            self.rows.resize(self.keys.len(), Row::NONE);
            let mut first = 0;
            for part in &self.parts {
                part.members().for_each(|(at, key)| self.rows[at] = Row((first + key) as u32));
                first += part.ids().len();
            }
        }
        let rows = &self.rows[start..][..batch.keys.len()];
        gather(workers, &Packed { values: &self.values, width }, rows, batch.bags, out);
    }

    /// Fills the buffer with the summed gradient of each distinct key.
    pub fn reduce(&mut self, workers: &Workers, gradients: Gradients, width: usize) {
        let outer = workers.for_bytes(self.keys.len() * 8 * width);
        outer.each(self.shares(width), |(part, sums)| write_sums(workers, part, gradients, sums));
    }
}
