//! A large assignment to GPUs: later chunks are copied while kernels store the earlier ones.

use std::collections::VecDeque;

use heter_table::Records;
use parking_lot::MutexGuard;

use super::Table;
use super::device::on_the_host;
use crate::cuda::{GpuStore, Staged, Team};
use crate::error::Result;

/// Chunks of an assignment whose copies are under way, oldest first, and the buffers that are free.
#[derive(Default)]
pub(super) struct InFlight {
    chunks: VecDeque<(Vec<u64>, Vec<Staged>)>,
    spare: Vec<Vec<Staged>>,
}

impl Table {
    /// Starts to copy one chunk of an assignment, and stores the oldest if all `streams` are busy.
    pub(super) fn write_overlapped(
        &mut self,
        in_flight: &mut InFlight,
        records: &Records,
        streams: usize,
    ) -> Result {
        let mut team = self.home_team()?;
        let mut staging = in_flight.spare.pop().map_or_else(|| team.staging(true), Ok)?;
        team.stage(&mut staging, records)?;
        drop(team);
        in_flight.chunks.push_back((records.keys().to_vec(), staging));
        self.drain(in_flight, streams - 1)
    }

    /// Stores the oldest chunks, until no more than `left` are under way.
    pub(super) fn drain(&mut self, in_flight: &mut InFlight, left: usize) -> Result {
        let InFlight { chunks, spare } = in_flight;
        chunks.drain(..chunks.len().saturating_sub(left)).try_for_each(|(keys, staging)| {
            self.write_staged(&keys, &staging)?;
            spare.push(staging);
            Ok(())
        })
    }

    /// Stores the chunk of `keys`, which has been copied to `staging`.
    pub(super) fn write_staged(&mut self, keys: &[u64], staging: &[Staged]) -> Result {
        self.store_chunk(keys, |table| table.home_team()?.write_staged(staging, table.clock))
    }

    fn home_team(&self) -> Result<MutexGuard<'_, Team>> {
        GpuStore::of(&*self.home).map(GpuStore::team).ok_or_else(on_the_host)
    }
}
