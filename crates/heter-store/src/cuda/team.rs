//! The shards of one table on their GPUs, and the phases of a call on all of them.

use std::sync::Arc;

use heter_device::Stream;
use heter_table::Bags;
use heter_table::internal::cuda::args::{Ptr, Rows};
use heter_table::internal::cuda::{BagBuffers, Gpu, Place, Queue, Scratch, check_size};

use super::exchange::{Inbox, Route};
use super::input::DeviceBatch;
use super::shard::{Batch, Kind, Shard};
use crate::Layout;
use crate::error::{Error, Result};
use crate::store::{Clock, Memory, Unknown, Update};

/// A part of a call. Running each for all tables before the next lets them share launches and waits.
pub(crate) type Phase = fn(&mut Team) -> Result;

/// Where one batch of a call enters the GPUs.
pub(super) struct Port {
    /// The shard on whose device it lies.
    pub(super) at: usize,
    pub(super) batch: Batch,
    /// Its way to the owners, once it has needed one.
    pub(super) route: Option<Route>,
    bags: BagBuffers,
    /// Copies of host slices.
    keys: Scratch<u64>,
    values: Scratch<f32>,
    slots: Scratch<u32>,
}

impl Port {
    fn new(at: usize, queue: &Queue) -> Result<Self> {
        Ok(Self {
            at,
            batch: Batch::EMPTY,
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

pub(crate) struct Team {
    /// Dropping them waits for their work, so they come before the other buffers.
    pub(super) shards: Vec<Shard>,
    pub(super) inboxes: Vec<Inbox>,
    /// The first `open` hold the batches of the current call, in its order.
    pub(super) ports: Vec<Port>,
    pub(super) open: usize,
    pub(super) kind: Kind,
    pub(super) width: usize,
    /// The shards split the range of one of this many ranks.
    pub(super) ranks: usize,
}

impl Team {
    /// The phases that bring the keys to their owners and find their rows. None changes a row.
    pub(crate) const PLAN: [Phase; 4] = [Self::route, Self::count, Self::send, Self::plan];
    /// The phases that then bring the rows to the callers.
    pub(crate) const DELIVER: [Phase; 3] = [Self::gather, Self::reply, Self::expand];

    pub(super) fn new(gpus: &[Arc<Gpu>], layout: &Layout, state: Place) -> Result<Self> {
        let shards = gpus.iter().map(|gpu| Shard::new(gpu, layout, state));
        let shards = shards.collect::<Result<Vec<_>>>()?;
        let inboxes = shards.iter().map(|shard| Inbox::new(&shard.queue)).collect::<Result<_>>()?;
        let (ports, width) = (Vec::new(), layout.width());
        Ok(Self { shards, inboxes, ports, open: 0, kind: Kind::Lookup, width, ranks: 1 })
    }

    /// Floats that a pull gives and a push takes for each key.
    pub(crate) fn width(&self) -> usize {
        self.width
    }

    /// Begins a call, which has no batch yet.
    pub(crate) fn begin(&mut self, kind: Kind) {
        (self.kind, self.open) = (kind, 0);
    }

    /// Adds a checked batch from the host to the call. Only a push has gradients.
    pub(crate) fn add_from_host(&mut self, update: Update) -> Result {
        let (Update { batch, grads, slots, .. }, width) = (update, self.width);
        let (port, queue) = self.open_port(0, batch.keys.len(), batch.bags)?;
        port.values.fit(queue, batch.rows() * width)?;
        port.batch.values = Rows::packed(port.values.upload(queue, grads)?, width);
        port.batch.keys = port.keys.upload(queue, batch.keys)?;
        if let Some(slots) = slots.filter(|slots| !slots.is_empty()) {
            port.batch.slots = port.slots.upload(queue, bytemuck::cast_slice(slots))?;
        }
        Ok(())
    }

    /// Waits for the rows of the call's batch of this `number`, which came from the host.
    pub(crate) fn download(&mut self, number: usize, out: &mut [f32]) -> Result {
        let port = &self.ports[number];
        Ok(port.values.download(&mut self.shards[port.at].queue, out)?)
    }

    /// Adds a checked batch in device buffers to the call.
    pub(crate) fn add_from_device(&mut self, batch: &DeviceBatch) -> Result {
        let (at, width) = (self.position(batch.stream)?, self.width);
        let (port, _) = self.open_port(at, batch.keys.len(), batch.bags)?;
        port.batch.keys = Ptr::new(batch.keys.address());
        port.batch.values = Rows::packed(Ptr::<f32>::new(batch.values.address()), width);
        if let Some(slots) = batch.slots.filter(|slots| !slots.is_empty()) {
            port.batch.slots = Ptr::new(slots.address());
        }
        Ok(())
    }

    /// Holds the tables' later work on the device of `caller` until its work so far is done.
    pub(crate) fn follow(&mut self, caller: &Stream) -> Result {
        let at = self.position(caller)?;
        Ok(self.shards[at].queue.stream()?.wait(&caller.mark()?)?)
    }

    /// Holds the later work of `caller` until the tables' work so far on its device is done.
    pub(crate) fn lead(&mut self, caller: &Stream) -> Result {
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

    /// Records creating the new rows of a planned pull. No shard does unless all have room. If the
    /// rows go `uncounted` the host does not wait, and [`Self::created_uncounted`] has their number.
    pub(crate) fn create(&mut self, now: Clock, uncounted: bool) -> Result {
        if uncounted {
            self.shards.iter_mut().try_for_each(Shard::reserve_uncounted)?;
        } else {
            self.flush()?;
            self.shards.iter_mut().try_for_each(Shard::reserve_counted)?;
        }
        self.shards.iter_mut().try_for_each(|shard| shard.create(now, uncounted))
    }

    /// Waits for the number of rows that were ever created uncounted.
    pub(crate) fn created_uncounted(&mut self) -> Result<u64> {
        self.shards.iter_mut().map(Shard::created_uncounted).sum()
    }

    /// Records setting the tick of the rows of a planned pull.
    pub(crate) fn touch(&mut self, now: Clock) {
        self.shards.iter_mut().for_each(|shard| shard.touch(now));
    }

    /// Waits for the sums of a planned push, checks them, and reserves all that its commit needs.
    pub(crate) fn check(&mut self) -> Result {
        self.flush()?;
        let refused = self.shards.iter_mut().map(Shard::refused).collect::<Result<Vec<_>>>()?;
        if let Some((key, value)) = refused.into_iter().flatten().min_by_key(|&(key, _)| key) {
            return Err(heter_table::Error::Gradient { key, value }.into());
        }
        self.shards.iter_mut().try_for_each(Shard::reserve_for_push)
    }

    /// Records the update of the push that was checked last.
    pub(crate) fn commit(&mut self, unknown: Unknown, now: Clock) -> Result {
        self.shards.iter_mut().try_for_each(|shard| shard.commit(unknown, now))
    }

    pub(super) fn run(&mut self, phases: &[Phase]) -> Result {
        phases.iter().try_for_each(|phase| phase(self))
    }

    pub(super) fn memory(&self) -> Memory {
        let mut memory: Memory = self.shards.iter().map(Shard::memory).sum();
        memory.device_bytes += self.ports.iter().map(Port::bytes).sum::<usize>();
        memory.device_bytes += self.inboxes.iter().map(Inbox::bytes).sum::<usize>();
        memory
    }

    /// Whether the call's one batch lies with its only owner, and so needs no exchange.
    pub(super) fn is_direct(&self) -> bool {
        self.shards.len() == 1 && self.open == 1
    }

    fn plan(&mut self) -> Result {
        if self.is_direct() {
            return self.shards[0].plan(self.kind, self.ports[0].batch);
        }
        let mut owners = self.shards.iter_mut().zip(&self.inboxes);
        owners.try_for_each(|(shard, inbox)| shard.plan(self.kind, inbox.batch))
    }

    fn gather(&mut self) -> Result {
        self.shards.iter_mut().for_each(Shard::gather);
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

    /// Gives the call's next batch a port on the device of shard `at`, and copies its bags there.
    fn open_port(
        &mut self,
        at: usize,
        len: usize,
        bags: Option<Bags>,
    ) -> Result<(&mut Port, &mut Queue)> {
        check_size(len)?;
        let queue = &mut self.shards[at].queue;
        let spare = (self.open..self.ports.len()).find(|&port| self.ports[port].at == at);
        if spare.is_none() {
            self.ports.push(Port::new(at, queue)?);
        }
        let spare = spare.unwrap_or(self.ports.len() - 1);
        self.ports.swap(self.open, spare);
        let port = &mut self.ports[self.open];
        let bags = bags.map(|bags| port.bags.upload(queue, bags)).transpose()?;
        port.batch = Batch { len, bags, ..Batch::EMPTY };
        self.open += 1;
        Ok((port, queue))
    }
}
