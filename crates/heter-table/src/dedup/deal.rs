//! Sorts a run of a batch by part, so that no part need read the ids of the others.

use super::Id;
use super::buffer::Buffer;
use crate::Error;

pub(super) struct Dealt<K> {
    positions: Buffer<u32>,
    ids: Buffer<K>,
    owners: Buffer<u8>,
    /// Where the ids of each part end.
    ends: Box<[u32; 256]>,
}

impl<K> Default for Dealt<K> {
    fn default() -> Self {
        let (positions, ids, owners) = Default::default();
        Self { positions, ids, owners, ends: Box::new([0; 256]) }
    }
}

impl<K: Id> Dealt<K> {
    /// Sorts `run`, which starts at the position `first`. `owner` is below 255.
    pub(super) fn deal(
        &mut self,
        run: &[K],
        first: usize,
        owner: impl Fn(K) -> u8,
    ) -> Result<(), Error> {
        let (positions, ids) = (self.positions.open(run.len())?, self.ids.open(run.len())?);
        let (owners, next) = (self.owners.open(run.len())?, &mut *self.ends);
        next.fill(0);
        for (to, &id) in owners.iter_mut().zip(run) {
            *to = if id.is_none() { u8::MAX } else { owner(id) };
            next[usize::from(*to)] += 1;
        }
        next.iter_mut().fold(0, |start, next| start + std::mem::replace(next, start));
        for ((&owner, &id), at) in owners.iter().zip(run).zip(first as u32..) {
            let next = &mut next[usize::from(owner)];
            (positions[*next as usize], ids[*next as usize]) = (at, id);
            *next += 1;
        }
        Ok(())
    }

    /// The rising positions of one part, and their ids.
    pub(super) fn of(&self, part: usize) -> (&[u32], &[K]) {
        let start = part.checked_sub(1).map_or(0, |before| self.ends[before]);
        let own = start as usize..self.ends[part] as usize;
        (&self.positions[own.clone()], &self.ids[own])
    }
}
