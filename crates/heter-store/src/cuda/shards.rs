//! The shards of one table on their GPUs, and the phases of a call on all of them.

use std::sync::Arc;

use heter_device::Stream;
use heter_table::Bags;
use heter_table::internal::cuda::args::{Ptr, Rows};
use heter_table::internal::cuda::{BagBuffers, Gpu, Place, Queue, Scratch, check_size};
use heter_table::internal::{Overflow, Peak};

use super::exchange::{Inbox, Route};
use super::shard::{GpuBatch, GpuShard, Kind};
use crate::RowLayout;
use crate::batches::{DeviceBatch, Update};
use crate::clock::Clock;
use crate::engine::Effect;
use crate::error::{Error, Result};
use crate::rows::Memory;

/// A part of a call. Running each for all tables before the next lets them share launches and waits.
pub(crate) type Phase = fn(&mut GpuShards) -> Result;

/// The buffers of one batch of a call, on the device where it enters.
pub(super) struct Caller {
    /// The shard on whose device it lies.
    pub(super) at: usize,
    pub(super) batch: GpuBatch,
    /// Its way to the owners, once it has needed one.
    pub(super) route: Option<Route>,
    bags: BagBuffers,
    /// Copies of host slices.
    keys: Scratch<u64>,
    values: Scratch<f32>,
    slots: Scratch<u32>,
}

impl Caller {
    fn new(at: usize, queue: &Queue) -> Result<Self> {
        Ok(Self {
            at,
            batch: GpuBatch::EMPTY,
            route: None,
            bags: BagBuffers::new(queue)?,
            keys: Scratch::new(queue)?,
            values: Scratch::new(queue)?,
            slots: Scratch::new(queue)?,
        })
    }

    fn bytes(&self) -> usize {
        let copies = self.keys.bytes() + self.values.bytes() + self.slots.bytes();
        copies + self.bags.bytes() + self.route.as_ref().map_or(0, Route::bytes)
    }
}

pub(crate) struct GpuShards {
    /// Dropping them waits for their work, so they come before the other buffers.
    pub(super) shards: Vec<GpuShard>,
    pub(super) inboxes: Vec<Inbox>,
    /// The first `open` hold the batches of the current call, in its order.
    pub(super) callers: Vec<Caller>,
    pub(super) open: usize,
    pub(super) kind: Kind,
    pub(super) width: usize,
    /// The shards split the range of one of this many ranks.
    pub(crate) ranks: usize,
    peak: Peak,
}

impl GpuShards {
    /// The phases that bring the keys to their owners and find their rows. None changes a row.
    pub(crate) const PLAN: [Phase; 4] = [Self::route, Self::count, Self::send, Self::plan];
    /// The phases that then bring the rows to the callers.
    pub(crate) const DELIVER: [Phase; 3] = [Self::gather, Self::reply, Self::expand];

    pub(super) fn new(
        gpus: &[Arc<Gpu>],
        layout: &RowLayout,
        state: Place,
        ranks: usize,
    ) -> Result<Self> {
        let shards = gpus.iter().map(|gpu| GpuShard::new(gpu, layout, state));
        let shards = shards.collect::<Result<Vec<_>>>()?;
        let inboxes = shards.iter().map(|shard| Inbox::new(&shard.queue)).collect::<Result<_>>()?;
        let (callers, width) = (Vec::new(), layout.width());
        Ok(Self {
            shards,
            inboxes,
            callers,
            open: 0,
            kind: Kind::Lookup,
            width,
            ranks,
            peak: Peak::default(),
        })
    }

    /// Begins a call with its checked batches. Only those of a push have gradients.
    pub(super) fn begin(
        &mut self,
        kind: Kind,
        on_host: &[Update],
        on_device: &[DeviceBatch],
    ) -> Result {
        let lens = on_host.iter().map(|one| one.batch.keys.len());
        if self.peak.has_passed(lens.chain(on_device.iter().map(|one| one.keys.len())).sum()) {
            self.free_buffers()?;
        }
        (self.kind, self.open) = (kind, 0);
        on_host.iter().try_for_each(|&update| self.add_from_host(update))?;
        on_device.iter().try_for_each(|batch| self.add_from_device(batch))
    }

    /// Gives back the buffers that grew for a batch far larger than the latest.
    fn free_buffers(&mut self) -> Result {
        self.shards.iter_mut().try_for_each(|shard| shard.queue.wait())?;
        self.callers.clear();
        for (shard, inbox) in self.shards.iter_mut().zip(&mut self.inboxes) {
            *inbox = Inbox::new(&shard.queue)?;
            shard.free_buffers();
        }
        Ok(())
    }

    fn add_from_host(&mut self, update: Update) -> Result {
        let (Update { batch, grads, slots, .. }, width) = (update, self.width);
        let (caller, queue) = self.open_caller(0, batch.keys.len(), batch.bags)?;
        caller.values.fit(queue, batch.rows() * width)?;
        caller.batch.values = Rows::packed(caller.values.upload(queue, grads)?, width);
        caller.batch.keys = caller.keys.upload(queue, batch.keys)?;
        if let Some(slots) = slots.filter(|slots| !slots.is_empty()) {
            caller.batch.slots = caller.slots.upload(queue, bytemuck::cast_slice(slots))?;
        }
        Ok(())
    }

    /// Waits for the rows of the call's batch of this `number`, which came from the host.
    pub(crate) fn download(&mut self, number: usize, out: &mut [f32]) -> Result {
        let caller = &self.callers[number];
        Ok(caller.values.download(&mut self.shards[caller.at].queue, out)?)
    }

    fn add_from_device(&mut self, batch: &DeviceBatch) -> Result {
        let (at, width) = (self.position(batch.stream)?, self.width);
        let (caller, _) = self.open_caller(at, batch.keys.len(), batch.bags)?;
        caller.batch.keys = Ptr::new(batch.keys.address());
        caller.batch.values = Rows::packed(Ptr::<f32>::new(batch.values.address()), width);
        if let Some(slots) = batch.slots.filter(|slots| !slots.is_empty()) {
            caller.batch.slots = Ptr::new(slots.address());
        }
        Ok(())
    }

    /// Holds the tables' later work on the device of `caller` until its work so far is done.
    pub(super) fn wait_for_caller(&mut self, caller: &Stream) -> Result {
        let at = self.position(caller)?;
        Ok(self.shards[at].queue.stream()?.wait(&caller.mark()?)?)
    }

    /// Holds the later work of `caller` until the tables' work so far on its device is done.
    pub(super) fn hold_caller(&mut self, caller: &Stream) -> Result {
        let at = self.position(caller)?;
        Ok(caller.wait(&self.shards[at].queue.stream()?.mark()?)?)
    }

    /// Launches all that is recorded.
    pub(crate) fn flush(&mut self) -> Result {
        Ok(self.shards.iter_mut().try_for_each(|shard| shard.queue.flush())?)
    }

    /// Waits to learn whether any key of the planned call has no row.
    pub(crate) fn any_missing(&mut self) -> Result<bool> {
        self.flush()?;
        self.shards.iter_mut().try_fold(false, |any, shard| Ok(any || shard.count_missing()? > 0))
    }

    /// Makes room for the new rows of the planned call, after counting them if the caller `waits`.
    pub(crate) fn reserve_step(&mut self, waits: bool) -> Result {
        if !waits {
            return self.shards.iter_mut().try_for_each(GpuShard::reserve_uncounted);
        }
        self.flush()?;
        self.shards.iter_mut().try_for_each(GpuShard::reserve_counted)
    }

    /// Records creating the reserved rows, and returns the number of those that were counted.
    pub(crate) fn create_step(&mut self, now: Clock) -> Result<usize> {
        self.shards.iter_mut().map(|shard| shard.create(now)).sum()
    }

    /// Waits for the number of rows that were ever created uncounted.
    pub(crate) fn created_uncounted(&mut self) -> Result<u64> {
        self.shards.iter_mut().map(GpuShard::created_uncounted).sum()
    }

    /// Records finding the rows of a planned pull as they are now, and noting when they were `used`.
    pub(crate) fn touch(&mut self, used: Option<Clock>) {
        self.shards.iter_mut().for_each(|shard| shard.touch(used));
    }

    /// Waits for the sums of a planned push, and checks them.
    pub(crate) fn check(&mut self) -> Result {
        self.flush()?;
        let refused = self.shards.iter_mut().map(GpuShard::refused).collect::<Result<Vec<_>>>()?;
        if let Some((key, value)) = refused.into_iter().flatten().min_by_key(|&(key, _)| key) {
            return Err(heter_table::Error::Gradient { key, value }.into());
        }
        self.shards.iter_mut().try_for_each(GpuShard::accept)
    }

    /// Records the update of the push that was checked last.
    pub(crate) fn update(&mut self, effect: Effect, now: Clock) {
        self.shards.iter_mut().for_each(|shard| shard.update(effect, now));
    }

    /// The updates that were left out: all if the caller `waits`, and else those before the last check.
    pub(crate) fn take_overflow(&mut self, waits: bool) -> Result<Option<Overflow>> {
        let mut all = None;
        for GpuShard { queue, overflows, .. } in &mut self.shards {
            if waits {
                overflows.fetch(queue)?;
            }
            all = overflows.found.take().map(|own| own.and(all)).or(all);
        }
        Ok(all)
    }

    pub(super) fn memory(&self) -> Memory {
        let mut memory: Memory = self.shards.iter().map(GpuShard::memory).sum();
        memory.device_bytes += self.callers.iter().map(Caller::bytes).sum::<usize>();
        memory.device_bytes += self.inboxes.iter().map(Inbox::bytes).sum::<usize>();
        memory
    }

    /// Whether the call's one batch lies with its only owner, and so needs no exchange.
    pub(super) fn is_direct(&self) -> bool {
        self.shards.len() == 1 && self.open == 1
    }

    fn plan(&mut self) -> Result {
        if self.is_direct() {
            return self.shards[0].plan(self.kind, self.callers[0].batch);
        }
        let mut owners = self.shards.iter_mut().zip(&self.inboxes);
        owners.try_for_each(|(shard, inbox)| shard.plan(self.kind, inbox.batch))
    }

    fn gather(&mut self) -> Result {
        self.shards.iter_mut().for_each(GpuShard::gather);
        Ok(())
    }

    /// The shard on the device of `stream`.
    fn position(&self, stream: &Stream) -> Result<usize> {
        let device = stream.device();
        let mut ordinals = self.shards.iter().map(|shard| shard.queue.device().ordinal());
        let elsewhere =
            || Error::option("stream", format!("no shard lies on its device, {device}"));
        ordinals.position(|ordinal| ordinal == device.ordinal()).ok_or_else(elsewhere)
    }

    /// Gives the call's next batch its buffers on the device of shard `at`, and copies its bags there.
    fn open_caller(
        &mut self,
        at: usize,
        len: usize,
        bags: Option<Bags>,
    ) -> Result<(&mut Caller, &mut Queue)> {
        check_size(len)?;
        let queue = &mut self.shards[at].queue;
        let spare = (self.open..self.callers.len()).find(|&caller| self.callers[caller].at == at);
        if spare.is_none() {
            self.callers.push(Caller::new(at, queue)?);
        }
        let spare = spare.unwrap_or(self.callers.len() - 1);
        self.callers.swap(self.open, spare);
        let caller = &mut self.callers[self.open];
        let bags = bags.map(|bags| caller.bags.upload(queue, bags)).transpose()?;
        caller.batch = GpuBatch { len, bags, ..GpuBatch::EMPTY };
        self.open += 1;
        Ok((caller, queue))
    }
}
