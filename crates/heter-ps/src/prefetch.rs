//! Readying the next batch while the caller works on this one.

use crate::HeterPs;
use crate::background::Task;
use crate::error::Result;

impl HeterPs {
    /// Starts to bring the rows of `keys` from the disk, or from below a GPU's cache, and returns. It
    /// changes no result. Call it with the next batch, once this one is pulled.
    ///
    /// The ranks of a job call it together, each with its own keys.
    ///
    /// # Errors
    /// If the table is unknown.
    pub fn prefetch(&self, table: &str, keys: &[u64]) -> Result {
        let number = self.tables.names().number(table)?;
        let (lock, is_tiered) =
            (self.tables.locks()[number].clone(), self.prefetches[number].is_some());
        if !is_tiered && self.tables.job().is_none() {
            return Ok(());
        }
        let keys = self.tables.own_keys("prefetch", table, keys)?;
        let Some(mut last) = self.prefetches[number].as_ref().map(|last| last.lock()) else {
            return Ok(());
        };
        drop(last.take());
        *last = Some(Task::start("heter-ps-fetch", move || {
            // Steps go on while the disk works.
            let request = lock.read().request(&keys);
            request.into_iter().for_each(|request| request.wait());
            lock.write().prefetch(&keys);
        }));
        Ok(())
    }
}
