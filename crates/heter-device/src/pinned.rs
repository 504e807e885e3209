//! Page-locked host memory, which streams copy without the host's help.

use std::ptr::NonNull;

use bytemuck::Pod;
use parking_lot::Mutex;

use crate::driver::Object;
use crate::{Device, Error, Event, Result, Stream};

/// Elements in pinned host memory, which every device can copy and kernels can address.
///
/// It remembers the copies queued on it, and [`host`](Self::host) waits for them.
#[derive(Debug)]
pub struct PinnedBuffer<T> {
    device: Device,
    start: NonNull<T>,
    len: usize,
    /// For each stream with unfinished copies, its id and the point after the last one.
    copies: Mutex<Vec<(u64, Event)>>,
}

// SAFETY: the buffer owns its elements as a `Vec` does.
unsafe impl<T: Send> Send for PinnedBuffer<T> {}
// SAFETY: through `&self` the elements are only read.
unsafe impl<T: Sync> Sync for PinnedBuffer<T> {}

impl Device {
    /// Allocates `len` zeros in pinned host memory.
    pub fn pinned<T: Pod>(&self, len: usize) -> Result<PinnedBuffer<T>> {
        const { assert!(align_of::<T>() <= 256, "the driver aligns to 256 bytes") };
        let bytes = len.saturating_mul(size_of::<T>());
        let mut start = NonNull::<T>::dangling();
        if bytes > 0 {
            crate::Tally::count(|tally| &mut tally.allocations);
            let address = self.context.alloc_pinned(bytes)?.cast();
            start = NonNull::new(address).ok_or(Error::OutOfPinnedMemory { bytes })?;
            // SAFETY: the allocation is new and holds `len` elements.
            unsafe { start.write_bytes(0, len) };
        }
        Ok(PinnedBuffer { device: self.clone(), start, len, copies: Mutex::default() })
    }
}

impl<T: Pod> PinnedBuffer<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its address, for a kernel on any device. The buffer knows nothing of such a use: wait for
    /// the kernel before the host touches the elements.
    pub fn address(&self) -> u64 {
        self.start.as_ptr() as u64
    }

    /// The elements, once the queued copies are done.
    pub fn host(&self) -> Result<&[T]> {
        self.finish_copies()?;
        // SAFETY: no copy is in flight, and one that writes needs `&mut self`.
        Ok(unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) })
    }

    /// The elements for writing, once the queued copies are done.
    pub fn host_mut(&mut self) -> Result<&mut [T]> {
        self.finish_copies()?;
        // SAFETY: no copy is in flight, and none can be queued while `self` is borrowed.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) })
    }

    pub(crate) fn address_of(&self, index: usize) -> u64 {
        self.address() + (index * size_of::<T>()) as u64
    }

    /// Notes that `stream` has just been given a copy. If that fails, waits for the copy instead.
    pub(crate) fn note_copy(&self, stream: &Stream) -> Result<()> {
        let mut copies = self.copies.lock();
        let noted = match copies.iter().find(|(id, _)| *id == stream.id) {
            Some((_, event)) => stream.record(event),
            None => stream.mark().map(|event| copies.push((stream.id, event))),
        };
        noted.or_else(|_| stream.synchronize())
    }
}

impl<T> PinnedBuffer<T> {
    fn finish_copies(&self) -> Result<()> {
        let mut copies = self.copies.lock();
        copies.iter().try_for_each(|(_, event)| event.synchronize())?;
        copies.clear();
        Ok(())
    }
}

impl<T> Drop for PinnedBuffer<T> {
    fn drop(&mut self) {
        // A context that has failed copies nothing more, so the memory may go in either case.
        let _ = self.finish_copies();
        if self.len * size_of::<T>() > 0 {
            // SAFETY: the buffer owns the allocation, and its copies are over.
            unsafe {
                crate::deferred::free(
                    self.device.context,
                    Object::Pinned(self.start.as_ptr().cast()),
                )
            };
        }
    }
}
