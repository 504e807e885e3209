//! Pulls, lookups and pushes whose keys and rows lie in device memory.

mod across;

use std::collections::BTreeMap;

use heter_device::{DeviceSlice, Stream};
use heter_store::internal::{DeviceBatch, Failure, Input, Lent, Update};
use heter_store::internal::{lookup_on_gpus, pull_on_gpus, push_on_gpus};
use heter_store::{Pushed, Table};
use heter_table::Bags;
use heter_table::internal::Batch;

use crate::HeterPs;
use crate::error::{Error, Result};
use crate::server::on;

/// The keys of one table on a GPU, and where their rows go on the same GPU.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct DevicePull<'a> {
    table: &'a str,
    batch: DeviceBatch<'a>,
}

impl<'a> DevicePull<'a> {
    /// Asks for one row for each key, written to `out`, as if that were work queued on `stream`.
    pub fn new(
        stream: &'a Stream,
        table: &'a str,
        keys: impl Into<DeviceSlice<'a, u64>>,
        out: impl Into<DeviceSlice<'a, f32>>,
    ) -> Self {
        let (keys, values) = (keys.into(), out.into());
        Self { table, batch: DeviceBatch { stream, keys, bags: None, values, slots: None } }
    }

    /// Asks for one pooled row for each bag instead. The bags lie on the host.
    pub fn bags(mut self, bags: Bags<'a>) -> Self {
        self.batch.bags = Some(bags);
        self
    }

    pub(crate) fn parts(&self) -> (&'a str, DeviceBatch<'a>) {
        (self.table, self.batch)
    }
}

/// The keys of one table on a GPU, and their gradients on the same GPU.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct DevicePush<'a> {
    table: &'a str,
    batch: DeviceBatch<'a>,
}

impl<'a> DevicePush<'a> {
    /// Gives one gradient for each key, to be read as if that were work queued on `stream`.
    pub fn new(
        stream: &'a Stream,
        table: &'a str,
        keys: impl Into<DeviceSlice<'a, u64>>,
        grads: impl Into<DeviceSlice<'a, f32>>,
    ) -> Self {
        Self { table, batch: DevicePull::new(stream, table, keys, grads).batch }
    }

    /// Gives one gradient for each bag instead: that of its pooled row. The bags lie on the host.
    pub fn bags(mut self, bags: Bags<'a>) -> Self {
        self.batch.bags = Some(bags);
        self
    }

    /// For CTR rows, names the slot of each key. Of duplicates the first counts.
    pub fn slots(mut self, slots: impl Into<DeviceSlice<'a, i32>>) -> Self {
        self.batch.slots = Some(slots.into());
        self
    }

    pub(crate) fn parts(&self) -> (&'a str, DeviceBatch<'a>) {
        (self.table, self.batch)
    }
}

/// A server whose calls take device buffers, in the order of one stream. See [`HeterPs::on`].
#[derive(Clone, Copy, Debug)]
pub struct OnStream<'a> {
    server: &'a HeterPs,
    stream: &'a Stream,
}

impl<'a> OnStream<'a> {
    /// As [`HeterPs::pull_sparse`]. It returns before the rows are written.
    pub fn pull_sparse(
        self,
        table: &'a str,
        keys: impl Into<DeviceSlice<'a, u64>>,
        out: impl Into<DeviceSlice<'a, f32>>,
    ) -> Result {
        self.server.pull_many_on_devices(&[DevicePull::new(self.stream, table, keys, out)])
    }

    /// As [`HeterPs::lookup`]. It returns before the rows are written.
    pub fn lookup(
        self,
        table: &'a str,
        keys: impl Into<DeviceSlice<'a, u64>>,
        out: impl Into<DeviceSlice<'a, f32>>,
    ) -> Result {
        self.server.lookup_many_on_devices(&[DevicePull::new(self.stream, table, keys, out)])
    }

    /// As [`HeterPs::push_sparse`]. It waits for the check of the sums, and not for the update.
    pub fn push_sparse(
        self,
        table: &'a str,
        keys: impl Into<DeviceSlice<'a, u64>>,
        grads: impl Into<DeviceSlice<'a, f32>>,
    ) -> Result<Pushed> {
        self.server.push_many_on_devices(&[DevicePush::new(self.stream, table, keys, grads)])
    }
}

impl HeterPs {
    /// The calls of a step on buffers in the memory of one of the server's GPUs.
    ///
    /// Each acts as work queued on `stream`: it sees what was queued there before, and what is
    /// queued later sees its rows.
    pub fn on<'a>(&'a self, stream: &'a Stream) -> OnStream<'a> {
        OnStream { server: self, stream }
    }

    /// As [`Self::pull_many`], on device buffers. The tables share each kernel launch. Between
    /// ranks, the keys and rows of this and the next two calls pass through host memory.
    ///
    /// # Errors
    /// Also if a buffer does not lie on its stream's device, or that is not one of the server's.
    pub fn pull_many_on_devices(&self, pulls: &[DevicePull]) -> Result {
        self.pull_lent(pulls.iter().map(DevicePull::parts).collect())
    }

    /// As [`Self::lookup_many`], on device buffers.
    ///
    /// # Errors
    /// As [`Self::pull_many_on_devices`].
    pub fn lookup_many_on_devices(&self, pulls: &[DevicePull]) -> Result {
        self.lookup_lent(pulls.iter().map(DevicePull::parts).collect())
    }

    /// As [`Self::push_many`], on device buffers. With a push from each GPU it is one step of data
    /// parallel training: each GPU sums its own gradients, and the owners add those sums in order.
    ///
    /// # Errors
    /// As [`Self::push_many`] and [`Self::pull_many_on_devices`].
    pub fn push_many_on_devices(&self, pushes: &[DevicePush]) -> Result<Pushed> {
        self.push_lent(pushes.iter().map(DevicePush::parts).collect())
    }

    pub(crate) fn pull_lent(&self, pulls: Lent) -> Result {
        if self.ranks.is_some() {
            return self.read_across_ranks("pull_sparse", &pulls, Self::pull_many);
        }
        let groups = self.inputs(pulls)?;
        let mut tables: Vec<_> = groups.keys().map(|&number| self.tables[number].write()).collect();
        let steps = tables.iter_mut().map(|table| &mut **table).zip(groups.values().cloned());
        pull_on_gpus(&mut steps.collect::<Vec<_>>()).map_err(|failure| self.named(&groups, failure))
    }

    pub(crate) fn lookup_lent(&self, pulls: Lent) -> Result {
        if self.ranks.is_some() {
            return self.read_across_ranks("lookup", &pulls, Self::lookup_many);
        }
        let groups = self.inputs(pulls)?;
        let tables: Vec<_> = groups.keys().map(|&number| self.tables[number].read()).collect();
        let steps = tables.iter().map(|table| &**table).zip(groups.values().cloned());
        lookup_on_gpus(&steps.collect::<Vec<_>>()).map_err(|failure| self.named(&groups, failure))
    }

    pub(crate) fn push_lent(&self, pushes: Lent) -> Result<Pushed> {
        if self.ranks.is_some() {
            return self.push_across_ranks(&pushes);
        }
        let groups = self.inputs(pushes)?;
        let mut tables: Vec<_> = groups.keys().map(|&number| self.tables[number].write()).collect();
        let steps = tables.iter_mut().map(|table| &mut **table).zip(groups.values().cloned());
        let pushed = push_on_gpus(&mut steps.collect::<Vec<_>>(), &mut || true);
        pushed.map_err(|failure| self.named(&groups, failure))
    }

    fn inputs<'a>(&self, batches: Lent<'a>) -> Result<BTreeMap<usize, Vec<Input<'a>>>> {
        self.by_table(batches.into_iter().map(|(table, batch)| (table, Input::Device(batch))))
    }

    /// Names the table that failed in a call on the tables of `groups`.
    fn named<T>(&self, groups: &BTreeMap<usize, T>, (at, cause): Failure) -> Error {
        let name = groups.keys().nth(at).map_or("", |&number| &self.table_names()[number]);
        Error::table(name, cause)
    }
}

/// Pulls checked host slices from tables on GPUs, which share each launch.
pub(crate) fn pull_from_host<'a, 'b: 'a>(
    steps: impl Iterator<Item = (&'a mut Table, &'a mut Vec<(Batch<'b>, &'b mut [f32])>)>,
) -> Result {
    let input = |(batch, _): &(Batch<'b>, _)| Input::Host(Update::new(*batch, &[]));
    let steps = steps.map(|(table, pulls)| ((table, pulls.iter().map(input).collect()), pulls));
    let (mut steps, pulls): (Vec<_>, Vec<_>) = steps.unzip();
    pull_on_gpus(&mut steps).map_err(|(at, cause)| Error::table(steps[at].0.name(), cause))?;
    steps.into_iter().zip(pulls).try_for_each(|((table, _), pulls)| {
        let mut outs = pulls.iter_mut().enumerate();
        on(table, |table| outs.try_for_each(|(at, (_, out))| table.download_pulled(at, out)))
    })
}

/// Pushes host slices to tables on GPUs, which share each launch and the wait for the outcome.
pub(crate) fn push_from_host<'a>(
    steps: impl Iterator<Item = (&'a mut Table, Update<'a>)>,
    proceed: &mut dyn FnMut() -> bool,
) -> Result<Pushed> {
    let steps = steps.map(|(table, update)| (table, vec![Input::Host(update)]));
    let mut steps: Vec<_> = steps.collect();
    push_on_gpus(&mut steps, proceed).map_err(|(at, cause)| Error::table(steps[at].0.name(), cause))
}
