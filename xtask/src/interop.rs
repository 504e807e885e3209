//! The suite in which real Paddle and the safetensors package read what the binary writes.

use anyhow::Result;

use crate::{python, shell};

pub(crate) fn test() -> Result<()> {
    let python = python::PADDLE.ready(&[])?;
    shell::run(shell::cargo().args(["build", "-p", "heter-cli"]))?;
    let mut pytest = shell::command(python);
    pytest.args(["-m", "pytest", "crates/heter-cli/tests/interop"]);
    shell::run(pytest.env("HETER_PS", shell::root().join("target/debug/heter-ps")))
}
