//! A shard on one GPU, and the phases of its pulls and pushes. A phase that only records kernels
//! shares their launches with the other tables of a call.

use std::sync::Arc;

use heter_optim::internal::DeviceStep;
use heter_table::MAX_GRADIENT;
use heter_table::internal::cuda::args::{Lone, Ptr, Rows};
use heter_table::internal::cuda::{
    Gpu, Picked, Place, Queue, Reducer, Scratch, Target, check_size,
};

use super::columns::Columns;
use super::intake::GpuBatch;
use super::overflow::OverflowLog;
use super::plan::{Missing, Plan};
use super::records::ListBuffers;
use super::usage::Use;
use crate::RowLayout;
use crate::clock::Clock;
use crate::engine::Effect;
use crate::error::Result;
use crate::rows::Memory;

/// What a call does with its batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Lookup,
    Pull,
    Push,
}

pub(super) struct GpuShard {
    pub(super) queue: Queue,
    pub(super) columns: Columns,
    /// The batch of the current call, and its keys. A push keeps them from its check to its commit.
    batch: GpuBatch,
    pub(super) step: Plan,
    /// The buffers of every other call.
    pub(super) lists: ListBuffers,
    reducer: Reducer,
    /// The gradients of the push that stand for sums.
    lone: Lone,
    /// Whether the push has gone ahead with its pull's plan, and the host has yet to hear if it fits.
    pub(super) assumes: bool,
    /// For each distinct key: a push's sum or a pull's assembled CTR row, and a push's slot.
    values: Scratch<f32>,
    slots: Scratch<u32>,
    /// Whether memory is too short to make room for every key of a pull without counting.
    tight: bool,
    pub(super) overflows: OverflowLog,
}

impl GpuShard {
    pub(super) fn new(gpu: &Arc<Gpu>, layout: &RowLayout, state: Place) -> Result<Self> {
        let mut queue = Queue::new(gpu);
        let mut columns = Columns::new(&mut queue, layout, state)?;
        Ok(Self {
            batch: GpuBatch::EMPTY,
            step: Plan::new(&mut queue)?,
            lists: ListBuffers::new(&mut queue, &mut columns)?,
            columns,
            reducer: Reducer::new(&mut queue)?,
            lone: Lone::NONE,
            assumes: false,
            values: Scratch::new(&queue)?,
            slots: Scratch::new(&queue)?,
            tight: false,
            overflows: OverflowLog::new(&mut queue)?,
            queue,
        })
    }

    /// Records finding the rows of `batch`, and summing the gradients of a push.
    pub(super) fn plan(&mut self, kind: Kind, batch: GpuBatch) -> Result {
        let Self { queue, columns, step, .. } = self;
        let (len, width) = (batch.len, batch.values.stride as usize);
        check_size(len)?;
        (self.batch, self.assumes) = (batch, false);
        match kind {
            Kind::Lookup => step.take(queue, batch.keys, len, false)?,
            Kind::Pull => step.take_pull(queue, batch.keys, len)?,
            Kind::Push => self.assumes = step.take_push(queue, batch.keys, len)?,
        }
        columns.ctr.as_mut().map_or(Ok(()), |ctr| ctr.fit(queue, len))?;
        if kind == Kind::Push || columns.ctr.is_some() {
            self.values.fit(queue, len * width)?;
        }
        if kind == Kind::Lookup {
            columns.index.find(queue, step.keys, step.rows.ptr());
            return Ok(());
        }
        step.find(queue, &columns.index);
        if kind == Kind::Push {
            let target = if columns.rewrites_sums() { Target::All } else { Target::Repeated };
            self.reduce(target)?;
        }
        Ok(())
    }

    fn reduce(&mut self, target: fn(Rows) -> Target) -> Result {
        let Self { queue, step, batch, reducer, .. } = self;
        let slots = self.slots.fit(queue, if batch.has_slots() { batch.len } else { 0 })?;
        let sums = target(Rows::packed(self.values.ptr(), batch.values.stride as usize));
        let reduced = reducer.reduce(queue, &mut step.groups, (batch.values, batch.bags), sums)?;
        reducer.report(queue, &step.groups);
        let slots = Picked::each(Rows::packed(slots, 1));
        batch.copy_slots(queue, slots, reduced.firsts, step.keys.len);
        self.lone = reduced.lone;
        Ok(())
    }

    /// Waits to hear whether a push has the keys that it assumed, and records planning it anew if not.
    pub(super) fn confirm(&mut self) -> Result {
        if std::mem::take(&mut self.assumes)
            && !self.reducer.outcome(&mut self.queue)?.has_same_keys
        {
            self.plan(Kind::Push, self.batch)?;
        }
        Ok(())
    }

    /// Waits for the number of distinct keys in the batch that have no row.
    pub(super) fn count_missing(&mut self) -> Result<usize> {
        self.step.count_missing(&mut self.queue, &self.columns.index)
    }

    /// Waits for the number of new keys in the batch, and makes room for them.
    pub(super) fn reserve_counted(&mut self) -> Result {
        let missing = self.count_missing()?;
        self.columns.reserve(&mut self.queue, missing)
    }

    /// Makes room as if every key were new, which needs no wait, if memory allows.
    pub(super) fn reserve_uncounted(&mut self) -> Result {
        self.tight = self.tight || self.columns.reserve(&mut self.queue, self.batch.len).is_err();
        if self.tight { self.reserve_counted() } else { Ok(()) }
    }

    /// Records creating the new rows of the batch, and returns their number if they were counted.
    pub(super) fn create(&mut self, now: Clock) -> Result<usize> {
        let counted = match self.step.missing {
            Missing::Counted(missing) => missing.len.at_most(),
            _ => 0,
        };
        self.columns.create(&mut self.queue, &mut self.step, now).map(|_| counted)
    }

    /// Waits for the number of rows that were ever created uncounted.
    pub(super) fn created_uncounted(&mut self) -> Result<u64> {
        self.columns.index.numbers.settle(&mut self.queue)?;
        Ok(self.columns.index.numbers.taken_late())
    }

    /// Records finding the batch's rows as they are now, and noting when they were `used`.
    pub(super) fn touch(&mut self, used: Option<Clock>) {
        self.step.find(&mut self.queue, &self.columns.index);
        if let Some(now) = used {
            self.columns.note(&mut self.queue, &self.step, Use::Touched, now);
        }
    }

    /// Records writing the rows of the batch.
    pub(super) fn gather(&mut self) {
        let Self { queue, columns, step, batch, .. } = self;
        let from = match &mut columns.ctr {
            Some(ctr) => {
                let rows = Rows::packed(self.values.ptr(), batch.values.stride as usize);
                ctr.assemble(queue, &columns.weights, (step.rows.ptr(), step.keys.len), rows);
                Picked { rows, pick: step.spread(Ptr::NULL) }
            }
            None => {
                Picked { rows: columns.weights.column.rows(), pick: step.spread(step.rows.ptr()) }
            }
        };
        batch.write(queue, from);
    }

    /// Waits for the sums of a push. Gives the lowest key whose sum is refused, with the value.
    pub(super) fn refused(&mut self) -> Result<Option<(u64, f32)>> {
        let outcome = self.reducer.outcome(&mut self.queue)?;
        if !outcome.is_refused {
            return Ok(None);
        }
        self.reduce(Target::All)?;
        let (width, distinct) = (self.batch.values.stride as usize, outcome.distinct);
        let keys = self.step.groups.distinct_buffer().to_vec(&mut self.queue, distinct)?;
        let sums = self.values.to_vec(&mut self.queue, distinct * width)?;
        let bad = keys.into_iter().zip(sums.chunks_exact(width)).filter_map(|(key, sum)| {
            sum.iter().find(|x| x.is_nan() || x.abs() > MAX_GRADIENT).map(|&value| (key, value))
        });
        Ok(bad.min_by_key(|&(key, _)| key))
    }

    /// Goes on with a push whose sums have passed, and makes room for the vectors that it may add.
    pub(super) fn accept(&mut self) -> Result {
        self.overflows.fetch(&mut self.queue)?;
        let outcome = self.reducer.outcome(&mut self.queue)?;
        let distinct = outcome.distinct;
        self.step.repeats = outcome.has_same_keys;
        self.step.keys.len.bound = distinct as u32;
        let ctr = self.columns.ctr.as_mut();
        ctr.map_or(Ok(()), |ctr| ctr.reserve_vectors(&mut self.queue, distinct))
    }

    /// Records the update of the push that was checked last.
    pub(super) fn update(&mut self, effect: Effect, now: Clock) {
        let Self { queue, columns, step, batch, .. } = self;
        step.find(queue, &columns.index);
        let slots = if batch.has_slots() { self.slots.ptr() } else { Ptr::NULL };
        let sums = Rows::packed(self.values.ptr(), batch.values.stride as usize);
        let undone = self.overflows.of(step.keys.keys);
        let (rows, lone, len) = (step.rows.ptr(), self.lone, step.keys.len);
        let update = DeviceStep { rows, sums, lone, len, undone };
        columns.update(queue, (effect, slots, now), update);
        if effect.counts() {
            columns.note(queue, step, Use::Pushed, now);
        }
    }

    /// Starts the buffers of a step anew, if the idle GPU has room for empty ones.
    pub(super) fn free_buffers(&mut self) {
        let queue = &mut self.queue;
        let new = (Plan::new(queue), Reducer::new(queue), Scratch::new(queue), Scratch::new(queue));
        if let (Ok(step), Ok(reducer), Ok(values), Ok(slots)) = new {
            (self.step, self.reducer, self.values, self.slots) = (step, reducer, values, slots);
        }
    }

    pub(super) fn memory(&self) -> Memory {
        let mut memory = self.columns.memory();
        memory.device_bytes += self.step.bytes() + self.lists.bytes() + self.reducer.bytes();
        memory.device_bytes += self.values.bytes() + self.slots.bytes() + self.overflows.bytes();
        memory
    }
}
