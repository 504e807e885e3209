//! Parameters and state as whole named tensors, which load under any strategy and any group.
//!
//! A parameter's state is `optimizer.PARAMETER.state.PIECE`. State that a rule keeps per row
//! belongs to no one parameter, and is `optimizer.unitN.state.PIECE`.

use std::collections::BTreeMap;
use std::ops::Range;

use heter_checkpoint::Error as SaveError;
use heter_checkpoint::{DistModel, Mesh, OPTIMIZER_PREFIX, Parameter, Staging, StateDict, Tensor};
use heter_comm::internal::agree;

use crate::layout::{ROW, Slot};
use crate::{Dense, Error, Unit};

const SAVE: &str = "the dense save";

pub(crate) type Tensors = BTreeMap<String, Tensor>;

/// One piece of a unit's optimizer state.
struct StatePiece {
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
    ///
    /// # Errors
    /// On all ranks, if a step has overflowed: a NaN or an infinity would not load again.
    pub fn tensors(&mut self) -> Result<BTreeMap<String, Tensor>, Error> {
        let (position, size) = (self.group.position(), self.group.size());
        let mut tensors = self.parameters_of(|unit| unit % size == position)?;
        let mut state = self.state_tensors()?;
        if self.sharding.replicas.position() == 0 {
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

    fn load(&mut self, tensors: &Tensors, with_state: bool) -> Result<(), Error> {
        let read = |unit: usize| {
            let weights = join(tensors, &self.units[unit].layout.parameters)?;
            let pieces = if with_state { self.pieces(unit) } else { Vec::new() };
            let own = |piece: StatePiece| Ok(join(tensors, &piece.slots)?[piece.own].to_vec());
            Ok((weights, pieces.into_iter().map(own).collect::<Result<Vec<_>, Error>>()?))
        };
        let units = (0..self.units.len()).map(read).collect::<Result<Vec<_>, Error>>();
        let units = agree(&self.group, "the dense load", units)?;
        self.gathered = None;
        for (held, (weights, state)) in self.units.iter_mut().zip(units) {
            held.set_weights(&self.sharding, &weights);
            for (piece, values) in held.state.iter_mut().zip(state) {
                piece[..values.len()].copy_from_slice(&values);
            }
        }
        Ok(())
    }

    pub(crate) fn parameters_of(&mut self, keep: impl Fn(usize) -> bool) -> Result<Tensors, Error> {
        let mut tensors = Tensors::new();
        for unit in 0..self.units.len() {
            let slots = self.units[unit].layout.parameters.clone();
            let whole = self.gather(Unit(unit))?;
            if keep(unit) {
                split(whole, slots, &mut tensors)?;
            }
        }
        self.gathered = None;
        self.check_finite(tensors)
    }

    /// Refuses, on all ranks, to hand out for a save what would not load again.
    pub(crate) fn check_finite(&self, tensors: Tensors) -> Result<Tensors, Error> {
        let checked = tensors.iter().try_for_each(|(name, tensor)| values(name, tensor).map(drop));
        agree(&self.group, SAVE, checked.map(|()| tensors))
    }

    fn state_tensors(&self) -> Result<Tensors, Error> {
        let (shards, mut tensors) = (&self.sharding.shards, Tensors::new());
        let pieces = self.units.iter().enumerate();
        let pieces = pieces.flat_map(|(unit, held)| self.pieces(unit).into_iter().zip(&held.state));
        for ((piece, values), root) in pieces.zip((0..shards.size()).cycle()) {
            let parts = shards.gather(SAVE, &[root], &values[..piece.own.len()])?;
            if root == shards.position() {
                split(&parts.concat(), piece.slots, &mut tensors)?;
            }
        }
        self.check_finite(tensors)
    }

    fn pieces(&self, unit: usize) -> Vec<StatePiece> {
        let layout = &self.units[unit].layout;
        let name = |owner: &str, piece: &str| format!("{OPTIMIZER_PREFIX}{owner}.{piece}");
        let pieces = self.optimizer.state_fields("", ROW).into_iter().map(|field| {
            if field.width == ROW {
                let mut slots = layout.parameters.clone();
                slots.iter_mut().for_each(|slot| slot.name = name(&slot.name, &field.name));
                return StatePiece { slots, own: layout.own() };
            }
            let (name, rows) =
                (name(&format!("unit{unit}"), &field.name), layout.len.div_ceil(ROW));
            let slots = vec![Slot { name, shape: vec![rows], range: 0..rows }];
            StatePiece { slots, own: layout.rows.clone() }
        });
        pieces.collect()
    }
}

pub(crate) fn split(whole: &[f32], slots: Vec<Slot>, to: &mut Tensors) -> Result<(), Error> {
    for Slot { name, shape, range } in slots {
        to.insert(name, Tensor::new(&shape, &whole[range])?);
    }
    Ok(())
}

fn join(tensors: &Tensors, slots: &[Slot]) -> Result<Vec<f32>, Error> {
    let mut whole = Vec::new();
    for Slot { name, shape, .. } in slots {
        let tensor = tensors.get(name).ok_or_else(|| refuse(name, "is missing"))?;
        let found = tensor.shape();
        if found != shape {
            return Err(refuse(name, &format!("has shape {found:?}, expected {shape:?}")));
        }
        whole.extend(values(name, tensor)?);
    }
    Ok(whole)
}

fn values(name: &str, tensor: &Tensor) -> Result<Vec<f32>, Error> {
    let values = tensor.to_vec::<f32>().map_err(|e| refuse(name, &format!("is wrong: {e}")))?;
    let is_finite = values.iter().all(|value| value.is_finite());
    is_finite.then_some(values).ok_or_else(|| refuse(name, "has a non-finite value"))
}

fn refuse(name: &str, reason: &str) -> Error {
    Error::Invalid(format!("the dense tensor '{name}' {reason}"))
}

pub(crate) fn as_parameters(tensors: Result<Tensors, Error>) -> Result<Vec<Parameter>, SaveError> {
    let tensors = tensors.map_err(|error| SaveError::Source(error.into()))?;
    Ok(tensors.into_iter().map(|(name, tensor)| Parameter::new(name, tensor)).collect())
}

/// Units are put together in host memory, whichever staging is asked for.
impl DistModel for Dense {
    fn mesh(&self) -> Mesh {
        Mesh::data(self.group.size())
    }

    fn parameters(&mut self, _: Staging) -> Result<Vec<Parameter>, SaveError> {
        as_parameters(self.parameters_of(|_| true))
    }
}
