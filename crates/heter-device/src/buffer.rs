//! Typed device memory, owned and borrowed.

use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use bytemuck::Pod;

use crate::stream::RawStream;
use crate::{Device, Result, Stream};

/// Elements in a device's memory, aligned to 256 bytes. Dropping it waits for the work that may
/// use it: that of its stream if [a stream allocated it](Stream::alloc), and else all of the device.
#[derive(Debug)]
pub struct DeviceBuffer<T> {
    device: Device,
    stream: Option<Arc<RawStream>>,
    pub(crate) address: u64,
    len: usize,
    element: PhantomData<T>,
}

/// A view of device memory.
///
/// The host never holds a reference into it, so one type serves reading and writing, and the order
/// of streams decides which write a read sees.
#[derive(Debug, Clone, Copy)]
pub struct DeviceSlice<'a, T> {
    device: &'a Device,
    pub(crate) address: u64,
    len: usize,
    element: PhantomData<T>,
}

impl Device {
    /// Allocates `len` elements of unspecified value.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory), after which the device works as before.
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        let address = if bytes == 0 { 0 } else { self.alloc_bytes(bytes)? };
        Ok(DeviceBuffer { device: self.clone(), stream: None, address, len, element: PhantomData })
    }

    /// Allocates `len` zeros, which every stream sees.
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        let buffer = self.alloc(len)?;
        if buffer.bytes() > 0 {
            // SAFETY: the range is the buffer.
            unsafe { self.context.fill_bytes(0, buffer.address, 0, buffer.bytes()) }?;
            self.context.synchronize_stream(0)?;
        }
        Ok(buffer)
    }
}

impl Stream {
    /// As [`Device::alloc`], for a buffer whose free follows this stream alone. Before it is dropped,
    /// this stream must wait for any other that has used it.
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        let mut buffer = self.device().alloc(len)?;
        buffer.stream = Some(self.raw.clone());
        Ok(buffer)
    }
}

impl<T: Pod> DeviceBuffer<T> {
    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The device address of its first element; 0 if it is empty.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its size in bytes.
    pub fn bytes(&self) -> usize {
        self.len * size_of::<T>()
    }

    /// A view of all of it.
    pub fn as_slice(&self) -> DeviceSlice<'_, T> {
        DeviceSlice {
            device: &self.device,
            address: self.address,
            len: self.len,
            element: PhantomData,
        }
    }

    /// A view of a part.
    ///
    /// # Panics
    /// If the range is out of bounds, as a slice does.
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> DeviceSlice<'_, T> {
        self.as_slice().slice(range)
    }
}

impl<T> Drop for DeviceBuffer<T> {
    fn drop(&mut self) {
        if self.address != 0 {
            // The driver's free need not wait. A device that has failed runs nothing more.
            _ = self.stream.as_ref().map_or_else(|| self.device.synchronize(), |own| own.wait());
            // SAFETY: the buffer owns the range, no view outlives it, and its work is done.
            unsafe { self.device.free_bytes(self.address, self.len * size_of::<T>()) };
        }
    }
}

impl<'a, T: Pod> From<&'a DeviceBuffer<T>> for DeviceSlice<'a, T> {
    fn from(buffer: &'a DeviceBuffer<T>) -> Self {
        buffer.as_slice()
    }
}

impl<'a, T: Pod> DeviceSlice<'a, T> {
    /// A view of memory that something else owns, such as a PyTorch tensor.
    ///
    /// # Safety
    /// `address` is aligned for `T` and starts `len` elements in the memory of `device`, which stay
    /// allocated until the work queued on the view is done.
    pub unsafe fn from_raw(device: &'a Device, address: u64, len: usize) -> Self {
        Self { device, address, len, element: PhantomData }
    }

    /// The device that holds it.
    pub fn device(&self) -> &'a Device {
        self.device
    }

    /// The device address of its first element.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its size in bytes.
    pub fn bytes(&self) -> usize {
        self.len * size_of::<T>()
    }

    /// A view of a part.
    ///
    /// # Panics
    /// If the range is out of bounds, as a slice does.
    #[track_caller]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        let range = within(range, self.len);
        let address = self.address + (range.start * size_of::<T>()) as u64;
        Self { address, len: range.len(), ..self }
    }

    /// The same bytes as elements of another type.
    ///
    /// # Panics
    /// If they are not a whole, aligned run of `U`.
    #[track_caller]
    pub fn cast<U: Pod>(self) -> DeviceSlice<'a, U> {
        let fits = self.bytes().is_multiple_of(size_of::<U>())
            && self.address.is_multiple_of(align_of::<U>() as u64);
        assert!(fits, "the view is not a run of {}", std::any::type_name::<U>());
        let len = self.bytes() / size_of::<U>();
        DeviceSlice { device: self.device, address: self.address, len, element: PhantomData }
    }
}

#[track_caller]
pub(crate) fn within(range: impl RangeBounds<usize>, len: usize) -> Range<usize> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    assert!(start <= end && end <= len, "range {start}..{end} is out of bounds for {len} elements");
    start..end
}
