//! A GPU, and the account of what is allocated on it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::driver::{self, Context, Object};
use crate::{Error, Result};

/// The CUDA version that the driver supports, as major and minor.
pub fn driver_version() -> Result<(u32, u32)> {
    driver::version()
}

/// The fixed facts of a device.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Properties {
    /// The N of `cuda:N`.
    pub ordinal: usize,
    /// The product's name.
    pub name: String,
    /// Major and minor, `(9, 0)` for an H100.
    pub compute_capability: (u32, u32),
    /// The number of streaming multiprocessors.
    pub multiprocessors: u32,
}

/// A device's memory in bytes, counting all its users.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Memory {
    /// What can still be allocated.
    pub free: usize,
    /// All there is.
    pub total: usize,
}

/// One GPU. Clones are cheap, and share one account of allocated bytes.
#[derive(Clone)]
pub struct Device {
    pub(crate) context: &'static Context,
    account: Arc<Account>,
}

struct Account {
    allocated: AtomicUsize,
    limit: AtomicUsize,
}

impl Device {
    /// How many devices the driver sees.
    pub fn count() -> Result<usize> {
        driver::count()
    }

    /// Opens `cuda:ordinal` with an account of its own, empty and without a limit.
    ///
    /// # Errors
    /// [`Error::DriverMissing`] or [`Error::NoSuchDevice`], whichever is the cause.
    pub fn open(ordinal: usize) -> Result<Self> {
        let account =
            Account { allocated: AtomicUsize::new(0), limit: AtomicUsize::new(usize::MAX) };
        Ok(Self { context: driver::open(ordinal)?, account: Arc::new(account) })
    }

    /// The N of `cuda:N`.
    pub fn ordinal(&self) -> usize {
        self.properties().ordinal
    }

    /// Its name, architecture and size.
    pub fn properties(&self) -> &Properties {
        self.context.properties()
    }

    /// Its free and total memory.
    pub fn memory(&self) -> Result<Memory> {
        self.context.memory()
    }

    /// The bytes in live buffers allocated through this value and its clones.
    pub fn allocated_bytes(&self) -> usize {
        self.account.allocated.load(Relaxed)
    }

    /// Makes an allocation that would take [`allocated_bytes`](Self::allocated_bytes) above
    /// `bytes` fail with [`Error::OutOfMemory`], to leave room for the device's other users.
    pub fn set_memory_limit(&self, bytes: usize) {
        self.account.limit.store(bytes, Relaxed);
    }

    /// Waits for the work of all its streams.
    pub fn synchronize(&self) -> Result<()> {
        crate::Tally::count(|tally| &mut tally.waits);
        self.context.synchronize()
    }

    /// Runs `work` with this device current on the thread, as libraries such as NCCL expect.
    pub fn with_current<R>(&self, work: impl FnOnce() -> R) -> Result<R> {
        self.context.with_current(work)
    }

    /// The ordinal of the device whose memory holds `address`, or `None` if the driver does not
    /// know the address. It serves to check memory that another library hands over.
    pub fn home_of(&self, address: u64) -> Result<Option<usize>> {
        self.context.home_of(address)
    }

    pub(crate) fn alloc_bytes(&self, bytes: usize) -> Result<u64> {
        let (Account { allocated, .. }, limit) = (&*self.account, self.account.limit.load(Relaxed));
        let charge = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= limit);
        if let Err(used) = allocated.fetch_update(Relaxed, Relaxed, charge) {
            let free = limit.saturating_sub(used).min(self.memory()?.free);
            return Err(Error::OutOfMemory { ordinal: self.ordinal(), bytes, free });
        }
        crate::Tally::count(|tally| &mut tally.allocations);
        self.context.alloc(bytes).inspect_err(|_| _ = allocated.fetch_sub(bytes, Relaxed))
    }

    /// # Safety
    /// The range came from `alloc_bytes`, and neither queued nor later work uses it.
    pub(crate) unsafe fn free_bytes(&self, address: u64, bytes: usize) {
        // SAFETY: the caller gives the range up.
        unsafe { crate::deferred::free(self.context, Object::Memory(address)) };
        self.account.allocated.fetch_sub(bytes, Relaxed);
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cuda:{}", self.ordinal())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
