//! The primary context of a device, which PyTorch shares, and the calls in it.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::null_mut;

use parking_lot::Mutex;

use super::{Handle, Library, Object, Route};
use crate::{Error, Grid, Memory, Properties, Result};

const INVALID_VALUE: i32 = 1;
const OUT_OF_MEMORY: i32 = 2;
const NO_DEVICE: i32 = 100;
const NOT_FOUND: i32 = 500;
const NOT_READY: i32 = 600;
const PEER_ALREADY_ENABLED: i32 = 704;

const MULTIPROCESSORS: c_int = 16;
const CAPABILITY: [c_int; 2] = [75, 76];
const POINTER_DEVICE: c_int = 9;
const JIT_ERROR_LOG_AND_SIZE: [c_int; 2] = [5, 6];
const STREAM_NON_BLOCKING: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;
const HOST_PORTABLE_AND_MAPPED: u32 = 1 | 2;
const LAUNCH_BUFFER_POINTER: usize = 1;
const LAUNCH_BUFFER_SIZE: usize = 2;

/// Calls the driver. The caller vouches for the arguments.
macro_rules! driver {
    ($library:expr, $name:ident($($arg:expr),*)) => {
        $library.check(stringify!($name), ($library.$name)($($arg),*))
    };
}

/// Calls the driver with the context `$this` current. The caller vouches for the arguments.
macro_rules! call {
    ($this:expr, $name:ident($($arg:expr),*)) => {
        $this.enter().and_then(|_current| driver!($this.library, $name($($arg),*)))
    };
}

/// Turns the driver's "not ready" into `false`.
fn is_ready(status: Result<()>) -> Result<bool> {
    match status {
        Err(Error::Driver { code: NOT_READY, .. }) => Ok(false),
        status => status.map(|()| true),
    }
}

pub(crate) fn count() -> Result<usize> {
    let (library, mut count) = (Library::get()?, 0);
    // SAFETY: the first call takes flags alone, and the second writes one integer to a live variable.
    match unsafe {
        driver!(library, cuInit(0)).and_then(|()| driver!(library, cuDeviceGetCount(&mut count)))
    } {
        Err(Error::Driver { code: NO_DEVICE, .. }) => Ok(0),
        status => status.map(|()| count as usize),
    }
}

/// Contexts stay for the life of the process, since making one takes a large part of a second.
pub(crate) fn open(ordinal: usize) -> Result<&'static Context> {
    static OPEN: Mutex<BTreeMap<usize, &'static Context>> = Mutex::new(BTreeMap::new());
    let mut open = OPEN.lock();
    if let Some(&context) = open.get(&ordinal) {
        return Ok(context);
    }
    let count = count()?;
    if ordinal >= count {
        return Err(Error::NoSuchDevice { ordinal, count });
    }
    let context = Box::leak(Box::new(Context::retain(ordinal)?));
    open.insert(ordinal, context);
    Ok(context)
}

/// Makes the context that was current before current again, if that was another.
struct Restore(&'static Library, Option<Handle>);

impl Drop for Restore {
    fn drop(&mut self) {
        // SAFETY: the handle is null, or a context that this thread had current a moment ago.
        _ = self.1.map(|before| unsafe { (self.0.cuCtxSetCurrent)(before) });
    }
}

/// The primary context of one device. A handle passed in is live and came from it.
pub(crate) struct Context {
    library: &'static Library,
    handle: Handle,
    properties: Properties,
}

impl Context {
    fn retain(ordinal: usize) -> Result<Self> {
        let (library, mut device, mut handle, mut name) = (Library::get()?, 0, 0, [0u8; 256]);
        // SAFETY: the driver writes to live variables, and leaves the last byte of the name a nul.
        unsafe {
            driver!(library, cuDeviceGet(&mut device, ordinal as c_int))?;
            driver!(library, cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
            driver!(library, cuDevicePrimaryCtxRetain(&mut handle, device))?;
        }
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: the driver writes one integer to a live variable.
            unsafe { driver!(library, cuDeviceGetAttribute(&mut value, which, device)) }
                .map(|()| value as u32)
        };
        let properties = Properties {
            ordinal,
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            compute_capability: (attribute(CAPABILITY[0])?, attribute(CAPABILITY[1])?),
            multiprocessors: attribute(MULTIPROCESSORS)?,
        };
        Ok(Self { library, handle, properties })
    }

    fn enter(&self) -> Result<Restore> {
        let mut before = 0;
        // SAFETY: the driver writes one handle to a live variable.
        unsafe { driver!(self.library, cuCtxGetCurrent(&mut before)) }?;
        if before == self.handle {
            return Ok(Restore(self.library, None));
        }
        // SAFETY: the context is retained for good.
        unsafe { driver!(self.library, cuCtxSetCurrent(self.handle)) }?;
        Ok(Restore(self.library, Some(before)))
    }

    pub(crate) fn handle(&self) -> Handle {
        self.handle
    }

    pub(crate) fn properties(&self) -> &Properties {
        &self.properties
    }

    pub(crate) fn memory(&self) -> Result<Memory> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the driver writes two sizes to live variables.
        unsafe { call!(self, cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(Memory { free, total })
    }

    /// The ordinal of the device whose memory holds `address`, if the driver knows it.
    pub(crate) fn home_of(&self, address: u64) -> Result<Option<usize>> {
        let mut ordinal: c_int = -1;
        let to = (&raw mut ordinal).cast();
        // SAFETY: the driver only looks the address up, and writes one integer to a live variable.
        match unsafe { call!(self, cuPointerGetAttribute(to, POINTER_DEVICE, address)) } {
            Err(Error::Driver { code: INVALID_VALUE, .. }) => Ok(None),
            status => status.map(|()| ordinal.try_into().ok()),
        }
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the call has no arguments.
        unsafe { call!(self, cuCtxSynchronize()) }
    }

    pub(crate) fn with_current<R>(&self, work: impl FnOnce() -> R) -> Result<R> {
        self.enter().map(|_current| work())
    }

    /// Lets this device reach the memory of `peer`, if the hardware can.
    pub(crate) fn enable_peer(&self, peer: &Self) -> Result<bool> {
        let (own, other) = (self.properties.ordinal as i32, peer.properties().ordinal as i32);
        let mut can = 0;
        // SAFETY: the driver writes one integer to a live variable.
        unsafe { call!(self, cuDeviceCanAccessPeer(&mut can, own, other)) }?;
        if can == 0 {
            return Ok(false);
        }
        // SAFETY: the peer's context is retained for good.
        match unsafe { call!(self, cuCtxEnablePeerAccess(peer.handle(), 0)) } {
            Ok(()) | Err(Error::Driver { code: PEER_ALREADY_ENABLED, .. }) => Ok(true),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn alloc(&self, bytes: usize) -> Result<u64> {
        let mut address = 0;
        // SAFETY: the driver writes one address to a live variable.
        match unsafe { call!(self, cuMemAlloc_v2(&mut address, bytes)) } {
            Err(Error::Driver { code: OUT_OF_MEMORY, .. }) => {
                let (ordinal, free) = (self.properties.ordinal, self.memory()?.free);
                Err(Error::OutOfMemory { ordinal, bytes, free })
            }
            status => status.map(|()| address),
        }
    }

    pub(crate) fn alloc_pinned(&self, bytes: usize) -> Result<*mut u8> {
        let mut address = null_mut();
        // SAFETY: the driver writes one address to a live variable.
        match unsafe { call!(self, cuMemHostAlloc(&mut address, bytes, HOST_PORTABLE_AND_MAPPED)) }
        {
            Err(Error::Driver { code: OUT_OF_MEMORY, .. }) => {
                Err(Error::OutOfPinnedMemory { bytes })
            }
            status => status.map(|()| address.cast()),
        }
    }

    pub(crate) fn is_pinned(&self, address: *const u8) -> Result<bool> {
        let (_current, address) = (self.enter()?, address.cast_mut().cast());
        // SAFETY: the driver only looks the address up, and writes one integer to a temporary.
        Ok(unsafe { (self.library.cuMemHostGetFlags)(&mut 0, address) } == 0)
    }

    /// # Safety
    /// Nothing uses `object` afterwards, and no queued work uses memory.
    pub(crate) unsafe fn destroy(&self, object: Object) {
        // A failure here repeats an earlier fault of the context, which every other call reports.
        // SAFETY: the object is ours and has no later use.
        let _ = unsafe {
            match object {
                Object::Memory(address) => call!(self, cuMemFree_v2(address)),
                Object::Pinned(address) => call!(self, cuMemFreeHost(address.cast())),
                Object::Stream(stream) => call!(self, cuStreamDestroy_v2(stream)),
                Object::Event(event) => call!(self, cuEventDestroy_v2(event)),
                Object::Module(module) => call!(self, cuCtxSynchronize())
                    .and_then(|()| call!(self, cuModuleUnload(module))),
            }
        };
    }

    /// # Safety
    /// Both ranges stay valid, and the host leaves its own alone, until `stream` has done the copy.
    pub(crate) unsafe fn copy(
        &self,
        stream: Handle,
        route: Route,
        to: u64,
        from: u64,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller keeps both ranges valid until the copy is done.
        unsafe {
            match route {
                Route::HostToDevice => {
                    call!(self, cuMemcpyHtoDAsync_v2(to, from as _, bytes, stream))
                }
                Route::DeviceToHost => {
                    call!(self, cuMemcpyDtoHAsync_v2(to as _, from, bytes, stream))
                }
                Route::WithinDevice => call!(self, cuMemcpyDtoDAsync_v2(to, from, bytes, stream)),
                Route::Peer { to: target, from: source } => {
                    call!(self, cuMemcpyPeerAsync(to, target, from, source, bytes, stream))
                }
            }
        }
    }

    /// # Safety
    /// The range is device memory.
    pub(crate) unsafe fn fill_bytes(
        &self,
        stream: Handle,
        to: u64,
        value: u8,
        count: usize,
    ) -> Result<()> {
        // SAFETY: the caller names device memory.
        unsafe { call!(self, cuMemsetD8Async(to, value, count, stream)) }
    }

    /// # Safety
    /// The range is device memory.
    pub(crate) unsafe fn fill_words(
        &self,
        stream: Handle,
        to: u64,
        value: u32,
        count: usize,
    ) -> Result<()> {
        // SAFETY: the caller names device memory.
        unsafe { call!(self, cuMemsetD32Async(to, value, count, stream)) }
    }

    pub(crate) fn create_stream(&self) -> Result<Handle> {
        let mut stream = 0;
        // SAFETY: the driver writes one handle to a live variable.
        unsafe { call!(self, cuStreamCreate(&mut stream, STREAM_NON_BLOCKING)) }?;
        Ok(stream)
    }

    pub(crate) fn synchronize_stream(&self, stream: Handle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { call!(self, cuStreamSynchronize(stream)) }
    }

    pub(crate) fn stream_is_idle(&self, stream: Handle) -> Result<bool> {
        // SAFETY: the handle is live.
        is_ready(unsafe { call!(self, cuStreamQuery(stream)) })
    }

    pub(crate) fn wait_event(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { call!(self, cuStreamWaitEvent(stream, event, 0)) }
    }

    pub(crate) fn create_event(&self, timed: bool) -> Result<Handle> {
        let (mut event, flags) = (0, if timed { 0 } else { EVENT_DISABLE_TIMING });
        // SAFETY: the driver writes one handle to a live variable.
        unsafe { call!(self, cuEventCreate(&mut event, flags)) }?;
        Ok(event)
    }

    pub(crate) fn record_event(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { call!(self, cuEventRecord(event, stream)) }
    }

    pub(crate) fn synchronize_event(&self, event: Handle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { call!(self, cuEventSynchronize(event)) }
    }

    pub(crate) fn event_is_done(&self, event: Handle) -> Result<bool> {
        // SAFETY: the handle is live.
        is_ready(unsafe { call!(self, cuEventQuery(event)) })
    }

    pub(crate) fn elapsed_ms(&self, start: Handle, end: Handle) -> Result<f32> {
        let mut ms = 0.0;
        // SAFETY: both handles are live, and the driver writes one float to a live variable.
        unsafe { call!(self, cuEventElapsedTime(&mut ms, start, end)) }?;
        Ok(ms)
    }

    pub(crate) fn load_module(&self, ptx: &str) -> Result<Handle> {
        let ptx =
            CString::new(ptx).map_err(|error| Error::InvalidPtx { log: error.to_string() })?;
        let mut log = vec![0u8; 8192];
        let mut keys = JIT_ERROR_LOG_AND_SIZE;
        let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
        let (keys, values, mut module) = (keys.as_mut_ptr(), values.as_mut_ptr(), 0);
        // SAFETY: the text ends in a nul, both arrays have two entries, and the log is as long as said.
        let status = unsafe {
            call!(self, cuModuleLoadDataEx(&mut module, ptx.as_ptr().cast(), 2, keys, values))
        };
        match (status, CStr::from_bytes_until_nul(&log)) {
            (Err(_), Ok(log)) if !log.is_empty() => {
                Err(Error::InvalidPtx { log: log.to_string_lossy().into() })
            }
            (status, _) => status.map(|()| module),
        }
    }

    pub(crate) fn function(&self, module: Handle, name: &str) -> Result<Handle> {
        let missing = || Error::NoSuchKernel { name: name.to_owned() };
        let (name, mut function) = (CString::new(name).map_err(|_| missing())?, 0);
        // SAFETY: the module is live, the name ends in a nul, and the driver writes one handle.
        match unsafe { call!(self, cuModuleGetFunction(&mut function, module, name.as_ptr())) } {
            Err(Error::Driver { code: NOT_FOUND, .. }) => Err(missing()),
            status => status.map(|()| function),
        }
    }

    /// # Safety
    /// As for [`Stream::launch`](crate::Stream::launch).
    pub(crate) unsafe fn launch(
        &self,
        stream: Handle,
        function: Handle,
        grid: Grid,
        args: &[u8],
    ) -> Result<()> {
        // One packed buffer, unlike an array of pointers, lets the driver check the arguments' size.
        let size = args.len();
        let mut extra = [
            LAUNCH_BUFFER_POINTER as *mut c_void,
            args.as_ptr().cast_mut().cast(),
            LAUNCH_BUFFER_SIZE as *mut c_void,
            (&raw const size).cast_mut().cast(),
            null_mut(),
        ];
        let extra = if args.is_empty() { null_mut() } else { extra.as_mut_ptr() };
        let (f, s) = (function, stream);
        let Grid { blocks: [x, y], threads, shared_bytes: shared } = grid;
        // SAFETY: the driver copies `extra` before it returns; the caller vouches for the kernel.
        unsafe {
            call!(self, cuLaunchKernel(f, x, y, 1, threads, 1, 1, shared, s, null_mut(), extra))
        }
    }
}
