//! The work of one call on the GPUs of all its tables. It runs phase by phase, so the tables share
//! each launch and each wait.

use heter_device::Stream;
use parking_lot::MutexGuard;

use super::engine::GpuEngine;
use super::shard::Kind;
use super::shards::{GpuShards, Phase};
use crate::batches::{Batches, DeviceBatch, Gradients, Reads, Update};
use crate::error::Result;
use crate::transaction::Failure;

/// One table's GPUs, and the batches that a call gives them.
pub struct GpuCall<'a> {
    engine: &'a GpuEngine,
    kind: Kind,
    on_host: Vec<Update<'a>>,
    on_device: &'a [DeviceBatch<'a>],
}

impl<'a> GpuCall<'a> {
    pub(crate) fn on_device(engine: &'a GpuEngine, kind: Kind, all: &'a [DeviceBatch<'a>]) -> Self {
        Self { engine, kind, on_host: Vec::new(), on_device: all }
    }

    pub(crate) fn reading(engine: &'a GpuEngine, kind: Kind, reads: &'a Reads) -> Self {
        let mut call = Self::on_device(engine, kind, reads.on_device());
        if let Batches::Host(reads) = reads {
            call.on_host.extend(reads.iter().map(|(batch, _)| Update::new(*batch, &[])));
        }
        call
    }

    pub(crate) fn pushing(engine: &'a GpuEngine, gradients: Gradients<'a>) -> Self {
        let mut call = Self::on_device(engine, Kind::Push, gradients.on_device());
        if let Batches::Host(update) = gradients {
            call.on_host.push(update);
        }
        call
    }

    /// The callers' streams that are not among those `seen`. All tables run on one stream of a
    /// device, so ordering one of them against a caller orders all.
    fn new_streams(&self, seen: &mut Vec<&'a Stream>) -> impl Iterator<Item = &'a Stream> {
        self.on_device.iter().filter_map(|&DeviceBatch { stream, .. }| {
            let is_new = !seen.iter().any(|other| std::ptr::eq(*other, stream));
            seen.extend(is_new.then_some(stream));
            is_new.then_some(stream)
        })
    }
}

/// Those tables of a call that lie on GPUs, each with its position and its shards, which are locked.
pub(crate) struct GpuCalls<'a>(Vec<(usize, GpuCall<'a>, MutexGuard<'a, GpuShards>)>);

impl<'a> FromIterator<Option<GpuCall<'a>>> for GpuCalls<'a> {
    fn from_iter<I: IntoIterator<Item = Option<GpuCall<'a>>>>(calls: I) -> Self {
        let calls = calls.into_iter().enumerate().filter_map(|(at, call)| {
            let shards = call.as_ref()?.engine.shards();
            Some((at, call?, shards))
        });
        Self(calls.collect())
    }
}

impl<'a> GpuCalls<'a> {
    /// Hands each table its checked batches, once the callers' streams have filled them, and records
    /// finding their rows.
    pub(crate) fn submit(&mut self) -> Result<(), Failure> {
        let mut seen = Vec::new();
        self.each(|call, shards| {
            call.new_streams(&mut seen).try_for_each(|stream| shards.wait_for_caller(stream))
        })?;
        self.each(|call, shards| shards.begin(call.kind, &call.on_host, call.on_device))?;
        GpuShards::PLAN.into_iter().try_for_each(|phase| self.each(|_, shards| phase(shards)))
    }

    /// Records bringing the rows of a pull to the callers.
    pub(crate) fn deliver(&mut self) -> Result<(), Failure> {
        let deliver = |phase: Phase| {
            self.each(|call, shards| if call.kind == Kind::Push { Ok(()) } else { phase(shards) })
        };
        GpuShards::DELIVER.into_iter().try_for_each(deliver)
    }

    /// Launches all that is recorded, and holds the callers' streams until it is done. After a
    /// failure too, since the callers may then free their buffers.
    pub(crate) fn release(&mut self) -> Result<(), Failure> {
        let mut seen = Vec::new();
        self.each(|_, shards| shards.flush())?;
        self.each(|call, shards| {
            call.new_streams(&mut seen).try_for_each(|s| shards.hold_caller(s))
        })
    }

    /// A whole lookup, which returns the positions of the tables that it answered. It leaves out a
    /// table that `has_more` rows elsewhere, if any key has no row here.
    pub(crate) fn look_up(
        mut self,
        has_more: impl Fn(usize) -> bool,
    ) -> Result<Vec<usize>, Failure> {
        let mut left_out = Vec::new();
        let found = self.submit().and_then(|()| {
            for number in (0..self.0.len()).rev() {
                let (at, _, shards) = &mut self.0[number];
                if has_more(*at) && shards.any_missing().map_err(|error| (*at, error))? {
                    left_out.push(self.0.remove(number));
                }
            }
            self.deliver()
        });
        let answered = self.0.iter().map(|(at, ..)| *at).collect();
        self.0.extend(left_out);
        self.release().and(found).map(|()| answered)
    }

    fn each(
        &mut self,
        mut run: impl FnMut(&GpuCall<'a>, &mut GpuShards) -> Result,
    ) -> Result<(), Failure> {
        self.0.iter_mut().try_for_each(|(at, call, shards)| run(call, shards).map_err(|e| (*at, e)))
    }
}
