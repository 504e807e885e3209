//! Finds the duplicates in a batch, of keys or of row numbers.
//!
//! Whether an id is new is a coin toss in real batches, so no loop here branches on it. Each writes
//! its entry in any case, and moves a cursor if the entry is to stay.

use std::hint::select_unpredictable;

use parking_lot::Mutex;

use crate::Row;
use crate::hash::mix;
use crate::reduce::Floats;
use crate::workers::Workers;

/// The most parts in a batch. Each part reads the whole batch to pick its ids.
const MAX_PARTS: usize = 64;

/// The fewest bytes of work for which one more part pays.
const MIN_PART_BYTES: usize = 512 << 10;

/// As a group's place among the repeated ones: it occurs once.
pub(crate) const LONE: u32 = u32::MAX;

/// What can be deduplicated.
pub trait Id: Copy + Eq + Send + Sync {
    /// Fills a buffer.
    const ZERO: Self;

    /// A hash whose high bits are well mixed, and unrelated under another odd `factor`.
    fn hash(self, factor: u64) -> u64;

    /// Whether this stands for nothing, and joins no group.
    fn is_none(self) -> bool;
}

impl Id for u64 {
    const ZERO: Self = 0;

    #[inline(always)]
    fn hash(self, factor: u64) -> u64 {
        self.wrapping_mul(factor)
    }

    #[inline(always)]
    fn is_none(self) -> bool {
        false
    }
}

impl Id for Row {
    const ZERO: Self = Row(0);

    #[inline(always)]
    fn hash(self, factor: u64) -> u64 {
        u64::from(self.0).wrapping_mul(factor)
    }

    #[inline(always)]
    fn is_none(self) -> bool {
        self == Row::NONE
    }
}

/// The factor of the hash that picks a part, or with `round` from 1, a slot.
fn factor(round: u64) -> u64 {
    mix(0x9e37_79b9_7f4a_7c15u64.wrapping_mul(round + 1)) | 1
}

/// A vector whose length can be set without writing to it, for loops that move a cursor.
struct Buffer<T> {
    all: Vec<T>,
    len: usize,
}

impl<T> Default for Buffer<T> {
    fn default() -> Self {
        Self { all: Vec::new(), len: 0 }
    }
}

impl<T: Copy> Buffer<T> {
    /// Becomes `len` values long. They are whatever was there, or else `filler`.
    #[inline]
    fn open(&mut self, len: usize, filler: T) -> &mut [T] {
        self.all.resize(len.max(self.all.len()), filler);
        self.len = len;
        &mut self.all[..len]
    }
}

impl<T> std::ops::Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.all[..self.len]
    }
}

/// The distinct ids of one part of a batch, and the positions at which they occur.
pub struct Part<K> {
    /// The positions that belong to this part, with the id and the group of each.
    members: Buffer<u32>,
    member_ids: Buffer<K>,
    groups: Buffer<u32>,
    /// For each group, its id, its first position, and its place in `repeated` or [`LONE`].
    ids: Buffer<K>,
    firsts: Buffer<u32>,
    places: Buffer<u32>,
    /// The first position of each group that occurs again.
    repeated: Buffer<u32>,
    /// Every later position, with its group.
    repeats: Buffer<[u32; 2]>,
    /// For finding each member's first occurrence.
    slots: Buffer<u32>,
    unsettled: Buffer<u32>,
    /// Room for the summed gradients of the repeated groups.
    pub(crate) sums: Mutex<Floats>,
}

impl<K> Default for Part<K> {
    fn default() -> Self {
        let [members, groups, firsts, places, repeated, slots, unsettled] = Default::default();
        let ([member_ids, ids], repeats, sums) = Default::default();
        Self {
            members,
            member_ids,
            groups,
            ids,
            firsts,
            places,
            repeated,
            repeats,
            slots,
            unsettled,
            sums,
        }
    }
}

impl<K: Id> Part<K> {
    /// The distinct ids, in the order in which they first occur. Their numbers are the groups.
    #[inline(always)]
    pub fn ids(&self) -> &[K] {
        &self.ids
    }

    /// The position at which each group first occurs.
    #[inline(always)]
    pub fn firsts(&self) -> &[u32] {
        &self.firsts
    }

    /// Each position of the part in rising order, with its group.
    pub fn members(&self) -> impl ExactSizeIterator<Item = (usize, usize)> {
        self.members.iter().zip(&*self.groups).map(|(&at, &group)| (at as usize, group as usize))
    }

    /// For each group, the sum of `count` over its positions, at most `u32::MAX`.
    pub fn totals(&self, count: impl Fn(usize) -> u32) -> Vec<u32> {
        let mut totals = vec![0u32; self.ids.len()];
        for (at, group) in self.members() {
            totals[group] = totals[group].saturating_add(count(at));
        }
        totals
    }

    /// For each group, its place in [`Self::repeated`], or [`LONE`].
    #[inline(always)]
    pub(crate) fn places(&self) -> &[u32] {
        &self.places
    }

    /// The first position of each group that occurs more than once.
    #[inline(always)]
    pub(crate) fn repeated(&self) -> &[u32] {
        &self.repeated
    }

    /// Each position that is not the first of its group, in rising order, with that group.
    #[inline(always)]
    pub(crate) fn repeats(&self) -> &[[u32; 2]] {
        &self.repeats
    }

    /// Splits `batch` among `parts` by `owner`, and groups each part.
    pub fn build_all(
        workers: &Workers,
        parts: &mut [Self],
        batch: &[K],
        owner: impl Fn(K) -> usize + Sync,
    ) {
        let workers = workers.for_bytes(batch.len() * 64);
        if parts.len() <= 2 * workers.threads() {
            return workers.each(parts.iter_mut().enumerate(), |(number, part)| {
                part.build(batch, |id| owner(id) == number);
            });
        }
        parts.iter_mut().for_each(|part| part.members.all.clear());
        batch.iter().zip(0..).for_each(|(&id, at)| parts[owner(id)].members.all.push(at));
        workers.each(parts.iter_mut(), |part| {
            part.members.len = part.members.all.len();
            part.group(batch);
        });
    }

    /// Groups those ids of `batch` that are `own`.
    #[inline]
    pub fn build(&mut self, batch: &[K], own: impl Fn(K) -> bool) {
        let (members, mut len) = (self.members.open(batch.len(), 0), 0);
        for (at, &id) in batch.iter().enumerate() {
            members[len] = at as u32;
            len += usize::from(own(id) & !id.is_none());
        }
        self.members.len = len;
        self.group(batch);
    }

    fn group(&mut self, batch: &[K]) {
        let ids = self.member_ids.open(self.members.len(), K::ZERO);
        ids.iter_mut().zip(&*self.members).for_each(|(id, &at)| *id = batch[at as usize]);
        self.find_leaders();
        self.number();
        self.place();
    }

    /// Sets each entry of `groups` to the first member that has the same id.
    ///
    /// Members write their numbers to the slots of their ids, last to first, so a slot ends with
    /// the earliest. Those that find another id's member there try again under a new hash. A round
    /// reads only slots that it wrote, so none is ever cleared, and it settles one id at least.
    fn find_leaders(&mut self) {
        let ids = &*self.member_ids;
        let leaders = self.groups.open(ids.len(), 0);
        let unsettled = self.unsettled.open(ids.len(), 0);
        let mut left = ids.len();
        for round in 1.. {
            let bits = (2 * left).max(2).next_power_of_two().ilog2();
            let (slots, factor) = (self.slots.open(1 << bits, 0), factor(round));
            let slot = |id: K| (id.hash(factor) >> (64 - bits)) as usize;
            let mut settle = |turns: usize, member: fn(&[u32], usize) -> usize| {
                for turn in (0..turns).rev() {
                    let member = member(unsettled, turn);
                    slots[slot(ids[member])] = member as u32;
                }
                let mut left = 0;
                for turn in 0..turns {
                    let member = member(unsettled, turn);
                    let leader = slots[slot(ids[member])];
                    leaders[member] = leader;
                    unsettled[left] = member as u32;
                    left += usize::from(ids[leader as usize] != ids[member]);
                }
                left
            };
            left = match round {
                1 => settle(left, |_, turn| turn),
                _ => settle(left, |unsettled, turn| unsettled[turn] as usize),
            };
            if left == 0 {
                break;
            }
        }
    }

    /// Turns each member's leader into its group, and sorts the members into firsts and repeats.
    fn number(&mut self) {
        let len = self.members.len();
        let (ids, firsts) = (self.ids.open(len, K::ZERO), self.firsts.open(len, 0));
        let (groups, repeats) = (self.groups.open(len, 0), self.repeats.open(len, [0; 2]));
        let mut distinct = 0;
        for (member, (&at, &id)) in self.members.iter().zip(&*self.member_ids).enumerate() {
            let leader = groups[member] as usize;
            let group = select_unpredictable(leader == member, distinct as u32, groups[leader]);
            groups[member] = group;
            (ids[distinct], firsts[distinct]) = (id, at);
            repeats[member - distinct] = [at, group];
            distinct += usize::from(leader == member);
        }
        (self.ids.len, self.firsts.len, self.repeats.len) = (distinct, distinct, len - distinct);
    }

    /// Numbers the groups that occur more than once.
    fn place(&mut self) {
        let places = self.places.open(self.ids.len(), 0);
        places.fill(LONE);
        self.repeats.iter().for_each(|&[_, group]| places[group as usize] = 0);
        let (repeated, mut len) = (self.repeated.open(places.len(), 0), 0);
        for (place, &first) in places.iter_mut().zip(&*self.firsts) {
            repeated[len] = first;
            let next = len + usize::from(*place != LONE);
            *place |= len as u32;
            len = next;
        }
        self.repeated.len = len;
    }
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

    /// Groups `batch`, each of whose ids stands for `width` floats of later work.
    pub fn build(&mut self, workers: &Workers, batch: &[K], width: usize) {
        let tasks = self.tasks(workers, batch, width);
        workers.each(tasks, |task| task());
    }

    /// Tasks that do as [`Self::build`] once all have run.
    pub(crate) fn tasks(
        &mut self,
        workers: &Workers,
        batch: &[K],
        width: usize,
    ) -> impl Iterator<Item = impl FnOnce() + Send> + Send {
        let bytes = batch.len() * (8 * width).max(128);
        let parts = workers.threads().min(bytes / MIN_PART_BYTES).clamp(1, MAX_PARTS);
        self.len = parts;
        self.parts.resize_with(parts.max(self.parts.len()), Part::default);
        // Each part takes an equal range of the hash.
        let (factor, share) = (factor(0), u64::MAX / parts as u64);
        self.parts[..parts].iter_mut().zip(0..).map(move |(part, number)| {
            let start = share * number;
            let span = if number + 1 == parts as u64 { u64::MAX - start } else { share - 1 };
            move || part.build(batch, |id| id.hash(factor).wrapping_sub(start) <= span)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::fmt::Debug;

    use super::*;

    fn check<K: Id + Ord + Debug>(groups: &mut Groups<K>, threads: usize, batch: &[K]) {
        let mut expected = BTreeMap::<K, Vec<u32>>::new();
        let known = batch.iter().zip(0..).filter(|(id, _)| !id.is_none());
        known.for_each(|(&id, at)| expected.entry(id).or_default().push(at));

        groups.build(&Workers::new(threads).unwrap(), batch, 1);
        assert_eq!(groups.distinct(), expected.len());
        for part in groups.parts() {
            assert!(part.members().all(|(at, group)| part.ids()[group] == batch[at]));
            assert!(part.firsts().is_sorted() && part.repeats().is_sorted());
            let mut found: Vec<_> = part.firsts().iter().map(|&at| vec![at]).collect();
            part.repeats().iter().for_each(|&[at, group]| found[group as usize].push(at));
            let totals = part.totals(|_| 1);
            for (group, found) in found.iter().enumerate() {
                assert_eq!(*found, expected.remove(&part.ids()[group]).unwrap());
                assert_eq!(totals[group] as usize, found.len());
                let place = part.places()[group] as usize;
                assert_eq!(part.repeated().get(place), found.first().filter(|_| found.len() > 1));
            }
        }
    }

    #[test]
    fn groups_hold_each_position_once_in_batch_order() {
        let mut groups = Groups::default();
        for (threads, len) in [(4, 50_000), (1, 50_000), (3, 10), (2, 0)] {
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
