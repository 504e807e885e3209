//! Pulls and lookups.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use heter_table::Bags;
use heter_table::internal::{KeyBatch, Packed, filled};

use super::Table;
use super::room::{Entry, Room};
use crate::batches::{Batches, DeviceBatch, Read, Reads};
use crate::changes::Change;
use crate::cuda::{GpuCall, GpuCalls, Kind};
use crate::error::Result;
use crate::link::{Link, Stop};
use crate::transaction::{Call, Failure, run_alone};

/// What a lookup gives for a key that has no row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Absent {
    /// Zeros.
    #[default]
    Zeros,
    /// What a pull would give: the row's first value, or zeros where a pull creates no rows.
    AsPulled,
    /// NaN, which no row holds.
    Nan,
}

impl Table {
    /// Writes one row for each key, or for each of `bags`, creating the rows of unknown keys.
    ///
    /// # Errors
    /// If `out` or the bags do not fit the keys, or the new rows do not fit the table.
    pub fn pull(&mut self, keys: &[u64], bags: Option<Bags>, out: &mut [f32]) -> Result {
        let reads = vec![(KeyBatch { keys, bags }, out)];
        run_alone(PullCall::new(self, Batches::Host(reads))).map(drop)
    }

    /// As [`Self::pull`], but changes nothing: an unknown key reads as zeros.
    ///
    /// # Errors
    /// If `out` or the bags do not fit the keys.
    pub fn lookup(&self, keys: &[u64], bags: Option<Bags>, out: &mut [f32]) -> Result {
        let _span = span!("lookup", self.name());
        let batch = KeyBatch { keys, bags };
        batch.check("out", out.len(), self.width())?;
        self.rows.lookup(batch, self.width(), out)
    }

    /// As [`Self::lookup`], with a choice of what an unknown key reads as.
    ///
    /// # Errors
    /// If `out` or the bags do not fit the keys.
    pub fn lookup_or(
        &self,
        absent: Absent,
        keys: &[u64],
        bags: Option<Bags>,
        out: &mut [f32],
    ) -> Result {
        self.lookup(keys, bags, out)?;
        if self.reads_zeros(absent) {
            return Ok(());
        }
        let (width, unknown) = (self.width(), self.rows.missing(keys)?);
        if unknown.is_empty() {
            return Ok(());
        }
        let mut values = filled(0.0, keys.len() * width)?;
        self.rows.lookup(KeyBatch::plain(keys), width, &mut values)?;
        for at in unknown.into_iter().map(|at| at as usize) {
            let row = &mut values[at * width..][..width];
            match absent {
                Absent::Nan => row.fill(f32::NAN),
                // A CTR row starts without its vector.
                _ if self.layout.ctr.is_some() => {}
                _ => {
                    self.layout.initializer.fill(keys[at], row);
                    row.iter_mut().for_each(|value| *value = self.layout.precision.nearest(*value));
                }
            }
        }
        Packed { values: &values, width }.gather_all(bags, out);
        Ok(())
    }

    /// Whether a lookup gives zeros for an `absent` key.
    fn reads_zeros(&self, absent: Absent) -> bool {
        absent == Absent::Zeros || absent == Absent::AsPulled && !self.pull_creates()
    }

    /// Whether a pull creates the rows of unknown keys.
    fn pull_creates(&self) -> bool {
        let options = &self.config.options;
        !options.frozen && options.admit_after.is_none() && !self.is_confined()
    }
}

/// One table's pulls, as one batch: none evicts the rows of another.
pub struct PullCall<'t, 'a> {
    table: &'t mut Table,
    reads: Reads<'a>,
    /// The keys, as far as they are on the host, and the positions of those that have no row.
    keys: Cow<'a, [u64]>,
    unknown: Vec<u32>,
    /// What the limit has decided, if the pull creates rows under one.
    room: Option<Room>,
    took: Duration,
    span: tracing::Span,
}

impl<'t, 'a> PullCall<'t, 'a> {
    /// A call that has not begun.
    pub fn new(table: &'t mut Table, reads: Batches<'a, Vec<Read<'a>>>) -> Self {
        let (keys, unknown, room, took) = Default::default();
        let span = tracing::debug_span!("pull", table = table.name());
        Self { table, reads, keys, unknown, room, took, span }
    }
}

impl Call for PullCall<'_, '_> {
    fn table(&self) -> &Table {
        self.table
    }

    fn validate(&mut self) -> Result {
        self.keys = self.reads.check(self.table.width())?;
        self.table.check_place("pull", &self.reads)
    }

    fn ready(&mut self) -> Result {
        let started = Instant::now();
        self.table.ready(&mut self.keys, self.reads.on_device())?;
        self.took = started.elapsed();
        Ok(())
    }

    fn on_gpus(&self) -> Option<GpuCall<'_>> {
        let engine = self.table.rows.engine().on_gpus()?;
        Some(GpuCall::reading(engine, Kind::Pull, &self.reads))
    }

    fn check(&mut self) -> Result {
        let (_span, started) = (self.span.enter(), Instant::now());
        let takes_all = self.table.pull_creates() && self.table.bound.is_none();
        let (logs, engine) = (self.table.knows_changes(), self.table.rows.engine_mut());
        engine.find(&self.keys)?;
        if takes_all {
            engine.reserve_step(matches!(self.reads, Batches::Host(_)))?;
        }
        if !takes_all || logs {
            self.unknown = engine.unknown(&mut self.keys, self.reads.on_device())?;
            self.table.check_confined("pull", &self.keys, &self.unknown)?;
        }
        self.took += started.elapsed();
        Ok(())
    }

    fn plan(&mut self, link: &mut dyn Link) -> Result<(), Stop> {
        if self.table.pull_creates() && self.table.bound.is_some() {
            let room = self.table.plan_room(&self.keys, &self.unknown, Entry::Free, link)?;
            self.took += room.took;
            self.room = Some(room);
        }
        Ok(())
    }

    fn commit(&mut self) -> Result {
        let (table, started) = (&mut *self.table, Instant::now());
        let (_span, now) = (self.span.enter(), table.clock.next_tick());
        table.clock = now;
        if !table.config.options.frozen {
            table.before_step(Change::Used, &self.keys, &self.unknown, table.pull_creates());
        }
        let misses = match &self.room {
            Some(room) => table.make_room(room).map(|()| room.admitted.len())?,
            None if table.pull_creates() => table.create_step()?,
            None => self.unknown.len(),
        };
        let used = (!table.config.options.frozen).then_some(now);
        table.rows.engine_mut().gather(&mut self.reads, used)?;
        let (keys, bytes) = self.reads.sizes();
        table.counters.pulled_keys += keys;
        table.counters.hits += keys - misses as u64;
        table.counters.pulled_bytes += bytes;
        table.counters.pull_time += self.took + started.elapsed();
        Ok(())
    }

    fn finish(&mut self) -> Result {
        let (Some(gpus), Batches::Host(reads)) =
            (self.table.rows.engine().on_gpus(), &mut self.reads)
        else {
            return Ok(());
        };
        let (mut shards, started) = (gpus.shards(), Instant::now());
        reads.iter_mut().enumerate().try_for_each(|(at, (_, out))| shards.download(at, out))?;
        self.table.counters.pull_time += started.elapsed();
        Ok(())
    }
}

/// Looks up the batches of each table, which lie in device buffers. The tables share each launch.
///
/// # Errors
/// With the position of the table that failed.
pub fn lookup_on_gpus(absent: Absent, lookups: &[(&Table, &[DeviceBatch])]) -> Result<(), Failure> {
    let mut calls = Vec::new();
    for (at, &(table, batches)) in lookups.iter().enumerate() {
        let reads: Reads = Batches::Device(batches);
        // Between passes the rows lie in host memory, and may still be looked up.
        let is_resting = table.placement.passes_only && !table.in_pass();
        let checked = reads.check(table.width()).map(drop);
        let placed = || if is_resting { Ok(()) } else { table.check_place("lookup", &reads) };
        checked.and_then(|()| placed()).map_err(|error| (at, error))?;
        let engine = table.rows.engine().on_gpus();
        calls.push(engine.map(|engine| GpuCall::on_device(engine, Kind::Lookup, batches)));
    }
    let has_more = |at: usize| {
        let table = lookups[at].0;
        table.in_pass() || table.is_tiered() || !table.reads_zeros(absent)
    };
    let answered = GpuCalls::from_iter(calls).look_up(has_more)?;
    // Rows outside a pass or a cache lie on the host, and take the way of host slices. So do those
    // that are made up.
    for (at, (table, batches)) in
        lookups.iter().enumerate().filter(|(at, _)| !answered.contains(at))
    {
        let look_up = |&DeviceBatch { stream, keys, bags, values, .. }: &DeviceBatch| {
            let mut rows = filled(0.0, values.len())?;
            let bags = bags.map(|bags| bags.to_host(stream)).transpose()?;
            table.lookup_or(
                absent,
                &stream.to_vec(keys)?,
                bags.as_ref().map(|own| own.bags()),
                &mut rows,
            )?;
            Ok(stream.upload(values, &rows)?)
        };
        batches.iter().try_for_each(look_up).map_err(|error| (at, error))?;
    }
    Ok(())
}
