//! Parameters and state as whole named tensors, which load under any strategy and any group.
//!
//! A parameter's state is `optimizer.PARAMETER.state.PIECE`. State that a rule keeps per row
//! belongs to no one parameter, and is `optimizer.unitN.state.PIECE`.

use std::collections::BTreeMap;
use std::ops::Range;

use heter_checkpoint::{DistModel, Mesh, OPTIMIZER_PREFIX, Parameter, Staging, StateDict, Tensor};
use heter_comm::internal::agree;

use crate::layout::{ROW, Slot};
use crate::{Dense, Error, Unit};

const SAVE: &str = "the dense save";

/// One piece of a unit's optimizer state.
struct Piece {
    slots: Vec<Slot>,
    /// What this rank holds of the whole piece, without padding.
    own: Range<usize>,
}

impl Dense {
    /// Every parameter, whole on every rank: what `save` takes as `StateType::Params`.
    /// A collective.
    pub fn parameters(&mut self) -> Result<StateDict, Error> {
        self.parameters_of(|_| true).map(StateDict::from_iter)
    }

    /// The optimizer's state: what `save` takes as `StateType::Opt`. Each tensor is whole on one
    /// rank of those that shard it, so no rank needs room for all. A collective.
    pub fn optimizer_state(&self) -> Result<StateDict, Error> {
        self.state_tensors().map(StateDict::from_iter)
    }

    /// This rank's tensors for a checkpoint, which stores the union over the ranks. A collective.
    pub fn tensors(&mut self) -> Result<BTreeMap<String, Tensor>, Error> {
        let (position, size) = (self.group.position(), self.group.size());
        let mut tensors = self.parameters_of(|unit| unit % size == position)?;
        let mut state = self.state_tensors()?;
        if self.plan.replicas.position() == 0 {
            tensors.append(&mut state);
        }
        Ok(tensors)
    }

    /// Sets parameters and state from all the `tensors` of a checkpoint. A collective.
    ///
    /// # Errors
    /// If one is missing or has another shape. Nothing has then changed on any rank.
    pub fn restore(&mut self, tensors: &BTreeMap<String, Tensor>) -> Result<(), Error> {
        self.load(tensors, true)
    }

    /// As [`restore`](Self::restore), but keeps the optimizer's state as it is.
    pub fn restore_parameters(&mut self, tensors: &BTreeMap<String, Tensor>) -> Result<(), Error> {
        self.load(tensors, false)
    }

    fn load(&mut self, tensors: &BTreeMap<String, Tensor>, with_state: bool) -> Result<(), Error> {
        let read = |unit: usize| {
            let weights = join(tensors, &self.units[unit].layout.parameters)?;
            let pieces = if with_state { self.pieces(unit) } else { Vec::new() };
            let own = |piece: Piece| Ok(join(tensors, &piece.slots)?[piece.own].to_vec());
            Ok((weights, pieces.into_iter().map(own).collect::<Result<Vec<_>, Error>>()?))
        };
        let units = (0..self.units.len()).map(read).collect::<Result<Vec<_>, Error>>();
        let units = agree(&self.group, "the dense load", units)?;
        self.gathered = None;
        for (stored, (weights, state)) in self.units.iter_mut().zip(units) {
            stored.set_weights(&self.plan, &weights);
            for (piece, values) in stored.state.iter_mut().zip(state) {
                piece[..values.len()].copy_from_slice(&values);
            }
        }
        Ok(())
    }

    fn parameters_of(
        &mut self,
        keep: impl Fn(usize) -> bool,
    ) -> Result<BTreeMap<String, Tensor>, Error> {
        let mut tensors = BTreeMap::new();
        for unit in 0..self.units.len() {
            let slots = self.units[unit].layout.parameters.clone();
            let whole = self.gather(Unit(unit))?;
            if keep(unit) {
                split(whole, slots, &mut tensors)?;
            }
        }
        self.gathered = None;
        Ok(tensors)
    }

    fn state_tensors(&self) -> Result<BTreeMap<String, Tensor>, Error> {
        let (shards, mut tensors) = (&self.plan.shards, BTreeMap::new());
        let pieces = self.units.iter().enumerate();
        let pieces =
            pieces.flat_map(|(unit, stored)| self.pieces(unit).into_iter().zip(&stored.state));
        for ((piece, values), root) in pieces.zip((0..shards.size()).cycle()) {
            let parts = shards.gather(SAVE, &[root], &values[..piece.own.len()])?;
            if root == shards.position() {
                split(&parts.concat(), piece.slots, &mut tensors)?;
            }
        }
        Ok(tensors)
    }

    fn pieces(&self, unit: usize) -> Vec<Piece> {
        let layout = &self.units[unit].layout;
        let name = |owner: &str, piece: &str| format!("{OPTIMIZER_PREFIX}{owner}.{piece}");
        let pieces = self.optimizer.state_fields("", ROW).into_iter().map(|field| {
            if field.width == ROW {
                let mut slots = layout.parameters.clone();
                slots.iter_mut().for_each(|slot| slot.name = name(&slot.name, &field.name));
                return Piece { slots, own: layout.own() };
            }
            let (name, rows) =
                (name(&format!("unit{unit}"), &field.name), layout.len.div_ceil(ROW));
            Piece {
                slots: vec![Slot { name, shape: vec![rows], range: 0..rows }],
                own: layout.rows.clone(),
            }
        });
        pieces.collect()
    }
}

pub(crate) fn split(
    whole: &[f32],
    slots: Vec<Slot>,
    to: &mut BTreeMap<String, Tensor>,
) -> Result<(), Error> {
    for Slot { name, shape, range } in slots {
        to.insert(name, Tensor::new(&shape, &whole[range])?);
    }
    Ok(())
}

fn join(tensors: &BTreeMap<String, Tensor>, slots: &[Slot]) -> Result<Vec<f32>, Error> {
    let mut whole = Vec::new();
    for Slot { name, shape, .. } in slots {
        let refuse = |reason: &str| Error::Invalid(format!("the dense tensor '{name}' {reason}"));
        let tensor = tensors.get(name).ok_or_else(|| refuse("is missing"))?;
        if tensor.shape() != shape {
            return Err(refuse(&format!("has shape {:?}, expected {shape:?}", tensor.shape())));
        }
        let values =
            tensor.to_vec::<f32>().map_err(|error| refuse(&format!("is wrong: {error}")))?;
        if !values.iter().all(|value| value.is_finite()) {
            return Err(refuse("has a non-finite value"));
        }
        whole.extend(values);
    }
    Ok(whole)
}

/// Units are put together in host memory, whichever staging is asked for.
impl DistModel for Dense {
    fn mesh(&self) -> Mesh {
        Mesh::data(self.group.size())
    }

    fn parameters(&mut self, _: Staging) -> Result<Vec<Parameter>, heter_checkpoint::Error> {
        let tensors = self.parameters_of(|_| true);
        let tensors = tensors.map_err(|error| heter_checkpoint::Error::Source(error.into()))?;
        Ok(tensors.into_iter().map(|(n, t)| Parameter::new(n, t)).collect())
    }
}
