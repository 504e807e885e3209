//! Passes: the rows of one slice of the data move to the device tier, train there, and come home.

use std::time::{Duration, Instant};

use foldhash::HashSet;
use heter_table::internal::{check_length, check_size};

use super::Table;
use super::room::{Entry, Room};
use super::rows::without_positions;
use crate::batches::Batches;
use crate::changes::Change;
use crate::engine::{Engine, needs_gpus};
use crate::error::{Error, Result};
use crate::link::{Link, Stop};
use crate::rows::{Rows, Unknown};
use crate::tiered::copy;
use crate::transaction::Call;

/// Begins a pass on one table. Its plan fills the device tier, which its commit puts on top.
pub struct PassCall<'t, 'a> {
    table: &'t mut Table,
    keys: &'a [u64],
    counts: &'a [u32],
    room: Room,
    top: Option<Engine>,
    rowless: HashSet<u64>,
    took: Duration,
}

impl<'t, 'a> PassCall<'t, 'a> {
    /// A call for the distinct `keys`, which occur `counts` times in the pass.
    pub fn new(table: &'t mut Table, keys: &'a [u64], counts: &'a [u32]) -> Self {
        let (room, top, rowless, took) = Default::default();
        Self { table, keys, counts, room, top, rowless, took }
    }
}

impl Call for PassCall<'_, '_> {
    fn table(&self) -> &Table {
        self.table
    }

    fn validate(&mut self) -> Result {
        self.table.between_passes("begin_pass")?;
        check_size(self.keys.len())?;
        Ok(check_length("counts", self.counts.len(), self.keys.len(), 1)?)
    }

    fn plan(&mut self, link: &mut dyn Link) -> Result<(), Stop> {
        let (table, keys, started) = (&mut *self.table, self.keys, Instant::now());
        let (_span, frozen) = (span!("begin_pass", table.name()), table.config.options.frozen);
        let unknown = table.rows.home.missing(keys)?;
        if frozen {
            self.rowless = unknown.iter().map(|&at| keys[at as usize]).collect();
        } else {
            self.room = table.plan_room(keys, &unknown, Entry::Counted(Some(self.counts)), link)?;
            self.rowless = self.room.waiting.iter().copied().collect();
        }

        let (now, known) = (table.clock.next_tick(), without_positions(keys, &unknown));
        let mut top = table.placement.device.engine(&table.layout, table.ranks)?;
        top.expect(known.len() + self.room.admitted.len())?;
        copy(&table.layout, &known, &table.rows.home, |rows| top.write(rows, now))?;
        // First values depend on the key alone, so new rows need no copy.
        top.touch(&self.room.admitted, Unknown::Create, now)?;
        if table.layout.usage && !frozen {
            top.touch(&known, Unknown::Skip, now)?;
        }
        (self.top, self.took) = (Some(top), started.elapsed());
        Ok(())
    }

    fn commit(&mut self) -> Result {
        let (table, started) = (&mut *self.table, Instant::now());
        table.clock = table.clock.next_tick();
        if !table.config.options.frozen {
            table.before(Change::Used, self.keys);
        }
        table.make_room(&self.room)?;
        (table.rows.top, table.rowless) = (self.top.take(), std::mem::take(&mut self.rowless));
        table.count_moved(table.pass_rows() - self.room.admitted.len());
        table.counters.pass_time += self.took + started.elapsed();
        Ok(())
    }
}

#[doc(hidden)]
impl Table {
    /// Whether a pass has begun and not ended.
    pub fn in_pass(&self) -> bool {
        self.rows.top.is_some()
    }

    /// Refuses `call` during a pass.
    pub fn between_passes(&self, call: &'static str) -> Result {
        if self.in_pass() { Err(Error::PassOpen { call }) } else { Ok(()) }
    }

    /// Writes the rows of the pass home. The pass goes on.
    pub fn write_pass_back(&mut self) -> Result {
        let (_span, started) = (span!("end_pass", self.name()), Instant::now());
        if !self.in_pass() {
            return Err(Error::NoPass { call: "end_pass" });
        }
        self.rows.write_back(&self.layout, self.clock)?;
        self.counters.pass_time += started.elapsed();
        Ok(())
    }

    /// Frees the device tier, straight after [`Self::write_pass_back`].
    ///
    /// # Errors
    /// If the last push overflowed and has not said so. The pass has then ended too.
    pub fn end_pass(&mut self) -> Result {
        let reported = self.report_overflow(true);
        self.count_moved(self.pass_rows());
        (self.rows.top, self.rowless) = (None, HashSet::default());
        reported
    }
}

impl Table {
    pub(super) fn pass_rows(&self) -> usize {
        self.rows.top.as_ref().map_or(0, |top| top.count())
    }

    fn count_moved(&mut self, rows: usize) {
        self.counters.pass_bytes += (rows * self.layout.row_bytes()) as u64;
    }

    /// Whether pulls and pushes may name only the keys of a pass.
    pub(super) fn is_confined(&self) -> bool {
        self.in_pass() || self.placement.passes_only
    }

    /// Checks that a confined table is in a pass that has the `unknown` ones of `keys`.
    pub(super) fn check_confined(
        &self,
        call: &'static str,
        keys: &[u64],
        unknown: &[u32],
    ) -> Result {
        if !self.in_pass() {
            return if self.is_confined() { Err(Error::NoPass { call }) } else { Ok(()) };
        }
        let outside =
            unknown.iter().map(|&at| keys[at as usize]).find(|k| !self.rowless.contains(k));
        outside.map_or(Ok(()), |key| Err(Error::OutsidePass { key }))
    }

    /// Checks that batches in device buffers find the rows on GPUs.
    pub(super) fn check_place<H>(&self, call: &'static str, batches: &Batches<H>) -> Result {
        if matches!(batches, Batches::Host(_)) || self.rows.engine().on_gpus().is_some() {
            return Ok(());
        }
        self.check_confined(call, &[], &[]).and(Err(needs_gpus()))
    }
}
