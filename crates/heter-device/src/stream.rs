//! Queues of copies, fills and launches.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use parking_lot::Mutex;

use crate::buffer::within;
use crate::driver::{Handle, Object, Route};
use crate::peer::Links;
use crate::{Device, DeviceSlice, Error, Event, PinnedBuffer, Result};

/// A queue of work on one device. The work runs in order, some time after the call that queues it,
/// and in no order with other streams, the default one included.
#[derive(Debug)]
pub struct Stream {
    pub(crate) raw: Arc<RawStream>,
    /// Unlike a handle, never reused.
    pub(crate) id: u64,
    pub(crate) links: Mutex<Links>,
}

/// The driver's stream, which the buffers that it has allocated keep alive.
#[derive(Debug)]
pub(crate) struct RawStream {
    device: Device,
    pub(crate) handle: Handle,
    is_ours: bool,
}

impl RawStream {
    pub(crate) fn wait(&self) -> Result<()> {
        crate::Tally::count(|tally| &mut tally.waits);
        self.device.context.synchronize_stream(self.handle)
    }
}

impl Device {
    /// A new stream.
    pub fn stream(&self) -> Result<Stream> {
        crate::Tally::count(|tally| &mut tally.streams);
        let handle = self.context.create_stream()?;
        Ok(Stream::over(RawStream { device: self.clone(), handle, is_ours: true }))
    }
}

impl Stream {
    /// A stream that something else owns, such as PyTorch's current one. Null is the default stream.
    ///
    /// # Safety
    /// `stream` is a `CUstream` of the primary context of `device`, and outlives the result.
    pub unsafe fn from_raw(device: &Device, stream: *mut c_void) -> Self {
        Self::over(RawStream { device: device.clone(), handle: stream as Handle, is_ours: false })
    }

    fn over(raw: RawStream) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self { raw: raw.into(), id, links: Mutex::default() }
    }

    /// The device that runs it.
    pub fn device(&self) -> &Device {
        &self.raw.device
    }

    /// Its `CUstream`, for another library.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw.handle as *mut c_void
    }

    /// Waits for all its work.
    pub fn synchronize(&self) -> Result<()> {
        self.raw.wait()
    }

    /// Whether all its work is done.
    pub fn is_idle(&self) -> Result<bool> {
        self.device().context.stream_is_idle(self.raw.handle)
    }

    /// Moves `event` to the end of the work queued so far.
    pub fn record(&self, event: &Event) -> Result<()> {
        self.owns("the event", &event.device)?;
        self.device().context.record_event(self.raw.handle, event.handle)
    }

    /// A new event at the end of the work queued so far.
    pub fn mark(&self) -> Result<Event> {
        let event = self.device().event()?;
        self.record(&event)?;
        Ok(event)
    }

    /// Holds later work until `event`, of any device, is done. The host does not wait.
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.device().context.wait_event(self.raw.handle, event.handle)
    }

    /// Queues a copy from the host. `from` has been read when this returns, for which the driver
    /// may wait for the stream; [`upload_async`](Self::upload_async) never does.
    pub fn upload<'a, T: Pod>(&self, to: impl Into<DeviceSlice<'a, T>>, from: &[T]) -> Result<()> {
        let to = to.into();
        same_length(from.len(), to.len())?;
        self.owns("the target", to.device())?;
        let pinned = !from.is_empty() && self.device().context.is_pinned(from.as_ptr().cast())?;
        // SAFETY: the driver stages pageable memory before it returns, and we wait for pinned memory.
        unsafe {
            self.transfer(Route::HostToDevice, to.address, from.as_ptr() as u64, to.bytes())
        }?;
        if pinned {
            return self.synchronize();
        }
        if !from.is_empty() {
            crate::Tally::count(|tally| &mut tally.waits);
        }
        Ok(())
    }

    /// Copies to the host, and waits for the stream.
    pub fn download<'a, T: Pod>(
        &self,
        to: &mut [T],
        from: impl Into<DeviceSlice<'a, T>>,
    ) -> Result<()> {
        let from = from.into();
        same_length(from.len(), to.len())?;
        self.owns("the source", from.device())?;
        // SAFETY: `to` is borrowed until the wait below has ended.
        unsafe {
            self.transfer(Route::DeviceToHost, to.as_mut_ptr() as u64, from.address, from.bytes())
        }?;
        self.synchronize()
    }

    /// Copies to a new vector, and waits for the stream.
    pub fn to_vec<'a, T: Pod>(&self, from: impl Into<DeviceSlice<'a, T>>) -> Result<Vec<T>> {
        let from = from.into();
        let mut values = vec![T::zeroed(); from.len()];
        self.download(&mut values, from)?;
        Ok(values)
    }

    /// Queues a copy that fills `to` from the elements of `from` that begin at `start`.
    ///
    /// # Panics
    /// If `from` has too few.
    #[track_caller]
    pub fn upload_async<'a, T: Pod>(
        &self,
        to: impl Into<DeviceSlice<'a, T>>,
        from: &PinnedBuffer<T>,
        start: usize,
    ) -> Result<()> {
        let to = to.into();
        within(start..start.saturating_add(to.len()), from.len());
        self.owns("the target", to.device())?;
        // SAFETY: the range is in the buffer, which keeps the host away until the copy is done.
        unsafe {
            self.transfer(Route::HostToDevice, to.address, from.address_of(start), to.bytes())
        }?;
        from.note_copy(self)
    }

    /// Queues a copy of `from` to the elements of `to` that begin at `start`.
    ///
    /// # Panics
    /// If `to` has too few.
    #[track_caller]
    pub fn download_async<'a, T: Pod>(
        &self,
        to: &mut PinnedBuffer<T>,
        start: usize,
        from: impl Into<DeviceSlice<'a, T>>,
    ) -> Result<()> {
        let from = from.into();
        within(start..start.saturating_add(from.len()), to.len());
        self.owns("the source", from.device())?;
        // SAFETY: the range is in the buffer, which keeps the host away until the copy is done.
        unsafe {
            self.transfer(Route::DeviceToHost, to.address_of(start), from.address, from.bytes())
        }?;
        to.note_copy(self)
    }

    /// Queues a copy between two views that do not overlap. One of them may be on another device:
    /// the bytes then cross by peer access, or through pinned memory where there is none. Keep that
    /// one allocated until the copy is done, since freeing waits only for its own device.
    pub fn copy<'a, 'b, T: Pod>(
        &self,
        to: impl Into<DeviceSlice<'a, T>>,
        from: impl Into<DeviceSlice<'b, T>>,
    ) -> Result<()> {
        let (to, from) = (to.into(), from.into());
        same_length(from.len(), to.len())?;
        self.owns("the target", to.device()).or_else(|_| self.owns("the source", from.device()))?;
        if to.device().ordinal() != from.device().ordinal() {
            return self.copy_across(to.cast(), from.cast());
        }
        // SAFETY: both views are device memory, and freeing it waits for the copy.
        unsafe { self.transfer(Route::WithinDevice, to.address, from.address, to.bytes()) }
    }

    /// Queues setting every byte of `to` to `value`.
    pub fn fill_bytes<'a, T: Pod>(
        &self,
        to: impl Into<DeviceSlice<'a, T>>,
        value: u8,
    ) -> Result<()> {
        let to = to.into();
        self.owns("the target", to.device())?;
        if to.bytes() == 0 {
            return Ok(());
        }
        // SAFETY: the view is device memory.
        unsafe { self.device().context.fill_bytes(self.raw.handle, to.address, value, to.bytes()) }
    }

    /// Queues setting every element of `to`, of a 32-bit type, to `value`.
    pub fn fill<'a, T: Pod>(&self, to: impl Into<DeviceSlice<'a, T>>, value: T) -> Result<()> {
        const { assert!(size_of::<T>() == 4 && align_of::<T>() == 4, "fill takes 32-bit types") };
        let to = to.into();
        self.owns("the target", to.device())?;
        if to.is_empty() {
            return Ok(());
        }
        // SAFETY: the view is device memory.
        unsafe {
            self.device().context.fill_words(
                self.raw.handle,
                to.address,
                bytemuck::cast(value),
                to.len(),
            )
        }
    }

    pub(crate) fn owns(&self, what: &'static str, device: &Device) -> Result<()> {
        let (found, expected) = (device.ordinal(), self.device().ordinal());
        if found == expected { Ok(()) } else { Err(Error::WrongDevice { what, found, expected }) }
    }

    /// # Safety
    /// Both ranges stay valid, and the host leaves its own alone, until the copy is done.
    pub(crate) unsafe fn transfer(
        &self,
        route: Route,
        to: u64,
        from: u64,
        bytes: usize,
    ) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller promises the same.
        unsafe { self.device().context.copy(self.raw.handle, route, to, from, bytes) }
    }
}

fn same_length(from: usize, to: usize) -> Result<()> {
    if from == to { Ok(()) } else { Err(Error::LengthMismatch { from, to }) }
}

impl Drop for RawStream {
    fn drop(&mut self) {
        if self.is_ours {
            // SAFETY: the handle dies with `self`, and the driver finishes the queued work.
            unsafe { self.device.context.destroy(Object::Stream(self.handle)) };
        }
    }
}
