//! `heter-ps doctor`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use heter_ps::checkpoint::Checkpoint;
use serde::Serialize;

use crate::cluster::{Diagnosis, Saved, has_records, logs_of, output_of};
use crate::output::{Lines, Output};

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
        let is_broken = machine.parts().iter().any(|(_, part)| part.state == State::Broken);
        ensure!(!is_broken, "this build needs something that this machine lacks");
        return Ok(());
    };
    let out = if has_records(job) { job.clone() } else { output_of(job) };
    let mut diagnosis = Diagnosis::read(&logs_of(&out))?;
    let unreadable =
        |error| Saved { checkpoint_error: Some(format!("{error:#}")), ..Saved::default() };
    diagnosis.saved = newest(&out).unwrap_or_else(unreadable);
    args.output.print(&diagnosis)
}

fn newest(out: &Path) -> Result<Saved> {
    let Some(checkpoint) = Checkpoint::find(out)? else { return Ok(Saved::default()) };
    Ok(Saved {
        checkpoint: Some(checkpoint.path().display().to_string()),
        checkpoint_step: Some(heter_train::internal::saved_steps(&checkpoint)?),
        checkpoint_error: None,
    })
}

#[derive(Serialize)]
struct Machine {
    cuda: Part,
    nccl: Part,
    mpi: Part,
}

#[derive(Serialize)]
struct Part {
    state: State,
    /// What was found, or what is wrong.
    detail: Option<String>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    NotBuilt,
    /// The machine lacks it, and the build does not ask for it.
    Missing,
    Works,
    Broken,
}

impl Part {
    /// The outcome of a check that this build has.
    fn of(check: Option<Result<String>>) -> Self {
        let (state, detail) = match check {
            None => (State::NotBuilt, None),
            Some(Ok(found)) => (State::Works, Some(found)),
            Some(Err(error)) => (State::Broken, Some(format!("{error:#}"))),
        };
        Self { state, detail }
    }

    /// The outcome of a check of a library that is loaded at run time, if it `is_there`. Only a build
    /// that `needs` it is broken without it.
    fn loaded(is_there: bool, needs: bool, check: Result<String>) -> Self {
        let part = Self::of(Some(check));
        if is_there || needs { part } else { Self { state: State::Missing, ..part } }
    }
}

fn cuda() -> Part {
    let is_there = heter_device::Device::count().is_ok_and(|count| count > 0);
    let check = || {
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
    };
    Part::loaded(is_there, cfg!(feature = "cuda"), check())
}

fn nccl() -> Part {
    let version = heter_comm::Nccl::version();
    let version = version.map(|(major, minor, patch)| format!("{major}.{minor}.{patch}"));
    Part::loaded(version.is_ok(), cfg!(feature = "nccl"), version.map_err(Into::into))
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

impl Lines for Machine {
    fn to_lines(&self) -> Vec<String> {
        let line = |(name, Part { state, detail }): (&str, &Part)| match detail {
            None => format!("{name:5} not in this build; it needs --features {name}"),
            Some(why) if *state == State::Broken => format!("{name:5} BROKEN: {why}"),
            Some(found) => format!("{name:5} {found}"),
        };
        self.parts().map(line).into()
    }
}
