//! Trains one model with the `heter-ps` command on the CPU and on GPUs, and compares.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::machine::{Machine, Need};
use crate::process::{Launcher, json_in};
use crate::report::Entry;

const LIMIT: Duration = Duration::from_secs(120);
const LOSS_TOLERANCE: f64 = 1e-4;

pub(crate) fn run_all(
    launcher: &Launcher,
    machine: &Machine,
    bundle: &Path,
    wanted: &dyn Fn(&str) -> bool,
) -> Vec<Entry> {
    let rows = if machine.stand_in || launcher.sanitizer.is_some() { 500 } else { 50_000 };
    let program = bundle.join("bin/heter-ps");
    let run = |(devices, needs): (&str, &[Need])| {
        let name = format!("train/{devices}");
        wanted(&name).then(|| match machine.lacks(needs) {
            Some(reason) => Entry::not_run(name, reason),
            None => Entry::run(name, || compare(launcher, &program, devices, rows)),
        })
    };
    [("cuda:0", &[][..]), ("cuda:0,1", &[Need::TwoGpus])].into_iter().filter_map(run).collect()
}

fn compare(launcher: &Launcher, program: &Path, devices: &str, rows: usize) -> Result<Value> {
    let folder = tempfile::tempdir()?;
    let data = folder.path().join("clicks.csv");
    launcher.run(Command::new(program).args(["demo", "--write"]).arg(&data), LIMIT)?;
    fs::write(
        &data,
        fs::read_to_string(&data)?.split_inclusive('\n').take(rows).collect::<String>(),
    )?;
    let train = |mut command: Command, devices| {
        command.arg("train").arg(&data);
        command.args(["--holdout", "0.2", "--model", "fm", "--json", "--device", devices]);
        let summary = json_in(&launcher.run(&mut command, LIMIT)?)?;
        let figures = summary["keys"].as_u64().zip(summary["logloss"].as_f64());
        figures.with_context(|| format!("no keys and log loss in {summary}"))
    };
    let (cpu, gpu) =
        (train(Command::new(program), "cpu")?, train(launcher.on_gpu(program), devices)?);
    let agree = cpu.0 == gpu.0 && (cpu.1 - gpu.1).abs() <= LOSS_TOLERANCE;
    ensure!(agree, "keys and log loss are {gpu:?}, but {cpu:?} on the CPU");
    Ok(json!({ "rows": rows, "keys": gpu.0, "logloss": gpu.1, "cpu_logloss": cpu.1 }))
}
