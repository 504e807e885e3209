//! One cache line of the index.

use crate::Row;

/// Keys in a bucket.
pub(super) const SLOTS: usize = 5;

/// Five keys and their rows. All zeros is an empty bucket, and no key value is special.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub(super) struct Bucket {
    keys: [u64; SLOTS],
    /// Each key's row number plus one. Zero marks a free slot, whatever its key.
    tags: [u32; SLOTS],
    /// How many keys found this bucket full and lie beyond it. At zero, a search ends here.
    pub(super) passed: u32,
}

impl Bucket {
    /// The row of `key`, or [`Row::NONE`]. It has no branch to mispredict.
    ///
    /// A free slot may still hold `key`, but never before the slot in which `key` lives: a key
    /// takes the first free slot, so each before it has been overwritten.
    #[inline(always)]
    pub(super) fn find(&self, key: u64) -> Row {
        let mut tag = 0;
        for slot in (0..SLOTS).rev() {
            tag = std::hint::select_unpredictable(self.keys[slot] == key, self.tags[slot], tag);
        }
        Row(tag.wrapping_sub(1))
    }

    /// Stores a key that is not here, unless the bucket is full.
    #[inline(always)]
    pub(super) fn put(&mut self, key: u64, row: Row) -> bool {
        let free = (0..SLOTS).fold(0, |free, slot| free | u32::from(self.tags[slot] == 0) << slot);
        let slot = free.trailing_zeros() as usize;
        if slot < SLOTS {
            (self.keys[slot], self.tags[slot]) = (key, row.0 + 1);
        }
        slot < SLOTS
    }

    /// Removes and returns the first entry whose key is `wanted`.
    pub(super) fn take(&mut self, wanted: impl Fn(u64) -> bool) -> Option<(u64, Row)> {
        let slot = (0..SLOTS).find(|&slot| self.tags[slot] != 0 && wanted(self.keys[slot]))?;
        Some((self.keys[slot], Row(std::mem::take(&mut self.tags[slot]) - 1)))
    }

    /// Every slot. A free one has [`Row::NONE`].
    #[inline(always)]
    pub(super) fn slots(&self) -> impl Iterator<Item = (u64, Row)> {
        self.keys.into_iter().zip(self.tags.map(|tag| Row(tag.wrapping_sub(1))))
    }
}
