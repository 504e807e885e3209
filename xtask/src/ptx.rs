//! `cargo xtask ptx`: compiles the kernels and the built-in rules to the committed PTX.

use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use heter_device::Nvrtc;
use heter_kernels::internal::{OPTIONS, headers, update_program};
use heter_optim::Optimizer;
use heter_optim::internal::cuda_source;

use crate::shell;

/// The release whose output is committed. Its PTX loads on every driver from CUDA 12.0 on.
const RELEASE: &str = "12.0.140";
const ARCHITECTURES: [&str; 2] = ["sm_80", "sm_90"];

/// With no more registers, four blocks of a kernel share a multiprocessor.
const REGISTERS: RangeInclusive<u32> = 1..=64;
/// A kernel that asks for two blocks may take twice as many. With fewer than these, it cannot hold
/// its eight loads of 16 bytes and their addresses.
const DEEP_REGISTERS: RangeInclusive<u32> = 48..=128;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Write nothing, and fail if a committed file is stale
    #[arg(long)]
    check: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut stale = Vec::new();
    for (name, text) in generate()? {
        let path = shell::root().join("kernels").join(&name);
        let fresh = fs::read_to_string(&path).is_ok_and(|committed| committed == text);
        if name.ends_with(".ptx") && (args.check || !fresh) {
            assemble(&name, &text)?;
        }
        if !fresh && args.check {
            stale.push(name);
        } else if !fresh {
            fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    ensure!(stale.is_empty(), "stale in kernels/: {}; run `cargo xtask ptx`", stale.join(", "));
    Ok(())
}

/// Fails if the committed PTX is stale, spills registers or is outside a bound on them.
pub(crate) fn check() -> Result<()> {
    run(&Args { check: true })
}

/// The path of NVRTC, which is fetched on first use.
pub(crate) fn nvrtc() -> Result<PathBuf> {
    tool("cuda_nvrtc/lib/libnvrtc.so.12")
}

/// A file of NVIDIA's wheels. An installed toolkit will not do: each release compiles differently.
fn tool(file: &str) -> Result<PathBuf> {
    let folder = shell::root().join(format!("target/nvidia-{RELEASE}"));
    if !folder.exists() {
        let partial = folder.with_extension("partial");
        let wheels = ["nvrtc", "nvcc"].map(|name| format!("nvidia-cuda-{name}-cu12=={RELEASE}"));
        let pip = ["-m", "pip", "install", "--quiet", "--no-deps", "--upgrade", "--target"];
        shell::run(shell::command("python3").args(pip).arg(&partial).args(wheels))?;
        fs::rename(partial, &folder)?;
    }
    Ok(folder.join("nvidia").join(file))
}

/// The name under `kernels/` and the text of every generated file.
fn generate() -> Result<Vec<(String, String)>> {
    let (nvrtc, headers) = (Nvrtc::open(nvrtc()?)?, headers());
    let headers: Vec<_> = headers.iter().map(|(name, text)| (*name, text.as_str())).collect();
    let compile =
        |name: &str, source: &str| nvrtc.compile(&format!("{name}.cu"), source, &headers, OPTIONS);
    let mut files = Vec::new();
    for module in heter_kernels::MODULES {
        files.push((format!("ptx/{}.ptx", module.name), compile(module.name, module.source)?));
    }
    for name in Optimizer::BUILT_IN {
        let rule = cuda_source(&Optimizer::by_name(name)?)?;
        files.push((format!("ptx/rules/{name}.ptx"), compile(name, &update_program(&rule))?));
        files.push((format!("rules/{name}.cu"), rule));
    }
    Ok(files)
}

/// Assembles `ptx` for each architecture, and prints the most registers that a kernel takes.
fn assemble(name: &str, ptx: &str) -> Result<()> {
    let (ptxas, input) = (tool("cuda_nvcc/bin/ptxas")?, shell::root().join("target/assembled.ptx"));
    fs::write(&input, ptx)?;
    let mut line = format!("{name:<34}");
    for architecture in ARCHITECTURES {
        let report = report(&ptxas, architecture, &input)?;
        let registers =
            registers(ptx, &report).with_context(|| format!("{name} for {architecture}"))?;
        line += &format!("  {architecture}: {registers:>3} registers");
    }
    eprintln!("{line}");
    Ok(())
}

fn report(ptxas: &Path, architecture: &str, input: &Path) -> Result<String> {
    let mut command = shell::command(ptxas);
    command.args(["-v", "-arch", architecture, "-o"]).arg(input.with_extension("cubin")).arg(input);
    let output = command.output().context("cannot start ptxas")?;
    let report = String::from_utf8_lossy(&output.stderr).into_owned();
    ensure!(output.status.success(), "ptxas failed:\n{report}");
    Ok(report)
}

/// The most registers in ptxas's report on `ptx`. It fails if a kernel keeps anything in local
/// memory, or is outside its bound.
fn registers(ptx: &str, report: &str) -> Result<u32> {
    const CLEAN: &str = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads";
    if report.lines().any(|line| line.contains("stack frame") && line.trim() != CLEAN) {
        bail!("a kernel spills to local memory:\n{report}");
    }
    let mut most = None;
    for part in report.split("Compiling entry function '").skip(1) {
        let name = part.split('\'').next().unwrap_or_default();
        let used = part.split("Used ").nth(1).and_then(|rest| rest.split(' ').next()?.parse().ok());
        let used: u32 = used.with_context(|| format!("ptxas reported no registers for {name}"))?;
        let head = ptx.split(&format!(".entry {name}(")).nth(1).and_then(|at| at.split('{').next());
        let is_deep = head.is_some_and(|head| head.contains(".minnctapersm 2"));
        let bound = if is_deep { DEEP_REGISTERS } else { REGISTERS };
        ensure!(bound.contains(&used), "{name} takes {used} registers, outside its {bound:?}");
        most = most.max(Some(used));
    }
    most.context("ptxas reported no kernel")
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = ".entry deep(\n)\n.minnctapersm 2\n{}\n.entry plain(\n)\n{}";

    fn check(kernel: &str, spilled: u32, used: u32) -> Result<u32, String> {
        let report = format!(
            "ptxas info    : Compiling entry function '{kernel}' for 'sm_90'\n\
             0 bytes stack frame, {spilled} bytes spill stores, 0 bytes spill loads\n\
             ptxas info    : Used {used} registers, 4440 bytes cmem[0]\n"
        );
        registers(PTX, &report).map_err(|error| error.to_string())
    }

    #[test]
    fn a_spill_fails_the_check() {
        assert_eq!(check("plain", 0, 40), Ok(40));
        assert!(check("plain", 10, 40).unwrap_err().contains("spills"));
        assert!(registers(PTX, "").is_err());
    }

    #[test]
    fn each_kernel_is_held_to_its_own_bound() {
        assert_eq!(check("deep", 0, 65), Ok(65));
        assert!(check("plain", 0, 65).unwrap_err().contains("plain takes 65 registers"));
        assert!(check("deep", 0, 40).unwrap_err().contains("48..=128"));
    }
}
