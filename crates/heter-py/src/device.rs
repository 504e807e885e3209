//! Calls on arrays in GPU memory that other libraries own, on their streams.

use std::ffi::c_void;

use heter_ps::device::{Device, DeviceSlice, Stream};
use heter_ps::{DeviceBags, DevicePull, DevicePush, Error, Pooling};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::exception;

/// The address of a contiguous array, and its number of elements.
pub(crate) type Span = (u64, usize);

/// The twin of `DeviceRequest` in `_device.py`.
#[derive(FromPyObject)]
struct Request {
    table: String,
    keys: Span,
    rows: Span,
    offsets: Option<Span>,
    mean: bool,
    weights: Option<Span>,
}

/// The twin of `DeviceCall` in `_device.py`, which keeps the arrays and the streams alive.
#[derive(FromPyObject)]
pub(crate) struct DeviceCall {
    requests: Vec<Request>,
    stream: usize,
    others: Vec<usize>,
    waits: bool,
}

/// A call whose arrays lie on the GPU of its streams.
pub(crate) struct Checked {
    requests: Vec<Request>,
    stream: Stream,
    others: Vec<Stream>,
    waits: bool,
}

fn stream(gpu: &Device, handle: usize) -> Stream {
    // SAFETY: the interfaces of the arrays, or the caller, name a live stream of their device.
    unsafe { Stream::from_raw(gpu, handle as *mut c_void) }
}

/// The GPU of a table that is given arrays in GPU memory.
pub(crate) fn needed(gpu: Option<&Device>) -> PyResult<&Device> {
    gpu.ok_or_else(|| {
        PyValueError::new_err(
            "the arrays lie on a GPU, and the table in host memory: build it with device='cuda:0', \
             or move it with to('cuda:0')",
        )
    })
}

/// Checks that the driver knows both ends of an array of `T` to be in the memory of `gpu`.
fn check<T>(gpu: &Device, name: &str, (address, len): Span) -> PyResult<()> {
    if len == 0 {
        return Ok(());
    }
    if !address.is_multiple_of(align_of::<T>() as u64) {
        return Err(PyValueError::new_err(format!("{name}: its elements are not aligned")));
    }
    let last = address.saturating_add(len.saturating_mul(size_of::<T>()) as u64 - 1);
    for end in [address, last] {
        let problem = match gpu.home_of(end).map_err(exception)? {
            Some(home) if home == gpu.ordinal() => continue,
            Some(home) => format!("it lies on cuda:{home}, and the table on {gpu}"),
            None => format!("{end:#x} is not in the memory of any GPU"),
        };
        return Err(PyValueError::new_err(format!("{name}: {problem}")));
    }
    Ok(())
}

impl DeviceCall {
    pub(crate) fn check(self, gpu: Option<&Device>) -> PyResult<Checked> {
        let (Self { requests, stream: own, others, waits }, gpu) = (self, needed(gpu)?);
        for Request { keys, rows, offsets, weights, .. } in &requests {
            check::<u64>(gpu, "keys", *keys)?;
            check::<f32>(gpu, "the array of rows", *rows)?;
            check::<u64>(gpu, "offsets", offsets.unwrap_or_default())?;
            check::<f32>(gpu, "weights", weights.unwrap_or_default())?;
        }
        let others = others.into_iter().map(|other| stream(gpu, other)).collect();
        Ok(Checked { requests, stream: stream(gpu, own), others, waits })
    }
}

impl Checked {
    fn view<T: bytemuck::Pod>(&self, (address, len): Span) -> DeviceSlice<'_, T> {
        // SAFETY: `check` has found it aligned and on this device. Its owner frees it only after the
        // call, and in the order of one of these streams or once they have been waited for.
        unsafe { DeviceSlice::from_raw(self.stream.device(), address, len) }
    }

    fn bags(&self, request: &Request) -> Option<DeviceBags<'_>> {
        let pooling = if request.mean { Pooling::Mean } else { Pooling::Sum };
        let bags = DeviceBags::new(self.view(request.offsets?), pooling);
        Some(request.weights.into_iter().fold(bags, |bags, all| bags.weights(self.view(all))))
    }

    pub(crate) fn pulls(&self) -> Vec<DevicePull<'_>> {
        Vec::from_iter(self.requests.iter().map(|own| {
            let (keys, rows) = (self.view(own.keys), self.view(own.rows));
            let pull = DevicePull::new(&self.stream, &own.table, keys, rows);
            self.bags(own).into_iter().fold(pull, DevicePull::device_bags)
        }))
    }

    pub(crate) fn pushes(&self) -> Vec<DevicePush<'_>> {
        Vec::from_iter(self.requests.iter().map(|own| {
            let (keys, rows) = (self.view(own.keys), self.view(own.rows));
            let push = DevicePush::new(&self.stream, &own.table, keys, rows);
            self.bags(own).into_iter().fold(push, DevicePush::device_bags)
        }))
    }

    /// Holds the call until the other streams have written its arrays.
    fn begin(&self) -> Result<(), Error> {
        Ok(self.others.iter().try_for_each(|other| self.stream.wait(&other.mark()?))?)
    }

    /// Holds the other streams, and the host if it `waits`, until the call is done with the arrays.
    fn end(&self) -> Result<(), Error> {
        self.others.iter().try_for_each(|other| other.wait(&self.stream.mark()?))?;
        if self.waits {
            self.stream.synchronize()?;
        }
        Ok(())
    }
}

/// Runs `work` in order with all the streams of `calls`.
pub(crate) fn ordered<'a, T>(
    calls: impl Iterator<Item = &'a Checked> + Clone,
    work: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    calls.clone().try_for_each(Checked::begin)?;
    let result = work();
    let ended = calls.map(Checked::end).fold(Ok(()), Result::and);
    result.and_then(|value| ended.map(|()| value))
}

/// Copies the `bytes` of an array to the host, after the work in the stream `handle`.
pub(crate) fn download(gpu: &Device, bytes: Span, handle: usize) -> PyResult<Vec<u8>> {
    check::<u8>(gpu, "the array", bytes)?;
    // SAFETY: it was just found on this device, and its owner keeps it until the copy returns.
    let from = unsafe { DeviceSlice::from_raw(gpu, bytes.0, bytes.1) };
    stream(gpu, handle).to_vec(from).map_err(exception)
}

/// Calls `work`, and only then frees the GPU memory that tables give up in it on this thread.
#[pyfunction]
pub(crate) fn deferring_frees(work: &Bound<'_, PyAny>) -> PyResult<()> {
    heter_ps::device::internal::deferring_frees(|| work.call0().map(drop))
}
