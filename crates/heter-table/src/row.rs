//! Row numbers, and their reuse.

use crate::Error;

/// The number under which columns keep the values of one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Row(pub u32);

impl Row {
    /// Stands for a key that has no row.
    pub const NONE: Row = Row(u32::MAX);

    /// The number, as an index.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Hands out row numbers: those that were given back first, so that storage stays dense.
#[derive(Debug, Default)]
pub struct RowNumbers {
    end: u32,
    free: Vec<Row>,
}

impl RowNumbers {
    /// How many numbers are in use.
    pub fn used(&self) -> usize {
        self.end as usize - self.free.len()
    }

    /// The first number that was never taken.
    pub fn end(&self) -> usize {
        self.end as usize
    }

    /// How many rows the columns must hold before `additional` numbers may be taken.
    pub fn end_after(&self, additional: usize) -> Result<usize, Error> {
        let end = self.end as usize + additional.saturating_sub(self.free.len());
        if end < Row::NONE.index() { Ok(end) } else { Err(Error::TooManyRows) }
    }

    /// Takes a number, for which [`Self::end_after`] has answered.
    pub fn take(&mut self) -> Row {
        self.free.pop().unwrap_or_else(|| {
            self.end += 1;
            Row(self.end - 1)
        })
    }

    /// Forgets the numbers from `end` on, which have all been given back.
    pub fn truncate(&mut self, end: usize) {
        self.free.retain(|row| row.index() < end);
        self.end = self.end().min(end) as u32;
    }

    /// Gives a number back.
    pub fn give_back(&mut self, row: Row) {
        self.free.push(row);
    }
}
