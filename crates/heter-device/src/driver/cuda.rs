//! The driver through `cust`. Streams, events and copies use `cust::sys`, because its wrappers
//! drop `NON_BLOCKING`, consume the event of a wait, and have no peer copies or JIT log.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_void};
use std::ptr::{null, null_mut};

use cust::CudaFlags;
use cust::device::DeviceAttribute;
use cust::error::CudaError;
use cust::sys::{self, CUjit_option, CUresult};
use parking_lot::Mutex;

use super::{Context, Handle, Object, Route};
use crate::{Error, Grid, Memory, Properties, Result};

const OUT_OF_MEMORY: i32 = CUresult::CUDA_ERROR_OUT_OF_MEMORY as i32;
const NOT_FOUND: i32 = CUresult::CUDA_ERROR_NOT_FOUND as i32;
const NOT_READY: i32 = CUresult::CUDA_ERROR_NOT_READY as i32;
const PEER_ALREADY_ENABLED: i32 = CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED as i32;

const STREAM_NON_BLOCKING: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;
const HOST_PORTABLE_AND_MAPPED: u32 = 1 | 2;
const LAUNCH_BUFFER_POINTER: usize = 1;
const LAUNCH_BUFFER_SIZE: usize = 2;

/// Calls the driver with the context `$this` current. The caller vouches for the arguments.
macro_rules! call {
    ($this:expr, $name:ident($($arg:expr),*)) => {
        $this.enter().and_then(|_current| check(stringify!($name), sys::$name($($arg),*)))
    };
}

fn check(call: &'static str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut text = null();
    // SAFETY: the driver leaves `text` null or points it at a string that it keeps.
    let message = unsafe {
        sys::cuGetErrorString(status, &mut text);
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    Err(Error::Driver { call, code: status as i32, message: message.to_string_lossy().into() })
}

fn failed(call: &'static str) -> impl Fn(CudaError) -> Error {
    move |error| Error::Driver { call, code: error as i32, message: error.to_string() }
}

/// Turns the driver's "not ready" into `false`.
fn is_ready(status: Result<()>) -> Result<bool> {
    match status {
        Err(Error::Driver { code: NOT_READY, .. }) => Ok(false),
        status => status.map(|()| true),
    }
}

pub(crate) fn version() -> Result<(u32, u32)> {
    let version = cust::CudaApiVersion::get().map_err(failed("cuDriverGetVersion"))?;
    Ok((version.major() as u32, version.minor() as u32))
}

pub(crate) fn count() -> Result<usize> {
    match cust::init(CudaFlags::empty()) {
        Err(CudaError::NoDevice) => return Ok(0),
        status => status.map_err(failed("cuInit"))?,
    }
    Ok(cust::device::Device::num_devices().map_err(failed("cuDeviceGetCount"))? as usize)
}

/// Contexts stay for the life of the process, since making one takes a large part of a second.
pub(crate) fn open(ordinal: usize) -> Result<&'static dyn Context> {
    static OPEN: Mutex<BTreeMap<usize, &'static Primary>> = Mutex::new(BTreeMap::new());
    let mut open = OPEN.lock();
    if let Some(&primary) = open.get(&ordinal) {
        return Ok(primary);
    }
    let count = count()?;
    if ordinal >= count {
        return Err(Error::NoSuchDevice { ordinal, count });
    }
    let primary = Box::leak(Box::new(Primary::retain(ordinal)?));
    open.insert(ordinal, primary);
    Ok(primary)
}

/// Makes the context that was current at its creation current again.
struct Restore(sys::CUcontext);

impl Restore {
    fn current() -> Result<Self> {
        let mut context = null_mut();
        // SAFETY: the driver writes one handle to a live variable.
        check("cuCtxGetCurrent", unsafe { sys::cuCtxGetCurrent(&mut context) })?;
        Ok(Self(context))
    }
}

impl Drop for Restore {
    fn drop(&mut self) {
        // SAFETY: the handle is null, or a context that this thread had current a moment ago.
        unsafe { sys::cuCtxSetCurrent(self.0) };
    }
}

struct Primary {
    context: cust::context::Context,
    properties: Properties,
}

impl Primary {
    fn retain(ordinal: usize) -> Result<Self> {
        let device =
            cust::device::Device::get_device(ordinal as u32).map_err(failed("cuDeviceGet"))?;
        let attribute = |which| {
            device.get_attribute(which).map(|n| n as u32).map_err(failed("cuDeviceGetAttribute"))
        };
        let properties = Properties {
            ordinal,
            name: device.name().map_err(failed("cuDeviceGetName"))?,
            compute_capability: (
                attribute(DeviceAttribute::ComputeCapabilityMajor)?,
                attribute(DeviceAttribute::ComputeCapabilityMinor)?,
            ),
            multiprocessors: attribute(DeviceAttribute::MultiprocessorCount)?,
        };
        let _restore = Restore::current()?;
        let context =
            cust::context::Context::new(device).map_err(failed("cuDevicePrimaryCtxRetain"))?;
        Ok(Self { context, properties })
    }

    fn enter(&self) -> Result<Restore> {
        let restore = Restore::current()?;
        // SAFETY: the context is retained for good.
        check("cuCtxSetCurrent", unsafe { sys::cuCtxSetCurrent(self.context.as_raw()) })?;
        Ok(restore)
    }
}

impl Context for Primary {
    fn handle(&self) -> Handle {
        self.context.as_raw() as Handle
    }

    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn memory(&self) -> Result<Memory> {
        let _current = self.enter()?;
        let (free, total) = cust::memory::mem_get_info().map_err(failed("cuMemGetInfo"))?;
        Ok(Memory { free, total })
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the call has no arguments.
        unsafe { call!(self, cuCtxSynchronize()) }
    }

    fn with_current(&self, work: &mut dyn FnMut()) -> Result<()> {
        self.enter().map(|_current| work())
    }

    fn enable_peer(&self, peer: &dyn Context) -> Result<bool> {
        let (own, other) = (self.properties.ordinal as i32, peer.properties().ordinal as i32);
        let mut can = 0;
        // SAFETY: the driver writes one integer to a live variable.
        unsafe { call!(self, cuDeviceCanAccessPeer(&mut can, own, other)) }?;
        if can == 0 {
            return Ok(false);
        }
        // SAFETY: the peer's context is retained for good.
        match unsafe { call!(self, cuCtxEnablePeerAccess(peer.handle() as _, 0)) } {
            Ok(()) | Err(Error::Driver { code: PEER_ALREADY_ENABLED, .. }) => Ok(true),
            Err(error) => Err(error),
        }
    }

    fn alloc(&self, bytes: usize) -> Result<u64> {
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

    fn alloc_pinned(&self, bytes: usize) -> Result<*mut u8> {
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

    fn is_pinned(&self, address: *const u8) -> Result<bool> {
        let _current = self.enter()?;
        // SAFETY: the driver only looks the address up, and writes one integer to a temporary.
        let status = unsafe { sys::cuMemHostGetFlags(&mut 0, address.cast_mut().cast()) };
        Ok(status == CUresult::CUDA_SUCCESS)
    }

    unsafe fn destroy(&self, object: Object) {
        // A failure here repeats an earlier fault of the context, which every other call reports.
        // SAFETY: the object is ours and has no later use. Freeing memory waits for queued work.
        let _ = unsafe {
            match object {
                Object::Memory(address) => call!(self, cuMemFree_v2(address)),
                Object::Pinned(address) => call!(self, cuMemFreeHost(address.cast())),
                Object::Stream(stream) => call!(self, cuStreamDestroy_v2(stream as _)),
                Object::Event(event) => call!(self, cuEventDestroy_v2(event as _)),
                Object::Module(module) => call!(self, cuCtxSynchronize())
                    .and_then(|()| call!(self, cuModuleUnload(module as _))),
            }
        };
    }

    unsafe fn copy(
        &self,
        stream: Handle,
        route: Route,
        to: u64,
        from: u64,
        bytes: usize,
    ) -> Result<()> {
        let stream = stream as sys::CUstream;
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
                    call!(
                        self,
                        cuMemcpyPeerAsync(to, target as _, from, source as _, bytes, stream)
                    )
                }
            }
        }
    }

    unsafe fn fill_bytes(&self, stream: Handle, to: u64, value: u8, count: usize) -> Result<()> {
        // SAFETY: the caller names device memory.
        unsafe { call!(self, cuMemsetD8Async(to, value, count, stream as _)) }
    }

    unsafe fn fill_words(&self, stream: Handle, to: u64, value: u32, count: usize) -> Result<()> {
        // SAFETY: the caller names device memory.
        unsafe { call!(self, cuMemsetD32Async(to, value, count, stream as _)) }
    }

    fn create_stream(&self) -> Result<Handle> {
        let mut stream = null_mut();
        // SAFETY: the driver writes one handle to a live variable.
        unsafe { call!(self, cuStreamCreate(&mut stream, STREAM_NON_BLOCKING)) }?;
        Ok(stream as Handle)
    }

    fn synchronize_stream(&self, stream: Handle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { call!(self, cuStreamSynchronize(stream as _)) }
    }

    fn stream_is_idle(&self, stream: Handle) -> Result<bool> {
        // SAFETY: the handle is live.
        is_ready(unsafe { call!(self, cuStreamQuery(stream as _)) })
    }

    fn wait_event(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { call!(self, cuStreamWaitEvent(stream as _, event as _, 0)) }
    }

    fn create_event(&self, timed: bool) -> Result<Handle> {
        let (mut event, flags) = (null_mut(), if timed { 0 } else { EVENT_DISABLE_TIMING });
        // SAFETY: the driver writes one handle to a live variable.
        unsafe { call!(self, cuEventCreate(&mut event, flags)) }?;
        Ok(event as Handle)
    }

    fn record_event(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { call!(self, cuEventRecord(event as _, stream as _)) }
    }

    fn synchronize_event(&self, event: Handle) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { call!(self, cuEventSynchronize(event as _)) }
    }

    fn event_is_done(&self, event: Handle) -> Result<bool> {
        // SAFETY: the handle is live.
        is_ready(unsafe { call!(self, cuEventQuery(event as _)) })
    }

    fn elapsed_ms(&self, start: Handle, end: Handle) -> Result<f32> {
        let mut ms = 0.0;
        // SAFETY: both handles are live, and the driver writes one float to a live variable.
        unsafe { call!(self, cuEventElapsedTime(&mut ms, start as _, end as _)) }?;
        Ok(ms)
    }

    fn load_module(&self, ptx: &str) -> Result<Handle> {
        let ptx =
            CString::new(ptx).map_err(|error| Error::InvalidPtx { log: error.to_string() })?;
        let mut log = vec![0u8; 8192];
        let mut keys = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
        let (keys, values, mut module) = (keys.as_mut_ptr(), values.as_mut_ptr(), null_mut());
        // SAFETY: the text ends in a nul, both arrays have two entries, and the log is as long as said.
        let status = unsafe {
            call!(self, cuModuleLoadDataEx(&mut module, ptx.as_ptr().cast(), 2, keys, values))
        };
        match (status, CStr::from_bytes_until_nul(&log)) {
            (Err(_), Ok(log)) if !log.is_empty() => {
                Err(Error::InvalidPtx { log: log.to_string_lossy().into() })
            }
            (status, _) => status.map(|()| module as Handle),
        }
    }

    fn function(&self, module: Handle, name: &str) -> Result<Handle> {
        let missing = || Error::NoSuchKernel { name: name.to_owned() };
        let (name, mut function) = (CString::new(name).map_err(|_| missing())?, null_mut());
        // SAFETY: the module is live, the name ends in a nul, and the driver writes one handle.
        match unsafe { call!(self, cuModuleGetFunction(&mut function, module as _, name.as_ptr())) }
        {
            Err(Error::Driver { code: NOT_FOUND, .. }) => Err(missing()),
            status => status.map(|()| function as Handle),
        }
    }

    unsafe fn launch(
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
        let (f, s) = (function as _, stream as _);
        let Grid { blocks: [x, y], threads, shared_bytes: shared } = grid;
        // SAFETY: the driver copies `extra` before it returns; the caller vouches for the kernel.
        unsafe {
            call!(self, cuLaunchKernel(f, x, y, 1, threads, 1, 1, shared, s, null_mut(), extra))
        }
    }
}
