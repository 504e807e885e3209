//! A batch's duplicates, in parts that share no id, so that threads can build them side by side.

use super::deal::Dealt;
use super::{Id, Part, factor};
use crate::Error;
use crate::workers::Workers;

/// The most parts in a batch.
const MAX_PARTS: usize = 64;

/// Up to so many parts each read the whole batch to pick their ids. For more it is dealt out once.
const PICKING_PARTS: usize = 3;

/// The top bits of a hash by which it is dealt.
const DEALT_BITS: u32 = 10;

/// The fewest bytes of work for which one more part pays.
const MIN_PART_BYTES: usize = 512 << 10;

/// A sample of a batch is this many runs of ids, evenly spaced.
const SAMPLE_RUNS: usize = 32;
const RUN_IDS: usize = 16;

pub(crate) struct Groups<K> {
    parts: Vec<Part<K>>,
    len: usize,
    runs: Vec<Dealt<K>>,
}

impl<K> Default for Groups<K> {
    fn default() -> Self {
        Self { parts: Vec::new(), len: 0, runs: Vec::new() }
    }
}

impl<K: Id> Groups<K> {
    pub(crate) fn parts(&self) -> &[Part<K>] {
        &self.parts[..self.len]
    }

    pub(crate) fn parts_mut(&mut self) -> &mut [Part<K>] {
        &mut self.parts[..self.len]
    }

    /// Gives every id of `batch` its group.
    pub(crate) fn build(&mut self, workers: &Workers, batch: &[K]) -> Result<(), Error> {
        self.build_repeated(workers, batch, 0, &mut Vec::new(), |part, ()| part.group_lone())
    }

    /// Groups the ids of `batch` that repeat. The thread of each part goes on to `finish` it, with
    /// one of `extras`, which moves about `bytes` for each id.
    pub(crate) fn build_repeated<T: Default + Send>(
        &mut self,
        workers: &Workers,
        batch: &[K],
        bytes: usize,
        extras: &mut Vec<T>,
        finish: impl Fn(&mut Part<K>, &mut T) -> Result<(), Error> + Sync,
    ) -> Result<(), Error> {
        let bytes = batch.len() * bytes.max(128);
        self.len = workers.threads().min(bytes / MIN_PART_BYTES).clamp(1, MAX_PARTS);
        self.parts.resize_with(self.len.max(self.parts.len()), Part::default);
        extras.resize_with(self.parts.len(), T::default);
        let factor = factor(0);
        // Without its last bit, a hash is below `u64::MAX`, which can then end the last range.
        let hash = move |id: K| id.hash(factor) >> 1;
        let bounds = even_bounds(batch, hash, self.len);
        let (bounds, mut runs) = (&bounds[..=self.len], &mut [][..]);
        if self.len > PICKING_PARTS {
            self.runs.resize_with(self.len.max(self.runs.len()), Dealt::default);
            let (len, shift) = (batch.len().div_ceil(self.len), 63 - DEALT_BITS);
            runs = &mut self.runs[..batch.len().div_ceil(len)];
            let owners: [u8; 1 << DEALT_BITS] = std::array::from_fn(|top| {
                bounds[1..].partition_point(|&end| end >> shift <= top as u64) as u8
            });
            let tasks = runs.iter_mut().zip(batch.chunks(len)).enumerate();
            workers.try_each(tasks, |(at, (dealt, run))| {
                dealt.deal(run, at * len, |id| owners[(hash(id) >> shift) as usize])
            })?;
        }
        let tasks = self.parts.iter_mut().zip(extras).zip(bounds.windows(2)).enumerate();
        workers.try_each(tasks, |(number, ((part, extra), bounds))| {
            let (start, span) = (bounds[0], bounds[1] - bounds[0]);
            match runs.is_empty() {
                true => part.pick(batch, move |id| hash(id).wrapping_sub(start) < span),
                false => part.take(runs.iter().map(|run| run.of(number))),
            }?;
            part.group_repeated().and_then(|()| finish(part, extra))
        })
    }
}

/// Bounds on the `hash` between which lie equal shares of a sample of `batch`. Equal ranges would
/// not do, since a few ids make up much of a real batch.
fn even_bounds<K: Id>(batch: &[K], hash: impl Fn(K) -> u64, parts: usize) -> [u64; MAX_PARTS + 1] {
    let mut bounds = [u64::MAX; MAX_PARTS + 1];
    bounds[0] = 0;
    if parts > 1 {
        let mut sample = [0; SAMPLE_RUNS * RUN_IDS];
        let runs = batch.chunks(batch.len().div_ceil(SAMPLE_RUNS));
        let ids = runs.flat_map(|run| run.iter().take(RUN_IDS));
        let len = sample.iter_mut().zip(ids).map(|(to, &id)| *to = hash(id)).count();
        sample[..len].sort_unstable();
        (1..parts).for_each(|part| bounds[part] = sample[part * len / parts]);
    }
    bounds
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::fmt::Debug;

    use super::*;
    use crate::Row;
    use crate::hash::mix;

    fn check<K: Id + Ord + Debug>(groups: &mut Groups<K>, threads: usize, batch: &[K]) {
        let mut expected = BTreeMap::<K, Vec<u32>>::new();
        let known = batch.iter().zip(0..).filter(|(id, _)| !id.is_none());
        known.for_each(|(&id, at)| expected.entry(id).or_default().push(at));

        groups.build(&Workers::new(threads).unwrap(), batch).unwrap();
        for part in groups.parts() {
            assert!(part.members().all(|(at, group)| part.ids()[group] == batch[at]));
            assert!(part.members().is_sorted() && part.firsts()[part.repeated()..].is_sorted());
            let mut found: Vec<_> = part.firsts().iter().map(|&at| vec![at]).collect();
            part.repeats().iter().for_each(|&[at, group]| found[group as usize].push(at));
            let totals = part.totals(|_| 1);
            for (group, found) in found.iter().enumerate() {
                assert_eq!(*found, expected.remove(&part.ids()[group]).unwrap());
                assert_eq!(totals[group] as usize, found.len());
                assert_eq!(group < part.repeated(), found.len() > 1);
            }
        }
        assert!(expected.is_empty());
    }

    #[test]
    fn groups_hold_each_position_once_in_batch_order() {
        let mut groups = Groups::default();
        for (threads, len) in
            [(4, 50_000), (64, 300_001), (3, 50_000), (1, 50_000), (3, 10), (2, 0)]
        {
            let row = |at: u64| if at % 7 == 3 { Row::NONE } else { Row(mix(at) as u32 % 9000) };
            check(&mut groups, threads, &(0..len).map(row).collect::<Vec<_>>());
        }
    }

    #[test]
    fn keys_that_differ_in_few_bits_are_told_apart() {
        let mut groups = Groups::default();
        for shift in [0, 17, 32, 52, 63] {
            let keys: Vec<u64> = (0..30_000).map(|at| !(mix(at) % 4096) << shift).collect();
            check(&mut groups, 3, &keys);
        }
    }
}
