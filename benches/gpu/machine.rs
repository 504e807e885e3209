//! What this machine has.

use std::fmt;
use std::path::Path;

use anyhow::Result;
use heter_comm::Nccl;
use heter_device::{Device, Nvrtc};
use serde::{Deserialize, Serialize};

use crate::python::Python;

/// What a test needs beside one GPU.
#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Need {
    Nvrtc,
    Nccl,
    TwoGpus,
    Python,
    Torch,
    CudaTensors,
}

#[derive(Serialize)]
pub(crate) struct Machine {
    /// Whether the driver is heter-cudasim, which is not a GPU.
    pub(crate) stand_in: bool,
    driver: String,
    devices: Vec<Gpu>,
    nvrtc: Option<String>,
    nccl: Option<String>,
    pub(crate) python: Option<Python>,
}

#[derive(Serialize)]
struct Gpu {
    name: String,
    compute_capability: String,
    multiprocessors: u32,
    memory_bytes: usize,
}

pub(crate) fn is_stand_in(device: &Device) -> bool {
    device.properties().name.contains("heter-cudasim")
}

impl Machine {
    pub(crate) fn probe(wheel: &Path) -> Result<Self> {
        let dotted = |(major, minor)| format!("{major}.{minor}");
        let describe = |ordinal| {
            let device = Device::open(ordinal)?;
            let properties = device.properties();
            Ok(Gpu {
                name: properties.name.clone(),
                compute_capability: dotted(properties.compute_capability),
                multiprocessors: properties.multiprocessors,
                memory_bytes: device.memory()?.total,
            })
        };
        // With no device at all, opening the first says so.
        let devices: Vec<_> = (0..Device::count()?.max(1)).map(describe).collect::<Result<_>>()?;
        Ok(Self {
            stand_in: is_stand_in(&Device::open(0)?),
            driver: dotted(heter_device::driver_version()?),
            devices,
            python: Python::find(wheel),
            nvrtc: Nvrtc::load().ok().map(|nvrtc| dotted(nvrtc.version())),
            nccl: Nccl::version()
                .ok()
                .map(|(major, minor, patch)| format!("{major}.{minor}.{patch}")),
        })
    }

    /// Why something with these `needs` cannot run here, if it cannot.
    pub(crate) fn lacks(&self, needs: &[Need]) -> Option<&'static str> {
        let packages = self.python.as_ref().map(|python| &python.packages);
        needs.iter().find_map(|need| match need {
            Need::Nvrtc => self.nvrtc.is_none().then_some("NVRTC was not found"),
            Need::Nccl => self.nccl.is_none().then_some("NCCL 2.18 or later was not found"),
            Need::TwoGpus => (self.devices.len() < 2).then_some("there is no second GPU"),
            Need::Python => packages.is_none().then_some("Python 3.11 with NumPy was not found"),
            Need::Torch => {
                packages.is_none_or(|all| all.torch.is_none()).then_some("torch was not found")
            }
            Need::CudaTensors => {
                packages.is_none_or(|all| !all.torch_has_cuda).then_some("torch cannot use CUDA")
            }
        })
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { devices, driver, .. } = self;
        let [nvrtc, nccl] =
            [&self.nvrtc, &self.nccl].map(|found| found.as_deref().unwrap_or("none"));
        let (count, name) = (devices.len(), &devices[0].name);
        write!(f, "{count} x {name}, CUDA {driver}, NVRTC {nvrtc}, NCCL {nccl}")?;
        let Some(Python { packages, .. }) = &self.python else { return f.write_str(", no Python") };
        let torch = packages.torch.as_deref().unwrap_or("none");
        let cuda = if packages.torch_has_cuda { "with" } else { "without" };
        write!(f, ", Python {}, torch {torch} {cuda} CUDA", packages.version)
    }
}
