//! `cargo xtask build`: cargo, where no CUDA toolkit is installed.

use std::ffi::OsString;
use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::shell;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Arguments of `cargo build`, such as `--release --features cuda`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    cargo: Vec<OsString>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    shell::run(cargo_with_cuda()?.arg("build").args(&args.cargo))
}

/// A cargo that can build the `cuda` feature: it links against a library of the driver's names.
pub(crate) fn cargo_with_cuda() -> Result<Command> {
    let source = shell::root().join("crates/heter-device/link/libcuda.c");
    let prefix = shell::root().join("target/cuda");
    let library = prefix.join("lib64/libcuda.so");
    let changed = fs::metadata(&source)?.modified()?;
    if !fs::metadata(&library).and_then(|file| file.modified()).is_ok_and(|built| built > changed) {
        fs::create_dir_all(prefix.join("lib64"))?;
        let flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o"];
        shell::run(shell::command("cc").args(flags).arg(&library).arg(&source))?;
    }
    let mut cargo = shell::cargo();
    cargo.env("CUDA_LIBRARY_PATH", prefix);
    Ok(cargo)
}
