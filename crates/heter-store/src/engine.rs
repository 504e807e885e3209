//! Rows that can be trained: in host memory or on GPUs.
//!
//! A pull is `find`, then `gather`. A push is `check`, then `update`. Between the two, a table
//! that takes every key has `reserve_step` and `create_step`; any other asks for the `unknown` ones.

use std::borrow::Cow;
use std::ops::{Deref, DerefMut};
use std::path::Path;

use heter_table::Records;
use heter_table::internal::{Overflow, Probes};

use crate::RowLayout;
use crate::batches::{Batches, DeviceBatch, Gradients, Reads};
use crate::clock::Clock;
use crate::cuda::GpuEngine;
use crate::error::{Error, Result};
use crate::host::HostEngine;
use crate::rows::{Rows, Unknown};

/// A place for rows: some shards in host memory, or some GPUs.
pub trait Backend: Send + Sync {
    /// An empty engine there, for the keys of one of `ranks` ranks.
    fn engine(&self, layout: &RowLayout, ranks: usize) -> Result<Engine>;

    /// The GPUs that its engines work on.
    fn gpus(&self) -> Vec<heter_device::Device> {
        Vec::new()
    }
}

/// [`Rows`] that pulls and pushes can use. Every call but an update works while the optimizer's
/// state is offloaded.
pub enum Engine {
    /// In host memory.
    Host(HostEngine),
    /// On GPUs. The batches of a step reach them before its phases, with those of other tables.
    Gpu(GpuEngine),
}

/// The two sets of weights in a CTR row. Other rows have a vector alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Weights {
    Vector,
    Scalar,
}

/// What an update does to the rows of a push.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// Clips each sum, and steps the weights.
    Train,
    /// Notes the push with its shows, clicks and slots, and adds the vectors earned.
    Count,
    Both,
}

impl Effect {
    pub(crate) fn trains(self) -> bool {
        self != Self::Count
    }

    pub(crate) fn counts(self) -> bool {
        self != Self::Train
    }
}

/// Hands each of some chunks of records to the function that it is given.
pub(crate) type Chunks<'a> = &'a dyn Fn(&mut dyn FnMut(&Records) -> Result) -> Result;

/// The phases of a step.
impl Engine {
    /// Finds the rows of a pull's `keys`.
    pub(crate) fn find(&mut self, keys: &[u64]) -> Result {
        match self {
            Self::Host(host) => host.find(keys),
            Self::Gpu(_) => Ok(()),
        }
    }

    /// Finds the rows of a push, and checks the summed gradient of every key, known or not. Of
    /// several bad keys, the error names the lowest.
    pub(crate) fn check(&mut self, gradients: Gradients) -> Result {
        match (self, gradients) {
            (Self::Host(host), Batches::Host(update)) => host.check(update),
            (Self::Host(_), Batches::Device(_)) => Err(needs_gpus()),
            (Self::Gpu(gpu), _) => gpu.shards().check(),
        }
    }

    /// The positions of the step's keys that have no row. Only if there are any do keys that lie
    /// `on_device` come to the host, as `keys`.
    pub(crate) fn unknown(
        &self,
        keys: &mut Cow<[u64]>,
        on_device: &[DeviceBatch],
    ) -> Result<Vec<u32>> {
        let gpu = match self {
            Self::Host(host) => return host.unknown(keys),
            Self::Gpu(gpu) => gpu,
        };
        if !gpu.shards().any_missing()? {
            return Ok(Vec::new());
        }
        DeviceBatch::download_keys(on_device, keys)?;
        gpu.missing(keys)
    }

    /// Makes room for all the unknown keys of the step. Unless the caller `waits` anyway, GPUs do so
    /// without counting them, and [`Self::created_uncounted`] has their number later.
    pub(crate) fn reserve_step(&mut self, waits: bool) -> Result {
        match self {
            Self::Host(host) => host.reserve_step(),
            Self::Gpu(gpu) => gpu.shards().reserve_step(waits),
        }
    }

    /// Creates the rows that were reserved for the step, and returns how many it counted.
    pub(crate) fn create_step(&mut self, now: Clock) -> Result<usize> {
        match self {
            Self::Host(host) => Ok(host.create_step(now)),
            Self::Gpu(gpu) => gpu.shards().create_step(now),
        }
    }

    /// Writes the rows of a pull, with zeros for keys that have none, and notes when they were `used`.
    pub(crate) fn gather(&mut self, reads: &mut Reads, used: Option<Clock>) -> Result {
        match (self, reads) {
            (Self::Host(host), Batches::Host(reads)) => host.gather(reads, used),
            (Self::Host(_), Batches::Device(_)) => return Err(needs_gpus()),
            (Self::Gpu(gpu), _) => gpu.shards().touch(used),
        }
        Ok(())
    }

    /// Applies the checked push, once for each distinct key that has a row by now.
    pub(crate) fn update(&mut self, gradients: Gradients, effect: Effect, now: Clock) -> Result {
        match (self, gradients) {
            (Self::Host(host), Batches::Host(update)) => host.update(update, effect, now),
            (Self::Host(_), Batches::Device(_)) => return Err(needs_gpus()),
            (Self::Gpu(gpu), _) => gpu.shards().update(effect, now),
        }
        Ok(())
    }

    /// The updates that were left out since the last call. Unless the caller `waits`, GPUs tell of
    /// those of a push only after the check of the next.
    pub(crate) fn take_overflow(&mut self, waits: bool) -> Result<Option<Overflow>> {
        match self {
            Self::Host(host) => Ok(host.overflows.take()),
            Self::Gpu(gpu) => gpu.shards().take_overflow(waits),
        }
    }
}

impl Engine {
    pub(crate) fn on_gpus(&self) -> Option<&GpuEngine> {
        match self {
            Self::Host(_) => None,
            Self::Gpu(gpu) => Some(gpu),
        }
    }

    /// The rows that were ever created without being counted.
    pub(crate) fn created_uncounted(&self) -> u64 {
        // A device that has failed fails every later call, which is the place to say so.
        self.on_gpus().and_then(|gpu| gpu.shards().created_uncounted().ok()).unwrap_or(0)
    }

    /// Sets the tick of the rows of `keys`.
    pub(crate) fn touch(&mut self, keys: &[u64], unknown: Unknown, now: Clock) -> Result {
        match self {
            Self::Host(host) => host.touch(keys, unknown, now),
            Self::Gpu(gpu) => gpu.touch(keys, unknown, now),
        }
    }

    /// Writes `chunks`, for which room is reserved. GPUs copy up to `streams` of them at once.
    pub(crate) fn write_chunks(&mut self, chunks: Chunks, streams: usize, now: Clock) -> Result {
        match self {
            Self::Host(host) => chunks(&mut |chunk| host.write(chunk, now)),
            Self::Gpu(gpu) => gpu.write_overlapped(chunks, streams, now),
        }
    }

    /// Tells an empty engine that it will hold the keys of one of `ranks` ranks.
    pub(crate) fn set_ranks(&mut self, ranks: usize) {
        match self {
            Self::Host(host) => host.set_ranks(ranks),
            Self::Gpu(gpu) => gpu.shards().ranks = ranks,
        }
    }

    /// A hint that about `rows` rows will be held.
    pub(crate) fn expect(&mut self, rows: usize) -> Result {
        match self {
            Self::Host(host) => return host.expect(rows),
            Self::Gpu(gpu) => gpu.expect(rows),
        }
        Ok(())
    }

    /// Changes a hyperparameter to a valid value.
    pub(crate) fn set_hyperparameter(&mut self, which: Weights, name: &str, value: f32) -> Result {
        match self {
            Self::Host(host) => host.set_hyperparameter(which, name, value),
            Self::Gpu(gpu) => gpu.set_hyperparameter(which, name, value),
        }
    }

    /// Moves the optimizer's state a tier down, to a file in `dir` or from GPUs to pinned memory, or
    /// brings it back. After an error some of it may have moved.
    pub(crate) fn set_offloaded(&mut self, offloaded: bool, dir: Option<&Path>) -> Result {
        match self {
            Self::Host(host) => host.set_offloaded(offloaded, dir),
            Self::Gpu(gpu) => gpu.set_offloaded(offloaded),
        }
    }

    pub(crate) fn is_offloaded(&self) -> bool {
        match self {
            Self::Host(host) => host.is_offloaded(),
            Self::Gpu(gpu) => gpu.offloaded,
        }
    }

    /// Measures the index, which may take as long as finding every key.
    pub(crate) fn probes(&self) -> Result<Probes> {
        match self {
            Self::Host(host) => Ok(host.probes()),
            Self::Gpu(gpu) => gpu.probes(),
        }
    }
}

impl Deref for Engine {
    type Target = dyn Rows;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Host(host) => host,
            Self::Gpu(gpu) => gpu,
        }
    }
}

impl DerefMut for Engine {
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::Host(host) => host,
            Self::Gpu(gpu) => gpu,
        }
    }
}

pub(crate) fn needs_gpus() -> Error {
    Error::option("resource", "device buffers need tables that lie on GPUs")
}
