//! Failures, each with the driver's code and a message that says more than a driver would.

pub(crate) type Result<T, E = Fault> = std::result::Result<T, E>;

/// The values of `CUresult` in use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Code {
    InvalidValue = 1,
    OutOfMemory = 2,
    NotInitialized = 3,
    NoDevice = 100,
    InvalidDevice = 101,
    InvalidContext = 201,
    PeerAccessUnsupported = 217,
    InvalidPtx = 218,
    InvalidHandle = 400,
    NotFound = 500,
    NotReady = 600,
    IllegalAddress = 700,
    LaunchTimeout = 702,
    PeerAccessAlreadyEnabled = 704,
    MisalignedAddress = 716,
    LaunchFailed = 719,
}

#[derive(Debug, Clone)]
pub(crate) struct Fault {
    pub(crate) code: Code,
    pub(crate) message: String,
}

/// A [`Fault`] with the [`Code`] of that name and a formatted message.
macro_rules! fault {
    ($code:ident, $($message:tt)*) => {
        $crate::fault::Fault { code: $crate::fault::Code::$code, message: format!($($message)*) }
    };
}
pub(crate) use fault;
