//! The command line: a file for each subcommand.

mod bench;
mod demo;
mod doctor;
mod eval;
mod export;
mod import;
mod inspect;
mod predict;
mod serve;
mod split;
mod train;
mod verify;

use std::io;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use clap::Parser;

use crate::output::{alert, escape};

/// Trains click models with one embedding row per raw 64-bit feature id
#[derive(Parser)]
#[command(name = "heter-ps", version)]
enum Command {
    /// Generate clicks, train on them, and see vectors beat a linear model
    Demo(demo::Args),
    /// Train a model on click logs
    Train(Box<train::Args>),
    /// Print a saved model's prediction for each example, and NaN for a skipped line
    Predict(predict::Args),
    /// Measure a saved model on examples with labels
    Eval(eval::Args),
    /// Answer requests for predictions and rows over HTTP, always from the newest save
    Serve(serve::Args),
    /// Describe a checkpoint or an export
    Inspect(inspect::Args),
    /// Check every byte of the checkpoints in a folder, or of an export
    Verify(verify::Args),
    /// Write a checkpoint's weights for serving, or its CTR tables for Paddle
    Export(export::Args),
    /// Make a checkpoint of a text table of Paddle's, or of an export
    Import(import::Args),
    /// Deal click logs out to parts, for the ranks of a job
    Split(split::Args),
    /// Find why a job of several ranks ended, or check this machine's driver, NCCL and MPI
    Doctor(doctor::Args),
    /// Measure pulls and pushes on the standard workload
    Bench(bench::Args),
}

impl Command {
    fn run(self) -> Result<()> {
        match self {
            Self::Demo(args) => demo::run(&args),
            Self::Train(args) => train::run(&args),
            Self::Predict(args) => predict::run(&args),
            Self::Eval(args) => eval::run(&args),
            Self::Serve(args) => serve::run(&args),
            Self::Inspect(args) => inspect::run(&args),
            Self::Verify(args) => verify::run(&args),
            Self::Export(args) => export::run(&args),
            Self::Import(args) => import::run(&args),
            Self::Split(args) => split::run(&args),
            Self::Doctor(args) => doctor::run(&args),
            Self::Bench(args) => bench::run(&args),
        }
    }
}

/// Runs the process's command line. The exit code is 0, 1 for a failure, or 2 for wrong usage.
pub fn main() -> ExitCode {
    // A write past `ulimit -f` then fails like one to a full disk, instead of ending the process.
    #[cfg(unix)]
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::<AtomicBool>::default());
    let Err(error) = parse().run() else { return ExitCode::SUCCESS };
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        alert(usage);
        return ExitCode::from(2);
    }
    if let Some(heter_train::Error::Setting(problem)) = error.downcast_ref() {
        alert(format_args!("error: {problem}"));
        return ExitCode::from(2);
    }
    // A reader such as `head` has all that it wants.
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    alert(format_args!("error: {error:#}{}", crate::input::hint(&error)));
    ExitCode::FAILURE
}

fn parse() -> Command {
    Command::try_parse().unwrap_or_else(|error| {
        // The parser's messages quote the arguments, so the one that is shown comes from escaped ones.
        let escaped = std::env::args_os().map(|word| escape(&word.to_string_lossy()).into_owned());
        Command::try_parse_from(escaped).err().unwrap_or(error).exit()
    })
}
