//! Which rows leave a full tier: a clock, whose hand goes round the index a part at a time.
//!
//! Each batch that finds a row there gives it another life, up to three, and the hand takes one. So a
//! row that is used once leaves before it can displace one that is used often.

use crate::error::Result;
use crate::rows::{Listed, Place, Rows};

const LIVES: u32 = 3;
/// One batch, in the bits above the lives.
const BATCH: u32 = LIVES + 1;

pub(super) struct Replacement {
    /// For each place, the last batch that used its row, plus its lives.
    uses: Vec<u32>,
    batch: u32,
    /// The next part of the index, and the rows without a life that the hand has passed.
    hand: usize,
    passed: Listed,
}

impl Default for Replacement {
    fn default() -> Self {
        Self { uses: Vec::new(), batch: 2 * BATCH, hand: 0, passed: Listed::default() }
    }
}

impl Replacement {
    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.uses[..])
    }

    /// Begins a batch that uses the rows at `places`, and returns how many those are.
    pub(super) fn begin_batch(&mut self, places: &[Place]) -> usize {
        self.batch = self.batch.wrapping_add(BATCH);
        self.cover(places);
        let mut distinct = 0;
        for place in places {
            if let Some(used) = self.uses.get_mut(place.0) {
                let is_first = *used & !LIVES != self.batch;
                *used = self.batch | ((*used & LIVES) + u32::from(is_first)).min(LIVES);
                distinct += usize::from(is_first);
            }
        }
        distinct
    }

    /// Notes that rows have come to `places` for the current batch.
    pub(super) fn arrive(&mut self, places: &[Place]) {
        self.cover(places);
        places.iter().for_each(|place| self.uses[place.0] = self.batch);
    }

    fn cover(&mut self, places: &[Place]) {
        let end = places.iter().map(|place| place.0.wrapping_add(1)).max().unwrap_or(0);
        self.uses.resize(end.max(self.uses.len()), 0);
    }

    /// Whether the row at `place` is one of the last `batches` batches.
    pub(super) fn is_spared(&self, place: Place, batches: u32) -> bool {
        let last = self.uses.get(place.0).map_or(0, |used| used & !LIVES);
        self.batch.wrapping_sub(last) < batches * BATCH
    }

    /// `count` keys of `tier` that the last `spared` batches have not used, or as many as there are.
    pub(super) fn victims(
        &mut self,
        tier: &dyn Rows,
        count: usize,
        spared: u32,
    ) -> Result<Vec<u64>> {
        let (mut victims, parts) = (Vec::new(), tier.index_parts());
        // After so many rounds no row has a life left.
        let mut turns = 0..parts * (LIVES as usize + 2);
        while victims.len() < count {
            let kept = self.passed.keys.len().saturating_sub(count - victims.len());
            let (keys, then) =
                (self.passed.keys.split_off(kept), self.passed.places.split_off(kept));
            // A row may have been used or erased since the hand passed it, or be a victim already.
            for ((&key, then), now) in keys.iter().zip(then).zip(tier.places(&keys)?) {
                if then == now && self.uses[now.0] & LIVES == 0 && !self.is_spared(now, spared) {
                    self.uses[now.0] = self.batch;
                    victims.push(key);
                }
            }
            if victims.len() < count && self.passed.keys.is_empty() {
                let Some(_) = turns.next() else { break };
                self.hand = (self.hand + 1) % parts;
                self.pass(tier.listed(self.hand)?, spared);
            }
        }
        Ok(victims)
    }

    fn pass(&mut self, mut part: Listed, spared: u32) {
        self.cover(&part.places);
        let mut len = 0;
        for at in 0..part.keys.len() {
            let (key, place) = (part.keys[at], part.places[at]);
            let (has_life, is_free) =
                (self.uses[place.0] & LIVES > 0, !self.is_spared(place, spared));
            self.uses[place.0] -= u32::from(has_life & is_free);
            (part.keys[len], part.places[len]) = (key, place);
            len += usize::from(!has_life & is_free);
        }
        part.keys.truncate(len);
        part.places.truncate(len);
        self.passed = part;
    }
}
