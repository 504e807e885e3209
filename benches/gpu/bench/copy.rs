//! The ceilings for everything else: copies within the device, and to and from pinned memory.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::Rig;

/// Forty times the L2 cache of an H100.
pub(super) const BYTES: usize = 2 << 30;

pub(super) fn measure(rig: &Rig) -> Result<Value> {
    let (stream, device, len) = (&rig.stream, rig.stream.device(), BYTES / rig.shrink / 8);
    let (from, to) = (device.alloc::<u64>(len)?, device.alloc(len)?);
    let (part, mut pinned) = (len / 8, device.pinned(len / 8)?);
    let pattern = || (0..part as u64).map(heter_table::owner_hash);
    pinned.host_mut()?.iter_mut().zip(pattern()).for_each(|(word, value)| *word = value);
    (0..8).try_for_each(|at| {
        stream.upload_async(from.slice(at * part..).slice(..part), &pinned, 0)
    })?;

    let upload = rig.time(|_| Ok(stream.upload_async(from.slice(..part), &pinned, 0)?))?;
    let within = rig.time(|_| Ok(stream.copy(&to, &from)?))?;
    pinned.host_mut()?.fill(0);
    let download = rig.time(|_| Ok(stream.download_async(&mut pinned, 0, to.slice(..part))?))?;
    ensure!(pinned.host()?.iter().copied().eq(pattern()), "the bytes came back changed");
    Ok(json!({
        "device_read_and_written_bytes_per_s": within.per_second(2 * from.bytes()),
        "upload_bytes_per_s": upload.per_second(8 * part),
        "download_bytes_per_s": download.per_second(8 * part),
    }))
}
