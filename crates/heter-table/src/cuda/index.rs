//! The index from keys to row numbers on a GPU. `kernels/cuda/index.cuh` describes its buckets.

use heter_device::DeviceBuffer;
use heter_kernels::internal::{self as args, BUCKET_BYTES, BUCKET_SLOTS, Ptr, Rows};
use heter_kernels::internal::{CountProbes, EraseFind, EraseKeys, FindRows, InsertKeys, Rehash};

use super::{Chosen, Column, Keys, Numbers, Place, Queue, Result, Scratch, with_slack};
use crate::hash_table::Probes;

const BUCKET_WORDS: usize = BUCKET_BYTES as usize / 8;

/// The most keys for each bucket, on average. A sixth of the buckets then overflow.
const BUCKET_LOAD: usize = BUCKET_SLOTS as usize * 3 / 4;

/// Keys with their row numbers, in both directions.
pub struct Index {
    buckets: DeviceBuffer<u64>,
    /// The key of each row. That of a freed row is stale.
    keys: Column,
    /// The row numbers.
    pub numbers: Numbers,
}

impl Index {
    /// An empty index.
    pub fn new(queue: &mut Queue) -> Result<Self> {
        let (keys, numbers) = (Column::new(queue, 2, Place::Device)?, Numbers::new(queue)?);
        let buckets = queue.alloc(BUCKET_WORDS)?;
        queue.stream()?.fill_bytes(&buckets, 0)?;
        Ok(Self { buckets, keys, numbers })
    }

    fn args(buckets: &DeviceBuffer<u64>) -> args::Index {
        let words = Ptr::new(buckets.address());
        args::Index { words, buckets: (buckets.len() / BUCKET_WORDS) as u32 }
    }

    /// Makes the buckets hold `keys` in all. If that fails, the index is unchanged.
    pub fn expect(&mut self, queue: &mut Queue, keys: usize) -> Result {
        let from = Self::args(&self.buckets);
        let held = from.buckets as usize;
        let wanted = keys.min(u32::MAX as usize).div_ceil(BUCKET_LOAD);
        if wanted <= held {
            return Ok(());
        }
        let generous = (2 * held).min(args::MAX_ITEMS as usize);
        let buckets = with_slack(wanted, generous, |n| queue.alloc(n * BUCKET_WORDS))?;
        queue.stream()?.fill_bytes(&buckets, 0)?;
        // SAFETY: both arrays of buckets live until the flush, and the new one is larger.
        unsafe {
            queue.run(held * BUCKET_SLOTS as usize, Rehash { from, to: Self::args(&buckets) })
        };
        queue.flush()?;
        self.buckets = buckets;
        Ok(())
    }

    /// Makes room for `additional` keys.
    pub fn reserve(&mut self, queue: &mut Queue, additional: usize) -> Result {
        let rows = self.numbers.reserve(queue, additional)?;
        self.keys.reserve(queue, rows)?;
        self.expect(queue, self.numbers.used() + additional)
    }

    /// Records writing the row of each key, or `NONE`.
    pub fn find(&self, queue: &mut Queue, keys: Keys, rows: Ptr<u32>) {
        let Keys { keys, len } = keys;
        // SAFETY: `rows` has a place for each key.
        unsafe {
            queue.run(len.at_most(), FindRows { index: Self::args(&self.buckets), keys, rows, len })
        };
    }

    /// Records giving rows to the `missing` of the distinct `keys`, for which room is reserved.
    pub fn insert(&mut self, queue: &mut Queue, keys: Ptr<u64>, rows: Ptr<u32>, missing: Chosen) {
        let Chosen { positions: missing, len } = missing;
        let (index, row_keys) = (Self::args(&self.buckets), self.keys.rows());
        let numbers = self.numbers.args();
        // SAFETY: buckets and numbers were reserved for the missing keys.
        unsafe {
            queue.run(
                len.at_most(),
                InsertKeys { index, keys, missing, rows, row_keys, numbers, len },
            )
        };
        self.numbers.take(len);
    }

    /// Records writing the row of each key, and its place for [`Self::erase`].
    pub fn locate(&self, queue: &mut Queue, keys: Keys, rows: Ptr<u32>, places: Ptr<u32>) {
        let (Keys { keys, len }, index) = (keys, Self::args(&self.buckets));
        // SAFETY: `rows` and `places` have a place for each key.
        unsafe { queue.run(len.at_most(), EraseFind { index, keys, rows, places, len }) };
    }

    /// Records erasing the distinct `keys` that were located as `present`, whose count the host
    /// knows, and listing them in `erased`. The numbers are settled.
    pub fn erase(
        &mut self,
        queue: &mut Queue,
        keys: Ptr<u64>,
        (rows, places): (Ptr<u32>, Ptr<u32>),
        present: Chosen,
        erased: Ptr<u64>,
    ) {
        let Chosen { positions: present, len } = present;
        let (index, numbers) = (Self::args(&self.buckets), self.numbers.args());
        let erase = EraseKeys { index, keys, rows, places, present, erased, numbers, len };
        // SAFETY: `rows` and `places` are as `locate` left them, and `erased` has room for all.
        unsafe { queue.run(len.at_most(), erase) };
        self.numbers.give_back(len.at_most());
    }

    /// The key of each row.
    pub fn row_keys(&self) -> Rows {
        self.keys.rows()
    }

    /// Measures the index.
    pub fn probes(&self, queue: &mut Queue) -> Result<Probes> {
        let (index, mut counts) = (Self::args(&self.buckets), Scratch::<u64>::new(queue)?);
        let total = counts.upload(queue, &[0, 0])?;
        let buckets = index.buckets as usize;
        // SAFETY: the two counts were just uploaded.
        unsafe { queue.run(buckets, CountProbes { index, total, longest: total.skip(1).cast() }) };
        let counts = counts.to_vec(queue, 2)?;
        let slots = buckets * BUCKET_SLOTS as usize;
        Ok(Probes { slots, total: counts[0] as usize, longest: counts[1] as usize })
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.buckets.bytes() + self.keys.bytes_at(Place::Device) + self.numbers.bytes()
    }
}
