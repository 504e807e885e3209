//! An open-addressed table of buckets: the unit in which the index grows.

use super::bucket::{Bucket, SLOTS};
use crate::hash::IndexHash;
use crate::pages::{HUGE_BYTES, Pages};
use crate::prefetch::claim_line;
use crate::{Error, Row};

/// Buckets in the smallest segment: one small page.
pub(super) const MIN_BUCKETS: usize = 64;

/// Buckets in a segment that splits rather than doubles: one huge page.
pub(super) const FULL_BUCKETS: usize = HUGE_BYTES / size_of::<Bucket>();

/// The share of slots that may be in use. It is below 100, so every search for room ends.
const MAX_LOAD_PERCENT: usize = 84;

/// The keys whose hashes start with the same `depth` bits.
pub(super) struct Segment {
    pages: Pages,
    /// One less than the number of buckets, which is a power of two.
    mask: usize,
    len: usize,
    pub(super) depth: u32,
}

impl Segment {
    pub(super) fn new(buckets: usize, depth: u32) -> Result<Self, Error> {
        debug_assert!(buckets.is_power_of_two());
        let pages = Pages::new(buckets * size_of::<Bucket>())?;
        if buckets >= FULL_BUCKETS {
            pages.prefer_huge();
        }
        Ok(Self { pages, mask: buckets - 1, len: 0, depth })
    }

    /// A segment of the keys of `self` whose hashes are `kept`. They must fit in `buckets`.
    pub(super) fn rebuilt(
        &self,
        buckets: usize,
        depth: u32,
        salt: u64,
        kept: impl Fn(IndexHash) -> bool,
    ) -> Result<Self, Error> {
        let mut segment = Self::new(buckets, depth)?;
        self.for_each_run(
            |key| kept(IndexHash::of(key, salt)),
            |keys, rows| {
                for (&key, &row) in keys.iter().zip(rows) {
                    segment.insert(key, IndexHash::of(key, salt), row);
                }
            },
        );
        Ok(segment)
    }

    /// Hands the entries whose keys are `kept` to `visit`, in runs, in the order of their buckets.
    #[inline]
    pub(super) fn for_each_run(
        &self,
        kept: impl Fn(u64) -> bool,
        mut visit: impl FnMut(&[u64], &[Row]),
    ) {
        let (mut keys, mut rows) = ([0; MIN_BUCKETS * SLOTS], [Row::NONE; MIN_BUCKETS * SLOTS]);
        let used = if self.len == 0 { &[] } else { self.buckets() };
        for buckets in used.chunks(MIN_BUCKETS) {
            let mut len = 0;
            // Whether a slot is in use is a coin toss, so it moves the cursor, not a branch.
            for bucket in buckets {
                for (key, row) in bucket.slots() {
                    (keys[len], rows[len]) = (key, row);
                    len += usize::from((row != Row::NONE) & kept(key));
                }
            }
            visit(&keys[..len], &rows[..len]);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The most keys that a segment of `buckets` holds.
    pub(super) fn room(buckets: usize) -> usize {
        buckets * SLOTS * MAX_LOAD_PERCENT / 100
    }

    #[inline(always)]
    pub(super) fn buckets(&self) -> &[Bucket] {
        // SAFETY: the pages hold this many buckets, are aligned for them, and any bits are one.
        unsafe { std::slice::from_raw_parts(self.pages.start().cast(), self.mask + 1) }
    }

    #[inline(always)]
    fn buckets_mut(&mut self) -> &mut [Bucket] {
        // SAFETY: as in `buckets`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.pages.start().cast(), self.mask + 1) }
    }

    /// The bucket that lies `distance` after the one where the search for `hash` starts.
    #[inline(always)]
    fn bucket(&self, hash: IndexHash, distance: usize) -> &Bucket {
        &self.buckets()[(hash.bucket() + distance) & self.mask]
    }

    /// Starts to load, for a change, the bucket of `hash` and the one that its keys spill into.
    #[inline(always)]
    pub(super) fn claim(&self, hash: IndexHash) {
        claim_line(self.bucket(hash, 0));
        claim_line(self.bucket(hash, 1));
    }

    /// The row of `key` and the distance of its bucket, if it is here.
    #[inline]
    pub(super) fn find(&self, key: u64, hash: IndexHash) -> Option<(Row, usize)> {
        for distance in 0..=self.mask {
            let bucket = self.bucket(hash, distance);
            match bucket.find(key) {
                Row::NONE if bucket.passed == 0 => break,
                Row::NONE => {}
                row => return Some((row, distance)),
            }
        }
        None
    }

    /// Stores a key that is not here. There must be room.
    #[inline(always)]
    pub(super) fn insert(&mut self, key: u64, hash: IndexHash, row: Row) {
        assert!(self.len < self.buckets().len() * SLOTS, "an insert that was not reserved");
        let (mask, buckets) = (self.mask, self.buckets_mut());
        let mut at = hash.bucket() & mask;
        while !buckets[at].put(key, row) {
            buckets[at].passed += 1;
            at = (at + 1) & mask;
        }
        self.len += 1;
    }

    /// Removes `key`, and moves later keys up, so that churn leaves searches as short as ever.
    pub(super) fn remove(&mut self, key: u64, salt: u64) -> Option<Row> {
        let hash = IndexHash::of(key, salt);
        let (row, distance) = self.find(key, hash)?;
        self.len -= 1;
        let (mask, buckets) = (self.mask, self.buckets_mut());
        let mut hole = (hash.bucket() + distance) & mask;
        buckets[hole].take(|other| other == key);
        (0..distance).for_each(|step| buckets[(hash.bucket() + step) & mask].passed -= 1);
        // Each round lowers the sum of all `passed`, so the loop ends.
        while buckets[hole].passed > 0 {
            let mut at = hole;
            // `passed` says that such a key exists.
            let (key, row) = loop {
                buckets[at].passed -= 1;
                at = (at + 1) & mask;
                let travelled = |key| at.wrapping_sub(IndexHash::of(key, salt).bucket()) & mask;
                let gap = at.wrapping_sub(hole) & mask;
                if let Some(entry) = buckets[at].take(|key| travelled(key) >= gap) {
                    break entry;
                }
            };
            buckets[hole].put(key, row);
            hole = at;
        }
        Some(row)
    }
}
