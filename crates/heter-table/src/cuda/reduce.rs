//! Sums the gradients of each distinct key on a GPU, and checks the sums.

use heter_kernels::internal::{Bags, Gradients, Lone, Pick, Ptr, Rows, Shape, Sums};
use heter_kernels::internal::{HOT_RUN, TEAM_RUN, THREADS};
use heter_kernels::internal::{ReduceCounts, ReduceHot, ReduceReport, ReduceSums, SpreadBags};

use super::{Groups, Queue, Report, Result, Scratch};
use crate::MAX_GRADIENT;

/// The buffers of a reduction.
pub struct Reducer {
    /// Whether a sum was refused since the last report.
    refused: Scratch<u32>,
    /// The lone gradient of each group, then each position's bag and share.
    words: Scratch<u32>,
    /// The partial sums of hot keys.
    runs: Scratch<f32>,
    report: Report,
}

/// Where the sums of a reduction go.
#[derive(Clone, Copy)]
pub enum Target {
    /// Each to the row of its group.
    All(Rows),
    /// The same, but for a group whose sum is one gradient, which stays where it lies.
    Repeated(Rows),
    /// Each to the row at its group's place.
    Placed(Rows, Ptr<u32>),
}

/// What a reduction leaves besides the sums.
#[derive(Clone, Copy)]
pub struct Reduced {
    /// The gradients that stand for sums.
    pub lone: Lone,
    /// The first position of each group.
    pub firsts: Pick,
}

/// What the host learns of a reduction.
#[derive(Clone, Copy)]
pub struct Outcome {
    /// Whether a sum is NaN or too large.
    pub is_refused: bool,
    /// The number of groups.
    pub distinct: usize,
    /// Whether the batch had the keys of the one before.
    pub has_same_keys: bool,
}

impl Reducer {
    /// No buffers yet.
    pub fn new(queue: &mut Queue) -> Result<Self> {
        let (words, runs, mut refused) =
            (Scratch::new(queue)?, Scratch::new(queue)?, Scratch::new(queue)?);
        let flag = refused.fit(queue, 1)?;
        // SAFETY: the word was just allocated.
        unsafe { queue.fill(flag, 1, 0) };
        queue.flush()?;
        Ok(Self { refused, words, runs, report: Report::new(queue, 3)? })
    }

    /// Records summing the packed `grads` of each of `groups`.
    pub fn reduce(
        &mut self,
        queue: &mut Queue,
        groups: &mut Groups,
        (grads, bags): (Rows, Option<Bags>),
        target: Target,
    ) -> Result<Reduced> {
        let (len, width, distinct) =
            (groups.batch_len(), grads.stride as usize, groups.distinct().len);
        let slots = if len > HOT_RUN as usize { 2 * len.div_ceil(HOT_RUN as usize) } else { 0 };
        let words = self.words.fit(queue, if bags.is_some() { 3 * len } else { len })?;
        let runs = Rows::packed(self.runs.fit(queue, slots * width)?, width);

        let (mut sources, mut shares) = (Ptr::NULL, Ptr::NULL);
        if let Some(bags) = bags {
            (sources, shares) = (words.skip(len), words.skip(2 * len).cast());
            // SAFETY: `words` was just fitted to the batch of `groups`.
            unsafe { queue.run(len, SpreadBags { bags, sources, shares, len: len as u32 }) };
        }
        let (rows, places, lone) = match target {
            Target::All(rows) => (rows, Ptr::NULL, Ptr::NULL),
            Target::Repeated(rows) => (rows, Ptr::NULL, words),
            Target::Placed(rows, places) => (rows, places, Ptr::NULL),
        };
        let sums = Sums { rows, places, refused: self.refused.ptr(), limit: MAX_GRADIENT };
        let sorted = groups.sort(queue);
        let (labels, order, starts) = (sorted.pairs.labels, sorted.pairs.positions, sorted.starts);
        let gradients = Gradients { values: grads, sources, shares, order, starts };
        let shape = Shape::new(width, &[grads, runs, rows]);
        // As a rule, far fewer keys than could be are hot.
        let blocks = if len > TEAM_RUN as usize { len.div_ceil(HOT_RUN as usize / 4) } else { 0 };
        let hot = ReduceHot { gradients, labels, hot: sorted.hot, runs, sums, shape };
        let others = ReduceSums { gradients, runs, sums, lone, len: distinct, shape };
        // SAFETY: `words` and `runs` were just fitted to the batch of `groups`.
        unsafe {
            queue.run(blocks * THREADS as usize, hot);
            queue.run(shape.threads(len), others);
        }
        let lone = Lone { sources: lone, gradients: grads };
        Ok(Reduced { lone, firsts: Pick { groups: starts, rows: order } })
    }

    /// Records sending the [`Outcome`] of the reduction of `groups` to the host.
    pub fn report(&self, queue: &mut Queue, groups: &Groups) {
        let (refused, total) = (self.refused.ptr(), groups.distinct().len.exact);
        let report = ReduceReport { refused, total, same: groups.same(), to: self.report.ptr() };
        // SAFETY: the three words lie in live buffers, and the report has room for them.
        unsafe { queue.run(1, report) };
    }

    /// Waits for the last report.
    pub fn outcome(&self, queue: &mut Queue) -> Result<Outcome> {
        let words = self.report.receive(queue)?;
        let (is_refused, distinct) = (words[0] != 0, words[1] as usize);
        Ok(Outcome { is_refused, distinct, has_same_keys: words[2] != 0 })
    }

    /// The size of its buffers.
    pub fn bytes(&self) -> usize {
        self.refused.bytes() + self.words.bytes() + self.runs.bytes()
    }
}

impl Reduced {
    /// Records adding up the `counts` of the positions of each of `groups`, or counting them if that
    /// is null, in `totals` at the group's place.
    pub fn count(
        self,
        queue: &mut Queue,
        groups: &Groups,
        counts: Ptr<u32>,
        (totals, places): (Ptr<u32>, Ptr<u32>),
    ) {
        let (Pick { groups: starts, rows: order }, len) = (self.firsts, groups.distinct().len);
        // SAFETY: the sort of `groups` still holds, and `totals` has a word at each place.
        unsafe {
            queue.run(len.at_most(), ReduceCounts { order, starts, counts, places, totals, len })
        };
    }
}
