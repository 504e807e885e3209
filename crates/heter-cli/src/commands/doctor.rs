//! `heter-ps doctor`.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use heter_ps::checkpoint::Checkpoint;
use serde::Serialize;

use crate::cluster::{Diagnosis, logs_of, output_of};
use crate::output::Output;
use crate::train::Bookmark;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The --job-dir or --out of a run. Without it, this machine is checked
    job: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let Some(job) = &args.job else {
        let machine = Machine { cuda: cuda(), nccl: nccl(), mpi: mpi() };
        args.output.print(&machine)?;
        let is_broken = machine.parts().iter().any(|(_, part)| matches!(part, Part::Broken(_)));
        ensure!(!is_broken, "this build needs something that this machine lacks");
        return Ok(());
    };
    let out = if logs_of(job).is_dir() { job.clone() } else { output_of(job) };
    let mut diagnosis = Diagnosis::read(&logs_of(&out))?;
    diagnosis.checkpoint = newest(&out).unwrap_or_else(|error| Some(format!("{error:#}")));
    args.output.print(&diagnosis)
}

fn newest(out: &Path) -> Result<Option<String>> {
    let Some(checkpoint) = Checkpoint::find(out)? else { return Ok(None) };
    let bookmark: Bookmark = checkpoint.metadata(Bookmark::NAME)?.unwrap_or_default();
    Ok(Some(format!("{}, of step {}", checkpoint.path().display(), bookmark.steps)))
}

#[derive(Serialize)]
struct Machine {
    cuda: Part,
    nccl: Part,
    mpi: Part,
}

#[derive(Serialize)]
#[serde(tag = "state", content = "detail", rename_all = "snake_case")]
enum Part {
    NotBuilt,
    Works(String),
    Broken(String),
}

impl Part {
    /// The outcome of a check that this build has.
    fn of(check: Option<Result<String>>) -> Self {
        match check {
            None => Self::NotBuilt,
            Some(Ok(found)) => Self::Works(found),
            Some(Err(error)) => Self::Broken(format!("{error:#}")),
        }
    }
}

fn cuda() -> Part {
    Part::of(cfg!(feature = "cuda").then(|| {
        let (major, minor) = heter_device::driver_version()?;
        let mut found = format!("a driver for CUDA {major}.{minor}");
        let devices = heter_device::Device::count()?;
        ensure!(devices > 0, "{found}, but no GPU; see CUDA_VISIBLE_DEVICES");
        for ordinal in 0..devices {
            let device = heter_device::Device::open(ordinal)?;
            let (name, free) = (&device.properties().name, device.memory()?.free >> 20);
            found += &format!("; cuda:{ordinal} is {name}, {free} MiB free");
        }
        Ok(found)
    }))
}

fn nccl() -> Part {
    Part::of(cfg_select! {
        feature = "nccl" => Some(
            heter_comm::Nccl::version()
                .map(|(major, minor, patch)| format!("{major}.{minor}.{patch}"))
                .map_err(Into::into)
        ),
        _ => None,
    })
}

fn mpi() -> Part {
    Part::of(cfg_select! {
        feature = "mpi" => Some(with_launcher(heter_comm::Mpi::library())),
        _ => None,
    })
}

/// Under another MPI's launcher, every process believes that it is the only rank.
#[cfg(feature = "mpi")]
fn with_launcher(library: String) -> Result<String> {
    let Ok(output) = std::process::Command::new("mpiexec").arg("--version").output() else {
        return Ok(format!(
            "{library}; no mpiexec is on the PATH, which only a worker can do without"
        ));
    };
    let is_open_mpi = |text: &str| ["Open MPI", "OpenRTE"].iter().any(|name| text.contains(name));
    ensure!(
        is_open_mpi(&String::from_utf8_lossy(&output.stdout)) == is_open_mpi(&library),
        "the library is {library}, but the mpiexec on the PATH belongs to another MPI"
    );
    Ok(format!("{library}, with its mpiexec"))
}

impl Machine {
    fn parts(&self) -> [(&'static str, &Part); 3] {
        [("cuda", &self.cuda), ("nccl", &self.nccl), ("mpi", &self.mpi)]
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts().iter().try_for_each(|(name, part)| match part {
            Part::NotBuilt => writeln!(f, "{name:5} not in this build; it needs --features {name}"),
            Part::Works(found) => writeln!(f, "{name:5} {found}"),
            Part::Broken(why) => writeln!(f, "{name:5} BROKEN: {why}"),
        })
    }
}
