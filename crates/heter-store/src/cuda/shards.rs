//! The shards of one table on their GPUs, and the phases of a call on all of them.

use std::sync::Arc;

use heter_device::Stream;
use heter_table::internal::cuda::{Gpu, Place, Queue};
use heter_table::internal::{Overflow, Peak};

use super::intake::Intake;
use super::route::{Inbox, Route};
use super::shard::{GpuShard, Kind};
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
    pub(super) intake: Intake,
    /// Its way to the owners, once it has needed one.
    pub(super) route: Option<Route>,
}

impl Caller {
    fn bytes(&self) -> usize {
        self.intake.bytes() + self.route.as_ref().map_or(0, Route::bytes)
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
    pub(crate) const PLAN: [Phase; 5] =
        [Self::route, Self::count, Self::send, Self::plan, Self::confirm];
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
        let width = self.width;
        for &update in on_host {
            let (intake, queue) = self.open_caller(0)?;
            intake.take_host(queue, update, width)?;
        }
        for batch in on_device {
            let (intake, queue) = self.open_caller(self.position(batch.stream)?)?;
            intake.take_device(queue, batch, width)?;
        }
        Ok(())
    }

    /// Gives back the buffers that grew for a batch far larger than the latest.
    fn free_buffers(&mut self) -> Result {
        for GpuShard { queue, .. } in &mut self.shards {
            queue.join().and_then(|()| queue.wait())?;
        }
        self.callers.clear();
        for (shard, inbox) in self.shards.iter_mut().zip(&mut self.inboxes) {
            *inbox = Inbox::new(&shard.queue)?;
            shard.free_buffers();
        }
        Ok(())
    }

    /// Waits for the rows of the call's batch of this `number`, which came from the host.
    pub(crate) fn download(&mut self, number: usize, out: &mut [f32]) -> Result {
        let caller = &self.callers[number];
        caller.intake.download(&mut self.shards[caller.at].queue, out)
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
            return self.shards[0].plan(self.kind, self.callers[0].intake.batch);
        }
        let mut owners = self.shards.iter_mut().zip(&self.inboxes);
        owners.try_for_each(|(shard, inbox)| shard.plan(self.kind, inbox.batch))
    }

    /// Waits for what the plan took on trust: bags on the device, and that a push has its pull's keys.
    fn confirm(&mut self) -> Result {
        let has_bags = self.callers[..self.open].iter().any(|one| one.intake.bags.is_unconfirmed());
        if has_bags || self.shards.iter().any(|shard| shard.assumes) {
            self.flush()?;
        }
        for Caller { at, intake, .. } in &mut self.callers[..self.open] {
            intake.bags.confirm(&mut self.shards[*at].queue)?;
        }
        self.shards.iter_mut().try_for_each(GpuShard::confirm)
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

    /// Gives the call's next batch its buffers on the device of shard `at`.
    fn open_caller(&mut self, at: usize) -> Result<(&mut Intake, &mut Queue)> {
        let queue = &mut self.shards[at].queue;
        let spare = (self.open..self.callers.len()).find(|&caller| self.callers[caller].at == at);
        if spare.is_none() {
            self.callers.push(Caller { at, intake: Intake::new(queue)?, route: None });
        }
        let spare = spare.unwrap_or(self.callers.len() - 1);
        self.callers.swap(self.open, spare);
        self.open += 1;
        Ok((&mut self.callers[self.open - 1].intake, queue))
    }
}
