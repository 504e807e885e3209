//! `cargo xtask surface`: a snapshot of all that programs may rely on, so that no break goes unseen.

mod command;
mod rust;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Result, ensure};

use crate::{python, shell};

/// One line for each public thing.
type Lines = BTreeSet<String>;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Compare with the snapshot under xtask/surface instead of writing it
    #[arg(long)]
    check: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut surfaces: BTreeMap<String, Lines> = rust::crates()?;
    surfaces.insert("command-line".into(), command::lines()?);
    surfaces.insert("python".into(), python_lines()?);
    let folder = shell::root().join("xtask/surface");
    let mut changes = 0;
    for (name, now) in &surfaces {
        let path = folder.join(format!("{name}.txt"));
        let kept = fs::read_to_string(&path).unwrap_or_default();
        let kept: Lines = kept.lines().map(String::from).collect();
        kept.difference(now).for_each(|line| println!("{name}: removed {line}"));
        now.difference(&kept).for_each(|line| println!("{name}: added {line}"));
        changes += kept.symmetric_difference(now).count();
        if !args.check {
            fs::write(path, now.iter().map(|line| format!("{line}\n")).collect::<String>())?;
        }
    }
    for entry in fs::read_dir(&folder)? {
        let path = entry?.path();
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let is_snapshot = path.extension().is_some_and(|ending| ending == "txt");
        ensure!(!is_snapshot || surfaces.contains_key(&*name), "{name} is no longer published");
    }
    ensure!(
        !args.check || changes == 0,
        "{changes} lines of the public surface changed. A removed line breaks programs; an added \
         one is kept for good. If that is meant, run `cargo xtask surface` and commit the result"
    );
    Ok(())
}

fn python_lines() -> Result<Lines> {
    let python = python::TORCH.ready(&[])?;
    let site = python::build_package(&python, "dev")?;
    let mut list = shell::command(&python);
    list.arg("xtask/surface/list_python.py").env("PYTHONPATH", site);
    Ok(shell::stdout(&mut list)?.lines().map(String::from).collect())
}
