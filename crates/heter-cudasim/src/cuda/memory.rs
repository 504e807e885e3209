//! Allocation, copies and fills.

use std::ffi::{c_int, c_uint};

use super::{Out, locked, output, status};
use crate::counts::Counts;
use crate::driver::{self, Driver, Handle, current};
use crate::fault::{Code, Fault, Result, fault};
use crate::memory::Accessor;
use crate::streams::Work;

/// Queues `work` once each of its ranges, `len` bytes from an address, is found allocated.
fn queue(stream: Handle, addresses: &[u64], len: usize, work: Work) -> Result<()> {
    driver::with(|driver| {
        for &address in addresses {
            bytes(driver, address, len)?;
        }
        driver.queue(stream, work)
    })
}

fn bytes(driver: &mut Driver, address: u64, len: usize) -> Result<&mut [u8]> {
    let user = Accessor { reach: u64::MAX, ..driver.user(current()?) };
    let bytes = driver.memory.bytes(address, len, user);
    bytes.map_err(|fault| Fault { code: Code::InvalidValue, ..fault })
}

fn copy(to: u64, from: u64, len: usize, stream: Handle) -> Result<()> {
    if to.abs_diff(from) < len as u64 {
        return Err(fault!(InvalidValue, "the two sides of a copy overlap"));
    }
    queue(stream, &[to, from], len, Work::Copy { to, from, len })
}

/// A free may wait for the NCCL kernels of every GPU, which hangs if one waits for this thread.
fn free(address: u64) -> Result<()> {
    let transfers = driver::with(|driver| Ok(driver.streams.transfers()))?;
    driver::until(|driver| {
        Ok(transfers.iter().fold(true, |done, &point| driver.advance(point) & done))
    })?;
    driver::with(|driver| driver.memory.free(address))
}

fn is_pinned(address: *const u8) -> Result<bool> {
    driver::with(|driver| Ok(driver.memory.is_pinned(address as u64)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<'_, usize>, total: Out<'_, usize>) -> c_int {
    locked(|driver| {
        output(free, driver.free_bytes(current()?))?;
        output(total, driver.settings.memory_bytes)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<'_, u64>, len: usize) -> c_int {
    locked(|driver| output(address, driver.alloc(Some(current()?), len)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> c_int {
    status(|| free(address))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: Out<'_, u64>, len: usize, _flags: c_uint) -> c_int {
    locked(|driver| output(address, driver.alloc(None, len)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: u64) -> c_int {
    status(|| free(address))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostGetFlags(flags: Out<'_, c_uint>, address: *const u8) -> c_int {
    const PORTABLE_AND_MAPPED: c_uint = 3;
    status(|| match is_pinned(address)? {
        true => output(flags, PORTABLE_AND_MAPPED),
        false => Err(fault!(InvalidValue, "the memory is not pinned")),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(
    to: u64,
    from: *const u8,
    len: usize,
    stream: Handle,
) -> c_int {
    status(|| {
        if is_pinned(from)? {
            return copy(to, from as u64, len, stream);
        }
        // SAFETY: the caller gives `len` bytes.
        let bytes = unsafe { std::slice::from_raw_parts(from, len) }.to_vec();
        queue(stream, &[to], len, Work::Upload { to, bytes })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(
    to: *mut u8,
    from: u64,
    len: usize,
    stream: Handle,
) -> c_int {
    status(|| {
        if is_pinned(to)? {
            return copy(to as u64, from, len, stream);
        }
        if let Some(counts) = Counts::of_thread() {
            counts.add(from, len, false);
            counts.add(to as u64, len, true);
        }
        // Into pageable memory a driver copies before it returns.
        let end = driver::with(|driver| driver.streams.end(stream))?;
        driver::until(|driver| driver.reach(end))?;
        driver::with(|driver| {
            // SAFETY: the caller gives room for `len` bytes, and the source has as many.
            bytes(driver, from, len).map(|from| unsafe { to.copy_from(from.as_ptr(), len) })
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, len: usize, stream: Handle) -> c_int {
    status(|| copy(to, from, len, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyPeerAsync(
    to: u64,
    _to_context: Handle,
    from: u64,
    _from_context: Handle,
    len: usize,
    stream: Handle,
) -> c_int {
    status(|| copy(to, from, len, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(to: u64, value: u8, len: usize, stream: Handle) -> c_int {
    status(|| queue(stream, &[to], len, Work::Fill { to, word: [value; 4], len }))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD32Async(to: u64, value: u32, count: usize, stream: Handle) -> c_int {
    let (word, len) = (value.to_le_bytes(), count.saturating_mul(4));
    status(|| match to % 4 {
        0 => queue(stream, &[to], len, Work::Fill { to, word, len }),
        _ => Err(fault!(InvalidValue, "the target of a fill is not aligned")),
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuPointerGetAttribute(
    value: Out<'_, c_int>,
    attribute: c_int,
    address: u64,
) -> c_int {
    const DEVICE_ORDINAL: c_int = 9;
    locked(|driver| match (attribute, driver.memory.home_of(address)) {
        (DEVICE_ORDINAL, Some(device)) => output(value, device as c_int),
        (DEVICE_ORDINAL, None) => Err(fault!(InvalidValue, "{address:#x} is no device memory")),
        _ => Err(fault!(InvalidValue, "the stand-in lacks attribute {attribute}")),
    })
}
