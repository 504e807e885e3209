//! What can go wrong with a device.

/// The result of a call on a device.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of a device, its driver or its compiler.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The CUDA driver cannot be loaded, or is too old.
    #[error(
        "cannot load the CUDA driver ({reason}): a GPU needs NVIDIA's driver for CUDA 12.0 or later"
    )]
    #[non_exhaustive]
    DriverMissing {
        /// What stood in the way.
        reason: String,
    },
    /// The driver has no device of that number.
    #[error("there is no device cuda:{ordinal}: the CUDA driver sees {count} device(s)")]
    #[non_exhaustive]
    NoSuchDevice {
        /// The number that was asked for.
        ordinal: usize,
        /// The devices that there are.
        count: usize,
    },
    /// The device, or the limit set on it, has no room. Nothing was allocated.
    #[error("cuda:{ordinal} is out of memory: {bytes} bytes wanted, {free} free")]
    #[non_exhaustive]
    OutOfMemory {
        /// The N of `cuda:N`.
        ordinal: usize,
        /// The size of the request that failed.
        bytes: usize,
        /// The bytes that could still be had.
        free: usize,
    },
    /// The host cannot pin that much memory.
    #[error("cannot pin {bytes} bytes of host memory")]
    #[non_exhaustive]
    OutOfPinnedMemory {
        /// The size of the request that failed.
        bytes: usize,
    },
    /// The two sides of a copy differ in length.
    #[error("cannot copy {from} elements into {to}")]
    LengthMismatch {
        /// The elements of the source.
        from: usize,
        /// The elements of the target.
        to: usize,
    },
    /// Something of one device was given to a stream of another.
    #[error("{what} is on cuda:{found}, but the stream is on cuda:{expected}")]
    WrongDevice {
        /// What was given.
        what: &'static str,
        /// Its device.
        found: usize,
        /// The stream's device.
        expected: usize,
    },
    /// The driver refused a module.
    #[error("the CUDA driver refused the PTX: {log}")]
    #[non_exhaustive]
    InvalidPtx {
        /// The driver's messages.
        log: String,
    },
    /// A module has no kernel of that name.
    #[error("the module has no kernel named `{name}`")]
    #[non_exhaustive]
    NoSuchKernel {
        /// The name that was asked for.
        name: String,
    },
    /// A launch has more arguments than a kernel can take.
    #[error("the arguments of kernel `{name}` take more than 4096 bytes")]
    #[non_exhaustive]
    ArgumentsTooLarge {
        /// The kernel's name.
        name: String,
    },
    /// NVRTC cannot be loaded.
    #[error(
        "cannot load NVRTC ({reason}): install it (`pip install nvidia-cuda-nvrtc-cu12`) \
         and set HETER_NVRTC to its libnvrtc.so.12"
    )]
    #[non_exhaustive]
    NvrtcMissing {
        /// What stood in the way.
        reason: String,
    },
    /// NVRTC refused a program.
    #[error("NVRTC cannot compile {name}: {log}")]
    #[non_exhaustive]
    Compile {
        /// The program's name.
        name: String,
        /// The compiler's messages.
        log: String,
    },
    /// Any other failure of the driver. A fault in a kernel shows at the next wait.
    #[error("{call} failed with CUDA error {code}: {message}")]
    #[non_exhaustive]
    Driver {
        /// The driver's function.
        call: &'static str,
        /// Its `CUresult`.
        code: i32,
        /// The driver's text for that.
        message: String,
    },
}
