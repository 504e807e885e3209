//! When and how often each row was used: what eviction and expiry go by.

use heter_table::internal::{RowSums, Workers, rows_ahead, task_rows};
use heter_table::{Column, Records, Row};

use super::packed::{self, Member, member};
use crate::clock::Clock;
use crate::error::Result;
use crate::layout::field;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Used {
    pub(super) tick: u64,
    pub(super) step: u64,
    pub(super) count: u32,
    day: u32,
}

impl Used {
    fn at(now: &Clock, count: u32) -> Self {
        Self { tick: now.tick, step: now.step, count, day: now.day }
    }
}

const MEMBERS: &[Member] = &[
    member!(field::TICK, Used, tick: u64),
    member!(field::STEP, Used, step: u64),
    member!(field::COUNT, Used, count: u32),
    member!(field::DAY, Used, day: u32),
];

pub(super) struct Usage(Column<Used>);

impl Usage {
    pub(super) fn new() -> Self {
        Self(Column::new(1))
    }

    pub(super) fn reserve(&mut self, rows: usize) -> Result {
        Ok(self.0.reserve(rows)?)
    }

    pub(super) fn truncate(&mut self, rows: usize) {
        self.0.truncate(rows);
    }

    pub(super) fn create(&mut self, rows: &[Row], now: Clock) {
        self.0.visit_mut(rows, |_, used| used[0] = Used::at(&now, 0));
    }

    pub(super) fn touch(&mut self, rows: &[Row], now: Clock) {
        self.0.visit_mut(rows, |_, used| used[0].tick = now.tick);
    }

    /// Notes one push for each row of `sums`.
    pub(super) fn count_push(&mut self, workers: &Workers, sums: RowSums, now: Clock) {
        let (column, ahead) = (self.0.share(), rows_ahead(size_of::<Used>()));
        let workers = workers.for_bytes(sums.rows().map(|rows| 128 * rows.len()).sum());
        workers.each(sums.rows().flat_map(|rows| rows.chunks(task_rows(1))), |rows| {
            for (at, &row) in rows.iter().enumerate().filter(|(_, row)| **row != Row::NONE) {
                column.prefetch(rows.get(at + ahead).copied().unwrap_or(Row::NONE));
                // SAFETY: the sums list each row once, so no other task has this one.
                let used = &mut unsafe { column.get_mut(row) }[0];
                *used = Used::at(&now, now.aging.age(used.count, used.step).saturating_add(1));
            }
        });
    }

    /// Hands `visit` the position and the tick of each of `rows`.
    pub(super) fn ticks(&self, rows: &[Row], mut visit: impl FnMut(usize, u64)) {
        self.0.visit(rows, |at, used| visit(at, used[0].tick));
    }

    #[inline]
    pub(super) fn of(&self, row: Row) -> Used {
        self.0.get(row)[0]
    }

    pub(super) fn read(&self, rows: &[Row], records: &mut Records) {
        packed::read(&self.0, MEMBERS, rows, records);
    }

    pub(super) fn write(&mut self, rows: &[Row], records: &Records) {
        packed::write(&mut self.0, MEMBERS, rows, records);
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.bytes()
    }
}
