//! Pulls, lookups and pushes of device buffers.
//!
//! In a job without NCCL the messages between ranks lie in host memory, so the batches are copied there.

use heter_store::internal::{Batches, DeviceBatch, Input, PullCall, Update, lookup_on_gpus};
use heter_store::{Absent, Pushed};
use heter_table::internal::KeyBatch;
use heter_table::internal::cuda::OwnedBags;

use crate::error::{Error, Result};
use crate::{DevicePull, DevicePush, Pull, Pushes, Tables, push_together_anywhere};

impl Tables {
    /// As [`Self::pull`]. The tables share each kernel launch.
    ///
    /// # Errors
    /// Also if a buffer does not lie on its stream's device, or the tables do not use that device.
    pub fn pull_on_devices(&self, pulls: &[DevicePull]) -> Result {
        if self.ranks.is_some() {
            return self.read_in_job(None, pulls);
        }
        let batches = self.by_table(pulls.iter().map(|pull| (pull.table, pull.batch)))?;
        let mut tables = self.lock(&batches);
        let calls = tables.iter_mut().zip(batches.values());
        let calls = calls.map(|(table, own)| PullCall::new(table, Batches::Device(own)));
        self.transact("pull_sparse", None, calls.collect()).map(drop)
    }

    /// As [`Self::lookup`] and [`Self::pull_on_devices`].
    pub fn lookup_on_devices(&self, pulls: &[DevicePull]) -> Result {
        self.lookup_on_devices_or(Absent::Zeros, pulls)
    }

    /// As [`Self::lookup_or`] and [`Self::pull_on_devices`]. A table that has to make up rows other
    /// than zeros answers through the host.
    pub fn lookup_on_devices_or(&self, absent: Absent, pulls: &[DevicePull]) -> Result {
        if self.ranks.is_some() {
            return self.read_in_job(Some(absent), pulls);
        }
        let batches = self.by_table(pulls.iter().map(|pull| (pull.table, pull.batch)))?;
        let tables: Vec<_> = batches.keys().map(|&number| self.tables[number].read()).collect();
        let lookups = tables.iter().zip(batches.values()).map(|(table, own)| (&**table, &own[..]));
        lookup_on_gpus(absent, &lookups.collect::<Vec<_>>())
            .map_err(|(at, cause)| Error::table(tables[at].name(), cause))
    }

    /// As [`Self::push`] and [`Self::pull_on_devices`].
    pub fn push_on_devices(&self, pushes: &[DevicePush]) -> Result<Pushed> {
        push_together_anywhere(&[(self, Pushes::Device(pushes))])
    }

    /// A lookup in which an unknown key reads as `absent`, or without that a pull.
    fn read_in_job(&self, absent: Option<Absent>, pulls: &[DevicePull]) -> Result {
        let batches = pulls.iter().map(|pull| (pull.table, pull.batch));
        if self.uses_nccl() {
            let input = |(number, own)| (number, Input::Device(own));
            let inputs = self.by_table(batches).map(|all| all.into_iter().map(input).collect());
            return self.read_over_nccl(absent, inputs);
        }
        let read = |reads: Result<_>| match absent {
            Some(absent) => self.lookup_reads(absent, reads),
            None => self.pull_reads(reads),
        };
        let mut copies = match HostCopy::of_all(batches, false) {
            Ok(copies) => copies,
            Err(error) => return read(Err(error)),
        };
        let on_host = pulls.iter().zip(&mut copies).map(|(pull, own)| Pull {
            table: pull.table,
            batch: KeyBatch { keys: &own.keys, bags: own.bags.as_ref().map(OwnedBags::bags) },
            out: &mut own.values,
        });
        let mut on_host: Vec<_> = on_host.collect();
        read(self.reads(&mut on_host))?;
        pulls.iter().zip(copies).try_for_each(|(&DevicePull { table, batch }, own)| {
            batch.stream.upload(batch.values, &own.values).map_err(|e| Error::table(table, e))
        })
    }
}

/// The buffers of one batch, on the host.
pub(crate) struct HostCopy {
    keys: Vec<u64>,
    bags: Option<OwnedBags>,
    values: Vec<f32>,
    slots: Option<Vec<i32>>,
}

impl HostCopy {
    pub(crate) fn of_all<'a>(
        batches: impl Iterator<Item = (&'a str, DeviceBatch<'a>)>,
        with_values: bool,
    ) -> Result<Vec<Self>> {
        let copy =
            |(table, batch)| Self::of(batch, with_values).map_err(|e| Error::table(table, e));
        batches.map(copy).collect()
    }

    fn of(batch: DeviceBatch, with_values: bool) -> Result<Self, heter_table::Error> {
        let DeviceBatch { stream, keys, bags, values, slots, .. } = batch;
        // Copying nothing still checks that the buffer lies on the stream's device.
        let mut copy = stream.to_vec(if with_values { values } else { values.slice(..0) })?;
        copy.resize(values.len(), 0.0);
        let slots = slots.map(|slots| stream.to_vec(slots)).transpose()?;
        let bags = bags.map(|bags| bags.to_host(stream)).transpose()?;
        Ok(Self { keys: stream.to_vec(keys)?, bags, values: copy, slots })
    }

    pub(crate) fn update(&self) -> Update<'_> {
        let batch = KeyBatch { keys: &self.keys, bags: self.bags.as_ref().map(OwnedBags::bags) };
        Update { slots: self.slots.as_deref(), ..Update::new(batch, &self.values) }
    }
}
