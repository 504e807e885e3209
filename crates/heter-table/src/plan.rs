//! One batch against an index: its rows, its unknown keys, and the sums of its gradients.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::bags::KeyBatch;
use crate::check::check_sums;
use crate::dedup::Groups;
use crate::gradients::Spread;
use crate::index::{TASK_KEYS, Version};
use crate::memory::{Peak, reserve};
use crate::sums::{BLOCK_ROWS, Block, Reduction, Sums};
use crate::workers::Workers;
use crate::{Error, Index, Row};

/// What is known of the last batch. A push mostly has the keys of the pull before it, and finds its
/// plan made. A plan is always used with the same index.
///
/// Only `find`, `prepare`, `reserve` and `check` allocate, so what follows them cannot fail.
#[derive(Default)]
pub struct Plan {
    keys: Vec<u64>,
    /// The row of each key, and the positions that have none, as of `version`.
    rows: Vec<Row>,
    missing: Vec<u32>,
    version: Version,
    /// The distinct keys of `missing`, if `has_unknown`; and the rows that those were given.
    unknown: Groups<u64>,
    new_keys: Vec<u64>,
    new_rows: Vec<Row>,
    has_unknown: bool,
    reserved: bool,
    /// The duplicates of the batch, if `grouped`, with the sums of the gradients checked last.
    reduction: Reduction,
    grouped: bool,
    spread: Spread,
    /// Whether the id of each group is its row.
    labelled: bool,
    peak: Peak,
}

impl Plan {
    /// Finds the rows of `keys`, which become the batch.
    pub fn find(&mut self, index: &Index, keys: &[u64]) -> Result<(), Error> {
        if self.peak.has_passed(keys.len()) {
            *self = Self { peak: self.peak, ..Self::default() };
        }
        if self.is_of(index, keys) {
            self.refresh(index);
            return Ok(());
        }
        reserve(&mut self.keys, keys.len())?;
        reserve(&mut self.rows, keys.len())?;
        reserve(&mut self.missing, keys.len())?;
        self.grouped = false;
        self.keys.resize(keys.len(), 0);
        self.rows.resize(keys.len(), Row::NONE);
        let complete = AtomicBool::new(true);
        let tasks = self.keys.chunks_mut(TASK_KEYS).zip(self.rows.chunks_mut(TASK_KEYS));
        let tasks = tasks.zip(keys.chunks(TASK_KEYS));
        index.workers.for_bytes(keys.len() * 128).each(tasks, |((kept, rows), keys)| {
            kept.copy_from_slice(keys);
            index.table.find(keys, rows);
            if rows.contains(&Row::NONE) {
                complete.store(false, Ordering::Relaxed);
            }
        });
        self.missing.clear();
        if !complete.into_inner() {
            self.list_missing();
        }
        (self.version, self.has_unknown, self.reserved) = (index.version, false, false);
        Ok(())
    }

    /// Whether `keys` may be the batch. Another mostly differs at once.
    pub fn starts_as(&self, keys: &[u64]) -> bool {
        self.keys.len() == keys.len() && self.keys.starts_with(&keys[..keys.len().min(16)])
    }

    fn is_of(&self, index: &Index, keys: &[u64]) -> bool {
        if !self.starts_as(keys) {
            return false;
        }
        let tasks = self.keys.chunks(TASK_KEYS).zip(keys.chunks(TASK_KEYS));
        let same = |(kept, keys): (&[u64], &[u64])| if kept == keys { Ok(()) } else { Err(()) };
        index.workers.for_bytes(keys.len() * 32).try_each(tasks, same).is_ok()
    }

    fn list_missing(&mut self) {
        self.missing.resize(self.rows.len(), 0);
        let mut len = 0;
        for (&row, at) in self.rows.iter().zip(0..) {
            self.missing[len] = at;
            len += usize::from(row == Row::NONE);
        }
        self.missing.truncate(len);
    }

    /// Finds the rows again, if keys have come or gone. What was reserved still holds if the only
    /// change is that other keys were erased.
    pub fn refresh(&mut self, index: &Index) {
        let before = std::mem::replace(&mut self.version, index.version);
        let (inserted, missing) = (before.inserts != index.version.inserts, self.missing.len());
        if before.erases == index.version.erases && (!inserted || missing == 0) {
            return;
        }
        if before.erases == index.version.erases {
            self.find_missing(index);
        } else {
            index.find_into(&self.keys, &mut self.rows);
            self.list_missing();
        }
        self.labelled = false;
        if inserted || self.missing.len() != missing {
            (self.has_unknown, self.reserved) = (false, false);
        }
    }

    /// Looks again for the keys that had no row.
    fn find_missing(&mut self, index: &Index) {
        let (mut keys, mut rows) = ([0; TASK_KEYS], [Row::NONE; TASK_KEYS]);
        for missing in self.missing.chunks(TASK_KEYS) {
            keys.iter_mut().zip(missing).for_each(|(key, &at)| *key = self.keys[at as usize]);
            index.table.find(&keys[..missing.len()], &mut rows[..missing.len()]);
            missing.iter().zip(&rows).for_each(|(&at, &row)| self.rows[at as usize] = row);
        }
        self.missing.retain(|&at| self.rows[at as usize] == Row::NONE);
    }

    /// The keys of the batch.
    pub fn keys(&self) -> &[u64] {
        &self.keys
    }

    /// The row at each position of the batch, or [`Row::NONE`].
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// The positions of the batch that have no row.
    pub fn missing(&self) -> &[u32] {
        &self.missing
    }

    fn group_unknown(&mut self, index: &Index) -> Result<(), Error> {
        if !self.has_unknown {
            reserve(&mut self.new_keys, self.missing.len())?;
            self.new_keys.clear();
            self.new_keys.extend(self.missing.iter().map(|&at| self.keys[at as usize]));
            self.unknown.build(&index.workers, &self.new_keys)?;
            self.new_keys.clear();
            self.unknown.parts().iter().for_each(|part| self.new_keys.extend(part.ids()));
            self.has_unknown = true;
        }
        Ok(())
    }

    /// Gives each missing position the row that `row_of` has for the number of its key in `new_keys`.
    fn spread_unknown(&mut self, row_of: impl Fn(&[Row], usize) -> Row) {
        let mut first = 0;
        for part in self.unknown.parts() {
            for (at, new) in part.members() {
                self.rows[self.missing[at] as usize] = row_of(&self.new_rows, first + new);
            }
            first += part.ids().len();
        }
    }

    /// Makes room for the batch's unknown keys, and returns the rows that columns must then hold.
    pub fn reserve(&mut self, index: &mut Index) -> Result<usize, Error> {
        self.refresh(index);
        if self.missing.is_empty() {
            return Ok(index.end());
        }
        if !self.reserved {
            self.group_unknown(index)?;
            reserve(&mut self.new_rows, self.new_keys.len())?;
            index.table.salt_once(&self.new_keys);
            index.table.reserve(&index.workers, self.new_keys.iter().copied(), 1)?;
            self.reserved = true;
        }
        index.numbers.end_after(self.new_keys.len())
    }

    /// Gives rows to the batch's unknown keys, after [`Self::reserve`], and returns both.
    pub fn create(&mut self, index: &mut Index) -> (&[u64], &[Row]) {
        self.refresh(index);
        if self.missing.is_empty() {
            return (&[], &[]);
        }
        assert!(self.reserved, "rows are created only once reserved");
        self.new_rows.clear();
        self.new_rows.extend(self.new_keys.iter().map(|_| index.numbers.take()));
        index.table.insert(&index.workers, &self.new_keys, &self.new_rows);
        index.version.inserts += 1;
        self.spread_unknown(|rows, new| rows[new]);
        self.missing.clear();
        (self.version, self.labelled) = (index.version, false);
        (self.has_unknown, self.reserved) = (false, false);
        (&self.new_keys, &self.new_rows)
    }

    /// Finds the rows of `batch`, sums `grads` for each key, known or not, and checks the sums.
    pub fn check(
        &mut self,
        index: &Index,
        batch: KeyBatch,
        grads: &[f32],
        width: usize,
    ) -> Result<(), Error> {
        self.find(index, batch.keys)?;
        self.spread.plan(batch)?;
        let bound = self.reduce(index, Some(grads), width)?;
        let sums = self.reduction.sums(self.spread.gradients(grads, width));
        check_sums(&index.workers, &self.keys, sums, bound)
    }

    /// Does all that a step on `keys` can do without its gradients, which are `width` wide.
    pub fn prepare(&mut self, index: &Index, keys: &[u64], width: usize) -> Result<(), Error> {
        self.find(index, keys)?;
        self.reduce(index, None, width).map(drop)
    }

    /// Groups the batch unless that is done, and sums `grads`. Returns a bound on the sums.
    fn reduce(&mut self, index: &Index, grads: Option<&[f32]>, width: usize) -> Result<f32, Error> {
        let groups = !self.grouped;
        if groups {
            self.labelled = self.missing.is_empty();
        }
        if groups && !self.labelled {
            // To be grouped, an unknown key borrows a number that no row has.
            self.group_unknown(index)?;
            let end = index.end();
            if end + self.new_keys.len() >= Row::NONE.index() {
                return Err(Error::TooManyRows);
            }
            self.spread_unknown(|_, new| Row((end + new) as u32));
        }
        let gradients = grads.map(|grads| self.spread.gradients(grads, width));
        let batch = groups.then_some(&self.rows[..]);
        let bound = self.reduction.build(&index.workers, (batch, width), gradients);
        self.missing.iter().for_each(|&at| self.rows[at as usize] = Row::NONE);
        self.grouped = bound.is_ok();
        bound
    }

    /// The sum for each row of the batch, of the `grads` that were checked last. Keys that have no
    /// row are left out.
    pub fn sums<'a>(&'a mut self, index: &Index, grads: &'a [f32], width: usize) -> RowSums<'a> {
        self.refresh(index);
        if !std::mem::replace(&mut self.labelled, true) {
            self.reduction.relabel(&index.workers, &self.rows);
        }
        let sums = self.reduction.sums(self.spread.gradients(grads, width));
        RowSums { sums, keys: &self.keys, is_complete: self.missing.is_empty() }
    }
}

/// The summed gradient of each row of a batch.
#[derive(Clone, Copy)]
pub struct RowSums<'a> {
    sums: Sums<'a>,
    keys: &'a [u64],
    is_complete: bool,
}

impl<'a> RowSums<'a> {
    /// The key at `position` of the batch.
    #[inline(always)]
    pub fn key(&self, position: u32) -> u64 {
        self.keys[position as usize]
    }

    /// Lists that together have each row once, and [`Row::NONE`] for each key without one.
    pub fn rows(&self) -> impl Iterator<Item = &'a [Row]> + Clone + use<'a> {
        self.sums.rows()
    }

    /// Calls `apply` on blocks that together hold every row once.
    pub fn for_each(&self, workers: &Workers, apply: &(dyn Fn(Block) + Sync)) {
        if self.is_complete {
            return self.sums.for_each(workers, apply);
        }
        self.sums.for_each(workers, &|block| {
            let (mut rows, mut firsts) = ([Row::NONE; 3 * BLOCK_ROWS], [0; BLOCK_ROWS]);
            let (mut sums, mut len) = ([&[][..]; BLOCK_ROWS], 0);
            for ((&row, &first), &sum) in block.ids.iter().zip(block.firsts).zip(block.sums) {
                (rows[len], firsts[len], sums[len]) = (row, first, sum);
                len += usize::from(row != Row::NONE);
            }
            let mut end = len;
            for &row in block.ids[block.sums.len()..].iter().take(2 * BLOCK_ROWS) {
                rows[end] = row;
                end += usize::from(row != Row::NONE);
            }
            apply(Block { ids: &rows[..end], firsts: &firsts[..len], sums: &sums[..len] });
        });
    }
}
