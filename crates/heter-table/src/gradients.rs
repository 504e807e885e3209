//! The gradient of each position of a batch, which is a share of its bag's if the batch is pooled.

use crate::Error;
use crate::bags::KeyBatch;
use crate::memory::reserve;
use crate::prefetch::{prefetch_line, prefetch_range};

/// The gradient of each position of a batch.
#[derive(Clone, Copy)]
pub struct Gradients<'a> {
    pub(crate) values: &'a [f32],
    pub(crate) width: usize,
    /// If the batch was pooled, how the gradient of each bag reaches its keys.
    pub(crate) spread: Option<&'a Spread>,
}

/// For each position of a pooled batch, its bag and its share of that bag's gradient.
#[derive(Default)]
pub struct Spread {
    pooled: bool,
    bags: Vec<u32>,
    pub(crate) shares: Vec<f32>,
}

impl Spread {
    /// Lays out a checked batch.
    pub fn plan(&mut self, batch: KeyBatch) -> Result<(), Error> {
        self.pooled = batch.bags.is_some();
        let Some(bags) = batch.bags else { return Ok(()) };
        reserve(&mut self.shares, batch.keys.len())?;
        reserve(&mut self.bags, batch.keys.len() + 1)?;
        self.shares.clear();
        bags.append_shares(&mut self.shares);
        // A position's bag is the number of bags that end at or before it. Counting those takes no
        // branch on a bag's length.
        self.bags.clear();
        self.bags.resize(batch.keys.len() + 1, 0);
        bags.offsets[1..].iter().for_each(|&end| self.bags[end] += 1);
        self.bags.pop();
        let mut ended = 0;
        for bag in &mut self.bags {
            ended += *bag;
            *bag = ended;
        }
        Ok(())
    }

    /// The gradients of the planned batch, which `values` holds for each of its rows.
    pub fn gradients<'a>(&'a self, values: &'a [f32], width: usize) -> Gradients<'a> {
        Gradients { values, width, spread: self.pooled.then_some(self) }
    }
}

impl<'a> Gradients<'a> {
    /// The factor and the row that the position `at` adds.
    #[inline(always)]
    pub(crate) fn term(self, width: usize, at: u32) -> (f32, &'a [f32]) {
        let share = self.spread.map_or(1.0, |spread| spread.shares[at as usize]);
        (share, &self.values[self.row(at) * width..][..width])
    }

    /// The values from the first of the rising `positions` to the last, unless those need less than
    /// half of them. Picking a row out costs about twice as much as reading it in a run.
    #[inline(always)]
    pub(crate) fn span_if_dense(self, positions: &[u32]) -> Option<&'a [f32]> {
        let rows = self.row(*positions.first()?)..self.row(*positions.last()?) + 1;
        let span = &self.values[rows.start * self.width..rows.end * self.width];
        (rows.len() <= 2 * positions.len()).then_some(span)
    }

    #[inline(always)]
    pub(crate) fn prefetch(self, width: usize, at: u32) {
        let start = self.values.as_ptr().wrapping_add(self.row(at) * width);
        prefetch_range(start, width);
        // A caller's buffer seldom starts on a cache line, and each row then ends in one more.
        prefetch_line(start.wrapping_add(width - 1));
    }

    #[inline(always)]
    fn row(self, at: u32) -> usize {
        match self.spread {
            Some(spread) => spread.bags[at as usize] as usize,
            None => at as usize,
        }
    }
}
