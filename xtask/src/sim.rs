//! `cargo xtask sim` and `sim-test`: programs and tests on the stand-in driver.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::{cargo, ptx, shell};

/// The features that select the tests which need a driver.
const FEATURES: [&str; 2] = ["cuda", "nccl"];

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

/// Becomes the `heter-ps` binary, in the caller's folder, so that paths, signals and the exit status are its own.
pub(crate) fn run(args: &Args) -> Result<()> {
    let mut build = shell::cargo();
    build.args(["build", "--package=heter-cli", "--bin=heter-ps"]);
    let binary = cargo::build(&mut build)?.pop().context("cargo built no heter-ps binary")?;
    Err(on_stand_in(&mut Command::new(binary.path))?.args(&args.args).exec().into())
}

/// `cargo test` with the given arguments, and the GPU features of the packages that they name.
pub(crate) fn run_tests(args: &Args) -> Result<()> {
    let named = |package: &str| {
        let is = |arg: &str| arg.trim_start_matches("--package=") == package;
        args.args.iter().filter_map(|arg| arg.to_str()).any(is)
    };
    let mut features = gpu_features()?;
    if args.args.iter().any(|arg| arg == "-p" || arg.to_string_lossy().starts_with("--package")) {
        features.retain(|(package, _)| named(package));
        return test(shell::cargo().arg("test").arg(feature_flag(&features)).args(&args.args));
    }
    test(gpu_cargo("test")?.args(&args.args))
}

/// The `sim` suite.
pub(crate) fn suite() -> Result<()> {
    shell::run(gpu_cargo("clippy")?.args(["--all-targets", "--", "-D", "warnings"]))?;
    test(&mut gpu_cargo("test")?)?;
    test(crate::test::on_tiers(&mut gpu_cargo("test")?))?;
    crate::bundle::test()
}

fn test(cargo: &mut Command) -> Result<()> {
    shell::run(on_stand_in(cargo)?.env("HETER_NVRTC", ptx::nvrtc()?))
}

/// `cargo task` on every package that has a GPU feature, with those features on.
pub(crate) fn gpu_cargo(task: &str) -> Result<Command> {
    let (mut cargo, features) = (shell::cargo(), gpu_features()?);
    let mut packages: Vec<_> =
        features.iter().map(|(name, _)| format!("--package={name}")).collect();
    packages.dedup();
    cargo.arg(task).args(packages).arg(feature_flag(&features));
    Ok(cargo)
}

fn gpu_features() -> Result<Vec<(String, String)>> {
    let mut features = cargo::features()?;
    features.retain(|(_, feature)| FEATURES.contains(&feature.as_str()));
    Ok(features)
}

fn feature_flag(features: &[(String, String)]) -> String {
    let names: Vec<_> =
        features.iter().map(|(package, feature)| format!("{package}/{feature}")).collect();
    format!("--features={}", names.join(","))
}

/// Builds the stand-in, and gives its file.
pub(crate) fn stand_in() -> Result<PathBuf> {
    let built = cargo::build(shell::cargo().args(["build", "--package=heter-cudasim"]))?.pop();
    Ok(built.context("cargo built no stand-in driver")?.path)
}

/// The variables that name the stand-in as the driver and as NCCL, whatever the library path.
pub(crate) fn variables() -> Result<[(&'static str, PathBuf); 2]> {
    let library = stand_in()?;
    Ok(["HETER_CUDA", "HETER_NCCL"].map(|name| (name, library.clone())))
}

/// Builds the stand-in, and makes `command` find it in place of the driver and of NCCL.
pub(crate) fn on_stand_in(command: &mut Command) -> Result<&mut Command> {
    let library = stand_in()?;
    let folder = library.with_file_name("sim");
    fs::create_dir_all(&folder)?;
    // Both names lead to one file, so the loader maps it once and NCCL shares the driver's state.
    for link in ["libcuda.so.1", "libnccl.so.2"].map(|name| folder.join(name)) {
        if link.symlink_metadata().is_err() {
            std::os::unix::fs::symlink(PathBuf::from("..").join("libheter_cudasim.so"), link)?;
        }
    }
    let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let inherited = env::split_paths(&inherited).filter(|path| !path.as_os_str().is_empty());
    let path = env::join_paths(std::iter::once(folder).chain(inherited))?;
    Ok(command.env("LD_LIBRARY_PATH", path).env_remove("HETER_CUDA").env_remove("HETER_NCCL"))
}
