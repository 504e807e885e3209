//! Keys with numbers that the caller chooses, such as their places in a file.

use crate::hash_table::HashTable;
use crate::index::TASK_KEYS;
use crate::memory::filled;
use crate::workers::Workers;
use crate::{Error, Row};

/// The hash table of an [`Index`](crate::Index), without its row numbers.
pub struct KeyMap {
    table: HashTable,
    workers: Workers,
}

impl KeyMap {
    /// A map of no keys.
    pub fn new(workers: Workers) -> Result<Self, Error> {
        Ok(Self { table: HashTable::new()?, workers })
    }

    /// The number of each key, or [`Row::NONE`].
    pub fn find(&self, keys: &[u64]) -> Result<Vec<Row>, Error> {
        let mut rows = filled(Row::NONE, keys.len())?;
        let tasks = keys.chunks(TASK_KEYS).zip(rows.chunks_mut(TASK_KEYS));
        let workers = self.workers.for_bytes(keys.len() * 128);
        workers.each(tasks, |(keys, rows)| self.table.find(keys, rows));
        Ok(rows)
    }

    /// Makes room for `keys`.
    pub fn reserve(&mut self, keys: &[u64]) -> Result<(), Error> {
        if !keys.is_empty() {
            self.table.salt_once(keys);
        }
        self.table.reserve(&self.workers, keys.iter().copied(), 1)
    }

    /// Stores distinct keys that are not here, and for which room is reserved.
    pub fn insert(&mut self, keys: &[u64], rows: &[Row]) {
        self.table.insert(&self.workers, keys, rows);
    }

    /// Removes those of `keys` that are here, and tells `removed` of each.
    pub fn remove(&mut self, keys: &[u64], removed: impl FnMut(u64, Row)) {
        self.table.remove(keys, removed);
    }

    /// The number of parts for [`Self::scan`].
    pub fn parts(&self) -> usize {
        self.table.parts()
    }

    /// Hands the keys of one part and their numbers to `visit`, in short runs.
    pub fn scan(&self, part: usize, visit: impl FnMut(&[u64], &[Row])) {
        self.table.scan(part, visit);
    }

    /// The size of the map.
    pub fn bytes(&self) -> usize {
        self.table.bytes()
    }
}
