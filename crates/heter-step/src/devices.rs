//! Pulls, lookups and pushes of device buffers.
//!
//! Messages between ranks lie in host memory, so in a job the batches are copied there.

use heter_store::Pushed;
use heter_store::internal::{Batches, DeviceBatch, PullCall, PushCall, Update, lookup_on_gpus};
use heter_table::internal::KeyBatch;
use heter_table::internal::cuda::OwnedBags;

use crate::error::{Error, Result};
use crate::{DevicePull, DevicePush, Pull, Push, Tables};

impl Tables {
    /// As [`Self::pull`]. The tables share each kernel launch.
    ///
    /// # Errors
    /// Also if a buffer does not lie on its stream's device, or the tables do not use that device.
    pub fn pull_on_devices(&self, pulls: &[DevicePull]) -> Result {
        if self.ranks.is_some() {
            return self.read_through_host("pull_sparse", pulls, Self::pull);
        }
        let batches = self.by_table(pulls.iter().map(|pull| (pull.table, pull.batch)))?;
        let mut tables = self.lock(&batches);
        let calls = tables.iter_mut().zip(batches.values());
        let calls = calls.map(|(table, own)| PullCall::new(table, Batches::Device(own)));
        self.transact("pull_sparse", None, calls.collect()).map(drop)
    }

    /// As [`Self::lookup`] and [`Self::pull_on_devices`].
    pub fn lookup_on_devices(&self, pulls: &[DevicePull]) -> Result {
        if self.ranks.is_some() {
            return self.read_through_host("lookup", pulls, Self::lookup);
        }
        let batches = self.by_table(pulls.iter().map(|pull| (pull.table, pull.batch)))?;
        let tables: Vec<_> = batches.keys().map(|&number| self.tables[number].read()).collect();
        let lookups = tables.iter().zip(batches.values()).map(|(table, own)| (&**table, &own[..]));
        lookup_on_gpus(&lookups.collect::<Vec<_>>())
            .map_err(|(at, cause)| Error::table(tables[at].name(), cause))
    }

    /// As [`Self::push`] and [`Self::pull_on_devices`].
    pub fn push_on_devices(&self, pushes: &[DevicePush]) -> Result<Pushed> {
        let batches = pushes.iter().map(|push| (push.table, push.batch));
        if self.ranks.is_some() {
            let copies = self.copy_to_host("push_sparse", batches, true)?;
            let pushes = pushes.iter().zip(&copies).map(|(&DevicePush { table, .. }, own)| {
                let update = Update::new(
                    KeyBatch { keys: &own.keys, bags: own.bags.as_ref().map(OwnedBags::bags) },
                    &own.values,
                );
                Push { table, update: Update { slots: own.slots.as_deref(), ..update } }
            });
            return self.push(&pushes.collect::<Vec<_>>());
        }
        let batches = self.by_table(batches)?;
        let mut tables = self.lock(&batches);
        let calls = tables.iter_mut().zip(batches.values());
        let calls = calls.map(|(table, own)| PushCall::new(table, Batches::Device(own)));
        self.transact("push_sparse", None, calls.collect())
    }

    fn read_through_host(
        &self,
        operation: &str,
        pulls: &[DevicePull],
        read: fn(&Self, &mut [Pull]) -> Result,
    ) -> Result {
        let batches = pulls.iter().map(|pull| (pull.table, pull.batch));
        let mut copies = self.copy_to_host(operation, batches, false)?;
        let on_host = pulls.iter().zip(&mut copies).map(|(&DevicePull { table, .. }, own)| Pull {
            table,
            batch: KeyBatch { keys: &own.keys, bags: own.bags.as_ref().map(OwnedBags::bags) },
            out: &mut own.values,
        });
        read(self, &mut on_host.collect::<Vec<_>>())?;
        pulls.iter().zip(copies).try_for_each(|(&DevicePull { table, batch }, own)| {
            batch.stream.upload(batch.values, &own.values).map_err(|e| Error::table(table, e))
        })
    }

    /// Copies the batches, or fails on all ranks.
    fn copy_to_host<'a>(
        &self,
        operation: &str,
        batches: impl Iterator<Item = (&'a str, DeviceBatch<'a>)>,
        with_values: bool,
    ) -> Result<Vec<HostCopy>> {
        let copy =
            |(table, batch)| HostCopy::of(batch, with_values).map_err(|e| Error::table(table, e));
        self.agree(operation, batches.map(copy).collect())
    }
}

/// The buffers of one batch, on the host.
struct HostCopy {
    keys: Vec<u64>,
    bags: Option<OwnedBags>,
    values: Vec<f32>,
    slots: Option<Vec<i32>>,
}

impl HostCopy {
    fn of(batch: DeviceBatch, with_values: bool) -> Result<Self, heter_table::Error> {
        let DeviceBatch { stream, keys, bags, values, slots, .. } = batch;
        // Copying nothing still checks that the buffer lies on the stream's device.
        let mut copy = stream.to_vec(if with_values { values } else { values.slice(..0) })?;
        copy.resize(values.len(), 0.0);
        let slots = slots.map(|slots| stream.to_vec(slots)).transpose()?;
        let bags = bags.map(|bags| bags.to_host(stream)).transpose()?;
        Ok(Self { keys: stream.to_vec(keys)?, bags, values: copy, slots })
    }
}
