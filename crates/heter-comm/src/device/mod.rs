//! Collectives on device memory.

mod transfer;
#[allow(unsafe_code)]
mod vectors;

use std::fmt::Display;

use heter_device::{Device, DeviceBuffer, DeviceSlice, Stream};
pub use vectors::Vectors;

use crate::{Element, Error, Group};

/// The collectives of a [`Group`] on buffers in one GPU's memory, with the same results, bit for bit.
///
/// Over NCCL the values go from GPU to GPU. Over any other backend they pass through the host.
///
/// Each call follows the work in its `stream`, waits for the other ranks under the group's
/// deadline, and leaves its results in order with what that stream does next. A failure of one
/// rank's device breaks the job, as a failure of its link does.
#[derive(Debug)]
pub struct DeviceGroup {
    group: Group,
    vectors: Vectors,
    /// Every member's addend to this rank's part of a sum.
    addends: DeviceBuffer<f32>,
}

impl DeviceGroup {
    /// The collectives of `group` on the memory of `device`, which must be NCCL's if it runs on that.
    ///
    /// # Errors
    /// If the device refuses the kernels. The other ranks are then told.
    pub fn new(group: Group, device: &Device) -> Result<Self, Error> {
        let failed = |cause| group.abort("start-up", cause);
        let (vectors, addends) = (Vectors::new(device), device.alloc(0));
        Ok(Self { vectors: vectors.map_err(failed)?, addends: addends.map_err(failed)?, group })
    }

    /// The same ranks, for values on the host.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// Sends `outgoing[p]` to the member at position `p`, and receives its part in `incoming[p]`,
    /// which must have that part's length.
    pub fn all_to_all<T: Element>(
        &self,
        operation: &str,
        stream: &Stream,
        outgoing: &[DeviceSlice<'_, T>],
        incoming: &[DeviceSlice<'_, T>],
    ) -> Result<(), Error> {
        self.transfer(operation, format_args!("all-to-all"), stream, outgoing, incoming)
    }

    /// Gives every member the `values` of the one at position `root`.
    pub fn broadcast<T: Element>(
        &self,
        operation: &str,
        stream: &Stream,
        root: usize,
        values: DeviceSlice<'_, T>,
    ) -> Result<(), Error> {
        self.group.check_root(operation, root)?;
        let of = |from: usize| if from == root { values } else { values.slice(..0) };
        let outgoing = vec![of(self.group.position()); self.group.size()];
        let incoming: Vec<_> = (0..self.group.size()).map(of).collect();
        let kind = format_args!("broadcast from {root}");
        self.transfer(operation, kind, stream, &outgoing, &incoming)
    }

    /// Fills `whole` with the `part` of each member in turn, `counts[p]` values from position `p`.
    /// `part` may be this member's place in `whole`.
    pub fn all_gather_into<T: Element>(
        &self,
        operation: &str,
        stream: &Stream,
        part: DeviceSlice<'_, T>,
        whole: DeviceSlice<'_, T>,
        counts: &[usize],
    ) -> Result<(), Error> {
        self.group.check_counts(operation, counts, whole.len(), Some(part.len()))?;
        let (outgoing, incoming) = (vec![part; counts.len()], split(whole, counts));
        let kind = format_args!("all-gather of {counts:?}");
        self.transfer(operation, kind, stream, &outgoing, &incoming)
    }

    /// Sums `whole` over the members in rank order and splits it, `counts[p]` values to position
    /// `p`, which gets them in `part`. That may be its place in `whole`.
    pub fn reduce_scatter(
        &mut self,
        operation: &str,
        stream: &Stream,
        whole: DeviceSlice<'_, f32>,
        part: DeviceSlice<'_, f32>,
        counts: &[usize],
    ) -> Result<(), Error> {
        self.group.check_counts(operation, counts, whole.len(), Some(part.len()))?;
        let room = part.len() * counts.len();
        self.reserve(room).map_err(self.failed(operation))?;
        let addends = self.addends.slice(..room);
        let (outgoing, incoming) =
            (split(whole, counts), split(addends, &vec![part.len(); counts.len()]));
        let kind = format_args!("scattered sum of {counts:?}");
        self.transfer(operation, kind, stream, &outgoing, &incoming)?;
        // The wait frees the addends for the next call, which may come with another stream.
        let sum = self.vectors.sum(stream, part, incoming[0], addends.slice(part.len()..));
        sum.and_then(|()| stream.synchronize()).map_err(self.failed(operation))
    }

    /// Sums `values` over the members in rank order, in place.
    pub fn all_reduce(
        &mut self,
        operation: &str,
        stream: &Stream,
        values: DeviceSlice<'_, f32>,
    ) -> Result<(), Error> {
        let counts = self.group.even_counts(values.len());
        let part = split(values, &counts)[self.group.position()];
        self.reduce_scatter(operation, stream, values, part, &counts)?;
        self.all_gather_into(operation, stream, part, values, &counts)
    }

    /// The device memory that it keeps for sums: about the size of the longest so far.
    pub fn scratch_bytes(&self) -> usize {
        self.addends.bytes()
    }

    fn reserve(&mut self, len: usize) -> heter_device::Result<()> {
        if len > self.addends.len() {
            let device = self.addends.device().clone();
            self.addends = device.alloc(0)?;
            self.addends = device.alloc(len)?;
        }
        Ok(())
    }

    fn failed<E: Display>(&self, operation: &str) -> impl Fn(E) -> Error {
        move |cause| self.group.abort(operation, cause)
    }
}

/// Consecutive runs of `values`.
fn split<'a, T: Element>(
    mut values: DeviceSlice<'a, T>,
    counts: &[usize],
) -> Vec<DeviceSlice<'a, T>> {
    let next = |&count: &usize| {
        let part = values.slice(..count);
        values = values.slice(count..);
        part
    };
    counts.iter().map(next).collect()
}
