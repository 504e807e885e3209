//! A table's time. It moves with calls alone, so a run repeats.

use heter_table::internal::cuda::args::HALVINGS;
use serde::{Deserialize, Serialize};

/// Counts of pushes are halved each time that the table has turned over this often.
const TURNOVERS_PER_HALVING: u64 = 4;

/// A table's time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock {
    /// The calls that used rows: pulls, pushes, assignments and passes.
    pub tick: u64,
    /// The pushes that were applied.
    pub step: u64,
    /// The days that the user has let pass.
    pub day: u32,
    /// The tick of the last push. A row that was used later may be about to get a gradient.
    #[serde(default)]
    pub pushed: u64,
    /// How far the rows' counts of pushes have aged.
    #[serde(default)]
    pub aging: Aging,
}

impl Clock {
    /// The time of the next call that uses rows.
    pub(crate) fn next_tick(self) -> Self {
        Self { tick: self.tick.saturating_add(1), ..self }
    }

    /// The time of the next push.
    pub(crate) fn next_step(self) -> Self {
        let next = self.next_tick();
        Self { step: self.step.saturating_add(1), pushed: next.tick, ..next }
    }
}

/// When the counts of pushes were halved. A halving visits no row: each count is brought up to date
/// as it is read, from the step at which it was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aging {
    /// The rows created since the last halving.
    pub inserts: u64,
    /// The first step after each of the latest halvings, the newest first. Zero is none.
    pub halvings: [u64; HALVINGS as usize],
}

impl Aging {
    /// What is left of `pushes` that were counted at `step`. Its twin is `aged` in `score.cuh`.
    #[inline]
    pub(crate) fn age(&self, pushes: u32, step: u64) -> u32 {
        self.halvings.iter().position(|&first| step >= first).map_or(0, |times| pushes >> times)
    }

    /// Notes `inserts` new rows at `step` under a `limit`, and halves the counts if that is due.
    pub(crate) fn advance(&mut self, inserts: usize, limit: usize, step: u64) {
        self.inserts = self.inserts.saturating_add(inserts as u64);
        let is_due = self.inserts >= TURNOVERS_PER_HALVING.saturating_mul(limit as u64);
        if is_due && self.halvings[0] <= step {
            self.halvings.rotate_right(1);
            (self.halvings[0], self.inserts) = (step.saturating_add(1), 0);
        }
    }
}
