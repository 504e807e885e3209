//! `heter-ps eval`.

use std::path::PathBuf;

use anyhow::Result;
use heter_data::Options;
use heter_train::Predictor;

use crate::hardware::HardwareFlags;
use crate::input::{FileFlags, open_with};
use crate::output::{Output, note};
use crate::progress::tell;
use crate::results::Shown;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The folder of `train --out`, or the prefix or folder of an export
    #[arg(value_name = "DIR")]
    model: PathBuf,
    /// Examples with labels: files, folders, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also give the mean AUC among the examples that agree in this column, such as a user's
    #[arg(long, value_name = "COL")]
    group: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    file: FileFlags,
    #[command(flatten)]
    hardware: HardwareFlags,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let mut predictor = Predictor::open(&args.model, &args.hardware.hardware()?)?;
    let options = args.group.iter().fold(args.file.options(), Options::id);
    let data = open_with(&args.files, predictor.schema(), &options.single_pass(true))?;
    let evaluation = predictor.evaluate(&data, args.group.is_some(), tell)?;
    if args.group.is_some() && evaluation.group_auc.is_none() {
        note("warning: no group has both clicks and misses, so there is no AUC by group");
    }
    args.output.print(&Shown(evaluation))
}
