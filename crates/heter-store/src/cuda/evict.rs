//! The search for victims on a GPU: a radix selection over each row's (policy value, key).

use heter_table::internal::cuda::args::{self, Candidates, Counts, DIGITS, MAX_ITEMS, Ptr, Rows};
use heter_table::internal::cuda::args::{EvictCount, EvictList, Halvings};
use heter_table::internal::cuda::{Queue, Scratch};

use super::columns::Columns;
use super::ctr::CtrRows;
use super::usage::ERASED;
use crate::Eviction;
use crate::error::Result;
use crate::ranking::{Ranking, Victim, keep_lowest};

const DIGIT_BITS: u32 = DIGITS.ilog2();
const TOP_SHIFT: u32 = u128::BITS - DIGIT_BITS;

const NO_COUNTS: Counts =
    Counts { shows: Rows::UNUSED, clicks: Rows::UNUSED, nonclick_weight: 0.0, click_weight: 0.0 };

struct Search<'a> {
    queue: &'a mut Queue,
    all: Candidates,
    /// No row from this one on has been in use.
    end: usize,
    counts: &'a mut Scratch<u32>,
}

impl Columns {
    /// The lowest `count` rows under `ranking`. It works on a full GPU: `counts` has room for the
    /// digits already.
    pub(super) fn lowest(
        &mut self,
        queue: &mut Queue,
        counts: &mut Scratch<u32>,
        Ranking { eviction, now }: Ranking,
        count: usize,
    ) -> Result<Vec<Victim>> {
        let Some(usage) = self.usage.as_ref().filter(|_| count > 0) else { return Ok(Vec::new()) };
        self.index.numbers.settle(queue)?;
        let all = Candidates {
            keys: self.index.row_keys(),
            ticks: usage.ticks.rows(),
            steps: usage.steps.rows(),
            pushes: usage.pushes.rows(),
            halvings: Halvings { steps: now.aging.halvings },
            counts: self.ctr.as_ref().map_or(NO_COUNTS, CtrRows::counts),
            low: victim(0),
            high: victim(u128::MAX),
            pushed: now.pushed,
            erased: ERASED,
            first: 0,
            len: 0,
            by_pushes: eviction == Eviction::Lfu,
            by_score: eviction == Eviction::Score && self.ctr.is_some(),
        };
        let mut search = Search { queue, all, end: self.index.numbers.end(), counts };

        // Each digit costs a pass over the table, and the high ones are zero for the rows that go
        // first: those that are not in use, and have no tick from the future.
        let largest = if all.by_pushes || all.by_score { u32::MAX.into() } else { now.tick };
        let likely = u64::BITS + largest.max(1).ilog2() / DIGIT_BITS * DIGIT_BITS;
        let mut bound = search.bound(count, likely)?;
        if bound.1 < count {
            bound = search.bound(count, TOP_SHIFT)?;
        }
        let mut victims = search.list(bound)?;
        keep_lowest(&mut victims, count);
        Ok(victims)
    }
}

impl Search<'_> {
    /// A bound under which lie at least `count` candidates, or all that have no digit above the one
    /// at `shift`, and at most twice `count`; and their number.
    fn bound(&mut self, count: usize, mut shift: u32) -> Result<(u128, usize)> {
        let (mut low, mut below) = (0, 0);
        loop {
            let counts = self.counts.upload(self.queue, &[0; DIGITS as usize])?;
            for candidates in self.between(low, low | u128::MAX >> (TOP_SHIFT - shift)) {
                // SAFETY: the candidates are rows of this shard, and there is a count for each digit.
                unsafe {
                    self.queue
                        .run(candidates.len as usize, EvictCount { candidates, counts, shift })
                };
            }
            let counts = self.counts.to_vec(self.queue, DIGITS as usize)?;
            let mut digit = 0;
            while digit + 1 < counts.len() && below + (counts[digit] as usize) < count {
                (below, digit) = (below + counts[digit] as usize, digit + 1);
            }
            low |= (digit as u128) << shift;
            let listed = below + counts[digit] as usize;
            // Keys are distinct, so the last digit leaves one candidate at most.
            if listed <= count.saturating_mul(2) {
                return Ok((low | ((1 << shift) - 1), listed));
            }
            shift -= DIGIT_BITS;
        }
    }

    /// The `len` candidates up to `high`.
    fn list(&mut self, (high, len): (u128, usize)) -> Result<Vec<Victim>> {
        let listed = self.queue.device().pinned::<u64>(2 * len)?;
        let victims = Ptr::new(listed.address());
        let total = self.counts.upload(self.queue, &[0])?;
        for candidates in self.between(0, high) {
            // SAFETY: `bound` has counted `len` candidates up to `high`, and the wait precedes the drop.
            unsafe {
                self.queue.run(candidates.len as usize, EvictList { candidates, victims, total })
            };
        }
        self.queue.wait()?;
        Ok(listed.host()?.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect())
    }

    /// The candidates from `low` to `high`, in as many jobs as their rows need.
    fn between(&self, low: u128, high: u128) -> impl Iterator<Item = Candidates> + use<> {
        let (all, end) =
            (Candidates { low: victim(low), high: victim(high), ..self.all }, self.end);
        (0..end).step_by(MAX_ITEMS as usize).map(move |first| {
            let len = (end - first).min(MAX_ITEMS as usize) as u32;
            Candidates { first: first as u32, len, ..all }
        })
    }
}

fn victim(rank: u128) -> args::Victim {
    args::Victim { value: (rank >> u64::BITS) as u64, key: rank as u64 }
}
