//! The kernels that sum and check flat vectors.

use heter_device::{Device, DeviceSlice, Error, Grid, Kernel, Result, Stream};
use heter_kernels::internal::THREADS;

/// Enough to fill a multiprocessor twice. Longer vectors take the threads round again.
const BLOCKS_PER_MULTIPROCESSOR: usize = 16;

/// Arithmetic on the flat vectors of one device.
#[derive(Clone, Debug)]
pub struct Vectors {
    sum: Kernel,
    excess: Kernel,
}

impl Vectors {
    /// Loads the kernels on `device`.
    pub fn new(device: &Device) -> Result<Self> {
        let module = heter_kernels::MODULES.iter().find(|module| module.name == "dense");
        let module = device.load(module.map_or("", |module| module.ptx))?;
        Ok(Self { sum: module.kernel("sum_vectors")?, excess: module.kernel("find_excess")? })
    }

    /// Queues `to = first + rest[0] + rest[1] + ..`, where `rest` holds whole vectors in a row.
    pub fn sum(
        &self,
        stream: &Stream,
        to: DeviceSlice<'_, f32>,
        first: DeviceSlice<'_, f32>,
        rest: DeviceSlice<'_, f32>,
    ) -> Result<()> {
        let len = to.len();
        if first.len() != len || !rest.len().is_multiple_of(len) {
            return Err(Error::LengthMismatch { from: first.len() + rest.len(), to: len });
        }
        let (count, grid) = ((rest.len() / len.max(1)) as u64, grid(stream, len));
        // SAFETY: the arguments are those of `sum_vectors`, which stays within the lengths above.
        unsafe { stream.launch(&self.sum, grid, &[&to, &first, &rest, &count, &(len as u64)]) }
    }

    /// Queues lowering `found[0]` to `base` plus the position of the first of `values` that is NaN
    /// or above `limit` in size.
    pub fn find_excess(
        &self,
        stream: &Stream,
        found: DeviceSlice<'_, u64>,
        values: DeviceSlice<'_, f32>,
        base: u64,
        limit: f32,
    ) -> Result<()> {
        let (found, len, grid) =
            (found.slice(..1), values.len() as u64, grid(stream, values.len()));
        // SAFETY: the arguments are those of `find_excess`, which touches one word and `values`.
        unsafe { stream.launch(&self.excess, grid, &[&found, &values, &base, &len, &limit]) }
    }
}

fn grid(stream: &Stream, len: usize) -> Grid {
    let blocks = stream.device().properties().multiprocessors as usize * BLOCKS_PER_MULTIPROCESSOR;
    Grid::covering(len.min(blocks * THREADS as usize), THREADS)
}
