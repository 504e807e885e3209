//! The untyped face of the CUDA driver. It is a trait so that the rest of the crate, and every
//! crate above it, compiles the same with and without the `cuda` feature.

#[cfg(feature = "cuda")]
mod cuda;

#[cfg(feature = "cuda")]
pub(crate) use cuda::{count, open, version};

use crate::{Grid, Memory, Properties, Result};

/// A stream, event, module or function of the driver. 0 is the default stream.
pub(crate) type Handle = usize;

/// The ends of a copy, as addresses.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "cuda"), expect(dead_code))]
pub(crate) enum Route {
    HostToDevice,
    DeviceToHost,
    WithinDevice,
    /// Between two contexts, named by [`Context::handle`].
    Peer {
        to: Handle,
        from: Handle,
    },
}

/// What a handle or an address stands for.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "cuda"), expect(dead_code))]
pub(crate) enum Object {
    Memory(u64),
    Pinned(*mut u8),
    Stream(Handle),
    Event(Handle),
    Module(Handle),
}

/// The primary context of one device. A handle passed in is live and came from this trait.
pub(crate) trait Context: Send + Sync {
    fn handle(&self) -> Handle;
    fn properties(&self) -> &Properties;
    fn memory(&self) -> Result<Memory>;
    fn synchronize(&self) -> Result<()>;
    fn with_current(&self, work: &mut dyn FnMut()) -> Result<()>;
    /// Lets this device reach the memory of `peer`, if the hardware can.
    fn enable_peer(&self, peer: &dyn Context) -> Result<bool>;

    fn alloc(&self, bytes: usize) -> Result<u64>;
    fn alloc_pinned(&self, bytes: usize) -> Result<*mut u8>;
    fn is_pinned(&self, address: *const u8) -> Result<bool>;
    /// # Safety
    /// Nothing uses `object` afterwards.
    unsafe fn destroy(&self, object: Object);

    /// # Safety
    /// Both ranges stay valid, and the host leaves its own alone, until `stream` has done the copy.
    unsafe fn copy(
        &self,
        stream: Handle,
        route: Route,
        to: u64,
        from: u64,
        bytes: usize,
    ) -> Result<()>;
    /// # Safety
    /// The range is device memory.
    unsafe fn fill_bytes(&self, stream: Handle, to: u64, value: u8, count: usize) -> Result<()>;
    /// # Safety
    /// The range is device memory.
    unsafe fn fill_words(&self, stream: Handle, to: u64, value: u32, count: usize) -> Result<()>;

    fn create_stream(&self) -> Result<Handle>;
    fn synchronize_stream(&self, stream: Handle) -> Result<()>;
    fn stream_is_idle(&self, stream: Handle) -> Result<bool>;
    fn wait_event(&self, stream: Handle, event: Handle) -> Result<()>;

    fn create_event(&self, timed: bool) -> Result<Handle>;
    fn record_event(&self, stream: Handle, event: Handle) -> Result<()>;
    fn synchronize_event(&self, event: Handle) -> Result<()>;
    fn event_is_done(&self, event: Handle) -> Result<bool>;
    fn elapsed_ms(&self, start: Handle, end: Handle) -> Result<f32>;

    fn load_module(&self, ptx: &str) -> Result<Handle>;
    fn function(&self, module: Handle, name: &str) -> Result<Handle>;
    /// # Safety
    /// As for [`Stream::launch`](crate::Stream::launch).
    unsafe fn launch(
        &self,
        stream: Handle,
        function: Handle,
        grid: Grid,
        args: &[u8],
    ) -> Result<()>;
}

#[cfg(not(feature = "cuda"))]
pub(crate) fn count() -> Result<usize> {
    Err(crate::Error::FeatureMissing)
}

#[cfg(not(feature = "cuda"))]
pub(crate) fn open(_ordinal: usize) -> Result<&'static dyn Context> {
    Err(crate::Error::FeatureMissing)
}

#[cfg(not(feature = "cuda"))]
pub(crate) fn version() -> Result<(u32, u32)> {
    Err(crate::Error::FeatureMissing)
}
