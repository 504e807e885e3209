//! Keys in the order in which they were last seen, so that finding the oldest takes no scan.
//!
//! An entry stays when its key is seen again or forgotten. The owner tells which entries are stale,
//! and a sweep that goes on with each batch keeps them to about as many as the others.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::ranking::{Victim, keep_lowest};

/// The most keys in a run, which is the unit of a sweep's work.
const RUN_KEYS: usize = 1024;

#[derive(Default)]
pub(super) struct Recency {
    /// Runs of keys that share a tick, under that tick and the lowest key that they began with.
    runs: BTreeMap<Victim, Vec<u64>>,
    entries: usize,
    /// Where the sweep goes on.
    cursor: Victim,
}

/// Removes those of the keys that were not last seen at the tick.
pub(super) trait DropStale: Fn(u64, &mut Vec<u64>) -> Result {}
impl<F: Fn(u64, &mut Vec<u64>) -> Result> DropStale for F {}

impl Recency {
    pub(super) fn bytes(&self) -> usize {
        self.entries * size_of::<u64>() + self.runs.len() * size_of::<(Victim, Vec<u64>)>()
    }

    /// Adds `entries`, each a tick and a key.
    pub(super) fn add(&mut self, mut entries: Vec<Victim>) {
        entries.sort_unstable();
        for run in entries.chunk_by(|a, b| a.0 == b.0).flat_map(|tick| tick.chunks(RUN_KEYS)) {
            self.entries += run.len();
            self.runs.entry(run[0]).or_default().extend(run.iter().map(|&(_, key)| key));
        }
    }

    /// Looks at about `budget` entries, as long as there are over twice as many as `keys`.
    pub(super) fn sweep(
        &mut self,
        keys: usize,
        mut budget: usize,
        stale: impl DropStale,
    ) -> Result {
        while budget > 0 && self.entries > 2 * keys {
            let Some(run) = self.after(self.cursor).or_else(|| self.after((0, 0))) else { break };
            budget = budget.saturating_sub(self.runs[&run].len());
            self.cursor = self.clean(run, &stale)?.unwrap_or((0, 0));
        }
        Ok(())
    }

    /// The `count` lowest entries that are not stale, in no order.
    pub(super) fn lowest(&mut self, count: usize, stale: impl DropStale) -> Result<Vec<Victim>> {
        let (mut lowest, mut highest, mut next) = (Vec::new(), (0, 0), self.after((0, 0)));
        // The runs of one tick overlap if they were loaded from several files.
        while let Some(run) = next.filter(|&run| lowest.len() < count || run < highest) {
            next = self.clean(run, &stale)?;
            lowest.extend(self.runs.get(&run).into_iter().flatten().map(|&key| (run.0, key)));
            highest = highest.max(lowest.last().copied().unwrap_or(highest));
        }
        keep_lowest(&mut lowest, count);
        Ok(lowest)
    }

    /// The first run from `start` on.
    fn after(&self, start: Victim) -> Option<Victim> {
        self.runs.range(start..).next().map(|(&run, _)| run)
    }

    /// Drops the stale entries of `run`, and returns the run after it.
    fn clean(&mut self, run: Victim, stale: &impl DropStale) -> Result<Option<Victim>> {
        let mut ahead = self.runs.range_mut(run..);
        let Some((_, keys)) = ahead.next() else { return Ok(None) };
        let (before, next) = (keys.len(), ahead.next().map(|(&run, _)| run));
        stale(run.0, keys)?;
        keys.shrink_to_fit();
        self.entries -= before - keys.len();
        if keys.is_empty() {
            self.runs.remove(&run);
        }
        Ok(next)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use heter_table::owner_hash;

    use super::*;

    #[test]
    fn the_lowest_are_exact_and_stale_entries_stay_few() {
        let (mut recency, mut ticks) = (Recency::default(), HashMap::new());
        for tick in 1..200 {
            let mut keys = Vec::from_iter((0..3000).map(|at| owner_hash(tick << 32 | at) % 20_000));
            keys.sort_unstable();
            keys.dedup();
            // Two overlapping halves, as a load gives them.
            for half in 0..2 {
                recency.add(keys.iter().skip(half).step_by(2).map(|&key| (tick, key)).collect());
            }
            ticks.extend(keys.iter().map(|&key| (key, tick)));
            let stale = |tick, keys: &mut Vec<u64>| {
                keys.retain(|key| ticks[key] == tick);
                Ok(())
            };
            recency.sweep(ticks.len(), 4 * keys.len(), stale).unwrap();
            assert!(recency.entries < 3 * ticks.len());
            if tick % 20 == 1 {
                let mut all = Vec::from_iter(ticks.iter().map(|(&key, &tick)| (tick, key)));
                let mut lowest = recency.lowest(1500, stale).unwrap();
                all.sort_unstable();
                lowest.sort_unstable();
                assert!(lowest == all[..1500]);
            }
        }
    }
}
