//! Rows copied or pooled on a GPU.

use heter_kernels::internal::{self as args, CopyRows, Count, Pick, PoolRows, Rows, Shape};

use super::Queue;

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
