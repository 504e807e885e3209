//! The program behind `run.sh` in the folder that `cargo xtask gpu-bundle` makes.
//!
//! Every test and benchmark runs in a process of its own, since one fault ends a CUDA context.

#![forbid(unsafe_code)]

mod bench;
mod machine;
mod process;
mod python;
mod report;
mod suite;
mod training;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use machine::Machine;
use process::{Launcher, Tool};
use report::Report;
use suite::Manifest;

/// Runs the GPU tests and benchmarks of heter-ps on cuda:0, and writes a JSON report.
#[derive(Parser)]
#[command(bin_name = "run.sh", version)]
struct Args {
    /// Where the report goes
    #[arg(long, default_value = "gpu-report.json")]
    out: PathBuf,
    /// Run only what has this in its name, such as `bench/` or `heter-comm`; may be repeated
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// Run the tests under a tool of NVIDIA's compute-sanitizer, and no benchmarks
    #[arg(long, value_name = "TOOL", num_args = 0..=1, default_missing_value = "memcheck")]
    sanitize: Option<Tool>,
    /// Stop after this long; what is left then counts as failed
    #[arg(long, default_value_t = 460)]
    seconds: u32,
    /// Tests at a time [default: the cores, at most 8]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    jobs: Option<u16>,
    /// Divide the benchmarks' rows and keys by this [default: 1, and 4096 on the stand-in]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=16384))]
    shrink: Option<u32>,
    #[arg(long, hide = true, default_value = ".")]
    bundle: PathBuf,
    /// Run one benchmark in this process, and print its figures
    #[arg(long, hide = true)]
    measure: Option<bench::Benchmark>,
}

fn main() -> Result<ExitCode> {
    let (args, start) = (Args::parse(), Instant::now());
    if let Some(benchmark) = args.measure {
        println!("{}", benchmark.measure(args.shrink.unwrap_or(1) as usize)?);
        return Ok(ExitCode::SUCCESS);
    }

    let manifest = Manifest::read(&args.bundle)?;
    let machine = Machine::probe(&args.bundle.join(&manifest.wheel))?;
    let shrink = args.shrink.unwrap_or(if machine.stand_in { 4096 } else { 1 });
    let launcher = Launcher::new(start + Duration::from_secs(args.seconds.into()), args.sanitize)?;
    let cannot_write = || format!("cannot write {}", args.out.display());
    // A wrong path should show now, and an old report should stay until there is a new one.
    File::options().create(true).append(true).open(&args.out).with_context(cannot_write)?;
    let wanted =
        |name: &str| args.only.is_empty() || args.only.iter().any(|only| name.contains(only));
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8));
    let jobs = args.jobs.map_or(cores, usize::from);

    eprintln!("{machine}");
    let tests = |first| manifest.run_all(&launcher, &machine, &args.bundle, (first, jobs), &wanted);
    // If time runs out, what is lost says the least. The benchmarks have the device to themselves.
    let mut entries = tests(true);
    entries.extend(bench::run_all(&launcher, shrink, &wanted));
    entries.extend(training::run_all(&launcher, &machine, &args.bundle, &wanted));
    entries.extend(tests(false));
    anyhow::ensure!(!entries.is_empty(), "no test or benchmark has {:?} in its name", args.only);

    let report = Report::new(manifest.revision, machine, args.sanitize, start.elapsed(), entries);
    fs::write(&args.out, serde_json::to_vec_pretty(&report)?).with_context(cannot_write)?;
    println!("{report}The report is in {}.", args.out.display());
    Ok(if report.failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
