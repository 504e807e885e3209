//! Streams and events.

use std::ffi::{c_int, c_uint};
use std::sync::{Arc, OnceLock};

use super::{Out, locked, output, status};
use crate::driver::{self, Driver, Handle, current, unknown};
use crate::fault::{Result, fault};
use crate::streams::{Event, FIRST_STREAM, Point, Work};

const STREAM_NON_BLOCKING: c_uint = 1;
const EVENT_DISABLE_TIMING: c_uint = 2;

fn event(driver: &Driver, handle: Handle) -> Result<&Event> {
    driver.events.get(&handle).ok_or_else(|| unknown("event"))
}

fn point_of(handle: Handle) -> Result<Option<Point>> {
    driver::with(|driver| Ok(event(driver, handle)?.recorded.as_ref().map(|(point, _)| *point)))
}

/// A query runs the work too, or a loop that polls would never end.
fn query(point: Point) -> Result<()> {
    let reached = driver::with(|driver| driver.reach(point))?;
    if reached { Ok(()) } else { Err(fault!(NotReady, "not ready")) }
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<'_, Handle>, flags: c_uint) -> c_int {
    locked(|driver| {
        if flags != STREAM_NON_BLOCKING {
            return Err(fault!(
                InvalidValue,
                "the stand-in lacks streams that wait for the default one"
            ));
        }
        let handle = driver.new_handle();
        driver.streams.create(handle, current()?);
        output(stream, handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> c_int {
    status(|| match stream {
        ..FIRST_STREAM => Err(unknown("stream")),
        _ => driver::until(|driver| Ok(driver.destroy_stream(driver.streams.end(stream)?))),
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> c_int {
    status(|| driver::until(|driver| driver.reach(driver.streams.end(stream)?)))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(stream: Handle) -> c_int {
    status(|| query(driver::with(|driver| driver.streams.end(stream))?))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, _flags: c_uint) -> c_int {
    let wait = |point| driver::with(|driver| driver.queue(stream, Work::Wait(point)));
    status(|| point_of(event)?.map_or(Ok(()), wait))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<'_, Handle>, flags: c_uint) -> c_int {
    locked(|driver| {
        let (handle, timed) = (driver.new_handle(), flags & EVENT_DISABLE_TIMING == 0);
        driver.events.insert(handle, Event { device: current()?, timed, recorded: None });
        output(event, handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> c_int {
    locked(|driver| driver.events.remove(&event).map(drop).ok_or_else(|| unknown("event")))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(handle: Handle, stream: Handle) -> c_int {
    locked(|driver| {
        if event(driver, handle)?.device != current()? {
            return Err(unknown("event"));
        }
        let time = Arc::new(OnceLock::new());
        let point = driver.submit(driver.streams.end(stream)?, Work::Record(time.clone()))?;
        driver.events.entry(handle).and_modify(|event| event.recorded = Some((point, time)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> c_int {
    status(|| point_of(event)?.map_or(Ok(()), |point| driver::until(|driver| driver.reach(point))))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: Handle) -> c_int {
    status(|| point_of(event)?.map_or(Ok(()), query))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(ms: Out<'_, f32>, start: Handle, end: Handle) -> c_int {
    locked(|driver| {
        let time = |handle| match event(driver, handle)? {
            Event { timed: true, recorded: Some((_, time)), .. } => {
                time.get().copied().ok_or_else(|| fault!(NotReady, "the event is not done"))
            }
            _ => Err(unknown("timed and recorded event")),
        };
        output(ms, time(end)?.saturating_duration_since(time(start)?).as_secs_f32() * 1e3)
    })
}
