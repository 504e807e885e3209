//! The Python environments under `target/python`, and the package built for them.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell;

/// The arguments of one `pip install`.
pub(crate) type Install = &'static [&'static str];

/// A Python with its packages, made on first use.
///
/// Where micromamba is found, Python and a CPU build of torch come from conda-forge. Elsewhere it
/// is a virtual environment, and pip's own settings choose the build of torch.
pub(crate) struct Environment {
    name: &'static str,
    conda: &'static [&'static str],
    /// The interpreter that makes the virtual environment.
    interpreter: &'static str,
    installs: &'static [Install],
}

/// For the tests, the linters and the peers that are built on PyTorch.
pub(crate) const TORCH: Environment = Environment {
    name: "torch",
    conda: &["python=3.13", "pytorch-cpu=2.14.1"],
    interpreter: "python3",
    installs: &[
        &["torch==2.14.1", "numpy"],
        &["maturin==1.16.0", "mypy==2.5.0", "pytest==9.2.0", "ruff==0.17.8"],
        &["safetensors==0.8.0"],
    ],
};

/// What the tests put around a model. Those without their dependencies would replace torch.
pub(crate) const SURROUNDINGS: &[Install] = &[
    &["transformers==5.27.1", "fbgemm-gpu-cpu==1.9.0", "tqdm", "pyyaml", "psutil", "orjson"],
    &["lightning-utilities", "iopath", "pyre-extensions", "cloudpickle", "pyvers"],
    &["importlib_metadata"],
    &["--no-deps", "torchrec==1.9.2", "tensordict==0.15.7", "torchmetrics==1.9.0"],
    &["--no-deps", "lightning==2.6.6", "pytorch-lightning==2.6.6", "accelerate==1.16.0"],
];

/// For TensorFlow Recommenders Addons, which does not import on `tensorflow-cpu`.
pub(crate) const TFRA: Environment = Environment {
    name: "tfra",
    conda: &["python=3.11"],
    interpreter: "python3.11",
    installs: &[
        &["tensorflow==2.16.2"],
        &["--no-deps", "tf-keras==2.16.0", "tensorflow-recommenders-addons==0.8.1"],
        // It imports `pkg_resources`, which later releases lack.
        &["setuptools<81"],
    ],
};

/// For the other programs that read checkpoints and exports.
pub(crate) const PADDLE: Environment = Environment {
    name: "paddle",
    conda: &["python=3.11"],
    interpreter: "python3.11",
    installs: &[&["paddlepaddle==2.6.2", "numpy<2", "setuptools", "safetensors", "pytest==9.2.0"]],
};

impl Environment {
    /// Installs whatever is missing, with `extra` on top, and gives the interpreter.
    pub(crate) fn ready(&self, extra: &[Install]) -> Result<PathBuf> {
        let folder = folder().join(self.name);
        let python = folder.join("bin/python");
        // Lists the installs that have finished. Without it the folder is only half made.
        let record = folder.join("installed.txt");
        let mut done = match fs::read_to_string(&record) {
            Ok(done) => done,
            Err(_) => self.create().map(|()| String::new())?,
        };
        for install in self.installs.iter().chain(extra) {
            let line = install.join(" ");
            if !done.lines().any(|finished| finished == line) {
                shell::run(pip_install(&python).args(*install))?;
                done += &format!("{line}\n");
                fs::write(&record, &done)?;
            }
        }
        Ok(python)
    }

    fn create(&self) -> Result<()> {
        let folder = folder().join(self.name);
        remove(&folder)?;
        let mut conda = shell::command("micromamba");
        conda.args(["create", "--quiet", "--yes", "--override-channels", "--channel=conda-forge"]);
        if let Err(error) =
            shell::run(conda.arg("--prefix").arg(&folder).args(self.conda).arg("pip"))
        {
            eprintln!("{error:#}\nMaking a virtual environment instead.");
            remove(&folder)?;
            shell::run(shell::command(self.interpreter).args(["-m", "venv"]).arg(&folder))
                .with_context(|| format!("install {} or micromamba", self.interpreter))?;
        }
        Ok(())
    }
}

/// Builds the wheel under a cargo profile, in a `folder` that is new, and gives its file.
pub(crate) fn build_wheel(python: &Path, profile: &str, folder: &Path) -> Result<PathBuf> {
    let mut maturin = shell::command(python.with_file_name("maturin"));
    maturin.args(["build", "--profile", profile, "--interpreter"]).arg(python);
    shell::run(maturin.arg("--out").arg(folder))?;
    Ok(fs::read_dir(folder)?.next().context("maturin built no wheel")??.path())
}

/// Builds the wheel under a cargo profile and unpacks it. Gives the folder for `PYTHONPATH`.
pub(crate) fn build_package(python: &Path, profile: &str) -> Result<PathBuf> {
    let build = folder().join(profile);
    let (wheels, site) = (build.join("wheels"), build.join("site"));
    remove(&build)?;
    let wheel = build_wheel(python, profile, &wheels)?;
    shell::run(pip_install(python).args(["--no-deps", "--target"]).arg(&site).arg(wheel))?;
    Ok(site)
}

/// The tests of the Python package, on its built wheel.
pub(crate) fn test() -> Result<()> {
    let python = TORCH.ready(SURROUNDINGS)?;
    let site = build_package(&python, "dev")?;
    let mut pytest = shell::command(&python);
    pytest.envs(crate::sim::variables()?).env("HETER_NVRTC", crate::ptx::nvrtc()?);
    shell::run(pytest.args(["-m", "pytest"]).env("PYTHONPATH", site))
}

/// `cargo xtask lint-python`.
pub(crate) fn lint() -> Result<()> {
    let python = TORCH.ready(&[])?;
    let checks: [&[&str]; 3] = [&["ruff", "check"], &["ruff", "format", "--check"], &["mypy"]];
    checks.iter().try_for_each(|check| shell::run(shell::command(&python).arg("-m").args(*check)))
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The interpreter's arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

/// `cargo xtask python`: the interpreter of the tests.
pub(crate) fn run(args: &Args) -> Result<()> {
    shell::run(shell::command(TORCH.ready(&[])?).args(&args.args))
}

fn folder() -> PathBuf {
    shell::root().join("target/python")
}

fn pip_install(python: &Path) -> Command {
    let mut pip = shell::command(python);
    pip.args(["-m", "pip", "install", "--quiet", "--no-compile"]);
    pip.env("PIP_ROOT_USER_ACTION", "ignore");
    pip
}

fn remove(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)
            .with_context(|| format!("cannot remove {}", folder.display()))?;
    }
    Ok(())
}
