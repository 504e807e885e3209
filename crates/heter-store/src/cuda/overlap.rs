//! Records on their way into a table. Later chunks are copied while kernels store the earlier ones.

use std::collections::VecDeque;

use heter_table::Records;

use super::engine::GpuEngine;
use super::shards::GpuShards;
use super::staging::Staged;
use crate::clock::Clock;
use crate::engine::Chunks;
use crate::error::Result;
use crate::route::pick_records;
use crate::rows::{Extra, Rows};

impl GpuEngine {
    /// Writes `chunks`, for which room is reserved, with up to `streams` copies under way.
    pub(crate) fn write_overlapped(
        &mut self,
        chunks: Chunks,
        streams: usize,
        now: Clock,
    ) -> Result {
        let (mut under_way, mut free) = (VecDeque::<Vec<Staged>>::new(), Vec::new());
        chunks(&mut |records| {
            let staging = free.pop().map_or_else(|| self.shards().staging(true), Ok);
            let staged =
                staging.and_then(|mut to| self.shards().stage(&mut to, records).map(|()| to));
            let is_full = staged.as_ref().is_err_and(|error| error.is_out_of_memory());
            if !is_full {
                under_way.push_back(staged?);
            }
            let left = if is_full { 0 } else { streams - 1 };
            for staging in under_way.drain(..under_way.len().saturating_sub(left)) {
                self.shards().write_staged(&staging, now)?;
                free.push(staging);
            }
            if is_full { self.write_slowly(records, now) } else { Ok(()) }
        })?;
        under_way.iter().try_for_each(|staging| self.shards().write_staged(staging, now))
    }

    /// As [`Rows::write`].
    pub(super) fn write_records(&mut self, records: &Records, now: Clock) -> Result {
        let shards = self.shards.get_mut();
        let staged = shards.staging(false).and_then(|mut staging| {
            shards.stage(&mut staging, records)?;
            shards.plan_staged(&staging).map(|()| staging)
        });
        match staged {
            Err(error) if error.is_out_of_memory() => self.write_slowly(records, now),
            staged => shards.write_planned(&staged?, now),
        }
    }

    /// Writes through the small buffers that always exist. That takes room for the rows alone, so a
    /// full GPU can still `shrink`, and an assignment whose rows were reserved cannot fail.
    fn write_slowly(&mut self, records: &Records, now: Clock) -> Result {
        self.reserve(records.keys(), Extra::of(records))?;
        let (shards, chunk) = (self.shards.get_mut(), Staged::spare_records(records.fields()));
        (0..records.len()).step_by(chunk).try_for_each(|first| {
            let mut some = Records::new(records.fields().clone());
            some.extend_from(records, first..records.len().min(first + chunk));
            shards.stage(&mut self.spare, &some)?;
            shards.write_staged(&self.spare, now)
        })
    }
}

impl GpuShards {
    /// A buffer for each shard, which is filled beside the kernels if `overlapped`.
    fn staging(&self, overlapped: bool) -> Result<Vec<Staged>> {
        let new = if overlapped { Staged::overlapped } else { Staged::new };
        self.shards.iter().map(|shard| new(&shard.queue)).collect()
    }

    /// Starts to copy `records` to their owners, and makes the buffers that will store them.
    fn stage(&mut self, staging: &mut [Staged], records: &Records) -> Result {
        let positions = self.positions(records.keys());
        for ((shard, staged), own) in self.shards.iter_mut().zip(staging).zip(positions) {
            shard.fit_write(own.len())?;
            staged.fill(&mut shard.queue, &pick_records(records, &own))?;
        }
        Ok(())
    }

    /// Writes the records that were staged. No shard does unless all have room.
    fn write_staged(&mut self, staging: &[Staged], now: Clock) -> Result {
        self.plan_staged(staging)?;
        self.write_planned(staging, now)
    }

    fn plan_staged(&mut self, staging: &[Staged]) -> Result {
        let mut owners = self.shards.iter_mut().zip(staging).filter(|(_, staged)| staged.len() > 0);
        owners.try_for_each(|(shard, staged)| shard.plan_write(staged))
    }

    /// Follows [`Self::plan_staged`], with no other call between.
    fn write_planned(&mut self, staging: &[Staged], now: Clock) -> Result {
        let mut owners = self.shards.iter_mut().zip(staging).filter(|(_, staged)| staged.len() > 0);
        owners.try_for_each(|(shard, staged)| shard.write(staged, now))
    }
}
