//! Readying the next batch while the caller works on this one.

use heter_store::Table;
use parking_lot::Mutex;

use crate::HeterPs;
use crate::background::Task;
use crate::error::Result;

/// Fewer keys are found in less time than it takes to start a thread.
const MIN_PREPARED_KEYS: usize = 4096;

/// The prefetches of one table.
#[derive(Debug)]
pub(crate) struct Prefetches {
    is_tiered: bool,
    last: Mutex<Option<Task>>,
}

impl Prefetches {
    pub(crate) fn of(table: &Table) -> Self {
        Self { is_tiered: table.is_tiered(), last: Mutex::default() }
    }

    fn start(&self, work: impl FnOnce() + Send + 'static) {
        let mut last = self.last.lock();
        drop(last.take());
        *last = Some(Task::start("heter-ps-fetch", work));
    }
}

impl HeterPs {
    /// Starts to ready the step on `keys`, and returns. It changes no result. Call it with the next
    /// batch, once this one is pulled.
    ///
    /// It brings rows from the disk, or from below a GPU's cache. For a table that is all in one shard
    /// of this process's memory, it finds the rows and the duplicates.
    ///
    /// The ranks of a job call it together, each with its own keys.
    ///
    /// # Errors
    /// If the table is unknown.
    pub fn prefetch(&self, table: &str, keys: &[u64]) -> Result {
        let number = self.tables.names().number(table)?;
        let (lock, prefetches) = (self.tables.locks()[number].clone(), &self.prefetches[number]);
        if prefetches.is_tiered {
            let keys = self.tables.own_keys("prefetch", table, keys)?;
            prefetches.start(move || {
                // Steps go on while the disk works.
                let request = lock.read().request(&keys);
                request.into_iter().for_each(|request| request.wait());
                lock.write().prefetch(&keys);
            });
        } else if self.tables.job().is_some() {
            // Another rank's share of the table may have tiers.
            self.tables.own_keys("prefetch", table, keys)?;
        } else if self.resource.is_cpu()
            && self.resource.shards() == 1
            && keys.len() >= MIN_PREPARED_KEYS
        {
            let keys = keys.to_vec();
            prefetches.start(move || lock.read().prepare(&keys));
        }
        Ok(())
    }
}
