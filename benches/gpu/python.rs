//! The Python of this machine, with the bundle's wheel on its path.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

/// Unpacks the wheel `argv[1]` into `argv[2]`, and prints the fields of [`Packages`].
const PROBE: &str = "
import json, sys, zipfile, numpy
assert sys.version_info >= (3, 11)
zipfile.ZipFile(sys.argv[1]).extractall(sys.argv[2])
found = {'version': sys.version.split()[0], 'torch': None, 'torch_has_cuda': False}
try:
    import torch
    found.update(torch=torch.__version__, torch_has_cuda=torch.cuda.is_available())
except ImportError:
    pass
print(json.dumps(found))
";

/// What a Python that can run the tests has.
#[derive(Deserialize, Serialize)]
pub(crate) struct Packages {
    pub(crate) version: String,
    pub(crate) torch: Option<String>,
    pub(crate) torch_has_cuda: bool,
}

#[derive(Serialize)]
#[serde(transparent)]
pub(crate) struct Python {
    pub(crate) packages: Packages,
    #[serde(skip)]
    pub(crate) program: OsString,
    /// Where the wheel is unpacked.
    #[serde(skip)]
    pub(crate) site: TempDir,
}

impl Python {
    /// `HETER_PYTHON`, or else `python3`, if that is 3.11 or later and has NumPy.
    pub(crate) fn find(wheel: &Path) -> Option<Self> {
        let program = std::env::var_os("HETER_PYTHON").unwrap_or_else(|| "python3".into());
        let (site, mut probe) = (tempfile::tempdir().ok()?, Command::new(&program));
        let output = probe.args(["-c", PROBE]).args([wheel, site.path()]).output().ok()?;
        let found = String::from_utf8_lossy(&output.stdout);
        let packages = serde_json::from_str(found.lines().last()?).ok()?;
        Some(Self { packages, program, site })
    }
}
