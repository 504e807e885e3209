//! The functions of `libnccl.so.2`, loaded at run time so that its absence is an error.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use heter_device::{DeviceSlice, Stream};

const SUCCESS: c_int = 0;
const IN_PROGRESS: c_int = 7;
const UINT8: c_int = 1;
/// A deadline needs a non-blocking communicator. Before 2.18, starting one writes to the caller's
/// handle later, from another thread.
const OLDEST_VERSION: c_int = 21_800;
/// The version whose fields [`Config`] has.
const CONFIG_VERSION: c_uint = 21_400;
const FINALIZE_TIMEOUT: Duration = Duration::from_secs(10);

/// What NCCL or the driver said.
pub(super) type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct UniqueId(pub(super) [u8; 128]);

/// `ncclConfig_t` of version 2.14. Later versions give the later fields their defaults.
#[repr(C)]
struct Config {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
    /// Padding then, and a field now, for which this value means "not set".
    unset: c_int,
}

type Comm = *mut c_void;
type Move = unsafe extern "C" fn(u64, usize, c_int, c_int, Comm, *mut c_void) -> c_int;

pub(super) struct Library {
    pub(super) version: c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
    unique_id: unsafe extern "C" fn(*mut UniqueId) -> c_int,
    init: unsafe extern "C" fn(*mut Comm, c_int, UniqueId, c_int, *mut Config) -> c_int,
    state: unsafe extern "C" fn(Comm, *mut c_int) -> c_int,
    group_start: unsafe extern "C" fn() -> c_int,
    group_end: unsafe extern "C" fn() -> c_int,
    send: Move,
    receive: Move,
    finalize: unsafe extern "C" fn(Comm) -> c_int,
    destroy: unsafe extern "C" fn(Comm) -> c_int,
    abort: unsafe extern "C" fn(Comm) -> c_int,
}

impl Library {
    pub(super) fn get() -> Result<&'static Self> {
        static LIBRARY: LazyLock<Result<Library, String>> = LazyLock::new(|| {
            Library::load().map_err(|error| {
                let cause = error.source().unwrap_or(&*error);
                format!(
                    "cannot load NCCL ({cause}): install it (`pip install nvidia-nccl-cu12`) \
                     and set HETER_NCCL to its libnccl.so.2"
                )
            })
        });
        LIBRARY.as_ref().map_err(|message| message.as_str().into())
    }

    fn load() -> Result<Self> {
        let path = std::env::var_os("HETER_NCCL").unwrap_or_else(|| "libnccl.so.2".into());
        // SAFETY: NCCL's initialisers ask nothing of the process, the types are those of `nccl.h`,
        // and the library is never unloaded.
        unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(&path)?));
            let mut version = 0;
            let get = library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>("ncclGetVersion")?;
            get(&mut version);
            if version < OLDEST_VERSION {
                return Err(format!("version code {version} is older than 2.18").into());
            }
            Ok(Self {
                version,
                error_string: *library.get("ncclGetErrorString")?,
                unique_id: *library.get("ncclGetUniqueId")?,
                init: *library.get("ncclCommInitRankConfig")?,
                state: *library.get("ncclCommGetAsyncError")?,
                group_start: *library.get("ncclGroupStart")?,
                group_end: *library.get("ncclGroupEnd")?,
                send: *library.get("ncclSend")?,
                receive: *library.get("ncclRecv")?,
                finalize: *library.get("ncclCommFinalize")?,
                destroy: *library.get("ncclCommDestroy")?,
                abort: *library.get("ncclCommAbort")?,
            })
        }
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status == SUCCESS || status == IN_PROGRESS {
            return Ok(());
        }
        // SAFETY: NCCL gives a string for every status.
        let message = unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        let hint = "NCCL_DEBUG=WARN says more";
        Err(format!("{call} failed with NCCL error {status}: {message} ({hint})").into())
    }

    pub(super) fn unique_id(&self) -> Result<UniqueId> {
        let mut id = UniqueId([0; 128]);
        // SAFETY: it fills a live id.
        self.check("ncclGetUniqueId", unsafe { (self.unique_id)(&mut id) }).map(|()| id)
    }
}

/// Polls `done` until it holds or `deadline` passes, and says which.
pub(super) fn poll(deadline: Instant, mut done: impl FnMut() -> Result<bool>) -> Result<bool> {
    let start = Instant::now();
    while !done()? {
        let now = Instant::now();
        if now >= deadline {
            return Ok(false);
        }
        // A round among ranks in step takes less time than a sleep.
        if now - start < Duration::from_millis(2) {
            std::thread::yield_now();
        } else {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
    Ok(true)
}

/// The way that some bytes take between this rank and a peer.
#[derive(Clone, Copy)]
pub(super) enum Transfer {
    Send,
    Receive,
}

/// A non-blocking communicator. Dropping it aborts it, which ends its kernels.
pub(super) struct Communicator {
    library: &'static Library,
    comm: Comm,
}

// SAFETY: NCCL lets any thread use a communicator, one at a time.
unsafe impl Send for Communicator {}

impl Communicator {
    /// Starts to join the other ranks, on the current device.
    pub(super) fn start(id: UniqueId, rank: usize, size: usize) -> Result<Self> {
        let (library, mut comm) = (Library::get()?, null_mut());
        let mut config = Config {
            size: size_of::<Config>(),
            magic: 0xcafe_beef,
            version: CONFIG_VERSION,
            blocking: 0,
            unset: c_int::MIN,
        };
        // SAFETY: it writes one handle to a live variable, and copies the configuration.
        let status =
            unsafe { (library.init)(&mut comm, size as c_int, id, rank as c_int, &mut config) };
        library.check("ncclCommInitRankConfig", status).map(|()| Self { library, comm })
    }

    /// Whether the last call has taken effect. Until then no other may be made.
    pub(super) fn is_settled(&self) -> Result<bool> {
        let mut state = SUCCESS;
        // SAFETY: the communicator is live, and it writes one integer to a live variable.
        let status = unsafe { (self.library.state)(self.comm, &mut state) };
        self.library.check("ncclCommGetAsyncError", status)?;
        self.library.check("the communicator", state).map(|()| state == SUCCESS)
    }

    /// Starts `transfers`, each with its peer, as one group. They are in `stream` once the
    /// communicator is settled.
    ///
    /// # Safety
    /// The views stay allocated until the stream has done them or the communicator is dropped.
    pub(super) unsafe fn start_group(
        &self,
        stream: &Stream,
        transfers: &[(Transfer, usize, DeviceSlice<'_, u8>)],
    ) -> Result<()> {
        let (library, stream) = (self.library, stream.as_raw());
        // SAFETY: the group ends below, on this thread, whatever fails inside it.
        library.check("ncclGroupStart", unsafe { (library.group_start)() })?;
        let mut transfers = transfers.iter().filter(|(.., view)| !view.is_empty());
        let added = transfers.try_for_each(|&(transfer, peer, view)| {
            let (name, function) = match transfer {
                Transfer::Send => ("ncclSend", library.send),
                Transfer::Receive => ("ncclRecv", library.receive),
            };
            // SAFETY: the communicator and the stream are live, and the caller keeps the view so.
            library.check(name, unsafe {
                function(view.address(), view.len(), UINT8, peer as c_int, self.comm, stream)
            })
        });
        // SAFETY: this thread started the group.
        added.and(library.check("ncclGroupEnd", unsafe { (library.group_end)() }))
    }

    /// Lets the last sends leave before the communicator goes. It is aborted if they do not.
    pub(super) fn close(self) {
        // SAFETY: the communicator is live.
        let started =
            self.library.check("ncclCommFinalize", unsafe { (self.library.finalize)(self.comm) });
        let flushed =
            started.and_then(|()| poll(Instant::now() + FINALIZE_TIMEOUT, || self.is_settled()));
        if flushed.unwrap_or(false) {
            // SAFETY: the communicator is live, and forgetting `self` rules out a later use.
            unsafe { (self.library.destroy)(self.comm) };
            std::mem::forget(self);
        }
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // SAFETY: the communicator is live, and dies with `self`.
        unsafe { (self.library.abort)(self.comm) };
    }
}
