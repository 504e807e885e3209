//! The state of the stand-in. One lock guards it, and kernels run under that lock.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use crate::fault::{Fault, Result, fault};
use crate::machine::{Function, Machine};
use crate::memory::{Accessor, Memory};
use crate::nccl::Fabric;
use crate::ptx::Program;
use crate::settings::Settings;
use crate::streams::{Event, FIRST_STREAM, Streams};

/// Names a stream, an event, a module, a function or a communicator. None is reused.
pub(crate) type Handle = usize;

thread_local! {
    /// The device whose primary context is current.
    pub(crate) static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
}

pub(crate) struct Device {
    /// A bit for itself and for each enabled peer.
    pub(crate) reach: u64,
    /// A fault that no stream is left to report. Every later wait reports it.
    pub(crate) fault: Option<Fault>,
}

pub(crate) struct Module {
    pub(crate) device: usize,
    pub(crate) program: Arc<Program>,
    pub(crate) globals: Vec<u64>,
    pub(crate) functions: HashMap<String, Handle>,
}

pub(crate) struct Driver {
    pub(crate) settings: Settings,
    pub(crate) devices: Vec<Device>,
    pub(crate) memory: Memory,
    pub(crate) machine: Machine,
    pub(crate) streams: Streams,
    pub(crate) events: HashMap<Handle, Event>,
    pub(crate) modules: HashMap<Handle, Module>,
    /// With the device of each.
    pub(crate) functions: HashMap<Handle, (usize, Arc<Function>)>,
    /// Tests load the same text thousands of times.
    pub(crate) programs: HashMap<Arc<str>, Arc<Program>>,
    pub(crate) fabric: Fabric,
    last_handle: Handle,
}

static DRIVER: LazyLock<Result<Mutex<Driver>>> = LazyLock::new(|| {
    let settings = Settings::from_env()?;
    let devices = (0..settings.devices).map(|device| Device { reach: 1 << device, fault: None });
    Ok(Mutex::new(Driver {
        settings,
        devices: devices.collect(),
        memory: Memory::default(),
        machine: Machine::default(),
        streams: Streams::new(settings.devices),
        events: HashMap::new(),
        modules: HashMap::new(),
        functions: HashMap::new(),
        programs: HashMap::new(),
        fabric: Fabric::default(),
        // The handles up to here are the default streams.
        last_handle: FIRST_STREAM + settings.devices,
    }))
});

pub(crate) fn with<T>(work: impl FnOnce(&mut Driver) -> Result<T>) -> Result<T> {
    let driver = DRIVER.as_ref().map_err(Fault::clone)?;
    work(&mut driver.lock().unwrap_or_else(PoisonError::into_inner))
}

/// Repeats `attempt` until it is done. Only work that waits for another thread's NCCL call is not
/// done at once, and as on a GPU the wait lasts until that call comes or the communicator is aborted.
pub(crate) fn until(mut attempt: impl FnMut(&mut Driver) -> Result<bool>) -> Result<()> {
    while !with(&mut attempt)? {
        std::thread::sleep(Duration::from_micros(200));
    }
    Ok(())
}

pub(crate) fn current() -> Result<usize> {
    CURRENT.get().ok_or_else(|| fault!(InvalidContext, "no context is current on this thread"))
}

pub(crate) fn unknown(what: &str) -> Fault {
    fault!(InvalidHandle, "no such {what} in this context")
}

impl Driver {
    pub(crate) fn new_handle(&mut self) -> Handle {
        self.last_handle += 1;
        self.last_handle
    }

    /// What work queued now on `device` may touch.
    pub(crate) fn user(&self, device: usize) -> Accessor {
        Accessor { device, reach: self.devices[device].reach }
    }

    pub(crate) fn alloc(&mut self, device: Option<usize>, bytes: usize) -> Result<u64> {
        let kind = if device.is_some() { "device" } else { "pinned" };
        self.settings.trace(current()?, format_args!("allocate {bytes} {kind} bytes"));
        let free = device.map_or(usize::MAX, |device| self.free_bytes(device));
        match bytes {
            0 => Err(fault!(InvalidValue, "an allocation of no bytes")),
            _ if bytes > free => Err(fault!(OutOfMemory, "out of memory")),
            _ => self.memory.alloc(device, bytes),
        }
    }

    pub(crate) fn free_bytes(&self, device: usize) -> usize {
        self.settings.memory_bytes - self.memory.used(device)
    }
}
