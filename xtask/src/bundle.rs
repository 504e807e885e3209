//! `cargo xtask gpu-bundle`: one folder that tests and measures a GPU with nothing but its driver.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::cargo::{self, Artifact};
use crate::{ptx, python, shell, sim};

const MAX_BYTES: u64 = 60_000_000;
const PROGRAMS: [&str; 2] = ["heter-ps", "gpu-check"];
/// The test programs. Those of heter-cli stay behind: they start it by its path in this workspace.
const TESTS: [&str; 5] = ["comm", "conformance", "dense", "device", "sim"];
/// A test runs on the GPU if its path has one of these words, or if it is in the conformance suite.
const ON_GPU: [&str; 4] = ["cuda", "nvrtc", "nccl", "two_gpus"];
/// One with this word asks for what only the stand-in has.
const NOT_ON_GPU: &str = "stand_in";
/// The most telling tests, in the order in which they run: that the kernels load and the driver is
/// used rightly, that device buffers train as the CPU does, and that torch's tensors do.
const FIRST: [&str; 8] = [
    "cuda_modules::",
    "heter-device/",
    "cuda::buffers::",
    "cuda::reuse::",
    "cuda::bags::",
    "_as_on_the_cpu",
    "_stream",
    "device_buffers_on_two_gpus",
];
const PYTHON_TESTS: &str = "crates/heter-py/tests/gpu";
/// The modules there that hold tests, and what each needs.
const PYTHON_MODULES: [(&str, &[&str]); 3] = [
    ("cuda_tensors", &["python", "torch", "cuda_tensors"]),
    ("test_gpu_modules", &["python", "torch"]),
    ("test_gpu_arrays", &["python"]),
];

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
            .env("HETER_NVRTC", ptx::nvrtc()?)
            .env("HETER_PYTHON", python::TORCH.ready(&[])?);
        shell::run(sim::on_stand_in(&mut script)?)?;
    }
    Ok(())
}

/// Proves the script on its benchmarks, its training runs, one program's tests and some of the wheel's.
pub(crate) fn test() -> Result<()> {
    let script = ["bench/", "train/", "heter-device", "heter-py/test_arrays", "current_stream"]
        .map(|only| format!("--only={only}"));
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
        listed.extend(names.iter().map(|name| describe(&built.package, &built.target, name, &[])));
    }
    let profile = if dev { "dev" } else { "release" };
    let wheel = python::build_wheel(&python::TORCH.ready(&[])?, profile, &folder.join("wheel"))?;
    bytes += fs::metadata(&wheel)?.len() + add_python_tests(folder, &mut listed)?;
    listed.sort_by_key(|&(turn, _)| turn);
    let listed: Vec<_> = listed.into_iter().map(|(_, test)| test).collect();
    let wheel = wheel.strip_prefix(folder)?;
    let manifest = serde_json::to_string_pretty(
        &json!({ "revision": revision(dev), "wheel": wheel, "tests": listed }),
    )?;
    fs::write(folder.join("manifest.json"), &manifest)?;

    bytes += manifest.len() as u64;
    eprintln!("{}: {} tests, {:.1} MB", folder.display(), listed.len(), bytes as f64 / 1e6);
    ensure!(bytes < MAX_BYTES, "the bundle must stay under {MAX_BYTES} bytes");
    Ok(())
}

/// Copies the Python tests and lists them. Gives their bytes.
fn add_python_tests(folder: &Path, listed: &mut Vec<(usize, Value)>) -> Result<u64> {
    let (source, mut bytes) = (shell::root().join(PYTHON_TESTS), 0);
    for file in fs::read_dir(&source)? {
        let file = file?;
        if file.path().extension().is_some_and(|ending| ending == "py") {
            bytes += copy(&file.path(), &folder.join("tests/heter-py").join(file.file_name()))?;
        }
    }
    for (module, needs) in PYTHON_MODULES {
        let text = fs::read_to_string(source.join(module).with_extension("py"))?;
        let names = text.lines().filter_map(|line| line.strip_prefix("def ")?.strip_suffix("():"));
        let names = names.filter(|name| name.starts_with("test_") && !name.contains(NOT_ON_GPU));
        listed.extend(names.map(|name| describe("heter-py", module, name, needs)));
    }
    Ok(bytes)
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

/// The names of a program's tests that use a GPU.
fn gpu_tests(built: &Artifact) -> Result<Vec<String>> {
    let output = Command::new(&built.path).arg("--list").output()?;
    ensure!(output.status.success(), "cannot list the tests of {}", built.path.display());
    let text = String::from_utf8(output.stdout)?;
    let on_gpu = |name: &&str| {
        built.target == "conformance" || ON_GPU.iter().any(|word| name.contains(word))
    };
    Ok(text
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
        .filter(|name| on_gpu(name) && !name.contains(NOT_ON_GPU))
        .map(Into::into)
        .collect())
}

/// A test's turn, and its entry. It says in its path what it needs beside one GPU and `others`.
fn describe(package: &str, program: &str, name: &str, others: &[&str]) -> (usize, Value) {
    let needs = ON_GPU[1..].iter().filter(|&need| name.contains(need)).chain(others);
    let turn = FIRST.iter().position(|word| format!("{package}/{name}").contains(word));
    let (needs, first) = (Vec::from_iter(needs), turn.is_some());
    let entry = json!({ "package": package, "program": program, "name": name, "needs": needs, "first": first });
    (turn.unwrap_or(FIRST.len()), entry)
}

fn revision(dev: bool) -> String {
    let git = shell::command("git").args(["describe", "--always", "--dirty"]).output().ok();
    let commit = git.filter(|git| git.status.success()).map_or("unknown".into(), |git| git.stdout);
    format!("{}{}", String::from_utf8_lossy(&commit).trim(), if dev { ", dev build" } else { "" })
}
