//! The way of a batch to the owners of its keys, and back. Only distinct keys travel.

use heter_table::internal::{Batch, Floats, Gradients, Packed, Part, Row, Source, Workers};
use heter_table::internal::{gather_each, owner_within, prefetch, write_sums};

/// A batch's distinct keys by owner, and a buffer with one row for each, owner after owner.
pub struct Route {
    /// The owners split one of this many ranges of the owner hash.
    ranges: usize,
    keys: Vec<u64>,
    parts: Vec<Part<u64>>,
    /// For each position of the batch, its row in `values`. Empty until a pull needs it.
    rows: Vec<Row>,
    /// The owner of each of those rows.
    owners: Vec<u32>,
    values: Floats,
}

impl Default for Route {
    fn default() -> Self {
        Self::within(1)
    }
}

impl Route {
    /// A route to owners that split one of `ranges` ranges of the owner hash among them.
    pub fn within(ranges: usize) -> Self {
        let (keys, parts, rows, owners, values) = Default::default();
        Self { ranges, keys, parts, rows, owners, values }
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
        let mut rest = self.values.open(distinct * width);
        self.parts.iter().map(move |part| {
            let own;
            (own, rest) = std::mem::take(&mut rest).split_at_mut(part.ids().len() * width);
            (part, own)
        })
    }

    /// Answers `pulls`, whose keys are the planned ones, from the buffer that the owners filled.
    pub fn expand(&mut self, workers: &Workers, width: usize, pulls: &mut [(Batch, &mut [f32])]) {
        self.number_rows();
        gather_each(workers, &Packed { values: &self.values, width }, &self.rows, pulls);
    }

    /// As [`Self::expand`], from rows that lie elsewhere: at the start of each owner's share.
    pub fn expand_shares<'a>(
        &mut self,
        workers: &Workers,
        shares: impl Iterator<Item = &'a [f32]>,
        width: usize,
        pulls: &mut [(Batch, &mut [f32])],
    ) {
        self.number_rows();
        let shares: Vec<_> = firsts(&self.parts).zip(shares).collect();
        gather_each(
            workers,
            &Shares { owners: &self.owners, shares: &shares, width },
            &self.rows,
            pulls,
        );
    }

    fn number_rows(&mut self) {
        if !self.rows.is_empty() {
            return;
        }
        self.rows.resize(self.keys.len(), Row::NONE);
        self.owners.clear();
        for ((part, first), owner) in self.parts.iter().zip(firsts(&self.parts)).zip(0..) {
            part.members().for_each(|(at, key)| self.rows[at] = Row((first + key) as u32));
            self.owners.resize(first + part.ids().len(), owner);
        }
    }

    /// Fills the buffer with the summed gradient of each distinct key.
    pub fn reduce(&mut self, workers: &Workers, gradients: Gradients, width: usize) {
        let outer = workers.for_bytes(self.keys.len() * 8 * width);
        outer.each(self.shares(width), |(part, sums)| write_sums(workers, part, gradients, sums));
    }
}

/// The row of each owner's first key.
fn firsts(parts: &[Part<u64>]) -> impl Iterator<Item = usize> {
    parts.iter().scan(0, |end, part| Some(std::mem::replace(end, *end + part.ids().len())))
}

/// Rows that lie where their owners put them.
struct Shares<'a> {
    owners: &'a [u32],
    /// For each owner, the number of its first row, and its rows.
    shares: &'a [(usize, &'a [f32])],
    width: usize,
}

impl Shares<'_> {
    #[inline(always)]
    fn get(&self, row: Row, width: usize) -> &[f32] {
        let (first, values) = self.shares[self.owners[row.index()] as usize];
        &values[(row.index() - first) * width..][..width]
    }
}

impl Source for Shares<'_> {
    #[inline(always)]
    fn width(&self) -> usize {
        self.width
    }

    #[inline(always)]
    fn prefetch(&self, row: Row, width: usize) {
        prefetch(self.get(row, width));
    }

    #[inline(always)]
    fn row<'a>(&'a self, row: Row, spare: &'a mut [f32]) -> &'a [f32] {
        self.get(row, spare.len())
    }
}
