//! Gathering, reducing and stepping.

use std::fmt;
use std::ops::Range;

use heter_comm::{Group, Reduce};
use heter_optim::Optimizer;

use crate::layout::{ROW, UnitLayout};
use crate::strategy::Sharding;
use crate::{Builder, Error, Strategy, Unit};

/// The largest summed gradient that a step accepts, as for a table's rows.
pub(crate) const MAX_GRADIENT: f32 = 1e15;

pub(crate) const GATHER: &str = "the dense gather";
pub(crate) const REDUCE: &str = "the dense gradients";
pub(crate) const STEP: &str = "the dense step";

/// One rank's share of a model's dense parameters, their gradients and their optimizer state.
///
/// [`gather`](Self::gather), [`add_gradients`](Self::add_gradients) and [`step`](Self::step) are
/// collectives: all ranks call them in the same order, a rank without data with zeros.
pub struct Dense {
    pub(crate) optimizer: Optimizer,
    pub(crate) strategy: Strategy,
    pub(crate) group: Group,
    pub(crate) sharding: Sharding,
    pub(crate) units: Vec<HostUnit>,
    /// The one unit that is whole for the moment, where parameters are split.
    pub(crate) gathered: Option<(Unit, Vec<f32>)>,
}

/// What a rank keeps of one unit.
pub(crate) struct HostUnit {
    pub(crate) layout: UnitLayout,
    pub(crate) weights: Vec<f32>,
    pub(crate) gradients: Vec<f32>,
    pub(crate) state: Vec<Vec<f32>>,
}

/// The bytes that one rank holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// Parameters, with a unit that is gathered at the moment.
    pub parameters: usize,
    /// Gradients.
    pub gradients: usize,
    /// Optimizer state.
    pub state: usize,
}

impl Memory {
    /// All of them.
    pub fn total(&self) -> usize {
        self.parameters + self.gradients + self.state
    }
}

impl Dense {
    /// Starts to configure parameters that `optimizer` trains.
    pub fn builder(optimizer: impl Into<Optimizer>) -> Builder {
        Builder::new(optimizer.into())
    }

    /// The rule and its hyperparameters.
    pub fn optimizer(&self) -> &Optimizer {
        &self.optimizer
    }

    /// Changes a hyperparameter; a collective, in which every rank makes the same change.
    pub fn set_hyperparameter(&mut self, name: &str, value: f32) -> Result<(), Error> {
        self.group.check_same("a dense hyperparameter", &format!("{name} = {value}"))?;
        Ok(self.optimizer.set(name, value)?)
    }

    /// The unit of the parameter called `name`, and its place there.
    pub fn locate(&self, name: &str) -> Option<(Unit, Range<usize>)> {
        self.units.iter().enumerate().find_map(|(unit, held)| {
            let found = held.layout.parameters.iter().find(|parameter| parameter.name == name)?;
            Some((Unit(unit), found.range.clone()))
        })
    }

    /// The parameters of `unit`, one after the other. Where they are split, they stay whole until
    /// another unit is gathered, gradients are added or a step is taken.
    pub fn gather(&mut self, unit: Unit) -> Result<&[f32], Error> {
        let len = self.len_of(unit, GATHER)?;
        let HostUnit { layout, weights, .. } = &self.units[unit.0];
        let Sharding { shards, splits_parameters, .. } = &self.sharding;
        if !splits_parameters {
            return Ok(&weights[..len]);
        }
        let whole = match self.gathered.take().filter(|(held, _)| *held == unit) {
            Some((_, whole)) => whole,
            None => {
                let (part, mut whole) = (&weights[layout.own_part(true)], vec![0.0; len]);
                let operation = format!("{GATHER} of unit {}", unit.0);
                shards.all_gather_into(&operation, part, &mut whole, &layout.counts)?;
                whole
            }
        };
        Ok(&self.gathered.insert((unit, whole)).1)
    }

    /// Adds to the gradients of `unit`, which are laid out as its parameters are.
    pub fn add_gradients(&mut self, unit: Unit, gradients: &[f32]) -> Result<(), Error> {
        let len = self.len_of(unit, REDUCE)?;
        if gradients.len() != len {
            let reason = format!("unit {} has {len} values, not {}", unit.0, gradients.len());
            return Err(self.refuse(REDUCE, reason));
        }
        self.gathered = None;
        let held = &mut self.units[unit.0];
        let addend = if self.sharding.splits_gradients {
            let operation = format!("{REDUCE} of unit {}", unit.0);
            &scatter(&self.sharding.shards, &operation, &held.layout, gradients)?
        } else {
            gradients
        };
        held.gradients.iter_mut().zip(addend).for_each(|(sum, value)| *sum += value);
        Ok(())
    }

    /// Updates every parameter once, on the sum of the gradients that all ranks have added since
    /// the last step, and clears them. A unit that got none steps on zeros.
    ///
    /// # Errors
    /// [`Error::BadGradient`] on all ranks, with parameters and state unchanged.
    pub fn step(&mut self) -> Result<(), Error> {
        self.gathered = None;
        let outcome = self.reduce().and_then(|()| self.check()).and_then(|()| self.update());
        self.clear_gradients();
        outcome
    }

    /// Drops the gradients added since the last step.
    pub fn clear_gradients(&mut self) {
        self.units.iter_mut().for_each(|unit| unit.gradients.fill(0.0));
    }

    /// The bytes that this rank holds now.
    pub fn memory(&self) -> Memory {
        let bytes = |values: &Vec<f32>| values.capacity() * size_of::<f32>();
        let gathered = self.gathered.iter().map(|(_, whole)| whole);
        Memory {
            parameters: self.units.iter().map(|u| &u.weights).chain(gathered).map(bytes).sum(),
            gradients: self.units.iter().map(|unit| bytes(&unit.gradients)).sum(),
            state: self.units.iter().flat_map(|unit| &unit.state).map(bytes).sum(),
        }
    }

    /// Leaves the sum over all ranks in this rank's part of each unit's gradients.
    fn reduce(&mut self) -> Result<(), Error> {
        let Sharding { shards, replicas, splits_gradients, .. } = &self.sharding;
        for HostUnit { layout, gradients, .. } in &mut self.units {
            let own = layout.own_part(*splits_gradients);
            if shards.size() > 1 && !splits_gradients {
                let part = scatter(shards, STEP, layout, &gradients[..layout.len])?;
                gradients[own.clone()].copy_from_slice(&part);
            }
            if replicas.size() > 1 {
                replicas.all_reduce(STEP, &mut gradients[own], Reduce::Sum)?;
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<(), Error> {
        let is_good = |gradient: &f32| gradient.abs() <= MAX_GRADIENT;
        let mut before = 0;
        for HostUnit { layout, gradients, .. } in &self.units {
            let own = &gradients[layout.own_part(self.sharding.splits_gradients)];
            // Without an early exit the usual case vectorises.
            if !own.iter().fold(true, |good, gradient| good & is_good(gradient)) {
                let at = layout.own().start + own.iter().take_while(|g| is_good(g)).count();
                return self.agree_on_gradients((before + at) as u64);
            }
            before += layout.len;
        }
        self.agree_on_gradients(u64::MAX)
    }

    /// Refuses the step if any rank has a bad sum. `first_bad` is the position of this rank's among
    /// the values of all units, or `u64::MAX`. Replicas hold the same sums, so only shards compare.
    pub(crate) fn agree_on_gradients(&self, first_bad: u64) -> Result<(), Error> {
        let (mut first_bad, mut end) = ([first_bad], 0);
        self.sharding.shards.all_reduce(STEP, &mut first_bad, Reduce::Min)?;
        let bad = self.units.iter().flat_map(|unit| &unit.layout.parameters).find(|parameter| {
            end += parameter.range.len() as u64;
            first_bad[0] < end
        });
        bad.map_or(Ok(()), |bad| Err(Error::BadGradient { parameter: bad.name.clone() }))
    }

    fn update(&mut self) -> Result<(), Error> {
        let Sharding { shards, splits_gradients, splits_parameters, .. } = &self.sharding;
        for HostUnit { layout, weights, gradients, state } in &mut self.units {
            let mut state: Vec<_> = state.iter_mut().map(Vec::as_mut_slice).collect();
            let gradients = &gradients[layout.part(*splits_gradients)];
            let part = &mut weights[layout.part(*splits_parameters)];
            self.optimizer.step_rows(ROW, part, gradients, &mut state);
            if shards.size() > 1 && !splits_parameters {
                let part = weights[layout.own()].to_vec();
                shards.all_gather_into(STEP, &part, &mut weights[..layout.len], &layout.counts)?;
            }
        }
        Ok(())
    }

    pub(crate) fn len_of(&self, unit: Unit, operation: &str) -> Result<usize, Error> {
        let missing = || format!("there is no unit {}, only {}", unit.0, self.units.len());
        let held = self.units.get(unit.0).ok_or_else(|| self.refuse(operation, missing()))?;
        Ok(held.layout.len)
    }

    /// The error for a wrong argument. The other ranks go on to a collective that this one will
    /// not join, so they are told.
    pub(crate) fn refuse(&self, operation: &str, reason: String) -> Error {
        if self.group.size() > 1 {
            self.group.abort(operation, &reason);
        }
        Error::Invalid(reason)
    }
}

fn scatter(
    shards: &Group,
    operation: &str,
    layout: &UnitLayout,
    whole: &[f32],
) -> Result<Vec<f32>, Error> {
    let mut part = vec![0.0; layout.own().len()];
    shards.reduce_scatter(operation, whole, &mut part, &layout.counts, Reduce::Sum)?;
    Ok(part)
}

impl HostUnit {
    pub(crate) fn new(layout: UnitLayout, sharding: &Sharding, optimizer: &Optimizer) -> Self {
        let rows = layout.rows.len();
        Self {
            weights: vec![0.0; layout.stored_len(sharding.splits_parameters)],
            gradients: vec![0.0; layout.stored_len(sharding.splits_gradients)],
            state: optimizer.initial_state(ROW).iter().map(|row| row.repeat(rows)).collect(),
            layout,
        }
    }

    pub(crate) fn set_weights(&mut self, sharding: &Sharding, whole: &[f32]) {
        let kept = if sharding.splits_parameters { &whole[self.layout.own()] } else { whole };
        self.weights[..kept.len()].copy_from_slice(kept);
    }
}

impl fmt::Debug for Dense {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Dense");
        fields.field("strategy", &self.strategy).field("optimizer", &self.optimizer);
        fields.field("units", &self.units.len()).finish_non_exhaustive()
    }
}
