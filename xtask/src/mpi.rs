//! `cargo xtask mpi`: builds with the `mpi` feature and launches ranks on this machine.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use crate::shell::{self, stdout};

/// MPICH's own wheel, and the libclang with which `mpi-sys` reads its headers.
const WHEELS: [&str; 2] = ["mpich==4.3.2", "libclang==18.1.1"];

/// The packages that have tests behind the `mpi` feature.
const PACKAGES: &[&str] = &["heter-comm", "heter-ps", "heter-cli"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The number of ranks
    #[arg(short = 'n', long, default_value = "2")]
    ranks: NonZeroUsize,
    /// Launch this example of the heter-ps crate instead of the `heter-ps` command
    #[arg(long, value_name = "NAME")]
    example: Option<String>,
    /// The program's arguments
    #[arg(last = true)]
    args: Vec<OsString>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mpi = Installation::find()?;
    let program = mpi.build(args.example.as_deref())?;
    let mut launch = Command::new(&mpi.launcher[0]);
    launch.args(&mpi.launcher[1..]).envs(mpi.environment);
    shell::run(launch.args(["-n", &args.ranks.to_string()]).arg(program).args(&args.args))
}

/// Builds the `heter-ps` command, and describes how a job of it is launched.
pub(crate) fn command() -> Result<Value> {
    let mpi = Installation::find()?;
    let launcher = Vec::from_iter(mpi.launcher.iter().map(|word| word.to_string_lossy()));
    let variables = mpi.environment.iter().map(|(name, value)| (name, value.to_string_lossy()));
    let environment = BTreeMap::from_iter(variables);
    Ok(json!({ "program": mpi.build(None)?, "launcher": launcher, "environment": environment }))
}

/// Lints the code behind the `mpi` feature, and runs the tests that start real MPI jobs.
pub(crate) fn test() -> Result<()> {
    let mpi = Installation::find()?;
    let cargo = |task| {
        let mut cargo = mpi.cargo();
        cargo.arg(task).args(PACKAGES.iter().flat_map(|name| ["--package", name]));
        cargo.args(["--features", "mpi"]);
        cargo
    };
    shell::run(cargo("clippy").args(["--all-targets", "--", "-D", "warnings"]))?;
    let mut tests = cargo("test");
    tests.env("HETER_MPIEXEC", mpi.launcher.join("\n".as_ref())).envs(crate::sim::variables()?);
    // One job at a time: each has more ranks than a small machine has cores.
    shell::run(tests.args(["--tests", "--", "mpi::", "--test-threads", "1"]))
}

/// A cargo that can build the `mpi` feature.
pub(crate) fn cargo() -> Result<Command> {
    Ok(Installation::find()?.cargo())
}

struct Installation {
    /// `mpiexec` with the options that keep a job on this machine's loopback.
    launcher: Vec<OsString>,
    environment: Vec<(&'static str, OsString)>,
}

impl Installation {
    /// The MPI on the path, or else MPICH under `target/mpi`, installed on first use.
    fn find() -> Result<Self> {
        Self::on_path().or_else(|_| Self::from_wheels(&shell::root().join("target/mpi")))
    }

    /// Fails unless it starts a job on loopback, which Open MPI refuses beside another interface.
    fn on_path() -> Result<Self> {
        stdout(Command::new("mpicc").arg("-show"))?;
        let launcher =
            launcher("mpiexec".into(), &stdout(Command::new("mpiexec").arg("--version"))?);
        stdout(Command::new(&launcher[0]).args(&launcher[1..]).args(["-n", "1", "true"]))?;
        Ok(Self { launcher, environment: Vec::new() })
    }

    fn from_wheels(dir: &Path) -> Result<Self> {
        let (stamp, python) = (dir.join("installed"), dir.join("bin/python"));
        if std::fs::read_to_string(&stamp).ok() != Some(WHEELS.join(" ")) {
            // `pip install --target` would drop the library, so this needs a real environment.
            shell::run(Command::new("python3").args(["-m", "venv"]).arg(dir))?;
            shell::run(Command::new(&python).args(["-m", "pip", "install", "-q"]).args(WHEELS))?;
            std::fs::write(&stamp, WHEELS.join(" "))?;
        }
        let clang = "import clang.native; print(clang.native.__path__[0])";
        let headers = stdout(Command::new("cc").arg("-print-file-name=include"))?;
        let inherited = std::env::var_os("LD_LIBRARY_PATH");
        let inherited = inherited.iter().flat_map(std::env::split_paths);
        let libraries = std::env::join_paths([dir.join("lib")].into_iter().chain(inherited))?;
        let environment = vec![
            ("MPICC", dir.join("bin/mpicc").into()),
            ("LIBCLANG_PATH", stdout(Command::new(&python).args(["-c", clang]))?.into()),
            ("BINDGEN_EXTRA_CLANG_ARGS", format!("-I{headers}").into()),
            ("LD_LIBRARY_PATH", libraries),
        ];
        Ok(Self { launcher: launcher(dir.join("bin/mpiexec"), "HYDRA"), environment })
    }

    /// Builds an `example` of the heter-ps crate, or else the command, and gives the program.
    fn build(&self, example: Option<&str>) -> Result<PathBuf> {
        // A folder of its own, so that the plain build's binary never comes to need libmpi.
        let (target, mut build) = (shell::root().join("target/with-mpi"), self.cargo());
        build.args(["build", "--release", "--features", "mpi", "--target-dir"]).arg(&target);
        let program = if let Some(example) = example {
            build.args(["--package", "heter-ps", "--example", example]);
            target.join("release/examples").join(example)
        } else {
            build.args(["--package", "heter-cli"]);
            target.join("release/heter-ps")
        };
        shell::run(&mut build).map(|()| program)
    }

    fn cargo(&self) -> Command {
        let mut cargo = shell::cargo();
        cargo.envs(self.environment.iter().cloned());
        cargo
    }
}

fn launcher(mpiexec: PathBuf, version: &str) -> Vec<OsString> {
    let options = if version.contains("HYDRA") {
        "-hosts 127.0.0.1 -launcher fork -iface lo"
    } else if version.contains("OpenRTE") || version.contains("Open MPI") {
        "--allow-run-as-root --oversubscribe --bind-to none \
         --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo"
    } else {
        ""
    };
    [mpiexec.into()].into_iter().chain(options.split_whitespace().map(Into::into)).collect()
}
