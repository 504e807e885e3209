//! Pushes.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use heter_table::Bags;
use heter_table::internal::{KeyBatch, Overflow};

use super::Table;
use super::room::{Entry, Room};
use crate::batches::{Batches, DeviceBatch, Gradients, Update};
use crate::changes::Change;
use crate::cuda::GpuCall;
use crate::engine::Effect;
use crate::error::{Error, Result};
use crate::link::{Decision, Link, Stop};
use crate::transaction::{Call, run_alone};

/// What became of a push that was no error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pushed {
    /// Every table that is not frozen took one step.
    Applied,
    /// A summed gradient was NaN, infinite or huge, so nothing changed.
    Skipped,
}

#[doc(hidden)]
impl From<Decision> for Pushed {
    fn from(decision: Decision) -> Self {
        if decision == Decision::Commit { Self::Applied } else { Self::Skipped }
    }
}

impl Table {
    /// Updates each distinct key once, on the sum of its gradients, creating unknown keys first.
    /// `grads` has the shape of the pull's `out`.
    ///
    /// # Errors
    /// If `grads` or the bags do not fit the keys, a sum is not finite or above 1e15, or the new
    /// rows do not fit the table. After an [overflow](Error::is_overflow) the other rows are updated.
    pub fn push(&mut self, keys: &[u64], bags: Option<Bags>, grads: &[f32]) -> Result<Pushed> {
        let update = Update::new(KeyBatch { keys, bags }, grads);
        run_alone(PushCall::new(self, Batches::Host(update))).map(Pushed::from)
    }

    /// Whether the options say to skip a push that failed its check with `error`.
    pub(crate) fn skips(&self, error: &Error) -> bool {
        self.config.options.skip_bad_pushes && error.is_bad_gradient()
    }

    pub(super) fn take_overflow(&mut self, waits: bool) -> Result<Option<Overflow>> {
        let (found, earlier) =
            (self.rows.engine_mut().take_overflow(waits)?, self.unreported.take());
        Ok(found.map(|found| found.and(earlier)).or(earlier))
    }

    /// Counts the updates that were left out since the last call, and reports them.
    pub(super) fn report_overflow(&mut self, waits: bool) -> Result {
        let Some(overflow) = self.take_overflow(waits)? else { return Ok(()) };
        self.counters.overflows += overflow.updates;
        Err(heter_table::Error::from(overflow).into())
    }
}

/// One table's share of a push.
pub struct PushCall<'t, 'a> {
    table: &'t mut Table,
    gradients: Gradients<'a>,
    /// The keys, as far as they are on the host, and the positions of those that have no row.
    keys: Cow<'a, [u64]>,
    unknown: Vec<u32>,
    /// What admission and the limit have decided, if the table has either.
    room: Option<Room>,
    /// Whether the plan has brought the optimizer's state back.
    reloaded: bool,
    /// Whether it waits for the update, and so reports an overflow at once.
    waits: bool,
    took: Duration,
}

impl<'t, 'a> PushCall<'t, 'a> {
    /// A call that has not begun.
    pub fn new(table: &'t mut Table, gradients: Batches<'a, Update<'a>>) -> Self {
        let keys = match gradients {
            Batches::Host(update) => update.batch.keys.into(),
            Batches::Device(_) => Cow::default(),
        };
        let (unknown, room, reloaded, took) = Default::default();
        let waits = matches!(gradients, Batches::Host(_));
        Self { table, gradients, keys, unknown, room, reloaded, waits, took }
    }

    /// Whether it `waits` for the update, as by default it does for gradients on the host.
    #[must_use]
    pub fn waiting(self, waits: bool) -> Self {
        Self { waits, ..self }
    }

    fn is_frozen(&self) -> bool {
        self.table.config.options.frozen
    }

    /// Whether every unknown key gets a row, with nothing to decide.
    fn takes_all(&self) -> bool {
        !self.table.is_selective() && !self.table.is_confined()
    }
}

impl Call for PushCall<'_, '_> {
    fn table(&self) -> &Table {
        self.table
    }

    fn validate(&mut self) -> Result {
        let table = &*self.table;
        if self.gradients.check(table.width())? && table.layout.ctr.is_none() {
            return Err(Error::NotCtr { call: "a push with slots" });
        }
        if self.is_frozen() {
            return Ok(());
        }
        if table.config.options.refuse_push_if_offloaded && table.is_offloaded() {
            return Err(Error::Offloaded);
        }
        table.check_place("push", &self.gradients)
    }

    fn ready(&mut self) -> Result {
        let started = Instant::now();
        if !self.is_frozen() {
            self.table.ready(&mut self.keys, self.gradients.on_device())?;
        }
        self.took = started.elapsed();
        Ok(())
    }

    fn on_gpus(&self) -> Option<GpuCall<'_>> {
        let engine = self.table.rows.engine().on_gpus().filter(|_| !self.is_frozen())?;
        Some(GpuCall::pushing(engine, self.gradients))
    }

    fn check(&mut self) -> Result {
        if self.is_frozen() {
            return Ok(());
        }
        let (_span, started) = (span!("check", self.table.name()), Instant::now());
        let (takes_all, engine) = (self.takes_all(), self.table.rows.engine_mut());
        engine.check(self.gradients)?;
        if takes_all {
            engine.reserve_step(true)?;
        } else {
            self.unknown = engine.unknown(&mut self.keys, self.gradients.on_device())?;
            self.table.check_confined("push", &self.keys, &self.unknown)?;
        }
        self.took += started.elapsed();
        Ok(())
    }

    fn plan(&mut self, link: &mut dyn Link) -> Result<(), Stop> {
        if self.is_frozen() {
            return Ok(());
        }
        if self.table.is_selective() && !self.table.in_pass() {
            let fetched;
            let counts = match self.gradients {
                Batches::Host(update) => update.counts,
                Batches::Device([DeviceBatch { stream, counts: Some(all), .. }])
                    if !self.unknown.is_empty() =>
                {
                    fetched = stream.to_vec(*all)?;
                    Some(&fetched[..])
                }
                Batches::Device(_) => None,
            };
            let room =
                self.table.plan_room(&self.keys, &self.unknown, Entry::Counted(counts), link)?;
            self.took += room.took;
            self.room = Some(room);
        }
        if self.table.is_offloaded() {
            self.reloaded = true;
            self.table.rows.engine_mut().set_offloaded(false, None)?;
        }
        Ok(())
    }

    fn commit(&mut self) -> Result {
        if self.is_frozen() {
            return Ok(());
        }
        let (takes_all, table, started) = (self.takes_all(), &mut *self.table, Instant::now());
        let (_span, now) = (span!("update", table.name()), table.clock.next_step());
        table.clock = now;
        table.before_step(Change::Written, &self.keys, &self.unknown, false);
        let mut effect = Effect::Both;
        if let Some(room) = &self.room {
            // The gradients of keys that are admitted now were taken at zeros, not at their first
            // values. So the others are trained before those rows exist, and then all are counted.
            if table.config.options.admit_after.is_some() && !room.admitted.is_empty() {
                table.rows.engine_mut().update(self.gradients, Effect::Train, now)?;
                effect = Effect::Count;
            }
            table.make_room(room)?;
        } else if takes_all {
            table.create_step()?;
        }
        table.rows.engine_mut().update(self.gradients, effect, now)?;
        let (keys, bytes) = self.gradients.sizes();
        table.counters.pushes += 1;
        table.counters.pushed_keys += keys;
        table.counters.pushed_bytes += bytes;
        table.counters.check_time += self.took;
        table.counters.update_time += started.elapsed();
        Ok(())
    }

    fn finish(&mut self) -> Result {
        self.table.report_overflow(self.waits)
    }

    fn cancel(&mut self, decision: Decision) {
        let Table { rows, counters, offload_dir, .. } = &mut *self.table;
        counters.skipped_pushes += u64::from(decision == Decision::Skip);
        if self.reloaded {
            // If this fails too the state is whole, in memory.
            _ = rows.engine_mut().set_offloaded(true, offload_dir.as_deref());
        }
    }
}
