//! The rows of one shard on a GPU: an index, and a column for each field.

use std::iter::once;

use heter_optim::internal::DeviceStep;
use heter_table::internal::cuda::args::{ClipSums, Count, Pick, Ptr, Shape};
use heter_table::internal::cuda::{Chosen, Column, Index, Place, Queue};

use super::ctr::{CtrRows, SCALAR_AT};
use super::plan::{Missing, Plan};
use super::usage::{Usage, Use};
use super::vectors::{Reserved, Vectors};
use crate::RowLayout;
use crate::clock::Clock;
use crate::engine::Effect;
use crate::error::Result;
use crate::rows::Memory;

pub(super) struct Columns {
    pub(super) index: Index,
    /// Under the index's row numbers: the vectors, or the scalars of CTR rows.
    pub(super) weights: Vectors,
    pub(super) ctr: Option<CtrRows>,
    pub(super) usage: Option<Usage>,
    clip: Option<f32>,
    reserved: Reserved,
}

impl Columns {
    /// No rows. The optimizer's state will lie at `state`.
    pub(super) fn new(queue: &mut Queue, layout: &RowLayout, state: Place) -> Result<Self> {
        let vectors = Vectors::of(queue, layout, state)?;
        let (weights, ctr) = match &layout.ctr {
            Some((ctr, rule)) => {
                (Vectors::scalars(queue, rule, state)?, Some(CtrRows::new(queue, *ctr, vectors)?))
            }
            None => (vectors, None),
        };
        let usage = layout.usage.then(|| Usage::new(queue)).transpose()?;
        let (index, reserved) = (Index::new(queue)?, Reserved::default());
        Ok(Self { index, weights, ctr, usage, clip: layout.clip, reserved })
    }

    /// The columns under the index's row numbers.
    pub(super) fn fields(&self) -> impl Iterator<Item = (&str, &Column)> {
        let ctr = self.ctr.iter().flat_map(CtrRows::fields);
        self.weights.fields().chain(ctr).chain(self.usage.iter().flat_map(Usage::fields))
    }

    /// The columns under the numbers of CTR rows' vectors.
    pub(super) fn vector_fields(&self) -> impl Iterator<Item = (&str, &Column)> {
        self.ctr.iter().flat_map(|ctr| ctr.vectors.fields())
    }

    pub(super) fn all_weights(&mut self) -> impl Iterator<Item = &mut Vectors> {
        once(&mut self.weights).chain(self.ctr.as_mut().map(|ctr| &mut ctr.vectors))
    }

    /// Makes room for `additional` rows.
    pub(super) fn reserve(&mut self, queue: &mut Queue, additional: usize) -> Result {
        let rows = self.index.numbers.end_after(queue, additional)?;
        let ctr = self.ctr.iter_mut().flat_map(CtrRows::columns_mut);
        let usage = self.usage.iter_mut().flat_map(Usage::columns_mut);
        self.reserved.grow(queue, self.weights.columns_mut().chain(ctr).chain(usage), rows)?;
        Ok(self.index.reserve(queue, additional)?)
    }

    /// Records creating the rows of the distinct keys of `plan` that have none. Returns whether
    /// there may be any.
    pub(super) fn create(
        &mut self,
        queue: &mut Queue,
        plan: &mut Plan,
        now: Clock,
    ) -> Result<bool> {
        let missing = plan.find(queue, &self.index);
        let (keys, rows, len) = (plan.keys.keys, plan.rows.ptr(), missing.len);
        if len.at_most() == 0 {
            return Ok(false);
        }
        self.reserve(queue, len.at_most())?;
        let pick = Pick { groups: missing.positions, rows };
        self.index.insert(queue, keys, rows, missing);
        self.weights.create(queue, keys, rows, missing);
        self.ctr.iter().for_each(|ctr| ctr.create(queue, pick, len));
        self.usage.iter().for_each(|usage| usage.note(queue, pick, len, Use::Created, now));
        plan.missing = Missing::Counted(Chosen { len: Count::known(0), ..missing });
        Ok(true)
    }

    /// Records noting a use of the rows of `plan`, whose keys are distinct.
    pub(super) fn note(&self, queue: &mut Queue, plan: &Plan, used: Use, now: Clock) {
        if let Some(usage) = &self.usage {
            usage.note(queue, Pick::rows(plan.rows.ptr()), plan.keys.len, used, now);
        }
    }

    /// Whether an update changes the sums before it uses them.
    pub(super) fn rewrites_sums(&self) -> bool {
        self.clip.is_some() || self.ctr.is_some()
    }

    /// Records the `effect` of a push on its rows, but for their usage. CTR rows take `slots` unless null.
    pub(super) fn update(
        &mut self,
        queue: &mut Queue,
        (effect, slots, now): (Effect, Ptr<u32>, Clock),
        step: DeviceStep,
    ) {
        if let Some(norm) = self.clip.filter(|_| effect.trains()) {
            let counts = if self.ctr.is_some() { SCALAR_AT } else { 0 };
            let (sums, len) = (step.sums.skip_words(counts), step.len);
            let shape = Shape::new(sums.stride as usize - counts, &[sums]);
            // SAFETY: the step has a sum of this stride for each of its rows.
            unsafe { queue.run(shape.threads(len.at_most()), ClipSums { sums, len, shape, norm }) };
        }
        match &mut self.ctr {
            Some(ctr) => ctr.update(queue, &self.weights, (effect, slots, now), step),
            None if effect.trains() => self.weights.update(queue, step, now),
            None => {}
        }
    }

    pub(super) fn memory(&self) -> Memory {
        let bytes_at = |place| {
            let columns = self.fields().chain(self.vector_fields());
            columns.map(|(_, column)| column.bytes_at(place)).sum::<usize>()
        };
        let (index_bytes, ctr) = (self.index.bytes(), self.ctr.as_ref().map_or(0, CtrRows::bytes));
        let device_bytes = bytes_at(Place::Device) + index_bytes + ctr;
        Memory { host_bytes: bytes_at(Place::Pinned), device_bytes, index_bytes, file_bytes: 0 }
    }
}
