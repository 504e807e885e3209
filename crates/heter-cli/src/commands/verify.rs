//! `heter-ps verify`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use heter_ps::checkpoint::{Checkpoint, Export};
use serde::Serialize;

use super::inspect::nothing_saved;
use crate::output::{Lines, Output, note};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A folder of checkpoints, one checkpoint in it, or an export
    #[arg(value_name = "DIR")]
    path: PathBuf,
    #[command(flatten)]
    output: Output,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let mut whole = Checkpoint::list(&args.path)?;
    if whole.is_empty() {
        whole.push(verify_export(&args.path)?);
    } else {
        let faults = Checkpoint::verify(&args.path);
        faults.iter().for_each(note);
        ensure!(faults.is_empty(), "{}: faults found: {}", args.path.display(), faults.len());
    }
    args.output
        .print(&Report { whole: whole.iter().map(|path| path.display().to_string()).collect() })
}

/// Returns its prefix.
fn verify_export(path: &Path) -> Result<PathBuf> {
    let export = Export::find(path)?.ok_or_else(|| nothing_saved(path))?;
    export.table_names().try_for_each(|name| export.table(name).map(drop))?;
    ensure!(
        export.is_verified(),
        "{}: its tensors fit together, but it has no manifest of checksums to verify them by",
        export.prefix().display()
    );
    Ok(export.prefix().into())
}

#[derive(Serialize)]
struct Report {
    whole: Vec<String>,
}

impl Lines for Report {
    fn to_lines(&self) -> Vec<String> {
        self.whole.iter().map(|path| format!("{path}: ok")).collect()
    }
}
