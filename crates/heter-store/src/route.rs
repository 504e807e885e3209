//! The way of a batch to the owners of its keys, and back. Only distinct keys travel.

use std::borrow::Cow;

use heter_table::internal::{Floats, Gradients, KeyBatch, Packed, Part, Peak, RowSource, Spread};
use heter_table::internal::{Workers, gather_each, owner_within, prefetch, reserve, write_sums};
use heter_table::{Records, Row};

use crate::batches::Read;
use crate::error::Result;

/// The positions of `keys` that each of `owners` has, which split the range of one of `ranks`.
pub(crate) fn positions_by_owner(keys: &[u64], ranks: usize, owners: usize) -> Vec<Vec<usize>> {
    let mut positions = vec![Vec::new(); owners];
    (0..keys.len()).for_each(|at| positions[owner_within(keys[at], ranks, owners)].push(at));
    positions
}

/// The keys at `positions`.
pub(crate) fn pick(keys: &[u64], positions: &[usize]) -> Vec<u64> {
    positions.iter().map(|&at| keys[at]).collect()
}

/// The records at `positions`, which rise.
pub(crate) fn pick_records<'a>(records: &'a Records, positions: &[usize]) -> Cow<'a, Records> {
    if positions.len() == records.len() {
        return Cow::Borrowed(records);
    }
    let mut own = Records::new(records.fields().clone());
    own.extend_from(records, positions.iter().copied());
    Cow::Owned(own)
}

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
    spread: Spread,
    peak: Peak,
}

impl Default for Route {
    fn default() -> Self {
        Self::within(1)
    }
}

impl Route {
    /// A route to owners that split one of `ranges` ranges of the owner hash among them.
    pub fn within(ranges: usize) -> Self {
        let (keys, parts, rows, owners, values, spread, peak) = Default::default();
        Self { ranges, keys, parts, rows, owners, values, spread, peak }
    }

    /// Routes `keys` to `owners`, unless that is the route already.
    pub fn plan(&mut self, workers: &Workers, keys: &[u64], owners: usize) -> Result {
        if self.peak.has_passed(keys.len()) {
            *self = Self { peak: self.peak, ..Self::within(self.ranges) };
        }
        if self.parts.len() == owners && self.keys == keys {
            return Ok(());
        }
        reserve(&mut self.keys, keys.len())?;
        reserve(&mut self.rows, keys.len())?;
        reserve(&mut self.owners, keys.len())?;
        self.keys.clear();
        self.keys.extend_from_slice(keys);
        self.rows.clear();
        self.parts.resize_with(owners, Part::default);
        let owner = |key| owner_within(key, self.ranges, owners);
        let built = Part::build_all(workers, &mut self.parts, keys, owner);
        Ok(built.inspect_err(|_| self.parts.clear())?)
    }

    /// As [`Self::plan`], for the batch of a push.
    pub fn plan_sums(&mut self, workers: &Workers, batch: KeyBatch, owners: usize) -> Result {
        self.plan(workers, batch.keys, owners)?;
        Ok(self.spread.plan(batch)?)
    }

    /// The gradient of each position of the batch of [`Self::plan_sums`].
    pub fn gradients<'a>(&'a self, grads: &'a [f32], width: usize) -> Gradients<'a> {
        self.spread.gradients(grads, width)
    }

    /// Makes the buffer hold a row of `width` for each distinct key.
    pub fn open(&mut self, width: usize) -> Result {
        let distinct = self.parts.iter().map(|part| part.ids().len()).sum::<usize>();
        Ok(self.values.try_open(distinct * width).map(drop)?)
    }

    /// Each owner's part of the batch.
    pub fn parts(&self) -> &[Part<u64>] {
        &self.parts
    }

    /// Each owner's part, with the [opened](Self::open) buffer's rows for its distinct keys.
    pub fn shares(&mut self, width: usize) -> impl Iterator<Item = (&Part<u64>, &mut [f32])> {
        shares(&self.parts, &mut self.values, width)
    }

    /// Answers `pulls`, whose keys are the planned ones, from the buffer that the owners filled.
    pub fn expand(&mut self, workers: &Workers, width: usize, pulls: &mut [Read]) {
        self.number_rows();
        gather_each(workers, &Packed { values: &self.values, width }, &self.rows, pulls);
    }

    /// As [`Self::expand`], from rows that lie elsewhere: at the start of each owner's share.
    pub fn expand_shares<'a>(
        &mut self,
        workers: &Workers,
        shares: impl Iterator<Item = &'a [f32]>,
        width: usize,
        pulls: &mut [Read],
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
    pub fn reduce(&mut self, workers: &Workers, grads: &[f32], width: usize) -> Result {
        self.open(width)?;
        let gradients = self.spread.gradients(grads, width);
        let tasks = shares(&self.parts, &mut self.values, width);
        let outer = workers.for_bytes(self.keys.len() * 8 * width);
        outer.each(tasks, |(part, sums)| write_sums(workers, part, gradients, sums));
        Ok(())
    }
}

fn shares<'a>(
    parts: &'a [Part<u64>],
    mut rest: &'a mut [f32],
    width: usize,
) -> impl Iterator<Item = (&'a Part<u64>, &'a mut [f32])> {
    parts.iter().map(move |part| {
        let own;
        (own, rest) = std::mem::take(&mut rest).split_at_mut(part.ids().len() * width);
        (part, own)
    })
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

impl RowSource for Shares<'_> {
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
