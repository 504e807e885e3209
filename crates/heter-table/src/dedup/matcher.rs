//! Pairs each id that has occurred before with its first occurrence, its leader.
//!
//! The first id to reach the slot of its hash leaves its place there. Those that find another id's
//! place try again under a new hash. A round settles one id at least.

use super::buffer::Buffer;
use super::{Id, factor};
use crate::Error;

/// Slots for each distinct id. More leave fewer ids to the next round, but fill the cache.
const SLOTS_PER_ID: usize = 2;

const WHOLE: usize = 16;

#[derive(Default)]
pub(super) struct Matcher {
    slots: Buffer<u32>,
    /// The places whose slot another id has won: in the last round, and in this one.
    unsettled: [Buffer<u32>; 2],
    /// How many of [`WHOLE`] ids were repeats in the last run. It only sizes the first round.
    repeat_share: usize,
}

impl Matcher {
    /// Sets `repeats` to the place of each repeated id with that of its leader. The repeats of one
    /// id keep their order.
    pub(super) fn run<K: Id>(
        &mut self,
        ids: &[K],
        repeats: &mut Buffer<[u32; 2]>,
    ) -> Result<(), Error> {
        let (all, mut found) = (repeats.open(ids.len())?, 0);
        let [mut last, mut next] = self.unsettled.each_mut();
        let mut left = ids.len();
        for round in 1.. {
            let distinct = if round == 1 { left - left * self.repeat_share / WHOLE } else { left };
            let (slots, factor) = (self.slots.open(SLOTS_PER_ID * distinct)?, factor(round));
            let lists = (&mut all[found..][..left], next.open(left)?);
            let same;
            (same, left) = if round == 1 {
                contest(ids, ids.iter().copied().zip(0..left as u32), factor, slots, lists)
            } else {
                let entries = last[..left].iter().map(|&at| (ids[at as usize], at));
                contest(ids, entries, factor, slots, lists)
            };
            (found, last, next) = (found + same, next, last);
            if left == 0 {
                break;
            }
        }
        repeats.len = found;
        self.repeat_share = WHOLE * found / ids.len().max(1);
        Ok(())
    }
}

/// Lists those `entries` whose slot an earlier one has: as `repeats` if that one has the same of
/// `ids`, and else as `unsettled`. Returns the length of each list.
#[inline(always)]
fn contest<K: Id>(
    ids: &[K],
    entries: impl Iterator<Item = (K, u32)>,
    factor: u64,
    slots: &mut [u32],
    (repeats, unsettled): (&mut [[u32; 2]], &mut [u32]),
) -> (usize, usize) {
    let len = slots.len() as u128;
    slots.fill(u32::MAX);
    entries.fold((0, 0), |(same, left), (id, at)| {
        let slot = &mut slots[((u128::from(id.hash(factor)) * len) >> 64) as usize];
        let winner = at.min(*slot);
        *slot = winner;
        let is_same = ids[winner as usize] == id;
        (repeats[same], unsettled[left]) = ([at, winner], at);
        (same + usize::from(is_same & (winner != at)), left + usize::from(!is_same))
    })
}
