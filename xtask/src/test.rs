//! `cargo xtask test`: the test suites.

use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;

use crate::shell;

#[derive(clap::Args)]
pub(crate) struct Args {
    suites: Vec<Suite>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Suite {
    /// Everything that needs Rust alone
    Cpu,
    /// The GPU features on the stand-in driver, clippy on them, and the GPU bundle
    Sim,
    /// Jobs of several processes under real MPI, and clippy on that feature
    Mpi,
    /// That the committed PTX is fresh, assembles, and keeps its bounds on registers
    Ptx,
    /// The Python package, on its built wheel
    Python,
    /// That real Paddle and the safetensors package read what is saved, and tritonclient is served
    Interop,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let suites = if args.suites.is_empty() { Suite::value_variants() } else { &args.suites };
    suites.iter().try_for_each(|suite| match suite {
        Suite::Cpu => {
            let test = || {
                let mut cargo = shell::cargo();
                cargo.args(["test", "--workspace"]);
                cargo
            };
            shell::run(&mut test()).and_then(|()| shell::run(on_tiers(&mut test())))
        }
        Suite::Sim => crate::sim::suite(),
        Suite::Mpi => crate::mpi::test(),
        Suite::Ptx => crate::ptx::check(),
        Suite::Interop => crate::interop::test(),
        Suite::Python => crate::python::test(),
    })
}

/// Narrows `cargo test` to the conformance suite, on tables whose upper tiers hold only one batch.
pub(crate) fn on_tiers(cargo_test: &mut Command) -> &mut Command {
    cargo_test.arg("--test=conformance").env("HETER_TEST_TIERS", "1")
}
