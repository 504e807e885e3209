//! The log of removed rows. Rows that were written show it by their ticks.

/// A log this much longer than the table is worse than a full save.
const SPARE_KEYS: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Changes {
    /// The keys that were evicted since the user last asked.
    pub(crate) evicted: Vec<u64>,
    /// The keys removed since the last save, or `None` if no delta can tell what has changed.
    pub(crate) removed: Option<Vec<u64>>,
}

impl Changes {
    /// Logs the removal of `keys`, which left this many `rows`.
    pub(crate) fn remove(&mut self, keys: &[u64], rows: usize) {
        self.removed.take_if(|log| {
            log.len() + keys.len() > SPARE_KEYS + rows || log.try_reserve(keys.len()).is_err()
        });
        self.removed.iter_mut().for_each(|log| log.extend(keys));
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of::<u64>()
            * (self.evicted.capacity() + self.removed.as_ref().map_or(0, Vec::capacity))
    }
}
