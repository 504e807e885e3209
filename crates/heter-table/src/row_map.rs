//! The row numbers of a shard's keys, and the plan of its last batch.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::check::check_sums;
use crate::dedup::Groups;
use crate::gradients::Gradients;
use crate::index::{Index, Probes};
use crate::reduce::Sums;
use crate::row::RowNumbers;
use crate::workers::Workers;
use crate::{Error, Row};

/// Keys that one task searches for.
pub(crate) const TASK_KEYS: usize = 2048;

/// A plan's buffers are kept for the next batch, unless they are above this and far too large.
const KEPT_KEYS: usize = 1 << 18;

/// The most rows that a hint lays out ahead. Growth is cheap, and a wrong hint should be too.
const MAX_HINT_ROWS: usize = 1 << 24;

/// Gives each key a row number, under which columns keep its values.
///
/// A batch is first [planned](Self::plan), and the other calls then speak of that batch. A push
/// mostly has the keys of the pull before it, and finds its plan made.
pub struct RowMap {
    index: Index,
    numbers: RowNumbers,
    plan: Plan,
    workers: Workers,
}

#[derive(Default)]
struct Plan {
    /// Whether `rows` is still true of `keys`.
    current: bool,
    checked: bool,
    keys: Vec<u64>,
    rows: Vec<Row>,
    /// The positions that have no row.
    missing: Vec<u32>,
    /// Their distinct keys, once `reserved`; and the rows that those were given.
    unknown: Groups<u64>,
    reserved: bool,
    new_keys: Vec<u64>,
    new_rows: Vec<Row>,
    /// The duplicates among `rows`, and the sums of the gradients checked last, once `grouped`.
    groups: Groups<Row>,
    grouped: bool,
}

impl RowMap {
    /// A map of no keys.
    pub fn new(workers: Workers) -> Result<Self, Error> {
        let (numbers, plan) = Default::default();
        Ok(Self { index: Index::new()?, numbers, plan, workers })
    }

    /// The threads that serve this map.
    pub fn workers(&self) -> &Workers {
        &self.workers
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.numbers.used()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Lays the index out for about `rows` keys in all.
    pub fn expect(&mut self, rows: usize) -> Result<(), Error> {
        const COPIES: usize = 64;
        let samples = rows.min(MAX_HINT_ROWS).saturating_sub(self.len()) / COPIES;
        self.index.reserve(&self.workers, (0..samples).map(|key| key as u64), COPIES)
    }

    /// Writes the row of each key, or [`Row::NONE`], leaving the plan alone.
    pub fn find(&self, keys: &[u64], rows: &mut Vec<Row>) {
        rows.resize(keys.len(), Row::NONE);
        let tasks = keys.chunks(TASK_KEYS).zip(rows.chunks_mut(TASK_KEYS));
        let workers = self.workers.for_bytes(keys.len() * 128);
        workers.each(tasks, |(keys, rows)| self.index.find(keys, rows));
    }

    /// As [`Self::find`], on this thread alone.
    pub(crate) fn find_here(&self, keys: &[u64], rows: &mut [Row]) {
        self.index.find(keys, rows);
    }

    /// Whether `keys` is the planned batch.
    pub fn is_planned(&self, keys: &[u64]) -> bool {
        let kept = &self.plan.keys;
        // A new batch mostly differs at once, which takes no other thread to see.
        let head = &keys[..keys.len().min(16)];
        if !(self.plan.current && kept.len() == keys.len() && kept.starts_with(head)) {
            return false;
        }
        let tasks = kept.chunks(TASK_KEYS).zip(keys.chunks(TASK_KEYS));
        let same = |(kept, keys): (&[u64], &[u64])| if kept == keys { Ok(()) } else { Err(()) };
        self.workers.for_bytes(keys.len() * 32).try_each(tasks, same).is_ok()
    }

    /// Makes `keys` the planned batch.
    pub fn plan(&mut self, keys: &[u64]) {
        if self.is_planned(keys) {
            return;
        }
        if self.plan.keys.capacity() > KEPT_KEYS.max(8 * keys.len()) {
            self.plan = Plan::default();
        }
        let plan = &mut self.plan;
        (plan.current, plan.checked, plan.reserved, plan.grouped) = (true, false, false, false);
        plan.keys.resize(keys.len(), 0);
        plan.rows.resize(keys.len(), Row::NONE);
        plan.missing.clear();
        let complete = AtomicBool::new(true);
        let tasks = plan.keys.chunks_mut(TASK_KEYS).zip(plan.rows.chunks_mut(TASK_KEYS));
        let tasks = tasks.zip(keys.chunks(TASK_KEYS));
        self.workers.for_bytes(keys.len() * 128).each(tasks, |((kept, rows), keys)| {
            kept.copy_from_slice(keys);
            self.index.find(keys, rows);
            if rows.contains(&Row::NONE) {
                complete.store(false, Ordering::Relaxed);
            }
        });
        if !complete.into_inner() {
            plan.missing.resize(keys.len(), 0);
            let mut len = 0;
            for (&row, at) in plan.rows.iter().zip(0..) {
                plan.missing[len] = at;
                len += usize::from(row == Row::NONE);
            }
            plan.missing.truncate(len);
        }
    }

    /// As [`Self::plan`], for the very `keys` that were [checked](Self::check) last.
    pub fn plan_checked(&mut self, keys: &[u64]) {
        if !(self.plan.current && self.plan.checked) {
            self.plan(keys);
        }
    }

    /// The row at each position of the batch, or [`Row::NONE`].
    pub fn rows(&self) -> &[Row] {
        &self.plan.rows
    }

    /// The positions of the batch that have no row.
    pub fn missing(&self) -> &[u32] {
        &self.plan.missing
    }

    /// Makes room for the batch's unknown keys, and returns the rows that columns must then hold.
    pub fn reserve(&mut self) -> Result<usize, Error> {
        let plan = &mut self.plan;
        if plan.missing.is_empty() {
            return self.numbers.end_after(0);
        }
        if !plan.reserved {
            plan.new_keys.clear();
            plan.new_keys.extend(plan.missing.iter().map(|&at| plan.keys[at as usize]));
            plan.unknown.build(&self.workers, &plan.new_keys, None);
            plan.new_keys.clear();
            plan.unknown.parts().iter().for_each(|part| plan.new_keys.extend(part.ids()));
            self.index.reserve(&self.workers, plan.new_keys.iter().copied(), 1)?;
            plan.reserved = true;
        }
        self.numbers.end_after(plan.new_keys.len())
    }

    /// Gives rows to the batch's unknown keys, after [`Self::reserve`], and returns both.
    pub fn create(&mut self) -> (&[u64], &[Row]) {
        let plan = &mut self.plan;
        if plan.missing.is_empty() {
            return (&[], &[]);
        }
        assert!(plan.current && plan.reserved, "rows are created only once reserved");
        plan.new_rows.clear();
        plan.new_rows.extend(plan.new_keys.iter().map(|_| self.numbers.take()));
        self.index.insert(&self.workers, &plan.new_keys, &plan.new_rows);
        let mut rows = &plan.new_rows[..];
        for part in plan.unknown.parts() {
            part.members().for_each(|(at, new)| plan.rows[plan.missing[at] as usize] = rows[new]);
            rows = &rows[part.ids().len()..];
        }
        plan.missing.clear();
        plan.grouped = false;
        (&plan.new_keys, &plan.new_rows)
    }

    /// Checks the summed gradients of the batch. If its rows are final, it keeps the sums.
    pub fn check(&mut self, gradients: Gradients) -> Result<(), Error> {
        let plan = &mut self.plan;
        (plan.checked, plan.grouped) = (true, plan.missing.is_empty());
        let sums = plan.grouped.then(|| {
            plan.groups.build(&self.workers, &plan.rows, Some(gradients));
            plan.groups.sums(gradients)
        });
        check_sums(&self.workers, &plan.keys, gradients, sums)
    }

    /// The sum for each distinct row of the batch, of the `gradients` that were checked last.
    pub fn sums<'a>(&'a mut self, gradients: Gradients<'a>) -> Sums<'a, Row> {
        if !std::mem::replace(&mut self.plan.grouped, true) {
            self.plan.groups.build(&self.workers, &self.plan.rows, Some(gradients));
        }
        self.plan.groups.sums(gradients)
    }

    /// Removes those of `keys` that are here, and tells `erased` of each. The plan is outdated.
    pub fn erase(&mut self, keys: &[u64], mut erased: impl FnMut(u64, Row)) {
        self.plan.current = false;
        self.index.remove(keys, |key, row| {
            self.numbers.give_back(row);
            erased(key, row);
        });
    }

    /// The number of parts for [`Self::scan`]. Only room for new keys changes it.
    pub fn parts(&self) -> usize {
        self.index.parts()
    }

    /// Hands the keys of one part and their rows to `visit`, in short runs.
    pub fn scan(&self, part: usize, visit: impl FnMut(&[u64], &[Row])) {
        self.index.scan(part, visit);
    }

    /// The size of the index.
    pub fn bytes(&self) -> usize {
        self.index.bytes()
    }

    /// Measures the index, by searching for every key.
    pub fn probes(&self) -> Probes {
        self.index.probes()
    }
}
