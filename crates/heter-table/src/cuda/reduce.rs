//! Sums the gradients of each distinct key on a GPU, and checks the sums.

use heter_kernels::internal::{Bags, CopyWords, Gradients, HOT_RUN, Pick, Ptr, Rows, Shape};
use heter_kernels::internal::{ReduceHot, ReduceSums, SpreadBags};

use super::{Groups, Queue, Report, Result, Scratch};
use crate::MAX_GRADIENT;

/// The buffers of a reduction.
pub struct Reducer {
    /// Whether a sum was refused and the number of groups, then each position's bag and share.
    words: Scratch<u32>,
    /// The partial sums of hot keys.
    runs: Scratch<f32>,
    report: Report,
}

impl Reducer {
    /// No buffers yet.
    pub fn new(queue: &Queue) -> Result<Self> {
        let (words, runs) = (Scratch::new(queue)?, Scratch::new(queue)?);
        Ok(Self { words, runs, report: Report::new(queue, 2)? })
    }

    /// Records summing the packed `grads` of each of `groups` into `sums`, at the group's place
    /// unless `places` is null. Returns the first position of each group.
    pub fn reduce(
        &mut self,
        queue: &mut Queue,
        groups: &Groups,
        (grads, bags): (Rows, Option<Bags>),
        (sums, places): (Rows, Ptr<u32>),
    ) -> Result<Pick> {
        let (len, width, distinct) =
            (groups.batch_len(), grads.stride as usize, groups.distinct().len);
        let slots = if len > HOT_RUN as usize { 2 * len.div_ceil(HOT_RUN as usize) } else { 0 };
        let refused = self.words.fit(queue, 2 + bags.map_or(0, |_| 2 * len))?;
        let runs = Rows::packed(self.runs.fit(queue, slots * width)?, width);

        let (mut sources, mut shares) = (Ptr::NULL, Ptr::NULL);
        if let Some(bags) = bags {
            (sources, shares) = (refused.skip(2), refused.skip(2 + len).cast());
            // SAFETY: `words` and `runs` were just fitted to the batch of `groups`.
            unsafe { queue.run(len, SpreadBags { bags, sources, shares, len: len as u32 }) };
        }
        let sorted = groups.sort(queue);
        let (labels, order, starts) = (sorted.pairs.labels, sorted.pairs.positions, sorted.starts);
        let gradients = Gradients { values: grads, sources, shares, order, starts };
        let shape = Shape::new(width, &[grads, runs, sums]);
        // SAFETY: `words` and `runs` were just fitted to the batch of `groups`.
        unsafe {
            queue.fill(refused, 1, 0);
            queue.run(
                shape.threads(slots),
                ReduceHot { gradients, labels, runs, shape, len: len as u32 },
            );
        }
        let limit = MAX_GRADIENT;
        let all =
            ReduceSums { gradients, runs, sums, places, refused, len: distinct, shape, limit };
        // SAFETY: `words` and `runs` were just fitted to the batch of `groups`.
        unsafe {
            queue.run(shape.threads(len), all);
            queue.run(1, CopyWords { to: refused.skip(1), from: distinct.exact, len: 1 });
        }
        self.report.send(queue, refused);
        Ok(Pick { groups: starts, rows: order })
    }

    /// The flag that a bad sum sets, which vetoes the update.
    pub fn refused(&self) -> Ptr<u32> {
        self.words.ptr()
    }

    /// Waits for the reduction. Gives the number of sums, as an error if one of them is refused.
    pub fn outcome(&self, queue: &mut Queue) -> Result<std::result::Result<usize, usize>> {
        let words = self.report.receive(queue)?;
        Ok(if words[0] == 0 { Ok(words[1] as usize) } else { Err(words[1] as usize) })
    }

    /// The size of its buffers.
    pub fn bytes(&self) -> usize {
        self.words.bytes() + self.runs.bytes()
    }
}
