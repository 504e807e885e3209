//! `heter-ps train`.

use std::path::PathBuf;

use anyhow::Result;

use super::up_to;
use crate::feed::Span;
use crate::input::DataFlags;
use crate::output::Output;
use crate::placement::Placement;
use crate::settings::SettingFlags;
use crate::train::{Job, Origin, SaveFlags, Split};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Click logs: files, folders, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Test on this file
    #[arg(long, value_name = "FILE", conflicts_with = "holdout")]
    test: Option<PathBuf>,
    /// Test on the last share of the examples, such as 0.2, and train on the rest
    #[arg(long, value_name = "SHARE", value_parser = share, allow_negative_numbers = true)]
    holdout: Option<f64>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    settings: SettingFlags,
    #[command(flatten)]
    placement: Placement,
    /// Keep the tables in host memory, and only the rows of this many examples on the device
    #[arg(long, value_name = "EXAMPLES", value_parser = up_to(usize::MAX))]
    pass_size: Option<usize>,
    #[command(flatten)]
    data: DataFlags,
    #[command(flatten)]
    saving: SaveFlags,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|&share| 0.0 < share && share < 1.0);
    share.ok_or("expected a share between 0 and 1, such as 0.2")
}

pub(super) fn run(args: &Args) -> Result<()> {
    let origin = args.saving.origin()?;
    let settings = args.settings.resolve(origin.as_ref().map(|origin| &origin.card.settings))?;
    let read_once = settings.epochs == 1 && args.holdout.is_none();
    let data = args.data.open(&args.files, origin.as_ref().and_then(Origin::schema), read_once)?;
    let split = match args.holdout {
        Some(share) => Split::holdout(data, share)?,
        None => {
            let open = |path| args.data.open_test(path, data.schema());
            let test = args.test.as_deref().map(open).transpose()?.map(Span::whole);
            Split { train: Span::whole(data), test }
        }
    };
    let (placement, saving) = (args.placement.clone(), args.saving.clone());
    let job = Job { settings, split, placement, pass_size: args.pass_size, saving };
    args.output.print(&job.run(origin)?)
}
