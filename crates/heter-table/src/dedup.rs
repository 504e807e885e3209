//! Finds the duplicates in a batch, of keys or of row numbers.
//!
//! Whether an id is new is a coin toss in real batches, so no loop here branches on it. Each writes
//! its entry in any case, and moves a cursor if the entry is to stay.

mod buffer;
mod deal;
mod groups;
mod matcher;

use std::hint::select_unpredictable;

pub(crate) use self::buffer::Buffer;
pub(crate) use self::groups::Groups;
use self::matcher::Matcher;
use crate::hash::mix;
use crate::workers::Workers;
use crate::{Error, Row};

/// As a member's group: none of the repeated ones.
const LONE: u32 = u32::MAX;

/// What can be deduplicated.
pub trait Id: bytemuck::Pod + Eq + Send + Sync {
    /// A hash whose high bits are well mixed, and unrelated under another odd `factor`.
    fn hash(self, factor: u64) -> u64;

    /// Whether this stands for nothing, and joins no group.
    fn is_none(self) -> bool;
}

impl Id for u64 {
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

/// The distinct ids of one part of a batch, and the positions at which they occur.
///
/// Each id has a group. Those of ids that repeat come first, in no particular order, and the lone
/// ones follow in the order of the batch.
pub struct Part<K> {
    /// The positions that belong to this part, with the id and the group of each.
    members: Buffer<u32>,
    member_ids: Buffer<K>,
    groups: Buffer<u32>,
    /// For each group, its id and its first position.
    ids: Buffer<K>,
    firsts: Buffer<u32>,
    repeated: usize,
    repeats: Buffer<[u32; 2]>,
    matcher: Matcher,
}

impl<K> Default for Part<K> {
    fn default() -> Self {
        let ([members, groups, firsts], [member_ids, ids], repeats, matcher) = Default::default();
        Self { members, member_ids, groups, ids, firsts, repeated: 0, repeats, matcher }
    }
}

impl<K: Id> Part<K> {
    /// The id of each group.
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

    /// The rising positions of the part, and the group of each.
    pub(crate) fn member_lists(&self) -> (&[u32], &[u32]) {
        (&self.members, &self.groups)
    }

    /// The number of groups that have more than one position.
    #[inline(always)]
    pub(crate) fn repeated(&self) -> usize {
        self.repeated
    }

    /// Each position that is not the first of its group, with that group. Those of a group rise.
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
    ) -> Result<(), Error> {
        let workers = workers.for_bytes(batch.len() * 64);
        if parts.len() <= 2 * workers.threads() {
            return workers.try_each(parts.iter_mut().enumerate(), |(number, part)| {
                part.build(batch, |id| owner(id) == number)
            });
        }
        parts.iter_mut().for_each(|part| (part.members.len, part.member_ids.len) = (0, 0));
        for (&id, at) in batch.iter().zip(0..) {
            let part = &mut parts[owner(id)];
            part.members.push(at)?;
            part.member_ids.push(id)?;
        }
        workers.try_each(parts.iter_mut(), Self::group)
    }

    /// Groups all of `batch`.
    pub fn of(batch: &[K]) -> Result<Self, Error> {
        let mut part = Self::default();
        part.build(batch, |_| true).map(|()| part)
    }

    /// Groups those ids of `batch` that are `own`.
    #[inline]
    pub fn build(&mut self, batch: &[K], own: impl Fn(K) -> bool) -> Result<(), Error> {
        self.pick(batch, own).and_then(|()| self.group())
    }

    /// Takes those ids of `batch` that are `own` as its members.
    #[inline]
    fn pick(&mut self, batch: &[K], own: impl Fn(K) -> bool) -> Result<(), Error> {
        let (members, ids) = (self.members.open(batch.len())?, self.member_ids.open(batch.len())?);
        let mut len = 0;
        for (&id, at) in batch.iter().zip(0..) {
            (members[len], ids[len]) = (at, id);
            len += usize::from(own(id) & !id.is_none());
        }
        (self.members.len, self.member_ids.len) = (len, len);
        Ok(())
    }

    /// Takes `runs` of rising positions, with their ids, as its members.
    fn take<'a>(
        &mut self,
        runs: impl Iterator<Item = (&'a [u32], &'a [K])> + Clone,
    ) -> Result<(), Error> {
        let (len, mut start) = (runs.clone().map(|(own, _)| own.len()).sum(), 0);
        let (members, member_ids) = (self.members.open(len)?, self.member_ids.open(len)?);
        for (positions, ids) in runs {
            members[start..][..ids.len()].copy_from_slice(positions);
            member_ids[start..][..ids.len()].copy_from_slice(ids);
            start += ids.len();
        }
        Ok(())
    }

    /// Gives every member its group.
    fn group(&mut self) -> Result<(), Error> {
        self.group_repeated().and_then(|()| self.group_lone())
    }

    /// Gives a group to the members whose id repeats, and leaves the others without.
    fn group_repeated(&mut self) -> Result<(), Error> {
        let len = self.members.len();
        let (members, member_ids) = (&self.members[..len], &self.member_ids[..len]);
        self.matcher.run(member_ids, &mut self.repeats)?;
        let (ids, firsts) = (self.ids.open(len)?, self.firsts.open(len)?);
        let groups = self.groups.open(len)?;
        groups.fill(LONE);
        let mut distinct = 0;
        for repeat in &mut *self.repeats {
            let [member, leader] = repeat.map(|member| member as usize);
            let is_new = groups[leader] == LONE;
            let group = select_unpredictable(is_new, distinct as u32, groups[leader]);
            (groups[leader], groups[member], firsts[distinct]) = (group, group, leader as u32);
            *repeat = [members[member], group];
            distinct += usize::from(is_new);
        }
        for (id, first) in ids.iter_mut().zip(&mut firsts[..distinct]) {
            (*id, *first) = (member_ids[*first as usize], members[*first as usize]);
        }
        (self.repeated, self.ids.len, self.firsts.len) = (distinct, distinct, distinct);
        Ok(())
    }

    /// Gives a group to each member that [`Self::group_repeated`] has left.
    pub(crate) fn group_lone(&mut self) -> Result<(), Error> {
        let (len, mut distinct) = (self.members.len(), self.repeated);
        let (ids, firsts) = (self.ids.open(len)?, self.firsts.open(len)?);
        for ((group, &id), &at) in self.groups.iter_mut().zip(&*self.member_ids).zip(&*self.members)
        {
            let is_lone = *group == LONE;
            *group = select_unpredictable(is_lone, distinct as u32, *group);
            (ids[distinct], firsts[distinct]) = (id, at);
            distinct += usize::from(is_lone);
        }
        (self.ids.len, self.firsts.len) = (distinct, distinct);
        Ok(())
    }

    /// Gives each group the id that `batch` has at its first position.
    pub(crate) fn relabel(&mut self, batch: &[K]) {
        self.ids.iter_mut().zip(&*self.firsts).for_each(|(id, &first)| *id = batch[first as usize]);
    }
}
