//! The automation of the workspace: `cargo xtask --help` lists the tasks.

#![forbid(unsafe_code)]

mod bundle;
mod cargo;
mod interop;
mod mpi;
mod peers;
mod ptx;
mod python;
mod shell;
mod sim;
mod surface;
mod test;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Make the folder that tests and measures a real GPU
    GpuBundle(bundle::Args),
    /// Run ruff on all Python, and mypy on the package
    LintPython,
    /// Build with the `mpi` feature and launch ranks on this machine
    Mpi(mpi::Args),
    /// Measure heter-ps beside FBGEMM, PyTorch, TFRA and a floor
    Peers(peers::Args),
    /// Compile the kernels and the built-in rules to PTX, or check that it is fresh
    Ptx(ptx::Args),
    /// Run the Python that has the tests' and linters' packages: `python -m ruff check`
    Python(python::Args),
    /// Run the heter-ps binary on the stand-in CUDA driver: `sim -- train ..`
    Sim(sim::Args),
    /// Run `cargo test` with the GPU features on the stand-in: `sim-test -p CRATE FILTER`
    SimTest(sim::Args),
    /// Write the snapshot of the public Rust, Python and command-line surface, or check it
    Surface(surface::Args),
    /// Run the tests: every suite, or those named
    Test(test::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::GpuBundle(args) => bundle::run(&args),
        Task::LintPython => python::lint(),
        Task::Mpi(args) => mpi::run(&args),
        Task::Peers(args) => peers::run(&args),
        Task::Ptx(args) => ptx::run(&args),
        Task::Python(args) => python::run(&args),
        Task::Sim(args) => sim::run(&args),
        Task::SimTest(args) => sim::run_tests(&args),
        Task::Surface(args) => surface::run(&args),
        Task::Test(args) => test::run(&args),
    }
}
