//! What can go wrong with a device.

/// The result of a call on a device.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of a device, its driver or its compiler.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    /// The program was built without the `cuda` feature.
    #[error("this build has no CUDA support: rebuild it with `--features cuda`")]
    FeatureMissing,
    /// The driver has no device of that number.
    #[error("there is no device cuda:{ordinal}: the CUDA driver sees {count} device(s)")]
    NoSuchDevice { ordinal: usize, count: usize },
    /// The device, or the limit set on it, has no room. Nothing was allocated.
    #[error("cuda:{ordinal} is out of memory: {bytes} bytes wanted, {free} free")]
    OutOfMemory { ordinal: usize, bytes: usize, free: usize },
    /// The host cannot pin that much memory.
    #[error("cannot pin {bytes} bytes of host memory")]
    OutOfPinnedMemory { bytes: usize },
    /// The two sides of a copy differ in length.
    #[error("cannot copy {from} elements into {to}")]
    LengthMismatch { from: usize, to: usize },
    /// Something of one device was given to a stream of another.
    #[error("{what} is on cuda:{found}, but the stream is on cuda:{expected}")]
    WrongDevice { what: &'static str, found: usize, expected: usize },
    /// The driver refused a module.
    #[error("the CUDA driver refused the PTX: {log}")]
    InvalidPtx { log: String },
    /// A module has no kernel of that name.
    #[error("the module has no kernel named `{name}`")]
    NoSuchKernel { name: String },
    /// A launch has more arguments than a kernel can take.
    #[error("the arguments of kernel `{name}` take more than 4096 bytes")]
    ArgumentsTooLarge { name: String },
    /// NVRTC cannot be loaded.
    #[error(
        "cannot load NVRTC ({reason}): install it (`pip install nvidia-cuda-nvrtc-cu12`) \
         and set HETER_NVRTC to its libnvrtc.so.12"
    )]
    NvrtcMissing { reason: String },
    /// NVRTC refused a program.
    #[error("NVRTC cannot compile {name}: {log}")]
    Compile { name: String, log: String },
    /// Any other failure of the driver. A fault in a kernel shows at the next wait.
    #[error("{call} failed with CUDA error {code}: {message}")]
    Driver { call: &'static str, code: i32, message: String },
}
