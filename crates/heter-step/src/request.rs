//! One table's share of a call on many.

use heter_device::{DeviceSlice, Stream};
use heter_store::internal::{DeviceBatch, Update};
use heter_table::internal::KeyBatch;
use heter_table::internal::cuda::AnyBags;
use heter_table::{Bags, DeviceBags};

/// The keys of one table, and where their rows go.
#[derive(Debug)]
#[must_use]
pub struct Pull<'a> {
    pub(crate) table: &'a str,
    pub(crate) batch: KeyBatch<'a>,
    pub(crate) out: &'a mut [f32],
}

impl<'a> Pull<'a> {
    /// Asks for one row for each key, written to `out`.
    pub fn new(table: &'a str, keys: &'a [u64], out: &'a mut [f32]) -> Self {
        Self { table, batch: KeyBatch::plain(keys), out }
    }

    /// Asks for one pooled row for each bag instead.
    pub fn bags(mut self, bags: Bags<'a>) -> Self {
        self.batch.bags = Some(bags);
        self
    }
}

/// The keys of one table, and their gradients.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Push<'a> {
    pub(crate) table: &'a str,
    pub(crate) update: Update<'a>,
}

impl<'a> Push<'a> {
    /// Gives one gradient for each key.
    pub fn new(table: &'a str, keys: &'a [u64], grads: &'a [f32]) -> Self {
        Self { table, update: Update::new(KeyBatch::plain(keys), grads) }
    }

    /// Gives one gradient for each bag instead: that of its pooled row.
    pub fn bags(mut self, bags: Bags<'a>) -> Self {
        self.update.batch.bags = Some(bags);
        self
    }

    /// For CTR rows, names the slot of each key. Of duplicates the first counts.
    pub fn slots(mut self, slots: &'a [i32]) -> Self {
        self.update.slots = Some(slots);
        self
    }
}

/// The keys of one table on a GPU, and where their rows go on the same GPU.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct DevicePull<'a> {
    pub(crate) table: &'a str,
    pub(crate) batch: DeviceBatch<'a>,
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
        Self {
            table,
            batch: DeviceBatch { stream, keys, bags: None, values, slots: None, counts: None },
        }
    }

    /// Asks for one pooled row for each bag instead. The bags lie on the host.
    pub fn bags(mut self, bags: Bags<'a>) -> Self {
        self.batch.bags = Some(AnyBags::Host(bags));
        self
    }

    /// As [`Self::bags`], for bags on the same GPU as the keys.
    pub fn device_bags(mut self, bags: DeviceBags<'a>) -> Self {
        self.batch.bags = Some(AnyBags::Device(bags));
        self
    }
}

/// The keys of one table on a GPU, and their gradients on the same GPU.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct DevicePush<'a> {
    pub(crate) table: &'a str,
    pub(crate) batch: DeviceBatch<'a>,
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
        self.batch.bags = Some(AnyBags::Host(bags));
        self
    }

    /// As [`Self::bags`], for bags on the same GPU as the keys.
    pub fn device_bags(mut self, bags: DeviceBags<'a>) -> Self {
        self.batch.bags = Some(AnyBags::Device(bags));
        self
    }

    /// For CTR rows, names the slot of each key. Of duplicates the first counts.
    pub fn slots(mut self, slots: impl Into<DeviceSlice<'a, i32>>) -> Self {
        self.batch.slots = Some(slots.into());
        self
    }
}
