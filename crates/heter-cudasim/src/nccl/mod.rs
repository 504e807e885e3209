//! The point-to-point part of NCCL, for ranks that are threads or processes of one machine.
//!
//! It is in the driver's library, which is also linked to under the name `libnccl.so.2`. Only
//! non-blocking communicators exist, since no other kind lets a caller keep a deadline.

#![allow(non_snake_case, reason = "the names are NCCL's")]

mod fabric;
mod job;

use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_uint};
use std::hash::{BuildHasher, RandomState};

use fabric::{Communicator, Part};
pub(crate) use fabric::{Fabric, Transfer};
use job::Job;

use crate::cuda::{Out, last_message, locked, output};
use crate::driver::{Driver, Handle, current, unknown};
use crate::fault::{Result, fault};
use crate::streams::Work;

const SUCCESS: c_int = 0;
const INVALID_USAGE: c_int = 5;
const IN_PROGRESS: c_int = 7;
const CONFIG_MAGIC: c_uint = 0xcafe_beef;

#[repr(C)]
struct UniqueId([u8; 128]);

/// The start of `ncclConfig_t`.
#[repr(C)]
struct Config {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
}

thread_local! {
    /// Inside a group: the stream, once a call has named it, and the calls so far.
    static GROUP: RefCell<Option<(Option<Handle>, Transfer)>> = const { RefCell::new(None) };
}

/// Runs the body of a C function, which returns `outcome` unless it fails.
fn call(outcome: c_int, body: impl FnOnce(&mut Driver) -> Result<()>) -> c_int {
    if locked(body) == 0 { outcome } else { INVALID_USAGE }
}

fn communicator(driver: &mut Driver, handle: Handle) -> Result<&mut Communicator> {
    driver.fabric.communicators.get_mut(&handle).ok_or_else(|| unknown("communicator"))
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetVersion(version: Out<'_, c_int>) -> c_int {
    call(SUCCESS, |_| output(version, 21_803))
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(_status: c_int) -> *const c_char {
    last_message()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(id: Out<'_, UniqueId>) -> c_int {
    call(SUCCESS, |_| {
        let mut bytes = [0; 128];
        bytes.fill_with(|| RandomState::new().hash_one(0) as u8);
        output(id, UniqueId(bytes))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRankConfig(
    out: Out<'_, Handle>,
    size: c_int,
    id: UniqueId,
    rank: c_int,
    config: Option<&Config>,
) -> c_int {
    call(IN_PROGRESS, |driver| {
        if !matches!(config, Some(Config { magic: CONFIG_MAGIC, blocking: 0, .. })) {
            return Err(fault!(InvalidValue, "the stand-in has only non-blocking communicators"));
        }
        // NCCL reads the fields that the version in a configuration promises.
        if config.is_some_and(|config| config.version >= 21_700 && config.size <= 24) {
            return Err(fault!(InvalidValue, "the configuration is too short for its version"));
        }
        if !(0..size).contains(&rank) {
            return Err(fault!(InvalidValue, "rank {rank} is not one of {size}"));
        }
        let (device, handle) = (current()?, driver.new_handle());
        let id = u128::from_le_bytes(id.0.as_chunks().0[0]);
        let job = Job::join(id, rank as usize, size as usize, device)?;
        let communicator = Communicator { job, device, ready: false, pending: None };
        driver.fabric.communicators.insert(handle, communicator);
        output(out, handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommGetAsyncError(handle: Handle, state: Out<'_, c_int>) -> c_int {
    call(SUCCESS, |driver| {
        let communicator = communicator(driver, handle)?;
        let ready = communicator.ready || communicator.job.is_whole();
        communicator.ready = ready;
        if let Some((stream, transfer)) = communicator.pending.take() {
            driver.submit(stream, Work::Transfer(transfer))?;
        }
        output(state, if ready { SUCCESS } else { IN_PROGRESS })
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommFinalize(handle: Handle) -> c_int {
    call(IN_PROGRESS, |driver| communicator(driver, handle).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommDestroy(handle: Handle) -> c_int {
    ncclCommAbort(handle)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommAbort(handle: Handle) -> c_int {
    call(SUCCESS, |driver| {
        driver.fabric.communicators.remove(&handle).map(drop).ok_or_else(|| unknown("communicator"))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupStart() -> c_int {
    call(SUCCESS, |_| match GROUP.replace(Some(Default::default())) {
        None => Ok(()),
        Some(_) => Err(fault!(InvalidValue, "the stand-in lacks nested groups")),
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupEnd() -> c_int {
    match GROUP.take() {
        None => call(SUCCESS, |_| Err(fault!(InvalidValue, "no group has started"))),
        Some((None, _)) => SUCCESS,
        Some((Some(stream), transfer)) => call(IN_PROGRESS, |driver| {
            let (stream, handle) = (driver.streams.end(stream)?, transfer.communicator);
            communicator(driver, handle)?.pending = Some((stream, transfer));
            Ok(())
        }),
    }
}

fn add(
    list: fn(&mut Transfer) -> &mut Vec<Part>,
    part: Part,
    data_type: c_int,
    handle: Handle,
    stream: Handle,
) -> c_int {
    call(SUCCESS, |driver| {
        let &mut Communicator { ref job, device, ready, ref pending } =
            communicator(driver, handle)?;
        if !ready || pending.is_some() {
            return Err(fault!(InvalidValue, "the communicator's last call is still in progress"));
        }
        if device != current()? || part.peer >= job.size {
            return Err(fault!(
                InvalidValue,
                "the current device or the peer is not the communicator's"
            ));
        }
        GROUP.with_borrow_mut(|group| match group {
            Some((used, transfer))
                if data_type < 2
                    && used
                        .is_none_or(|used| (used, transfer.communicator) == (stream, handle)) =>
            {
                (*used, transfer.communicator) = (Some(stream), handle);
                list(transfer).push(part);
                Ok(())
            }
            _ => Err(fault!(
                InvalidValue,
                "the stand-in moves bytes, in groups of one communicator and one stream"
            )),
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclSend(
    address: u64,
    len: usize,
    data_type: c_int,
    peer: c_int,
    handle: Handle,
    stream: Handle,
) -> c_int {
    let part = Part { peer: peer as usize, address, len };
    add(|transfer| &mut transfer.sends, part, data_type, handle, stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclRecv(
    address: u64,
    len: usize,
    data_type: c_int,
    peer: c_int,
    handle: Handle,
    stream: Handle,
) -> c_int {
    let part = Part { peer: peer as usize, address, len };
    add(|transfer| &mut transfer.receives, part, data_type, handle, stream)
}
