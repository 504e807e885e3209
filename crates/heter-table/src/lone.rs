//! The positions of a batch whose row occurs nowhere else, in runs that follow the batch.
//!
//! In that order their gradients are read front to back, by the thread that gathered their rows.

use crate::dedup::{Buffer, Part};
use crate::{Error, Row};

/// The positions in a run, which makes one task.
pub(crate) const RUN_POSITIONS: usize = 2048;

const WORD: usize = u64::BITS as usize;

/// A bit for each position of a batch, which is set where one part's rows repeat.
#[derive(Default)]
pub(crate) struct Marks(Buffer<u64>);

impl Marks {
    /// Marks the repeated groups of `part`, of a batch of this many `positions`.
    pub(crate) fn set(&mut self, part: &Part<Row>, positions: usize) -> Result<(), Error> {
        let words = self.0.open(positions.div_ceil(WORD))?;
        words.fill(0);
        let mut mark = |at: u32| words[at as usize / WORD] |= 1 << (at as usize % WORD);
        part.firsts().iter().copied().for_each(&mut mark);
        part.repeats().iter().for_each(|&[at, _]| mark(at));
        Ok(())
    }
}

/// The lone positions of one run, and their rows.
#[derive(Default)]
pub(crate) struct Run {
    pub(crate) positions: Buffer<u32>,
    pub(crate) rows: Buffer<Row>,
}

impl Run {
    /// Becomes the run of this `number` in `batch`, of which all parts have their `marks`.
    pub(crate) fn list<'a>(
        &mut self,
        number: usize,
        batch: &[Row],
        marks: impl Iterator<Item = &'a Marks>,
    ) -> Result<(), Error> {
        let first = number * RUN_POSITIONS;
        let len = (batch.len() - first).min(RUN_POSITIONS);
        let lone = &mut [u64::MAX; RUN_POSITIONS / WORD][..len.div_ceil(WORD)];
        lone[(len - 1) / WORD] >>= len.wrapping_neg() % WORD;
        for marks in marks {
            lone.iter_mut().zip(&marks.0[first / WORD..]).for_each(|(lone, word)| *lone &= !word);
        }
        let count = lone.iter().map(|word| word.count_ones() as usize).sum();
        let mut places = self.positions.open(count)?.iter_mut().zip(self.rows.open(count)?);
        for (start, &mut mut word) in (first..).step_by(WORD).zip(lone) {
            for (position, row) in places.by_ref().take(word.count_ones() as usize) {
                let at = start + word.trailing_zeros() as usize;
                (*position, *row, word) = (at as u32, batch[at], word & (word - 1));
            }
        }
        Ok(())
    }

    /// Gives each position the row that `batch` has there.
    pub(crate) fn relabel(&mut self, batch: &[Row]) {
        self.rows.iter_mut().zip(&*self.positions).for_each(|(row, &at)| *row = batch[at as usize]);
    }
}
