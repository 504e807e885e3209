//! The untyped face of the CUDA driver.

mod context;
mod library;

pub(crate) use self::context::{Context, count, open};
use self::library::Library;
use crate::Result;

/// A context, stream, event, module or function of the driver. 0 is the default stream.
pub(crate) type Handle = usize;

/// The ends of a copy, as addresses.
#[derive(Clone, Copy)]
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
pub(crate) enum Object {
    Memory(u64),
    Pinned(*mut u8),
    Stream(Handle),
    Event(Handle),
    Module(Handle),
}

pub(crate) fn version() -> Result<(u32, u32)> {
    let version = Library::get()?.version()? as u32;
    Ok((version / 1000, version % 1000 / 10))
}

/// What the stand-in driver has counted for this thread. A real one counts nothing.
pub(crate) fn take_counts() -> Option<[u64; 4]> {
    let (take, mut counts) = (Library::get().ok()?.counts?, [0; 4]);
    // SAFETY: it writes four integers to a live array.
    (unsafe { take(&mut counts) } == 0).then_some(counts)
}
