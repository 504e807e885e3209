//! The batches that callers give to tables on GPUs.

use heter_device::{DeviceSlice, Stream};
use heter_table::Bags;
use heter_table::internal::check_length;

use super::shard::Kind;
use crate::error::Result;
use crate::store::Update;

/// A batch in the buffers of a caller, which `stream` orders.
#[derive(Clone, Copy, Debug)]
pub struct DeviceBatch<'a> {
    /// The stream that has written the inputs, and that will read the rows.
    pub stream: &'a Stream,
    /// The keys, duplicates included.
    pub keys: DeviceSlice<'a, u64>,
    /// Their bags, which lie on the host and so can be checked before any kernel trusts them.
    pub bags: Option<Bags<'a>>,
    /// Where a pull's rows go, or a push's gradients lie.
    pub values: DeviceSlice<'a, f32>,
    /// For CTR rows, the slot of each key.
    pub slots: Option<DeviceSlice<'a, i32>>,
}

/// One batch of a call on tables that lie on GPUs.
#[derive(Clone, Copy, Debug)]
pub enum Input<'a> {
    /// In host slices. Only a push has gradients.
    Host(Update<'a>),
    /// In device buffers.
    Device(DeviceBatch<'a>),
}

impl Input<'_> {
    pub(crate) fn keys(&self) -> usize {
        match self {
            Self::Host(update) => update.batch.keys.len(),
            Self::Device(batch) => batch.keys.len(),
        }
    }

    pub(crate) fn rows(&self) -> usize {
        match self {
            Self::Host(update) => update.batch.rows(),
            Self::Device(batch) => batch.bags.map_or(batch.keys.len(), |bags| bags.len()),
        }
    }

    pub(crate) fn has_slots(&self) -> bool {
        match self {
            Self::Host(update) => update.slots.is_some(),
            Self::Device(batch) => batch.slots.is_some(),
        }
    }

    /// Checks that all parts fit each other, but for the `out` of a pull from the host.
    pub(crate) fn check(&self, kind: Kind, width: usize) -> Result {
        let DeviceBatch { stream, keys, bags, values, slots } = match self {
            Self::Host(update) => {
                return if kind == Kind::Push { update.check(width) } else { Ok(()) };
            }
            Self::Device(batch) => batch,
        };
        let what = if kind == Kind::Push { "grads" } else { "out" };
        bags.map_or(Ok(()), |bags| bags.check(keys.len()))?;
        check_length(what, values.len(), self.rows(), width)?;
        slots.map_or(Ok(()), |slots| check_length("slots", slots.len(), keys.len(), 1))?;
        let places = [("keys", keys.device()), (what, values.device())];
        for (what, device) in places.into_iter().chain(slots.map(|slots| ("slots", slots.device())))
        {
            let (found, expected) = (device.ordinal(), stream.device().ordinal());
            if found != expected {
                return Err(heter_device::Error::WrongDevice { what, found, expected }.into());
            }
        }
        Ok(())
    }
}
