//! A caller's batch on the device where it enters.

use heter_table::internal::cuda::args::{Bags, Count, Pick, Ptr, Rows};
use heter_table::internal::cuda::{AnyBags, BagBuffers, Picked, Queue, Scratch, check_size};
use heter_table::internal::cuda::{copy_rows, pool_rows};

use crate::batches::{DeviceBatch, Update};
use crate::error::Result;

/// A batch on a device.
#[derive(Clone, Copy)]
pub(super) struct GpuBatch {
    pub(super) keys: Ptr<u64>,
    pub(super) len: usize,
    pub(super) bags: Option<Bags>,
    /// Where a pull's rows go, or a push's gradients lie.
    pub(super) values: Rows,
    /// The slot of each key, or null.
    pub(super) slots: Ptr<u32>,
}

impl GpuBatch {
    pub(super) const EMPTY: Self =
        Self { keys: Ptr::NULL, len: 0, bags: None, values: Rows::UNUSED, slots: Ptr::NULL };

    /// Records writing the row that `from` picks for each key, pooled if there are bags.
    pub(super) fn write(&self, queue: &mut Queue, from: Picked) {
        let (width, len) = (self.values.stride as usize, Count::known(self.len));
        match self.bags {
            Some(bags) => pool_rows(queue, self.values, from, bags),
            None => copy_rows(queue, Picked::each(self.values), from, width, len),
        }
    }

    /// Records copying the slot at each of `len` positions to `to`, if there are slots.
    pub(super) fn copy_slots(&self, queue: &mut Queue, to: Picked, positions: Pick, len: Count) {
        if self.has_slots() {
            let from = Picked { rows: Rows::packed(self.slots, 1), pick: positions };
            copy_rows(queue, to, from, 1, len);
        }
    }

    pub(super) fn has_slots(&self) -> bool {
        self.slots.address() != 0
    }
}

/// One checked batch, and the copies of what it has on the host.
pub(super) struct Intake {
    pub(super) batch: GpuBatch,
    pub(super) bags: BagBuffers,
    keys: Scratch<u64>,
    values: Scratch<f32>,
    slots: Scratch<u32>,
}

impl Intake {
    pub(super) fn new(queue: &Queue) -> Result<Self> {
        let (keys, values, slots) =
            (Scratch::new(queue)?, Scratch::new(queue)?, Scratch::new(queue)?);
        Ok(Self { batch: GpuBatch::EMPTY, bags: BagBuffers::default(), keys, values, slots })
    }

    /// Copies a batch from the host. That of a pull has no gradients, and gets room for its rows.
    pub(super) fn take_host(&mut self, queue: &mut Queue, update: Update, width: usize) -> Result {
        let (Update { batch, grads, slots, .. }, len) = (update, update.batch.keys.len());
        check_size(len)?;
        self.values.fit(queue, batch.rows() * width)?;
        let values = Rows::packed(self.values.upload(queue, grads)?, width);
        let keys = self.keys.upload(queue, batch.keys)?;
        let slots = match slots.filter(|slots| !slots.is_empty()) {
            Some(slots) => self.slots.upload(queue, bytemuck::cast_slice(slots))?,
            None => Ptr::NULL,
        };
        let bags = self.bags.take(queue, batch.bags.map(AnyBags::Host), len)?;
        self.batch = GpuBatch { keys, len, bags, values, slots };
        Ok(())
    }

    /// Takes a batch where it lies, once the queue waits for its stream.
    pub(super) fn take_device(
        &mut self,
        queue: &mut Queue,
        batch: &DeviceBatch,
        width: usize,
    ) -> Result {
        let (keys, len) = (Ptr::new(batch.keys.address()), batch.keys.len());
        check_size(len)?;
        let values = Rows::packed(Ptr::<f32>::new(batch.values.address()), width);
        let slots = Ptr::new(batch.slots.filter(|_| len > 0).map_or(0, |all| all.address()));
        let bags = self.bags.take(queue, batch.bags, len)?;
        self.batch = GpuBatch { keys, len, bags, values, slots };
        Ok(())
    }

    /// Waits for the rows of a batch that came from the host.
    pub(super) fn download(&self, queue: &mut Queue, out: &mut [f32]) -> Result {
        Ok(self.values.download(queue, out)?)
    }

    pub(super) fn bytes(&self) -> usize {
        self.keys.bytes() + self.values.bytes() + self.slots.bytes() + self.bags.bytes()
    }
}
