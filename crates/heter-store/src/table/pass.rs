//! Passes: the rows of one slice of the data move to the device tier, train there, and come home.

use std::time::{Duration, Instant};

use foldhash::HashSet;
use heter_table::Records;
use heter_table::internal::{check_length, check_size};

use super::Table;
use super::room::{Entry, Room};
use crate::Layout;
use crate::error::{Error, Result};
use crate::store::{Clock, Store, Unknown};

/// The bytes of rows that move between tiers at a time.
const CHUNK_BYTES: usize = 8 << 20;

/// The rows of the current pass.
pub(super) struct Tier {
    pub(super) store: Box<dyn Store>,
    /// The keys of the pass that were not admitted, and so have no row.
    pub(super) waiting: HashSet<u64>,
}

/// A device tier that is filled, for a table that has not changed yet.
pub struct StagedPass {
    tier: Tier,
    room: Room,
    took: Duration,
}

#[doc(hidden)]
impl Table {
    /// Whether a pass has begun and not ended.
    pub fn in_pass(&self) -> bool {
        self.tier.is_some()
    }

    /// Fills a device tier with the distinct `keys`, which occur `counts` times in the pass.
    pub fn stage_pass(&mut self, keys: &[u64], counts: &[u32]) -> Result<StagedPass> {
        let (_span, started) = (span!("begin_pass", self.name()), Instant::now());
        self.between_passes("begin_pass")?;
        check_size(keys.len())?;
        check_length("counts", counts.len(), keys.len(), 1)?;
        let (room, waiting): (_, HashSet<u64>) = if self.config.options.frozen {
            let missing = self.home.missing(keys)?;
            (Room::default(), missing.iter().map(|&at| keys[at as usize]).collect())
        } else {
            let room = self.plan_room(keys, Entry::Counted(Some(counts)))?;
            let waiting = room.waiting.iter().map(|&(key, _)| key).collect();
            (room, waiting)
        };
        self.home.reserve(&room.admitted)?;

        let (now, mut store) = (self.next_tick(), self.placement.device.store(&self.layout)?);
        store.set_ranks(self.peers.parts());
        store.expect(keys.len() - waiting.len().min(keys.len()))?;
        let known = self.known(keys)?;
        copy(&self.layout, &known, &*self.home, &mut *store, now)?;
        // First values depend on the key alone, so new rows need no copy.
        store.touch(&room.admitted, Unknown::Create, now)?;
        if self.layout.usage && !self.config.options.frozen {
            store.touch(&known, Unknown::Skip, now)?;
        }
        Ok(StagedPass { tier: Tier { store, waiting }, room, took: started.elapsed() })
    }

    /// Begins the pass that was staged for `keys`: creates its new rows, and evicts for them.
    pub fn begin_pass(&mut self, keys: &[u64], staged: StagedPass) -> Result {
        let (now, started) = (self.next_tick(), Instant::now());
        self.make_room(keys, &staged.room, now)?;
        let copied = staged.tier.store.rows() - staged.room.admitted.len();
        self.counters.pass_bytes += (copied * self.layout.row_bytes()) as u64;
        self.counters.pass_time += staged.took + started.elapsed();
        (self.clock, self.tier) = (now, Some(staged.tier));
        Ok(())
    }

    /// Writes the rows of the pass home, and frees the device tier. On an error the pass goes on.
    pub fn end_pass(&mut self) -> Result {
        let (_span, started) = (span!("end_pass", self.name()), Instant::now());
        let Some(Tier { store, .. }) = &self.tier else {
            return Err(Error::NoPass { call: "end_pass" });
        };
        for part in 0..store.parts() {
            copy(&self.layout, &store.keys(part)?, &**store, &mut *self.home, self.clock)?;
        }
        self.counters.pass_bytes += (store.rows() * self.layout.row_bytes()) as u64;
        self.tier = None;
        self.counters.pass_time += started.elapsed();
        Ok(())
    }
}

/// Copies the whole rows of `keys`.
fn copy(layout: &Layout, keys: &[u64], from: &dyn Store, to: &mut dyn Store, now: Clock) -> Result {
    let mut records = Records::new(layout.fields.clone());
    keys.chunks(CHUNK_BYTES.div_ceil(layout.row_bytes())).try_for_each(|keys| {
        records.resize(keys.len());
        records.keys_mut().copy_from_slice(keys);
        from.read(&mut records)?;
        to.write(&records, now)
    })
}
