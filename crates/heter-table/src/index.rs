//! Gives each key a row number, under which columns keep its values.

use crate::bags::check_size;
use crate::error::check_length;
use crate::hash_table::{HashTable, Probes};
use crate::memory::filled;
use crate::plan::Plan;
use crate::row::RowNumbers;
use crate::workers::Workers;
use crate::{Error, Row};

/// Keys that one task searches for.
pub(crate) const TASK_KEYS: usize = 2048;

/// The most rows that a hint lays out ahead. Growth is cheap, and a wrong hint should be too.
const MAX_HINT_ROWS: usize = 1 << 24;

/// A growing map from keys to dense row numbers, under which [`Column`](crate::Column)s keep their
/// values. The number of an erased key goes to a later one.
///
/// ```
/// use heter_table::{Column, Index, Row};
///
/// let (mut index, mut clicks) = (Index::new(1)?, Column::<u32>::new(1));
/// let mut rows = [Row::NONE; 3];
/// let created = index.insert(&[7, u64::MAX, 7], &mut rows)?;
/// clicks.reserve(index.end())?;
/// created.iter().for_each(|&row| clicks.get_mut(row)[0] = 0);
/// rows.iter().for_each(|&row| clicks.get_mut(row)[0] += 1);
///
/// let found = index.find(&[7, 8])?;
/// assert_eq!((clicks.get(found[0]), found[1]), (&[2][..], Row::NONE));
/// # Ok::<(), heter_table::Error>(())
/// ```
pub struct Index {
    pub(crate) table: HashTable,
    pub(crate) numbers: RowNumbers,
    pub(crate) workers: Workers,
    pub(crate) version: Version,
}

/// How many calls have changed an index, by which a [`Plan`] knows what it must find again.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Version {
    pub(crate) inserts: u64,
    pub(crate) erases: u64,
}

impl Index {
    /// An index of no keys, whose large calls are shared by this many `threads`.
    ///
    /// # Errors
    /// If `threads` is out of range, or memory runs out.
    pub fn new(threads: usize) -> Result<Self, Error> {
        let (table, workers) = (HashTable::new()?, Workers::new(threads)?);
        Ok(Self { table, numbers: RowNumbers::default(), workers, version: Version::default() })
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.numbers.used()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The rows that a column must hold: no number from this one on has been given out.
    pub fn end(&self) -> usize {
        self.numbers.end()
    }

    /// Lays the index out for about `rows` keys in all.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn expect(&mut self, rows: usize) -> Result<(), Error> {
        const COPIES: usize = 64;
        let samples = rows.min(MAX_HINT_ROWS).saturating_sub(self.len()) / COPIES;
        self.table.reserve(&self.workers, (0..samples).map(|key| key as u64), COPIES)
    }

    /// The row of each key, or [`Row::NONE`].
    ///
    /// # Errors
    /// If memory runs out.
    pub fn find(&self, keys: &[u64]) -> Result<Vec<Row>, Error> {
        let mut rows = filled(Row::NONE, keys.len())?;
        self.find_into(keys, &mut rows);
        Ok(rows)
    }

    pub(crate) fn find_into(&self, keys: &[u64], rows: &mut [Row]) {
        let tasks = keys.chunks(TASK_KEYS).zip(rows.chunks_mut(TASK_KEYS));
        let workers = self.workers.for_bytes(keys.len() * 128);
        workers.each(tasks, |(keys, rows)| self.table.find(keys, rows));
    }

    /// Writes the row of each key, giving one to each that is unknown, and returns the new rows.
    ///
    /// # Errors
    /// If `rows` does not fit the keys, or memory runs out. No key has then been added.
    pub fn insert(&mut self, keys: &[u64], rows: &mut [Row]) -> Result<Vec<Row>, Error> {
        check_size(keys.len())?;
        check_length("rows", rows.len(), keys.len(), 1)?;
        let mut plan = Plan::default();
        plan.find(self, keys)?;
        plan.reserve(self)?;
        let created = plan.create(self).1.to_vec();
        rows.copy_from_slice(plan.rows());
        Ok(created)
    }

    /// Removes those of `keys` that are here, and tells `erased` of each, with its row.
    pub fn erase(&mut self, keys: &[u64], mut erased: impl FnMut(u64, Row)) {
        self.version.erases += 1;
        self.table.remove(keys, |key, row| {
            self.numbers.give_back(row);
            erased(key, row);
        });
    }

    /// The number of parts for [`Self::scan`]. Only room for new keys changes it.
    pub fn parts(&self) -> usize {
        self.table.parts()
    }

    /// Hands the keys of one part and their rows to `visit`, in short runs and in no order. A part
    /// that does not exist has none.
    pub fn scan(&self, part: usize, visit: impl FnMut(&[u64], &[Row])) {
        self.table.scan(part, visit);
    }

    /// The size of the index.
    pub fn bytes(&self) -> usize {
        self.table.bytes()
    }

    /// Gives out no number from `end` on while a lower one is free. None of them is in use.
    #[doc(hidden)]
    pub fn truncate(&mut self, end: usize) {
        self.numbers.truncate(end);
    }

    /// The threads that serve this index.
    #[doc(hidden)]
    pub fn workers(&self) -> &Workers {
        &self.workers
    }

    /// Measures the index, by searching for every key.
    #[doc(hidden)]
    pub fn probes(&self) -> Probes {
        self.table.probes()
    }
}

impl std::fmt::Debug for Index {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Index").field("len", &self.len()).finish()
    }
}
