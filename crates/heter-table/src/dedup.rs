//! Finds the duplicates in a batch, of keys or of row numbers.

use crate::Row;
use crate::hash::mix;
use crate::workers::Workers;

/// The most parts in a batch. Each part reads the whole batch to pick its ids.
const MAX_PARTS: usize = 16;

/// The fewest ids for which one more part pays.
const MIN_PART_LEN: usize = 8192;

/// What can be deduplicated.
pub trait Id: Copy + Eq + Send + Sync {
    /// A hash whose high bits are well mixed.
    fn hash(self) -> u64;

    /// Whether this stands for nothing, and joins no group.
    fn is_none(self) -> bool;
}

impl Id for u64 {
    #[inline(always)]
    fn hash(self) -> u64 {
        mix(self)
    }

    #[inline(always)]
    fn is_none(self) -> bool {
        false
    }
}

impl Id for Row {
    #[inline(always)]
    fn hash(self) -> u64 {
        let spread = u64::from(self.0).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (spread ^ (spread >> 32)).wrapping_mul(0xbf58_476d_1ce4_e5b9)
    }

    #[inline(always)]
    fn is_none(self) -> bool {
        self == Row::NONE
    }
}

/// The distinct ids of one part of a batch, each with the positions at which it occurs.
pub struct Part<K> {
    /// In the order in which they first occur.
    ids: Vec<K>,
    /// Group `g` occurs at `positions[starts[g]..starts[g + 1]]`, which rise.
    starts: Vec<u32>,
    positions: Vec<u32>,
    /// The positions that belong to this part, and the group of each.
    members: Vec<u32>,
    groups: Vec<u32>,
    /// An open-addressed table of group numbers plus one.
    slots: Vec<u32>,
}

impl<K> Default for Part<K> {
    fn default() -> Self {
        let [starts, positions, members, groups, slots] = Default::default();
        Self { ids: Vec::new(), starts, positions, members, groups, slots }
    }
}

impl<K: Id> Part<K> {
    /// The distinct ids, in the order in which they first occur.
    #[inline(always)]
    pub fn ids(&self) -> &[K] {
        &self.ids
    }

    /// Where the id numbered `group` occurs, in rising order.
    #[inline(always)]
    pub fn positions(&self, group: usize) -> &[u32] {
        &self.positions[self.starts[group] as usize..self.starts[group + 1] as usize]
    }

    /// The positions of all groups, one group after another, and where each group starts.
    #[inline(always)]
    pub(crate) fn runs(&self) -> (&[u32], &[u32]) {
        (&self.positions, &self.starts)
    }

    /// Each position of the part, with the number of its group.
    pub fn members(&self) -> impl Iterator<Item = (usize, usize)> {
        self.members.iter().zip(&self.groups).map(|(&at, &group)| (at as usize, group as usize))
    }

    /// Splits `batch` among `parts` by `owner`, and groups each part.
    pub fn build_all(
        workers: &Workers,
        parts: &mut [Self],
        batch: &[K],
        owner: impl Fn(K) -> usize,
    ) {
        parts.iter_mut().for_each(|part| part.members.clear());
        batch.iter().zip(0..).for_each(|(&id, at)| parts[owner(id)].members.push(at));
        workers.for_bytes(batch.len() * 64).each(parts.iter_mut(), |part| {
            part.number(batch);
            part.sort();
        });
    }

    /// Groups those ids of `batch` that are `own`.
    #[inline]
    pub fn build(&mut self, batch: &[K], own: impl Fn(K) -> bool) {
        self.members.resize(batch.len(), 0);
        let mut len = 0;
        for (at, &id) in batch.iter().enumerate() {
            self.members[len] = at as u32;
            len += usize::from(own(id) & !id.is_none());
        }
        self.members.truncate(len);
        self.number(batch);
        self.sort();
    }

    /// Gives each member its group, and counts the members of group `g` in `starts[g + 1]`.
    fn number(&mut self, batch: &[K]) {
        let len = self.members.len();
        let bits = (2 * len).max(2).next_power_of_two().ilog2();
        refill(&mut self.slots, 1 << bits);
        refill(&mut self.starts, len + 1);
        self.groups.resize(len, 0);
        self.ids.clear();
        let (slots, starts) = (&mut self.slots[..], &mut self.starts[..]);
        for (&at, group) in self.members.iter().zip(&mut self.groups) {
            let id = batch[at as usize];
            let mut slot = (id.hash() >> (64 - bits)) as usize;
            // Half the slots at least are free, so the search ends.
            let tag = loop {
                match slots[slot] {
                    0 => {
                        self.ids.push(id);
                        slots[slot] = self.ids.len() as u32;
                        break self.ids.len() as u32;
                    }
                    tag if self.ids[tag as usize - 1] == id => break tag,
                    _ => slot = (slot + 1) & (slots.len() - 1),
                }
            };
            starts[tag as usize] += 1;
            *group = tag - 1;
        }
        self.starts.truncate(self.ids.len() + 1);
    }

    /// A counting sort of the members by group. It is stable, so sums keep the order of the batch.
    fn sort(&mut self) {
        let cursors = &mut self.starts[1..];
        let mut start = 0;
        cursors.iter_mut().for_each(|count| start += std::mem::replace(count, start));
        self.positions.resize(self.members.len(), 0);
        for (&at, &group) in self.members.iter().zip(&self.groups) {
            self.positions[cursors[group as usize] as usize] = at;
            cursors[group as usize] += 1;
        }
    }
}

fn refill(numbers: &mut Vec<u32>, len: usize) {
    numbers.clear();
    numbers.resize(len, 0);
}

/// A batch's duplicates, in parts that share no id, so that threads can build them side by side.
pub struct Groups<K> {
    parts: Vec<Part<K>>,
    len: usize,
}

impl<K> Default for Groups<K> {
    fn default() -> Self {
        Self { parts: Vec::new(), len: 0 }
    }
}

impl<K: Id> Groups<K> {
    /// The parts.
    pub fn parts(&self) -> &[Part<K>] {
        &self.parts[..self.len]
    }

    /// The number of distinct ids.
    pub fn distinct(&self) -> usize {
        self.parts().iter().map(|part| part.ids.len()).sum()
    }

    /// Groups `batch`.
    pub fn build(&mut self, workers: &Workers, batch: &[K]) {
        let tasks = self.tasks(batch, workers.threads());
        workers.each(tasks, |task| task());
    }

    /// Tasks for up to `threads` threads that group `batch` once all have run.
    pub(crate) fn tasks(
        &mut self,
        batch: &[K],
        threads: usize,
    ) -> impl Iterator<Item = impl FnOnce() + Send> + Send {
        let parts = threads.min(batch.len() / MIN_PART_LEN).clamp(1, MAX_PARTS);
        self.len = parts;
        self.parts.resize_with(parts.max(self.parts.len()), Part::default);
        self.parts[..parts].iter_mut().enumerate().map(move |(number, part)| {
            // Slots take the top bits of the hash, so parts take middle ones.
            let owner = move |id: K| (usize::from((id.hash() >> 24) as u8) * parts) >> 8;
            move || match parts {
                1 => part.build(batch, |_| true),
                _ => part.build(batch, |id| owner(id) == number),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn groups_hold_each_position_once_in_batch_order() {
        let mut groups = Groups::default();
        for (threads, len) in [(4, 50_000), (1, 50_000), (3, 10), (2, 0)] {
            let row = |at: u64| if at % 7 == 3 { Row::NONE } else { Row(mix(at) as u32 % 9000) };
            let batch: Vec<Row> = (0..len).map(row).collect();
            let mut expected = BTreeMap::<Row, Vec<u32>>::new();
            batch.iter().zip(0..).for_each(|(&row, at)| expected.entry(row).or_default().push(at));
            expected.remove(&Row::NONE);

            groups.build(&Workers::new(threads).unwrap(), &batch);
            assert_eq!(groups.distinct(), expected.len());
            for part in groups.parts() {
                assert!(part.members().all(|(at, group)| part.ids()[group] == batch[at]));
                for (group, row) in part.ids().iter().enumerate() {
                    assert_eq!(part.positions(group), expected.remove(row).unwrap());
                }
            }
        }
    }
}
