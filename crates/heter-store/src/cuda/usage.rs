//! When and how often each row on a GPU was used.

use heter_table::internal::cuda::args::{Count, Halvings, NoteUsage, Pick};
use heter_table::internal::cuda::{Column, Place, Queue};

use crate::clock::Clock;
use crate::error::Result;
use crate::layout::field;

/// The tick of a freed row, by which the search for victims passes it over.
pub(super) const ERASED: u64 = u64::MAX;

/// What happened to a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Created,
    Touched,
    Pushed,
}

pub(super) struct Usage {
    pub(super) ticks: Column,
    pub(super) steps: Column,
    pub(super) pushes: Column,
    days: Column,
}

impl Usage {
    pub(super) fn new(queue: &Queue) -> Result<Self> {
        let column = |words| Column::new(queue, words, Place::Device);
        Ok(Self { ticks: column(2)?, steps: column(2)?, pushes: column(1)?, days: column(1)? })
    }

    pub(super) fn fields(&self) -> [(&str, &Column); 4] {
        let Self { ticks, steps, pushes, days } = self;
        [(field::TICK, ticks), (field::STEP, steps), (field::COUNT, pushes), (field::DAY, days)]
    }

    pub(super) fn columns_mut(&mut self) -> [&mut Column; 4] {
        [&mut self.ticks, &mut self.steps, &mut self.pushes, &mut self.days]
    }

    /// Records noting a use of `len` distinct rows.
    pub(super) fn note(&self, queue: &mut Queue, pick: Pick, len: Count, used: Use, now: Clock) {
        let [ticks, steps, counts, days] = self.fields().map(|(_, column)| column.rows());
        let (Clock { tick, step, day, .. }, halvings) =
            (now, Halvings { steps: now.aging.halvings });
        let (created, pushed) = (used == Use::Created, used == Use::Pushed);
        let note = NoteUsage {
            ticks,
            steps,
            counts,
            days,
            pick,
            len,
            halvings,
            tick,
            step,
            day,
            created,
            pushed,
        };
        // SAFETY: the columns have room for the picked rows.
        unsafe { queue.run(len.at_most(), note) };
    }
}
