//! Pairs each id that has occurred before with its first occurrence, its leader.
//!
//! Ids write their places to the slots of their hashes, last to first, so a slot ends with the
//! earliest. Those that find another id's place there try again under a new hash. A round reads
//! only slots that it wrote, so none is ever cleared, and it settles one id at least.

use super::buffer::Buffer;
use super::{Id, factor};
use crate::Error;

/// Slots for each distinct id. More leave fewer ids to the next round, but fill the cache.
const SLOTS_PER_ID: usize = 2;

const WHOLE: usize = 16;

#[derive(Default)]
pub(super) struct Matcher {
    slots: Buffer<u32>,
    /// The places that did not win their slot, each with the place that did.
    losers: Buffer<[u32; 2]>,
    unsettled: Buffer<u32>,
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
        let (losers, unsettled) = (self.losers.open(ids.len())?, self.unsettled.open(ids.len())?);
        let mut left = ids.len();
        for round in 1.. {
            let distinct = if round == 1 { left - left * self.repeat_share / WHOLE } else { left };
            let (slots, factor) = (self.slots.open(SLOTS_PER_ID * distinct)?, factor(round));
            let lost = if round == 1 {
                contest(ids.iter().copied().zip(0..left as u32), factor, slots, losers)
            } else {
                let entries = unsettled[..left].iter().map(|&at| (ids[at as usize], at));
                contest(entries, factor, slots, losers)
            };
            let repeats = &mut all[found..][..lost];
            let mut same = 0;
            for (turn, &[at, winner]) in losers[..lost].iter().enumerate() {
                (repeats[same], unsettled[turn - same]) = ([at, winner], at);
                same += usize::from(ids[at as usize] == ids[winner as usize]);
            }
            (found, left) = (found + same, lost - same);
            if left == 0 {
                break;
            }
        }
        repeats.len = found;
        self.repeat_share = WHOLE * found / ids.len().max(1);
        Ok(())
    }
}

/// Lists in `losers` those `entries` whose slot an earlier one has, and returns their number.
#[inline(always)]
fn contest<K: Id>(
    entries: impl DoubleEndedIterator<Item = (K, u32)> + Clone,
    factor: u64,
    slots: &mut [u32],
    losers: &mut [[u32; 2]],
) -> usize {
    let len = slots.len() as u128;
    let slot = |id: K| ((u128::from(id.hash(factor)) * len) >> 64) as usize;
    entries.clone().rev().for_each(|(id, at)| slots[slot(id)] = at);
    entries.fold(0, |lost, (id, at)| {
        let winner = slots[slot(id)];
        losers[lost] = [at, winner];
        lost + usize::from(winner != at)
    })
}
