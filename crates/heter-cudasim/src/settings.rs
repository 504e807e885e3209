//! The machine that the stand-in plays, from `HETER_SIM_*` variables.

use std::fmt::Display;

use crate::fault::{Code, Result};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) devices: usize,
    /// Of each device.
    pub(crate) memory_bytes: usize,
    pub(crate) seed: u64,
    /// The time slices after which a launch counts as hung.
    pub(crate) max_slices: u64,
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
            trace: read("HETER_SIM_TRACE", 0)? != 0,
        })
    }

    pub(crate) fn trace(&self, device: usize, what: impl Display) {
        if self.trace {
            eprintln!("heter-cudasim: cuda:{device}: {what}");
        }
    }
}

fn read(name: &str, default: u64) -> Result<u64> {
    let Some(text) = std::env::var_os(name) else { return Ok(default) };
    text.to_str().and_then(number).ok_or_else(|| {
        Code::InvalidValue.because(format!("{name}={text:?} is not a number such as 12 or 64M"))
    })
}

fn number(text: &str) -> Option<u64> {
    let scaled = |(suffix, shift)| Some((text.strip_suffix(suffix)?, shift));
    let (digits, shift) =
        [('K', 10), ('M', 20), ('G', 30)].into_iter().find_map(scaled).unwrap_or((text, 0));
    digits.parse::<u64>().ok()?.checked_mul(1 << shift)
}

#[test]
fn numbers_take_binary_suffixes() {
    let cases = [
        ("7", Some(7)),
        ("64M", Some(64 << 20)),
        ("M", None),
        ("-1", None),
        ("99999999999G", None),
    ];
    for (text, expected) in cases {
        assert_eq!(number(text), expected, "{text}");
    }
}
