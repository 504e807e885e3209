//! The updates that a GPU left out, because they would have given NaN or an infinity.

use heter_device::PinnedBuffer;
use heter_table::internal::Overflow;
use heter_table::internal::cuda::args::{Ptr, Undone};
use heter_table::internal::cuda::{Queue, Scratch};

use crate::error::Result;

/// No updates, and a key above all others.
const NO_TOTALS: [u64; 2] = [0, u64::MAX];

pub(super) struct OverflowLog {
    totals: Scratch<u64>,
    /// Kernels set it, so the host sees that all is well without a copy.
    flag: PinnedBuffer<u32>,
    /// What the host has fetched, and not yet passed on.
    pub(super) found: Option<Overflow>,
}

impl OverflowLog {
    pub(super) fn new(queue: &mut Queue) -> Result<Self> {
        let (mut totals, mut flag) = (Scratch::new(queue)?, queue.device().pinned(1)?);
        totals.upload(queue, &NO_TOTALS)?;
        flag.host_mut()?[0] = 0;
        Ok(Self { totals, flag, found: None })
    }

    /// Where an update of the rows of `keys` notes what it leaves out.
    pub(super) fn of(&self, keys: Ptr<u64>) -> Undone {
        Undone { keys, totals: self.totals.ptr(), flag: Ptr::new(self.flag.address()) }
    }

    /// Waits for the updates so far, and fetches what they left out.
    pub(super) fn fetch(&mut self, queue: &mut Queue) -> Result {
        queue.wait()?;
        if std::mem::take(&mut self.flag.host_mut()?[0]) != 0 {
            let totals = self.totals.to_vec(queue, NO_TOTALS.len())?;
            self.totals.upload(queue, &NO_TOTALS)?;
            self.found = Some(Overflow { updates: totals[0], key: totals[1] }.and(self.found));
        }
        Ok(())
    }

    pub(super) fn bytes(&self) -> usize {
        self.totals.bytes()
    }
}
