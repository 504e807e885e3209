//! The machine that the stand-in plays, from `HETER_SIM_*` variables.

use std::fmt::Display;

use fastrand::Rng;

use crate::fault::{Result, fault};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) devices: usize,
    /// Of each device.
    pub(crate) memory_bytes: usize,
    pub(crate) seed: u64,
    /// The time slices after which a launch counts as hung.
    pub(crate) max_slices: u64,
    /// The `CUresult` of `cuInit`, unless it is 0.
    pub(crate) init_error: i32,
    /// Whether each launch, copy, allocation and wait is printed as the program asks for it.
    trace: bool,
}

impl Settings {
    pub(crate) fn from_env() -> Result<Self> {
        Ok(Self {
            devices: read("HETER_SIM_DEVICES", 4)?.min(64) as usize,
            memory_bytes: read("HETER_SIM_MEMORY", 4 << 30)? as usize,
            seed: read("HETER_SIM_SEED", 0)?,
            max_slices: read("HETER_SIM_MAX_SLICES", 16 << 20)?,
            init_error: read("HETER_SIM_INIT_ERROR", 0)? as i32,
            trace: read("HETER_SIM_TRACE", 0)? != 0,
        })
    }

    /// The `sequence`th generator of the scheduler's choices under this seed.
    pub(crate) fn random(&self, sequence: u64) -> Rng {
        Rng::with_seed(Rng::with_seed(self.seed).u64(..) ^ sequence)
    }

    pub(crate) fn trace(&self, device: usize, what: impl Display) {
        if self.trace {
            eprintln!("heter-cudasim: cuda:{device}: {what}");
        }
    }
}

fn read(name: &str, default: u64) -> Result<u64> {
    let Some(text) = std::env::var_os(name) else { return Ok(default) };
    let number = parse_size::Config::new().with_binary().parse_size(text.as_encoded_bytes());
    number.map_err(|_| fault!(InvalidValue, "{name}={text:?} is not a number such as 12 or 64M"))
}
