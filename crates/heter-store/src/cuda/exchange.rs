//! The way of batches to the GPUs that own their keys, and back. Only distinct keys travel, each
//! with one sum or for one row, and each owner takes what arrives as a batch of its own.

use bytemuck::Pod;
use heter_table::internal::cuda::{Queue, Scratch};

use super::route::Route;
use super::shard::Kind;
use super::shards::{Caller, GpuShards};
use crate::error::Result;

/// The keys of one batch that one owner has: where they start in its route and in the inbox.
struct Share<'a> {
    route: &'a Route,
    in_route: usize,
    in_inbox: usize,
    len: usize,
}

fn shares(callers: &[Caller], owner: usize) -> impl Iterator<Item = Share<'_>> {
    let shares = callers.iter().flat_map(|caller| &caller.route).scan(0, move |end, route| {
        let ((in_route, len), in_inbox) = (route.share(owner), *end);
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
        for Caller { at, intake, route } in &mut self.callers[..routed] {
            let queue = &mut self.shards[*at].queue;
            let route = match route {
                Some(route) => route,
                None => route.insert(Route::new(queue, owners)?),
            };
            route.plan(queue, &intake.batch, self.ranks)?;
        }
        Ok(())
    }

    /// Waits for the number of keys of each owner, and records summing the gradients of a push.
    pub(super) fn count(&mut self) -> Result {
        let routed = self.routed();
        if routed > 0 {
            self.flush()?;
        }
        for Caller { at, intake, route } in &mut self.callers[..routed] {
            let (queue, Some(route)) = (&mut self.shards[*at].queue, route) else { continue };
            route.count(queue, &intake.batch)?;
        }
        for Caller { at, intake, route } in &mut self.callers[..routed] {
            if let (Kind::Push, Some(route)) = (self.kind, route) {
                route.sum(&mut self.shards[*at].queue, &intake.batch)?;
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
        let has_slots = callers.iter().any(|caller| caller.intake.batch.has_slots());
        for (owner, (shard, inbox)) in self.shards.iter_mut().zip(&mut self.inboxes).enumerate() {
            let len = shares(callers, owner).map(|share| share.len).sum();
            inbox.open(&mut shard.queue, (len, width), has_slots)?;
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
        for Caller { at, intake, route } in &self.callers[..self.routed()] {
            route.iter().for_each(|route| route.expand(&mut self.shards[*at].queue, &intake.batch));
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
