//! `heter-ps train`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use heter_data::{Dataset, Schema};
use heter_dense::Strategy;

use super::{up_to, usage};
use crate::cluster::{ClusterFlags, Folder, Ranks, output_of};
use crate::feed::Span;
use crate::input::DataFlags;
use crate::output::Output;
use crate::placement::Placement;
use crate::settings::{SettingFlags, Settings};
use crate::train::{Examples, Job, Origin, SaveFlags, Split};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Click logs: files, folders, or - for standard input
    #[arg(value_name = "FILE", required_unless_present = "job_dir", conflicts_with = "job_dir")]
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
    #[command(flatten)]
    cluster: ClusterFlags,
    /// Train on the parts in JOB/data, and keep checkpoints and logs in JOB/output
    #[arg(long, value_name = "JOB", group = "folder", help_heading = ClusterFlags::HEADING)]
    job_dir: Option<PathBuf>,
    /// What the ranks split of the dense parameters
    #[arg(long, value_name = "STRATEGY", value_parser = strategies(), default_value_t)]
    #[arg(help_heading = ClusterFlags::HEADING)]
    sharding: Strategy,
}

fn strategies() -> impl TypedValueParser<Value = Strategy> {
    PossibleValuesParser::new(Strategy::ALL.iter().map(|strategy| strategy.name()))
        .try_map(|name| name.parse())
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|&share| 0.0 < share && share < 1.0);
    share.ok_or("expected a share between 0 and 1, such as 0.2")
}

pub(super) fn run(args: &Args) -> Result<()> {
    let mut saving = args.saving.clone();
    saving.out = saving.out.or(args.job_dir.as_deref().map(output_of));
    let (is_job, check) = (args.job_dir.is_some(), &|| saving.check_folder());
    let folder = saving.out.as_deref().map(|out| Folder { out, is_job, check });
    args.cluster.run(folder, |ranks| {
        let opened = args.open(ranks, &saving);
        let (origin, settings, data, test) = ranks.agree("opening the data", opened)?;
        let mut split = match (args.parts(), args.holdout) {
            (Some(folder), share) => {
                let open = |part: &Path, schema: &Schema| args.data.open_part(part, schema);
                Split::parts(ranks, &folder, data.schema().clone(), share, open)?
            }
            (None, Some(share)) => ranks.agree("counting the data", Split::holdout(data, share))?,
            (None, None) => Split::whole(data),
        };
        split.test = split.test.or(test.map(Span::whole).map(Examples::Shared));
        let (placement, pass_size) =
            (args.placement.share_of(&ranks.group.inner()), args.pass_size);
        let (sharding, saving) = (args.sharding, saving.clone());
        let job =
            Job { settings, split, placement, pass_size, saving, sharding, ranks: ranks.clone() };
        let report = job.run(origin)?;
        if ranks.leads() { args.output.print(&report) } else { Ok(()) }
    })
}

impl Args {
    /// The folder of the parts, if the data is in parts.
    fn parts(&self) -> Option<PathBuf> {
        self.job_dir.as_ref().map(|job| job.join("data"))
    }

    /// The checkpoint to start from, the settings, the training data and the test data.
    fn open(
        &self,
        ranks: &Ranks,
        saving: &SaveFlags,
    ) -> Result<(Option<Origin>, Settings, Dataset, Option<Dataset>)> {
        if ranks.size() > 1
            && self.files.iter().chain(&self.test).any(|file| file == Path::new("-"))
        {
            return Err(usage("standard input reaches only one rank; name a file, or 'split' it"));
        }
        let origin = saving.origin()?;
        let card = origin.as_ref().map(|origin| &origin.card);
        let settings = self.settings.resolve(card.map(|card| &card.settings))?;
        let read_once = settings.epochs == 1 && self.holdout.is_none();
        let files = self.parts().map_or_else(|| self.files.clone(), |folder| vec![folder]);
        let data = self.data.open(&files, card.map(|card| &card.schema), read_once)?;
        let test = self.test.as_deref().map(|path| self.data.open_test(path, data.schema()));
        let test = test.transpose()?;
        Ok((origin, settings, data, test))
    }
}
