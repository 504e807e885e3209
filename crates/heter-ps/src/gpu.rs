//! Pulls, lookups and pushes whose keys and rows lie in device memory.

use heter_device::{DeviceSlice, Stream};
use heter_store::{Absent, Pushed};

use crate::error::Result;
use crate::{DevicePull, DevicePush, HeterPs, Pushes};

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
    /// So an overflow is reported by the table's next push, or at the end of its pass.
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
    /// ranks, the keys and rows of this and the next two calls pass through host memory, unless the
    /// server [uses NCCL](Self::uses_nccl).
    ///
    /// # Errors
    /// Also if a buffer does not lie on its stream's device, or that is not one of the server's.
    pub fn pull_many_on_devices(&self, pulls: &[DevicePull]) -> Result {
        Ok(self.tables.pull_on_devices(pulls)?)
    }

    /// As [`Self::lookup_many`], on device buffers.
    ///
    /// # Errors
    /// As [`Self::pull_many_on_devices`].
    pub fn lookup_many_on_devices(&self, pulls: &[DevicePull]) -> Result {
        Ok(self.tables.lookup_on_devices(pulls)?)
    }

    /// As [`Self::lookup_many_or`], on device buffers. A table that has to make up rows other than
    /// zeros answers through the host.
    ///
    /// # Errors
    /// As [`Self::pull_many_on_devices`].
    pub fn lookup_many_on_devices_or(&self, absent: Absent, pulls: &[DevicePull]) -> Result {
        Ok(self.tables.lookup_on_devices_or(absent, pulls)?)
    }

    /// As [`Self::push_together`], where some servers may get device buffers.
    ///
    /// # Errors
    /// As that and [`Self::push_many_on_devices`].
    pub fn push_together_anywhere(steps: &[(&Self, Pushes)]) -> Result<Pushed> {
        let steps: Vec<_> = steps.iter().map(|&(server, own)| (&server.tables, own)).collect();
        Ok(heter_step::push_together_anywhere(&steps)?)
    }

    /// As [`Self::push_many`], on device buffers. With a push from each GPU it is one step of data
    /// parallel training: each GPU sums its own gradients, and the owners add those sums in order.
    ///
    /// # Errors
    /// As [`Self::push_many`] and [`Self::pull_many_on_devices`].
    pub fn push_many_on_devices(&self, pushes: &[DevicePush]) -> Result<Pushed> {
        Ok(self.tables.push_on_devices(pushes)?)
    }
}
