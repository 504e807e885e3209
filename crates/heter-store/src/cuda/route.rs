//! A batch's distinct keys laid out by owner, and what one owner receives of several batches.

use heter_table::internal::cuda::args::{Pick, Ptr, Rows};
use heter_table::internal::cuda::{Groups, Partition, Picked, Queue, Reduced, Reducer};
use heter_table::internal::cuda::{Scratch, Target, check_size};

use super::intake::GpuBatch;
use crate::error::Result;

/// A batch's distinct keys by owner, and a row for each, owner after owner.
pub(super) struct Route {
    groups: Groups,
    pub(super) partition: Partition,
    reducer: Reducer,
    pub(super) values: Scratch<f32>,
    pub(super) slots: Scratch<u32>,
    /// The occurrences of each key, if they are counted.
    pub(super) counts: Scratch<u32>,
    /// Where the keys of each owner start, and where those of the last end.
    starts: Vec<usize>,
}

impl Route {
    pub(super) fn new(queue: &mut Queue, owners: usize) -> Result<Self> {
        Ok(Self {
            groups: Groups::new(queue)?,
            partition: Partition::new(queue, owners)?,
            reducer: Reducer::new(queue)?,
            values: Scratch::new(queue)?,
            slots: Scratch::new(queue)?,
            counts: Scratch::new(queue)?,
            starts: vec![0; owners + 1],
        })
    }

    /// Records sorting the distinct keys of `batch` by owner, within one of `ranges` of the hash.
    pub(super) fn plan(&mut self, queue: &mut Queue, batch: &GpuBatch, ranges: usize) -> Result {
        self.groups.plan(queue, batch.keys, batch.len)?;
        Ok(self.partition.plan(queue, &self.groups, ranges)?)
    }

    /// Waits for the number of keys of each owner, and makes room for their rows.
    pub(super) fn count(&mut self, queue: &mut Queue, batch: &GpuBatch) -> Result {
        for (owner, &count) in self.partition.counts(queue)?.iter().enumerate() {
            self.starts[owner + 1] = self.starts[owner] + count as usize;
        }
        self.values.fit(queue, self.distinct() * batch.values.stride as usize)?;
        self.slots.fit(queue, if batch.has_slots() { self.distinct() } else { 0 })?;
        Ok(())
    }

    fn distinct(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    /// Where the keys of `owner` start, and their number.
    pub(super) fn share(&self, owner: usize) -> (usize, usize) {
        (self.starts[owner], self.starts[owner + 1] - self.starts[owner])
    }

    /// Records summing the gradients of each key. A batch's sum may be too large and the total
    /// not, so the owners alone judge.
    pub(super) fn sum(&mut self, queue: &mut Queue, batch: &GpuBatch) -> Result<Reduced> {
        let (places, grads) = (self.partition.places(), (batch.values, batch.bags));
        let sums = Target::Placed(self.rows(batch), places);
        let reduced = self.reducer.reduce(queue, &mut self.groups, grads, sums)?;
        let to = Picked { rows: Rows::packed(self.slots.ptr(), 1), pick: Pick::rows(places) };
        batch.copy_slots(queue, to, reduced.firsts, self.groups.distinct().len);
        Ok(reduced)
    }

    /// Records adding up the `counts` of the positions of each key that was summed, or counting the
    /// positions if that is null.
    pub(super) fn count_keys(
        &mut self,
        queue: &mut Queue,
        sums: Reduced,
        counts: Ptr<u32>,
    ) -> Result {
        let totals = self.counts.fit(queue, self.distinct())?;
        sums.count(queue, &self.groups, counts, (totals, self.partition.places()));
        Ok(())
    }

    /// Records writing the rows of `batch`, from those that have come back.
    pub(super) fn expand(&self, queue: &mut Queue, batch: &GpuBatch) {
        let pick = self.groups.spread(self.partition.places());
        batch.write(queue, Picked { rows: self.rows(batch), pick });
    }

    fn rows(&self, batch: &GpuBatch) -> Rows {
        Rows::packed(self.values.ptr(), batch.values.stride as usize)
    }

    pub(super) fn bytes(&self) -> usize {
        let plans = self.groups.bytes() + self.partition.bytes() + self.reducer.bytes();
        plans + self.values.bytes() + self.slots.bytes() + self.counts.bytes()
    }
}

/// What one owner is sent, batch after batch.
pub(super) struct Inbox {
    pub(super) batch: GpuBatch,
    pub(super) keys: Scratch<u64>,
    pub(super) values: Scratch<f32>,
    pub(super) slots: Scratch<u32>,
}

impl Inbox {
    pub(super) fn new(queue: &Queue) -> Result<Self> {
        let (keys, values) = (Scratch::new(queue)?, Scratch::new(queue)?);
        Ok(Self { batch: GpuBatch::EMPTY, keys, values, slots: Scratch::new(queue)? })
    }

    /// Makes room for `len` keys, each with a row of `width`.
    pub(super) fn open(
        &mut self,
        queue: &mut Queue,
        (len, width): (usize, usize),
        has_slots: bool,
    ) -> Result {
        check_size(len)?;
        let keys = self.keys.fit(queue, len)?;
        let values = Rows::packed(self.values.fit(queue, len * width)?, width);
        let slots = if has_slots { self.slots.fit(queue, len)? } else { Ptr::NULL };
        self.batch = GpuBatch { keys, len, bags: None, values, slots };
        Ok(())
    }

    pub(super) fn bytes(&self) -> usize {
        self.keys.bytes() + self.values.bytes() + self.slots.bytes()
    }
}
