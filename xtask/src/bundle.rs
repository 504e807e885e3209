//! `cargo xtask gpu-bundle`: one folder that tests and measures a GPU with nothing but its driver.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::cargo::{self, Artifact};
use crate::{ptx, shell, sim};

const MAX_BYTES: u64 = 40_000_000;
const PROGRAMS: [&str; 2] = ["heter-ps", "gpu-check"];
/// The test programs. Those of heter-cli stay behind: they start it by its path in this workspace.
const TESTS: [&str; 5] = ["comm", "conformance", "dense", "device", "sim"];
/// A test runs on the GPU if its path has one of these words, or if it is in the conformance suite.
const ON_GPU: [&str; 4] = ["cuda", "nvrtc", "nccl", "two_gpus"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Build the programs as the tests are built: sooner done, but not fit for measuring
    #[arg(long)]
    dev: bool,
    /// Then run the bundle's script on the stand-in driver, with the arguments after `--`
    #[arg(long)]
    sim: bool,
    #[arg(last = true, requires = "sim")]
    script: Vec<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let folder = shell::root().join("target/gpu-bundle");
    assemble(&folder, args.dev)?;
    if args.sim {
        let mut script = Command::new(folder.join("run.sh"));
        script
            .current_dir(shell::root().join("target"))
            .args(&args.script)
            .env("HETER_NVRTC", ptx::nvrtc()?);
        shell::run(sim::on_stand_in(&mut script)?)?;
    }
    Ok(())
}

/// Proves the script on its benchmarks, its training runs and one program's tests.
pub(crate) fn test() -> Result<()> {
    let script = ["bench/", "train/", "heter-device"].map(|only| format!("--only={only}"));
    run(&Args { dev: true, sim: true, script: script.into() })
}

fn assemble(folder: &Path, dev: bool) -> Result<()> {
    let build = |flags: &[String]| {
        let programs = PROGRAMS.map(|name| format!("--bin={name}"));
        cargo::build(sim::gpu_cargo("build")?.args(programs).args(flags))
    };
    // Tests keep the overflow checks and debug assertions of the dev profile.
    let built = build(&TESTS.map(|name| format!("--test={name}")))?;
    let (mut tests, programs): (Vec<_>, _) = built.into_iter().partition(|built| built.is_test);
    let programs = if dev { programs } else { build(&["--release".into()])? };

    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    let mut bytes = copy(&shell::root().join("benches/gpu/run.sh"), &folder.join("run.sh"))?;
    for built in programs.iter().filter(|built| PROGRAMS.contains(&&*built.target)) {
        bytes += strip(&built.path, &folder.join("bin").join(&built.target))?;
    }
    // Most of the command is readers of file formats. The script unpacks it.
    let command = folder.join("bin/heter-ps");
    bytes -= fs::metadata(&command)?.len();
    shell::run(shell::command("gzip").arg(&command))?;
    bytes += fs::metadata(command.with_extension("gz"))?.len();
    tests.sort_by_key(|built| (built.package.clone(), built.target.clone()));
    let mut listed = Vec::new();
    for built in &tests {
        let names = gpu_tests(built)?;
        if !names.is_empty() {
            bytes +=
                strip(&built.path, &folder.join("tests").join(&built.package).join(&built.target))?;
        }
        listed.extend(names.iter().map(|name| describe(built, name)));
    }
    let manifest =
        serde_json::to_string_pretty(&json!({ "revision": revision(dev), "tests": listed }))?;
    fs::write(folder.join("manifest.json"), &manifest)?;

    bytes += manifest.len() as u64;
    eprintln!("{}: {} tests, {:.1} MB", folder.display(), listed.len(), bytes as f64 / 1e6);
    ensure!(bytes < MAX_BYTES, "the bundle must stay under {MAX_BYTES} bytes");
    Ok(())
}

/// Copies a file, and gives its bytes.
fn copy(from: &Path, to: &Path) -> Result<u64> {
    fs::create_dir_all(to.parent().context("a file has a folder")?)?;
    fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))
}

/// Copies a program without its symbols, and gives its bytes.
fn strip(from: &Path, to: &Path) -> Result<u64> {
    copy(from, to)?;
    let stripped = shell::command("strip").arg(to).status().context("cannot start strip")?;
    ensure!(stripped.success(), "cannot strip {}", from.display());
    let (program, sources) = (fs::read(to)?, shell::root().join("crates"));
    ensure!(
        !String::from_utf8_lossy(&program).contains(&*sources.to_string_lossy()),
        "{} names a path of this machine: a GPU test may read no file of the repository",
        from.display()
    );
    Ok(program.len() as u64)
}

/// The names of a program's tests that use a GPU. It needs a driver even to list them.
fn gpu_tests(built: &Artifact) -> Result<Vec<String>> {
    let output = sim::on_stand_in(&mut Command::new(&built.path))?.arg("--list").output()?;
    ensure!(output.status.success(), "cannot list the tests of {}", built.path.display());
    let text = String::from_utf8(output.stdout)?;
    let on_gpu = |name: &&str| {
        built.target == "conformance" || ON_GPU.iter().any(|word| name.contains(word))
    };
    Ok(text
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
        .filter(on_gpu)
        .map(Into::into)
        .collect())
}

/// A test says in its path what it needs beside one GPU.
fn describe(built: &Artifact, name: &str) -> Value {
    let needs: Vec<_> = ON_GPU[1..].iter().filter(|&need| name.contains(need)).collect();
    json!({ "package": built.package, "program": built.target, "name": name, "needs": needs })
}

fn revision(dev: bool) -> String {
    let git = shell::command("git").args(["describe", "--always", "--dirty"]).output().ok();
    let commit = git.filter(|git| git.status.success()).map_or("unknown".into(), |git| git.stdout);
    format!("{}{}", String::from_utf8_lossy(&commit).trim(), if dev { ", dev build" } else { "" })
}
