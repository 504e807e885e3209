//! The suite in which other programs read what the binary writes, and ask what it serves: real
//! Paddle, the safetensors package and NVIDIA's `tritonclient`.

use std::path::Path;

use anyhow::Result;

use crate::{python, shell};

const CLIENTS: python::Install = &["tritonclient[http]==2.76.0", "pandas==3.1.2"];

pub(crate) fn test() -> Result<()> {
    let (paddle, torch) = (python::PADDLE.ready(&[])?, python::TORCH.ready(&[CLIENTS])?);
    let site = python::build_package(&torch, "dev")?;
    shell::run(shell::cargo().args(["build", "-p", "heter-cli"]))?;
    let pytest = |python: &Path, tests: &str| {
        let mut pytest = shell::command(python);
        pytest.args(["-m", "pytest", tests]);
        pytest.env("HETER_PS", shell::root().join("target/debug/heter-ps"));
        pytest
    };
    shell::run(&mut pytest(&paddle, "crates/heter-cli/tests/interop"))?;
    shell::run(pytest(&torch, "crates/heter-cli/tests/serving").env("PYTHONPATH", site))
}
