//! The automation of the workspace: `cargo xtask --help` lists the tasks.

#![forbid(unsafe_code)]

mod shell;
mod test;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the tests: every suite, or those named
    Test(test::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Test(args) => test::run(&args),
    }
}
