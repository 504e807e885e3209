//! Devices and their primary contexts. The context of device `d` has the handle `d + 1`.

use std::ffi::{c_char, c_int, c_uint};
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Out, output, status, write_text};
use crate::driver::{self, CURRENT, Handle, current};
use crate::fault::{Result, fault};

const NAME: &str = "heter-cudasim (not a GPU)";

static INITIALIZED: AtomicBool = AtomicBool::new(false);

fn count() -> Result<usize> {
    if !INITIALIZED.load(Ordering::Relaxed) {
        return Err(fault!(NotInitialized, "cuInit has not succeeded"));
    }
    driver::with(|driver| Ok(driver.devices.len()))
}

fn known(device: c_int) -> Result<usize> {
    let count = count()?;
    let device = usize::try_from(device).ok().filter(|&device| device < count);
    device.ok_or_else(|| fault!(InvalidDevice, "invalid device ordinal"))
}

fn device_of(context: Handle) -> Result<usize> {
    let device = c_int::try_from(context).ok().and_then(|context| known(context - 1).ok());
    device.ok_or_else(|| fault!(InvalidContext, "no such context"))
}

/// Devices are linked in pairs, so that both kinds of copy between devices are exercised.
fn are_peers(a: usize, b: usize) -> bool {
    a ^ b == 1
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: c_uint) -> c_int {
    if let Ok(code @ 1..) = driver::with(|driver| Ok(driver.settings.init_error)) {
        status(|| Err(fault!(NotInitialized, "HETER_SIM_INIT_ERROR asks for it")));
        return code;
    }
    status(|| {
        if driver::with(|driver| Ok(driver.devices.is_empty()))? {
            return Err(fault!(NoDevice, "no CUDA-capable device is detected"));
        }
        INITIALIZED.store(true, Ordering::Relaxed);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<'_, c_int>) -> c_int {
    status(|| output(version, 12_000))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(devices: Out<'_, c_int>) -> c_int {
    status(|| output(devices, count()? as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<'_, c_int>, ordinal: c_int) -> c_int {
    status(|| output(device, known(ordinal)? as c_int))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, room: c_int, device: c_int) -> c_int {
    // SAFETY: the caller gives `room` bytes.
    status(|| known(device).map(|_| unsafe { write_text(name, room.max(0) as usize, NAME) }))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(
    value: Out<'_, c_int>,
    attribute: c_int,
    device: c_int,
) -> c_int {
    const MULTIPROCESSORS: c_int = 16;
    const MAJOR: c_int = 75;
    const MINOR: c_int = 76;
    status(|| match known(device).map(|_| attribute)? {
        // So few that small inputs take a grid-stride loop round several times.
        MULTIPROCESSORS => output(value, 2),
        MAJOR => output(value, 9),
        MINOR => output(value, 0),
        _ => Err(fault!(InvalidValue, "the stand-in lacks attribute {attribute}")),
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceCanAccessPeer(can: Out<'_, c_int>, device: c_int, peer: c_int) -> c_int {
    status(|| output(can, are_peers(known(device)?, known(peer)?).into()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<'_, Handle>, device: c_int) -> c_int {
    status(|| output(context, known(device)? + 1))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<'_, Handle>) -> c_int {
    status(|| output(context, CURRENT.get().map_or(0, |device| device + 1)))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle) -> c_int {
    status(|| {
        (context != 0).then(|| device_of(context)).transpose().map(|device| CURRENT.set(device))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> c_int {
    status(|| {
        let mut ends = driver::with(|driver| {
            let mut ends = driver.streams.ends(current()?);
            driver.settings.random(driver.streams.next_serial()).shuffle(&mut ends);
            Ok(ends)
        })?;
        // One stream's fault does not excuse the others from running.
        ends.drain(..)
            .map(|end| driver::until(|driver| driver.reach(end)))
            .fold(Ok(()), Result::and)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxEnablePeerAccess(peer: Handle, _flags: c_uint) -> c_int {
    status(|| {
        let (device, peer) = (current()?, device_of(peer)?);
        if !are_peers(device, peer) {
            return Err(fault!(PeerAccessUnsupported, "the devices are not linked"));
        }
        driver::with(|driver| {
            let reach = &mut driver.devices[device].reach;
            if *reach >> peer & 1 == 1 {
                return Err(fault!(PeerAccessAlreadyEnabled, "peer access is already enabled"));
            }
            *reach |= 1 << peer;
            Ok(())
        })
    })
}
