//! Lays the distinct keys of a batch out owner by owner, so that each owner's share is one copy.

use heter_kernels::internal::{DIGITS, PartitionLabel, PartitionPlace, Ptr};

use super::groups::Pairs;
use super::{Groups, Keys, Queue, Report, Result, Scratch};

/// The most owners that one pass of the sort tells apart.
pub const MAX_OWNERS: usize = DIGITS as usize;

/// A batch's distinct keys by [owner](crate::owner_of).
pub struct Partition {
    owners: usize,
    /// The keys of the first owner, then those of the second, and so on.
    pub keys: Scratch<u64>,
    /// The count for each digit, and then each group's place among `keys`.
    places: Scratch<u32>,
    report: Report,
}

impl Partition {
    /// A partition among `owners`, at most [`MAX_OWNERS`].
    pub fn new(queue: &Queue, owners: usize) -> Result<Self> {
        let (keys, places) = (Scratch::new(queue)?, Scratch::new(queue)?);
        Ok(Self { owners, keys, places, report: Report::new(queue, owners)? })
    }

    /// Records partitioning the planned `groups`, whose keys lie in one of `ranges` of the hash.
    pub fn plan(&mut self, queue: &mut Queue, groups: &Groups, ranges: usize) -> Result {
        let (Keys { keys, len }, [from, to]) = (groups.distinct(), groups.pairs());
        let placed_keys = self.keys.fit(queue, len.at_most())?;
        let totals = self.places.fit(queue, MAX_OWNERS + len.at_most())?;
        let (labels, ranges, owners) = (from.labels, ranges as u32, self.owners as u32);
        // SAFETY: the buffers were just fitted to the distinct keys.
        unsafe { queue.run(len.at_most(), PartitionLabel { keys, labels, len, ranges, owners }) };
        groups.sort_pass(
            queue,
            (to, Pairs { labels, positions: Ptr::NULL }),
            len,
            0,
            (totals, Ptr::NULL),
        );
        let (order, places) = (to.positions, self.places());
        // SAFETY: the buffers were just fitted to the distinct keys.
        unsafe {
            queue.run(len.at_most(), PartitionPlace { keys, order, placed_keys, places, len })
        };
        self.report.send(queue, totals);
        Ok(())
    }

    /// The place of each group.
    pub fn places(&self) -> Ptr<u32> {
        self.places.ptr().skip(MAX_OWNERS)
    }

    /// Waits for the number of keys of each owner.
    pub fn counts(&self, queue: &mut Queue) -> Result<&[u32]> {
        self.report.receive(queue)
    }

    /// The size of its buffers.
    pub fn bytes(&self) -> usize {
        self.keys.bytes() + self.places.bytes()
    }
}
