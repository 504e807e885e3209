//! Gathering, reducing and stepping on the device, in the order that the host keeps.

use heter_device::{DeviceBuffer, DeviceSlice};

use super::DeviceDense;
use super::unit::DeviceUnit;
use crate::dense::{GATHER, MAX_GRADIENT, REDUCE, STEP};
use crate::layout::ROW;
use crate::strategy::Sharding;
use crate::{Error, Unit};

impl DeviceDense {
    /// As [`Dense::gather`](crate::Dense::gather). The values are ready for work in its stream.
    pub fn gather(&mut self, unit: Unit) -> Result<DeviceSlice<'_, f32>, Error> {
        let len = self.host.len_of(unit, GATHER)?;
        let (layout, weights) = (&self.host.units[unit.0].layout, &self.units[unit.0].weights);
        if !self.host.sharding.splits_parameters {
            return Ok(weights.slice(..len));
        }
        let (part, whole) = (weights.slice(layout.own_part(true)), self.whole.slice(..len));
        if self.gathered.take() != Some(unit) {
            let operation = format!("{GATHER} of unit {}", unit.0);
            self.shards.all_gather_into(&operation, &self.stream, part, whole, &layout.counts)?;
        }
        self.gathered = Some(unit);
        Ok(whole)
    }

    /// As [`Dense::add_gradients`](crate::Dense::add_gradients). It reads `gradients` in the order
    /// of its stream.
    pub fn add_gradients<'a>(
        &mut self,
        unit: Unit,
        gradients: impl Into<DeviceSlice<'a, f32>>,
    ) -> Result<(), Error> {
        let (gradients, len) = (gradients.into(), self.host.len_of(unit, REDUCE)?);
        let (home, found) = (self.stream.device(), gradients.device());
        if (len, home.ordinal()) != (gradients.len(), found.ordinal()) {
            let (unit, given) = (unit.0, gradients.len());
            let reason = format!("unit {unit} has {len} values on {home}, not {given} on {found}");
            return Err(self.host.refuse(REDUCE, reason));
        }
        self.gathered = None;
        let (layout, mut addend) = (&self.host.units[unit.0].layout, gradients);
        if self.host.sharding.splits_gradients {
            let operation = format!("{REDUCE} of unit {}", unit.0);
            addend = self.addend.slice(..layout.own().len());
            let (stream, counts) = (&self.stream, &layout.counts);
            self.shards.reduce_scatter(&operation, stream, gradients, addend, counts)?;
        }
        let sums = self.units[unit.0].gradients.slice(..addend.len());
        let summed = self.vectors.sum(&self.stream, sums, sums, addend);
        summed.map_err(|error| self.abort_job(REDUCE, error.into()))
    }

    /// As [`Dense::step`](crate::Dense::step). It waits for the stream once, to learn whether the
    /// gradients are good, and leaves the update queued where no other rank needs its result.
    ///
    /// # Errors
    /// [`Error::BadGradient`], or no memory for offloaded state, with parameters and state unchanged.
    pub fn step(&mut self) -> Result<(), Error> {
        self.gathered = None;
        let outcome = self.try_step().map_err(|error| self.abort_job(STEP, error));
        outcome.and(self.clear_gradients())
    }

    /// Drops the gradients added since the last step.
    pub fn clear_gradients(&mut self) -> Result<(), Error> {
        Ok(self.units.iter().try_for_each(|unit| self.stream.fill(&unit.gradients, 0.0))?)
    }

    fn try_step(&mut self) -> Result<(), Error> {
        // First, so that no rank has updated anything when another finds that it has no room.
        let room = self.units.iter().map(DeviceUnit::offloaded_len).max().unwrap_or(0);
        let room = self.stream.device().alloc(room)?;
        self.reduce()?;
        self.check()?;
        self.update(&room)
    }

    fn reduce(&mut self) -> Result<(), Error> {
        let Sharding { shards, replicas, splits_gradients, .. } = &self.host.sharding;
        for (held, DeviceUnit { gradients, .. }) in self.host.units.iter().zip(&self.units) {
            let layout = &held.layout;
            let own = gradients.slice(layout.own_part(*splits_gradients));
            if shards.size() > 1 && !splits_gradients {
                let whole = gradients.slice(..layout.len);
                self.shards.reduce_scatter(STEP, &self.stream, whole, own, &layout.counts)?;
            }
            if replicas.size() > 1 {
                self.replicas.all_reduce(STEP, &self.stream, own)?;
            }
        }
        Ok(())
    }

    /// Finds the first bad sum by its position among the values of all units.
    fn check(&self) -> Result<(), Error> {
        let (sharding, found, mut before) = (&self.host.sharding, self.first_bad.as_slice(), 0);
        self.stream.fill_bytes(found, u8::MAX)?;
        for (held, unit) in self.host.units.iter().zip(&self.units) {
            let own = unit.gradients.slice(held.layout.own_part(sharding.splits_gradients));
            let base = (before + held.layout.own().start) as u64;
            self.vectors.find_excess(&self.stream, found, own, base, MAX_GRADIENT)?;
            before += held.layout.len;
        }
        let mut first_bad = [0];
        self.stream.download(&mut first_bad, found)?;
        self.host.agree_on_gradients(first_bad[0])
    }

    fn update(&mut self, room: &DeviceBuffer<f32>) -> Result<(), Error> {
        let Sharding { shards, splits_gradients, splits_parameters, .. } = &self.host.sharding;
        let (stream, optimizer) = (&*self.stream, &self.host.optimizer);
        for (held, unit) in self.host.units.iter().zip(&mut self.units) {
            let layout = &held.layout;
            unit.with_state(stream, room, |unit, state| {
                let weights = unit.weights.slice(layout.part(*splits_parameters));
                let gradients = unit.gradients.slice(layout.part(*splits_gradients));
                Ok(self.rule.step_rows(stream, optimizer, ROW, weights, gradients, state)?)
            })?;
            if shards.size() > 1 && !splits_parameters {
                let [part, whole] = [layout.own(), 0..layout.len].map(|at| unit.weights.slice(at));
                self.shards.all_gather_into(STEP, stream, part, whole, &layout.counts)?;
            }
        }
        Ok(())
    }

    /// Tells the other ranks of a failure that only this one knows of.
    fn abort_job(&self, operation: &str, error: Error) -> Error {
        if self.host.group.size() > 1 && matches!(error, Error::Device(_) | Error::Optimizer(_)) {
            self.host.group.abort(operation, &error);
        }
        error
    }
}
