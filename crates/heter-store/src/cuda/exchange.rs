//! The way of batches to the GPUs that own their keys, and back. Only distinct keys travel, each
//! with one sum or for one row, and each owner takes what arrives as a batch of its own.

use bytemuck::Pod;
use heter_table::internal::cuda::args::{Pick, Ptr, Rows};
use heter_table::internal::cuda::{Groups, Partition, Picked, Queue, Reducer, Scratch, check_size};

use super::shard::{GpuBatch, Kind};
use super::shards::{Caller, GpuShards};
use crate::error::Result;

/// A batch's distinct keys by owner, and a row for each, owner after owner.
pub(super) struct Route {
    groups: Groups,
    partition: Partition,
    reducer: Reducer,
    values: Scratch<f32>,
    slots: Scratch<u32>,
    /// Where the keys of each owner start, and where those of the last end.
    starts: Vec<usize>,
}

impl Route {
    fn new(queue: &mut Queue, owners: usize) -> Result<Self> {
        Ok(Self {
            groups: Groups::new(queue)?,
            partition: Partition::new(queue, owners)?,
            reducer: Reducer::new(queue)?,
            values: Scratch::new(queue)?,
            slots: Scratch::new(queue)?,
            starts: vec![0; owners + 1],
        })
    }

    pub(super) fn bytes(&self) -> usize {
        let plans = self.groups.bytes() + self.partition.bytes() + self.reducer.bytes();
        plans + self.values.bytes() + self.slots.bytes()
    }
}

/// What one owner is sent, batch after batch.
pub(super) struct Inbox {
    pub(super) batch: GpuBatch,
    keys: Scratch<u64>,
    values: Scratch<f32>,
    slots: Scratch<u32>,
}

impl Inbox {
    pub(super) fn new(queue: &Queue) -> Result<Self> {
        let (keys, values) = (Scratch::new(queue)?, Scratch::new(queue)?);
        Ok(Self { batch: GpuBatch::EMPTY, keys, values, slots: Scratch::new(queue)? })
    }

    pub(super) fn bytes(&self) -> usize {
        self.keys.bytes() + self.values.bytes() + self.slots.bytes()
    }
}

/// The keys of one batch that one owner has: where they start in its route and in the inbox.
struct Share<'a> {
    route: &'a Route,
    in_route: usize,
    in_inbox: usize,
    len: usize,
}

fn shares(callers: &[Caller], owner: usize) -> impl Iterator<Item = Share<'_>> {
    let shares = callers.iter().flat_map(|caller| &caller.route).scan(0, move |end, route| {
        let (in_route, in_inbox) = (route.starts[owner], *end);
        let len = route.starts[owner + 1] - in_route;
        *end += len;
        Some(Share { route, in_route, in_inbox, len })
    });
    shares.filter(|share| share.len > 0)
}

impl Share<'_> {
    /// Queues copying `width` elements for each key from a buffer of the route to the inbox's.
    fn send<T: Pod>(
        &self,
        queue: &mut Queue,
        (to, from): (&Scratch<T>, &Scratch<T>),
        width: usize,
    ) -> Result {
        let len = self.len * width;
        let (to, from) =
            (to.slice(self.in_inbox * width, len), from.slice(self.in_route * width, len));
        Ok(queue.stream()?.copy(to, from)?)
    }
}

impl GpuShards {
    /// Records sorting the distinct keys of each batch by owner.
    pub(super) fn route(&mut self) -> Result {
        let (routed, owners) = (self.routed(), self.shards.len());
        for Caller { at, batch, route, .. } in &mut self.callers[..routed] {
            let queue = &mut self.shards[*at].queue;
            let route = match route {
                Some(route) => route,
                None => route.insert(Route::new(queue, owners)?),
            };
            route.groups.plan(queue, batch.keys, batch.len)?;
            route.partition.plan(queue, &route.groups, self.ranks)?;
        }
        Ok(())
    }

    /// Waits for the number of keys of each owner, and records summing the gradients of a push.
    pub(super) fn count(&mut self) -> Result {
        let (routed, width) = (self.routed(), self.width);
        if routed > 0 {
            self.flush()?;
        }
        for Caller { at, route, .. } in &mut self.callers[..routed] {
            let (queue, Some(route)) = (&mut self.shards[*at].queue, route) else { continue };
            for (owner, &count) in route.partition.counts(queue)?.iter().enumerate() {
                route.starts[owner + 1] = route.starts[owner] + count as usize;
            }
        }
        for Caller { at, batch, route, .. } in &mut self.callers[..routed] {
            let (queue, Some(route)) = (&mut self.shards[*at].queue, route) else { continue };
            let (distinct, places) =
                (route.starts[route.starts.len() - 1], route.partition.places());
            let sums = Rows::packed(route.values.fit(queue, distinct * width)?, width);
            let slots = route.slots.fit(queue, if batch.has_slots() { distinct } else { 0 })?;
            if self.kind == Kind::Push {
                // A batch's sum may be too large and the total not, so the owners alone judge.
                let grads = (batch.values, batch.bags);
                let firsts = route.reducer.reduce(queue, &route.groups, grads, (sums, places))?;
                let to = Picked { rows: Rows::packed(slots, 1), pick: Pick::rows(places) };
                batch.copy_slots(queue, to, firsts, route.groups.distinct().len);
            }
        }
        Ok(())
    }

    /// Queues copying each owner's keys, and their sums, to its inbox.
    pub(super) fn send(&mut self) -> Result {
        if self.is_direct() {
            return Ok(());
        }
        let (callers, width) = (&self.callers[..self.open], self.width);
        let has_slots = callers.iter().any(|caller| caller.batch.has_slots());
        for (owner, (shard, inbox)) in self.shards.iter_mut().zip(&mut self.inboxes).enumerate() {
            let (queue, len) =
                (&mut shard.queue, shares(callers, owner).map(|share| share.len).sum());
            check_size(len)?;
            let keys = inbox.keys.fit(queue, len)?;
            let values = Rows::packed(inbox.values.fit(queue, len * width)?, width);
            let slots = if has_slots { inbox.slots.fit(queue, len)? } else { Ptr::NULL };
            inbox.batch = GpuBatch { keys, len, bags: None, values, slots };
        }
        self.barrier(Barrier::OwnersWait)?;
        for (owner, (shard, inbox)) in self.shards.iter_mut().zip(&self.inboxes).enumerate() {
            for share in shares(&self.callers[..self.open], owner) {
                share.send(&mut shard.queue, (&inbox.keys, &share.route.partition.keys), 1)?;
                if self.kind == Kind::Push {
                    share.send(&mut shard.queue, (&inbox.values, &share.route.values), width)?;
                }
                if has_slots {
                    share.send(&mut shard.queue, (&inbox.slots, &share.route.slots), 1)?;
                }
            }
        }
        self.barrier(Barrier::CallersWait)
    }

    /// Queues copying the rows that the owners gathered back to the batches' devices.
    pub(super) fn reply(&mut self) -> Result {
        if self.is_direct() {
            return Ok(());
        }
        let width = self.width;
        for (owner, (shard, inbox)) in self.shards.iter_mut().zip(&self.inboxes).enumerate() {
            for Share { route, in_route, in_inbox, len } in
                shares(&self.callers[..self.open], owner)
            {
                let to = route.values.slice(in_route * width, len * width);
                shard
                    .queue
                    .stream()?
                    .copy(to, inbox.values.slice(in_inbox * width, len * width))?;
            }
        }
        self.barrier(Barrier::CallersWait)
    }

    /// Records writing the rows of each batch, from those that came back.
    pub(super) fn expand(&mut self) -> Result {
        for Caller { at, batch, route, .. } in &self.callers[..self.routed()] {
            let Some(Route { groups, partition, values, .. }) = route else { continue };
            let (rows, pick) =
                (Rows::packed(values.ptr(), self.width), groups.spread(partition.places()));
            batch.write(&mut self.shards[*at].queue, Picked { rows, pick });
        }
        Ok(())
    }

    /// The number of batches that go through the exchange.
    fn routed(&self) -> usize {
        if self.is_direct() { 0 } else { self.open }
    }

    /// Orders the devices of the batches against those of the owners. The host does not wait.
    fn barrier(&mut self, barrier: Barrier) -> Result {
        let has_caller = |at: usize| self.callers[..self.open].iter().any(|caller| caller.at == at);
        let callers_wait = matches!(barrier, Barrier::CallersWait);
        let (all, mut marks) = (0..self.shards.len(), Vec::new());
        for at in all.clone().filter(|&at| all.len() > 1 && (callers_wait || has_caller(at))) {
            marks.push((at, self.shards[at].queue.stream()?.mark()?));
        }
        for at in all.filter(|&at| !callers_wait || has_caller(at)) {
            for (_, mark) in marks.iter().filter(|(other, _)| *other != at) {
                self.shards[at].queue.stream()?.wait(mark)?;
            }
        }
        Ok(())
    }
}

/// Each copy runs on its owner's stream, between one barrier of each kind.
#[derive(Clone, Copy)]
enum Barrier {
    /// The owners wait until the routes are filled.
    OwnersWait,
    /// The batches' devices wait until the owners' copies are done.
    CallersWait,
}
