//! The functions of `libcuda.so.1`, loaded at run time so that its absence is an error.
//!
//! Results are plain integers: a later driver may return codes that no header of today lists.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null;
use std::sync::LazyLock;

use super::Handle;
use crate::{Error, Result};

/// The committed PTX needs CUDA 12.0.
const OLDEST_VERSION: c_int = 12_000;

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        #[allow(non_snake_case, reason = "the names are the driver's")]
        pub(super) struct Library {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) -> c_int,)*
            /// Only the stand-in driver has it.
            pub(super) counts: Option<unsafe extern "C" fn(*mut [u64; 4]) -> c_int>,
        }

        impl Library {
            fn bind(library: &'static libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: the types are those of `cuda.h`, and the library is never unloaded.
                unsafe {
                    let counts = library.get("heterSimTakeCounts").ok().map(|found| *found);
                    Ok(Self { $($name: *library.get(stringify!($name))?,)* counts })
                }
            }
        }
    };
}

functions! {
    cuCtxEnablePeerAccess(Handle, c_uint);
    cuCtxGetCurrent(*mut Handle);
    cuCtxSetCurrent(Handle);
    cuCtxSynchronize();
    cuDeviceCanAccessPeer(*mut c_int, c_int, c_int);
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetAttribute(*mut c_int, c_int, c_int);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGetName(*mut c_char, c_int, c_int);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuDriverGetVersion(*mut c_int);
    cuEventCreate(*mut Handle, c_uint);
    cuEventDestroy_v2(Handle);
    cuEventElapsedTime(*mut f32, Handle, Handle);
    cuEventQuery(Handle);
    cuEventRecord(Handle, Handle);
    cuEventSynchronize(Handle);
    cuGetErrorString(c_int, *mut *const c_char);
    cuInit(c_uint);
    cuLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle,
        *mut *mut c_void, *mut *mut c_void
    );
    cuMemAlloc_v2(*mut u64, usize);
    cuMemFreeHost(*mut c_void);
    cuMemFree_v2(u64);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    cuMemHostGetFlags(*mut c_uint, *mut c_void);
    cuMemcpyDtoDAsync_v2(u64, u64, usize, Handle);
    cuMemcpyDtoHAsync_v2(*mut c_void, u64, usize, Handle);
    cuMemcpyHtoDAsync_v2(u64, *const c_void, usize, Handle);
    cuMemcpyPeerAsync(u64, Handle, u64, Handle, usize, Handle);
    cuMemsetD32Async(u64, c_uint, usize, Handle);
    cuMemsetD8Async(u64, u8, usize, Handle);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuModuleLoadDataEx(*mut Handle, *const c_void, c_uint, *mut c_int, *mut *mut c_void);
    cuModuleUnload(Handle);
    cuPointerGetAttribute(*mut c_void, c_int, u64);
    cuStreamCreate(*mut Handle, c_uint);
    cuStreamDestroy_v2(Handle);
    cuStreamQuery(Handle);
    cuStreamSynchronize(Handle);
    cuStreamWaitEvent(Handle, Handle, c_uint);
}

impl Library {
    /// The file that `HETER_CUDA` names, or else `libcuda.so.1` on the library path.
    pub(super) fn get() -> Result<&'static Self> {
        static LIBRARY: LazyLock<Result<Library, String>> = LazyLock::new(Library::load);
        LIBRARY.as_ref().map_err(|reason| Error::DriverMissing { reason: reason.clone() })
    }

    fn load() -> Result<Self, String> {
        let path = std::env::var_os("HETER_CUDA").unwrap_or_else(|| "libcuda.so.1".into());
        let library = crate::nvrtc::keep_loaded(&path).and_then(Self::bind);
        let library = library
            .map_err(|error| std::error::Error::source(&error).unwrap_or(&error).to_string())?;
        match library.version() {
            Ok(OLDEST_VERSION..) => Ok(library),
            Ok(old) => Err(format!("it is for CUDA {}.{}", old / 1000, old % 1000 / 10)),
            Err(error) => Err(error.to_string()),
        }
    }

    pub(super) fn version(&self) -> Result<c_int> {
        let mut version = 0;
        // SAFETY: the driver writes one integer to a live variable.
        self.check("cuDriverGetVersion", unsafe { (self.cuDriverGetVersion)(&mut version) })?;
        Ok(version)
    }

    /// Turns a `CUresult` into an error in the driver's own words.
    pub(super) fn check(&self, call: &'static str, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let mut text = null();
        // SAFETY: the driver leaves `text` null or points it at a string that it keeps.
        let message = unsafe {
            (self.cuGetErrorString)(code, &mut text);
            if text.is_null() { c"the driver has no text for it" } else { CStr::from_ptr(text) }
        };
        Err(Error::Driver { call, code, message: message.to_string_lossy().into() })
    }
}
