//! Dense parameters in a GPU's memory.

mod step;
mod unit;

use std::ops::Range;
use std::sync::Arc;

use heter_checkpoint::{DistModel, Mesh, Parameter, Staging};
use heter_comm::DeviceGroup;
use heter_comm::internal::{Vectors, agree};
use heter_device::{DeviceBuffer, Stream};
use heter_optim::internal::DeviceRule;
use unit::DeviceUnit;

use crate::checkpoint::{Tensors, as_parameters, split};
use crate::dense::HostUnit;
use crate::{Dense, Error, Memory, Unit};

/// The options of [`Dense::to_device`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DeviceOptions {
    offloaded: bool,
}

impl DeviceOptions {
    /// Everything goes to the device.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether the optimizer's state starts [offloaded](DeviceDense::offload).
    pub fn offloaded(self, offloaded: bool) -> Self {
        Self { offloaded }
    }
}

/// A [`Dense`] whose parameters, gradients and state are on a GPU. It gives the same bits.
///
/// All its work is in one stream. A model that shares that stream needs no other ordering.
#[derive(Debug)]
pub struct DeviceDense {
    /// The configuration and the layouts. Its vectors are empty.
    host: Dense,
    stream: Arc<Stream>,
    rule: DeviceRule,
    vectors: Vectors,
    shards: DeviceGroup,
    replicas: DeviceGroup,
    units: Vec<DeviceUnit>,
    /// Where parameters are split: room for the longest unit, and the one that is in it.
    whole: DeviceBuffer<f32>,
    gathered: Option<Unit>,
    /// Where gradients are split: room for this rank's part of any unit.
    addend: DeviceBuffer<f32>,
    first_bad: DeviceBuffer<u64>,
}

impl Dense {
    /// Copies this rank's share to the device of `stream`; a collective. To load a checkpoint,
    /// [`restore`](Self::restore) it first.
    ///
    /// # Errors
    /// On every rank, if one lacks the memory, or needs NVRTC for the rule and lacks that.
    pub fn to_device(
        &self,
        stream: impl Into<Arc<Stream>>,
        options: &DeviceOptions,
    ) -> Result<DeviceDense, Error> {
        agree(&self.group, "the dense upload", DeviceDense::new(self, stream.into(), options))
    }

    /// The same configuration, with the vectors that `contents` gives each unit.
    fn with_units(
        &self,
        mut contents: impl FnMut(usize, &mut HostUnit) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let units = self.units.iter().enumerate().map(|(at, unit)| {
            let (weights, gradients, state) = Default::default();
            let mut unit = HostUnit { layout: unit.layout.clone(), weights, gradients, state };
            contents(at, &mut unit).map(|()| unit)
        });
        Ok(Self {
            units: units.collect::<Result<_, _>>()?,
            optimizer: self.optimizer.clone(),
            strategy: self.strategy,
            group: self.group.clone(),
            sharding: self.strategy.sharding(&self.group),
            gathered: None,
        })
    }
}

impl DeviceDense {
    fn new(dense: &Dense, stream: Arc<Stream>, options: &DeviceOptions) -> Result<Self, Error> {
        let (device, sharding) = (stream.device(), &dense.sharding);
        let whole = dense.units.iter().map(|unit| unit.layout.len).max();
        let addend = dense.units.iter().map(|unit| unit.layout.own().len()).max();
        let units =
            dense.units.iter().map(|unit| DeviceUnit::new(&stream, unit, options.offloaded));
        Ok(Self {
            host: dense.with_units(|_, _| Ok(()))?,
            rule: DeviceRule::new(device, &dense.optimizer)?,
            vectors: Vectors::new(device)?,
            shards: DeviceGroup::new(sharding.shards.clone(), device)?,
            replicas: DeviceGroup::new(sharding.replicas.clone(), device)?,
            units: units.collect::<Result<_, _>>()?,
            whole: device.alloc(whole.filter(|_| sharding.splits_parameters).unwrap_or(0))?,
            gathered: None,
            addend: device.alloc(addend.filter(|_| sharding.splits_gradients).unwrap_or(0))?,
            first_bad: device.alloc(1)?,
            stream,
        })
    }

    /// A copy of this rank's share on the host, from which checkpoints are written.
    pub fn to_host(&self) -> Result<Dense, Error> {
        self.host.with_units(|at, unit| Ok(self.units[at].download(&self.stream, unit)?))
    }

    /// The stream of all its work.
    pub fn stream(&self) -> &Arc<Stream> {
        &self.stream
    }

    /// As [`Dense::set_hyperparameter`].
    pub fn set_hyperparameter(&mut self, name: &str, value: f32) -> Result<(), Error> {
        self.host.set_hyperparameter(name, value)
    }

    /// As [`Dense::locate`].
    pub fn locate(&self, name: &str) -> Option<(Unit, Range<usize>)> {
        self.host.locate(name)
    }

    /// Keeps the optimizer's state in pinned host memory until [`reload`](Self::reload), so that
    /// the forward and backward passes have its room. A step then brings in one unit's state at a
    /// time and takes it out again, with the same result.
    ///
    /// # Errors
    /// If memory runs out. All state then stays where it was.
    pub fn offload(&mut self) -> Result<(), Error> {
        self.move_state(true)
    }

    /// Brings offloaded state back for good.
    ///
    /// # Errors
    /// As [`offload`](Self::offload).
    pub fn reload(&mut self) -> Result<(), Error> {
        self.move_state(false)
    }

    fn move_state(&mut self, offloaded: bool) -> Result<(), Error> {
        let copies = self.units.iter().map(|unit| unit.copy_state(&self.stream, offloaded));
        let copies = copies.collect::<Result<Vec<_>, _>>()?;
        self.stream.synchronize()?;
        for (unit, copy) in self.units.iter_mut().zip(copies) {
            copy.into_iter().for_each(|state| unit.state = state);
        }
        Ok(())
    }

    /// Every parameter, each unit put together on the device.
    fn download_parameters(&mut self) -> Result<Tensors, Error> {
        let (mut tensors, stream) = (Tensors::new(), self.stream.clone());
        for unit in 0..self.units.len() {
            let whole = stream.to_vec(self.gather(Unit(unit))?)?;
            split(&whole, self.host.units[unit].layout.parameters.clone(), &mut tensors)?;
        }
        self.host.check_finite(tensors)
    }

    /// The device memory that this rank holds between steps. The room for a gathered unit counts as
    /// parameters, and that for sums as gradients; neither grows beyond the longest unit.
    pub fn memory(&self) -> Memory {
        let total = |of: fn(&DeviceUnit) -> usize| self.units.iter().map(of).sum::<usize>();
        let sums =
            self.addend.bytes() + self.shards.scratch_bytes() + self.replicas.scratch_bytes();
        Memory {
            parameters: total(|unit| unit.weights.bytes()) + self.whole.bytes(),
            gradients: total(|unit| unit.gradients.bytes()) + sums + self.first_bad.bytes(),
            state: total(DeviceUnit::resident_bytes),
        }
    }
}

impl DistModel for DeviceDense {
    fn mesh(&self) -> Mesh {
        self.host.mesh()
    }

    fn parameters(&mut self, staging: Staging) -> Result<Vec<Parameter>, heter_checkpoint::Error> {
        as_parameters(match staging {
            Staging::Host => self.to_host().and_then(|mut host| host.parameters_of(|_| true)),
            _ => self.download_parameters(),
        })
    }
}
