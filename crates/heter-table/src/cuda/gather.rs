//! Rows copied or pooled on a GPU.

use heter_kernels::internal::{self as args, CopyRows, Count, Pick, PoolRows, Ptr, Rows, Shape};

use super::{Queue, Result, Scratch, check_size};
use crate::{Bags, Pooling};

/// The rows that one team of `copy_rows` keeps in flight.
const RUN: usize = 4;

/// A row for each item of a job.
#[derive(Clone, Copy, Debug)]
pub struct Picked {
    /// Where they lie.
    pub rows: Rows,
    /// Which is whose.
    pub pick: Pick,
}

impl Picked {
    /// Item `i` has row `i`.
    pub fn each(rows: Rows) -> Self {
        Self { rows, pick: Pick::EACH }
    }
}

/// Records copying `words` for each of `len` items. One without a source gets zeros.
pub fn copy_rows(queue: &mut Queue, to: Picked, from: Picked, words: usize, len: Count) {
    let shape = Shape::new(words, &[to.rows, from.rows]);
    let (Picked { rows: to, pick: to_pick }, Picked { rows: from, pick: from_pick }) = (to, from);
    let threads = shape.threads(len.at_most().div_ceil(RUN));
    // SAFETY: each side picks `len` of its own rows, of `words` or more.
    unsafe { queue.run(threads, CopyRows { from, from_pick, to, to_pick, len, shape }) };
}

/// Records writing one packed row of `to` for each of `bags`.
pub fn pool_rows(queue: &mut Queue, to: Rows, from: Picked, bags: args::Bags) {
    let shape = Shape::new(to.stride as usize, &[to, from.rows]);
    let Picked { rows: from, pick: from_pick } = from;
    // SAFETY: the bags were checked against the picked rows, and `to` has a row for each.
    unsafe {
        queue.run(shape.threads(bags.len as usize), PoolRows { from, from_pick, to, bags, shape })
    };
}

/// Room on the device for the offsets and weights of a batch's bags.
pub struct BagBuffers {
    offsets: Scratch<u64>,
    weights: Scratch<f32>,
}

impl BagBuffers {
    /// No room yet.
    pub fn new(queue: &Queue) -> Result<Self> {
        Ok(Self { offsets: Scratch::new(queue)?, weights: Scratch::new(queue)? })
    }

    /// Copies `bags`, which have been checked, to the device.
    pub fn upload(&mut self, queue: &mut Queue, bags: Bags) -> Result<args::Bags> {
        check_size(bags.len())?;
        // CUDA has 64-bit hosts only, where a `usize` is a `u64`.
        let offsets = self.offsets.upload(queue, bytemuck::cast_slice(bags.offsets))?;
        let weights = bags.weights.map_or(Ok(Ptr::NULL), |all| self.weights.upload(queue, all))?;
        let mean = bags.pooling == Pooling::Mean;
        Ok(args::Bags { offsets, weights, len: bags.len() as u32, mean })
    }

    /// The size of the buffers.
    pub fn bytes(&self) -> usize {
        self.offsets.bytes() + self.weights.bytes()
    }
}
