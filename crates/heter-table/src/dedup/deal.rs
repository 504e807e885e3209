//! Sorts a run of a batch by part, so that no part need read the ids of the others.

use super::Id;
use super::buffer::Buffer;
use crate::Error;

pub(super) struct Dealt<K> {
    positions: Buffer<u32>,
    ids: Buffer<K>,
    /// For each id, its part in the low byte, and above that how many of that part came before.
    places: Buffer<u64>,
    /// Where the ids of each part end.
    ends: Box<[u32; 256]>,
}

impl<K> Default for Dealt<K> {
    fn default() -> Self {
        let (positions, ids, places) = Default::default();
        Self { positions, ids, places, ends: Box::new([0; 256]) }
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
        let (places, mut counts) = (self.places.open(run.len())?, [0u32; 256]);
        for (place, &id) in places.iter_mut().zip(run) {
            let owner = if id.is_none() { u8::MAX } else { owner(id) };
            let count = &mut counts[usize::from(owner)];
            (*place, *count) = (u64::from(*count) << 8 | u64::from(owner), *count + 1);
        }
        let (mut starts, mut end) = ([0; 256], 0);
        for ((start, own_end), count) in starts.iter_mut().zip(&mut *self.ends).zip(counts) {
            (*start, end) = (end as usize, end + count);
            *own_end = end;
        }
        // Counting in this loop instead would make each id wait for the writes of those before it.
        for ((&place, &id), at) in places.iter().zip(run).zip(first as u32..) {
            let to = starts[usize::from(place as u8)] + (place >> 8) as usize;
            (positions[to], ids[to]) = (at, id);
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
