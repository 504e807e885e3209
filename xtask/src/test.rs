//! `cargo xtask test`: the test suites.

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
        Suite::Cpu => shell::run(shell::cargo().args(["test", "--workspace"])),
        Suite::Sim => crate::sim::suite(),
        Suite::Mpi => crate::mpi::test(),
        Suite::Ptx => crate::ptx::check(),
        Suite::Interop => crate::interop::test(),
        Suite::Python => crate::python::test(),
    })
}
