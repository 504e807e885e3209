//! Which slots of the file hold a record, and which to fill next.

use heter_table::Row;

/// The slots of a file, in blocks.
pub(crate) struct Space {
    /// A multiple of 64.
    pub(crate) block_slots: usize,
    /// A bit for each slot.
    is_used: Vec<u64>,
    /// The free slots of each block.
    free: Vec<u32>,
    used: usize,
    /// Blocks that have become nearly empty. One may have been filled since.
    roomy: Vec<u32>,
    is_listed: Vec<bool>,
    /// Where the search for any other block goes on.
    cursor: usize,
}

impl Space {
    pub(crate) fn new(block_slots: usize) -> Self {
        let (is_used, free, roomy, is_listed) = Default::default();
        Self { block_slots, is_used, free, used: 0, roomy, is_listed, cursor: 0 }
    }

    pub(crate) fn slots(&self) -> usize {
        self.free.len() * self.block_slots
    }

    pub(crate) fn used(&self) -> usize {
        self.used
    }

    pub(crate) fn bytes(&self) -> usize {
        8 * self.is_used.len() + 9 * self.free.len()
    }

    pub(crate) fn is_used(&self, slot: usize) -> bool {
        self.is_used[slot / 64] >> (slot % 64) & 1 == 1
    }

    /// The free slots in blocks that are nearly empty, counted until there are `enough`.
    pub(crate) fn roomy_slots(&self, enough: usize) -> usize {
        let mut found = 0;
        for &block in self.roomy.iter().rev() {
            found += self.free[block as usize] as usize;
            if found >= enough {
                break;
            }
        }
        found
    }

    pub(crate) fn add_blocks(&mut self, blocks: usize) {
        let (first, end) = (self.free.len(), self.free.len() + blocks);
        self.free.resize(end, self.block_slots as u32);
        self.is_used.resize(self.slots() / 64, 0);
        self.is_listed.resize(end, true);
        self.roomy.extend((first as u32..end as u32).rev());
    }

    /// Takes `count` slots, which must be free. Those of one block follow each other, and rise.
    pub(crate) fn take(&mut self, count: usize) -> Vec<Row> {
        let mut taken = Vec::with_capacity(count);
        // Each round fills a block or ends.
        while taken.len() < count {
            let (block, words) = (self.next_block(), self.block_slots / 64);
            let before = taken.len();
            for (word, first) in
                self.is_used[block * words..][..words].iter_mut().zip((0..).step_by(64))
            {
                while *word != u64::MAX && taken.len() < count {
                    taken.push(Row((block * self.block_slots) as u32
                        + first
                        + word.trailing_ones()));
                    *word |= *word + 1;
                }
            }
            self.free[block] -= (taken.len() - before) as u32;
            self.used += taken.len() - before;
        }
        taken
    }

    fn next_block(&mut self) -> usize {
        while let Some(&block) = self.roomy.last() {
            if self.free[block as usize] > 0 {
                return block as usize;
            }
            self.is_listed[block as usize] = false;
            self.roomy.pop();
        }
        // Some block has as many free slots as the mean, so the search ends.
        let mean = (self.slots() - self.used).div_ceil(self.free.len());
        while (self.free[self.cursor] as usize) < mean {
            self.cursor = (self.cursor + 1) % self.free.len();
        }
        self.cursor
    }

    pub(crate) fn release(&mut self, slot: Row) {
        let block = slot.index() / self.block_slots;
        self.is_used[slot.index() / 64] &= !(1 << (slot.0 % 64));
        self.free[block] += 1;
        self.used -= 1;
        if 4 * self.free[block] as usize >= 3 * self.block_slots && !self.is_listed[block] {
            self.is_listed[block] = true;
            self.roomy.push(block as u32);
        }
    }
}
