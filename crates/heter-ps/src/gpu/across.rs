//! Device buffers in a server that spans ranks. Messages between ranks lie in host memory, so the
//! batches are copied there.

use heter_store::Pushed;
use heter_store::internal::{DeviceBatch, Lent, Update};
use heter_table::internal::Batch;

use crate::error::{Error, Result};
use crate::{HeterPs, Pull, Push};

/// The buffers of one batch, on the host.
struct Fetched {
    keys: Vec<u64>,
    values: Vec<f32>,
    slots: Option<Vec<i32>>,
}

impl Fetched {
    fn new(batch: &DeviceBatch, with_values: bool) -> heter_device::Result<Self> {
        let DeviceBatch { stream, keys, values, slots, .. } = *batch;
        // Fetching nothing still checks that the buffer lies on the stream's device.
        let mut fetched = stream.to_vec(if with_values { values } else { values.slice(..0) })?;
        fetched.resize(values.len(), 0.0);
        let slots = slots.map(|slots| stream.to_vec(slots)).transpose()?;
        Ok(Self { keys: stream.to_vec(keys)?, values: fetched, slots })
    }
}

impl HeterPs {
    pub(super) fn read_across_ranks(
        &self,
        operation: &str,
        lent: &Lent,
        read: fn(&Self, &mut [Pull]) -> Result,
    ) -> Result {
        let mut fetched = self.fetch(operation, lent, false)?;
        let pulls = lent.iter().zip(&mut fetched).map(|((table, batch), own)| Pull {
            table,
            batch: Batch { keys: &own.keys, bags: batch.bags },
            out: &mut own.values,
        });
        read(self, &mut pulls.collect::<Vec<_>>())?;
        lent.iter().zip(fetched).try_for_each(|((table, batch), own)| {
            batch
                .stream
                .upload(batch.values, &own.values)
                .map_err(|cause| Error::table(table, cause))
        })
    }

    pub(super) fn push_across_ranks(&self, lent: &Lent) -> Result<Pushed> {
        let fetched = self.fetch("push_sparse", lent, true)?;
        let pushes = lent.iter().zip(&fetched).map(|((table, batch), own)| {
            let update = Update::new(Batch { keys: &own.keys, bags: batch.bags }, &own.values);
            Push { table, update: Update { slots: own.slots.as_deref(), ..update } }
        });
        self.push_many(&pushes.collect::<Vec<_>>())
    }

    /// Copies the batches to the host, or fails on all ranks.
    fn fetch(&self, operation: &str, lent: &Lent, with_values: bool) -> Result<Vec<Fetched>> {
        let fetched = lent.iter().map(|(table, batch)| {
            Fetched::new(batch, with_values).map_err(|cause| Error::table(table, cause))
        });
        self.agree(operation, fetched.collect())
    }
}
