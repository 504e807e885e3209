//! `heter-ps train`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::{PathBufValueParser, TypedValueParser};
use heter_train::{Event, Held, Loss, Options, Ranks, Split, Strategy, Trainer};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::cluster::{ClusterFlags, Folder, output_of};
use crate::hardware::HardwareFlags;
use crate::input::{DataFlags, open_with};
use crate::output::{Output, note};
use crate::progress::Progress;
use crate::results::Shown;
use crate::settings::SettingFlags;
use crate::usage::{one_of, up_to, usage};

const CHECKPOINTS: &str = "Checkpoints";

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
    /// Score the last share of the training examples, or a file, after each epoch; stop when that
    /// no longer improves, and keep the best epoch
    #[arg(long, value_name = "SHARE|FILE", allow_negative_numbers = true)]
    #[arg(value_parser = PathBufValueParser::new().try_map(Valid::parse))]
    valid: Option<Valid>,
    /// Search --lr, --l2 and --epochs on the --valid examples, then train on those too
    #[arg(long, requires = "valid")]
    tune: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    settings: SettingFlags,
    #[command(flatten)]
    hardware: HardwareFlags,
    /// Keep the tables in host memory, and only the rows of this many examples on the device
    #[arg(long, value_name = "EXAMPLES", value_parser = up_to(usize::MAX))]
    pass_size: Option<usize>,
    #[command(flatten)]
    data: DataFlags,
    /// Save in this folder: at the end, and on SIGINT or SIGTERM
    #[arg(long, value_name = "DIR", group = "folder", help_heading = CHECKPOINTS)]
    out: Option<PathBuf>,
    /// Also save after every so many steps, in the background
    #[arg(long, value_name = "STEPS", requires = "folder", help_heading = CHECKPOINTS)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    save_every: Option<u64>,
    /// Save only what has changed since the last save, which is what 'serve' follows fastest
    #[arg(long, requires = "folder", help_heading = CHECKPOINTS)]
    delta: bool,
    /// Keep the newest N checkpoints [default: 1]
    #[arg(long, value_name = "N", requires = "folder", value_parser = up_to(usize::MAX))]
    #[arg(help_heading = CHECKPOINTS)]
    keep: Option<usize>,
    /// Continue the run that is saved in --out, or start it if nothing is
    #[arg(long, requires = "folder", help_heading = CHECKPOINTS)]
    resume: bool,
    /// Start from the model that is saved in this folder, and train it on a new day's data
    #[arg(long, value_name = "DIR", help_heading = CHECKPOINTS)]
    init: Option<PathBuf>,
    #[command(flatten)]
    cluster: ClusterFlags,
    /// Train on the parts in JOB/data, and keep checkpoints and logs in JOB/output
    #[arg(long, value_name = "JOB", group = "folder", help_heading = ClusterFlags::HEADING)]
    job_dir: Option<PathBuf>,
    /// What the ranks split of the dense parameters
    #[arg(long, value_name = "STRATEGY", value_parser = one_of(Strategy::ALL, Strategy::name))]
    #[arg(default_value_t, help_heading = ClusterFlags::HEADING)]
    sharding: Strategy,
}

#[derive(Clone)]
enum Valid {
    Share(f64),
    File(PathBuf),
}

impl Valid {
    fn parse(word: PathBuf) -> Result<Self, &'static str> {
        match word.to_str().filter(|text| text.parse::<f64>().is_ok()) {
            Some(number) => share(number).map(Self::Share).or(Err(
                "expected a share between 0 and 1, such as 0.1; a file of this name needs ./ in front",
            )),
            None => Ok(Self::File(word)),
        }
    }
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|&share| 0.0 < share && share < 1.0);
    share.ok_or("expected a share between 0 and 1, such as 0.2")
}

pub(super) fn run(args: &Args) -> Result<()> {
    let options = args.options()?;
    let (is_job, check) = (args.job_dir.is_some(), &|| Ok(options.check_out()?));
    let folder = options.out.as_deref().map(|out| Folder { out, is_job, check });
    args.cluster.run(folder, |ranks, record| {
        let (trainer, split) =
            ranks.agree("opening the data", args.open(options.clone(), ranks))?;
        let (mut progress, mut catches) = (Progress::new(trainer.loss(), args.tune), false);
        let report = trainer.run(&split, |event| match event {
            Event::Activity { step, name, .. } => record(step, name),
            Event::Started if !std::mem::replace(&mut catches, true) => catch_signals(&options),
            event => progress.show(event),
        });
        drop(progress);
        let report = Shown(report?);
        if ranks.rank() == 0 { args.output.print(&report) } else { Ok(()) }
    })
}

/// From now on SIGINT and SIGTERM make a run that can save do so, instead of ending the process.
///
/// A second signal does no more than the first, since launchers often send one to the process and
/// another to its group.
fn catch_signals(options: &Options) {
    for signal in [SIGINT, SIGTERM].into_iter().filter(|_| options.out.is_some()) {
        if let Err(error) = signal_hook::flag::register(signal, options.stop.clone()) {
            note(format_args!("warning: signal {signal} will end the run without a save: {error}"));
        }
    }
}

impl Args {
    fn options(&self) -> Result<Options> {
        let mut own = Options::default();
        (own.settings, own.tune) = (self.settings.settings(), self.tune);
        own.out = self.out.clone().or(self.job_dir.as_deref().map(output_of));
        (own.save_every, own.delta, own.keep) = (self.save_every, self.delta, self.keep);
        (own.resume, own.init) = (self.resume, self.init.clone());
        (own.hardware, own.pass_size) = (self.hardware.hardware()?, self.pass_size);
        own.sharding = self.sharding;
        Ok(own)
    }

    fn open(&self, mut options: Options, ranks: &Ranks) -> Result<(Trainer, Split)> {
        let valid_file = match &self.valid {
            Some(Valid::File(file)) => Some(file),
            _ => None,
        };
        let held = Vec::from_iter(self.test.iter().chain(valid_file));
        let mut named = self.files.iter().chain(held.iter().copied());
        if ranks.size() > 1 && named.any(|file| file == Path::new("-")) {
            return Err(usage("standard input reaches only one rank; name a file, or 'split' it"));
        }
        options.ranks = ranks.clone();
        let trainer = Trainer::new(options)?;
        let reads_once = trainer.has_one_epoch() && self.holdout.is_none() && self.valid.is_none();
        let reading = self.data.options().single_pass(reads_once).exclude(&held);
        let reading = reading.real_labels(trainer.loss() == Loss::Squared);
        let parts = self.job_dir.as_ref().map(|job| job.join("data"));
        let files = if parts.is_some() { parts.as_slice() } else { &self.files };
        let data = crate::input::open(files, trainer.schema(), &reading)?;

        let (schema, plain) = (data.schema().clone(), self.data.file.options());
        let open_held = |file: &PathBuf, reads_once| {
            let options = plain.clone().single_pass(reads_once);
            open_with(std::slice::from_ref(file), &schema, &options).map(Held::Data)
        };
        let test = self.test.as_ref().map(|file| open_held(file, true)).transpose()?;
        let valid = match &self.valid {
            Some(Valid::Share(share)) => Some(Held::Share(*share)),
            _ => valid_file.map(|file| open_held(file, false)).transpose()?,
        };
        let split = match parts {
            Some(folder) => Split::parts(data, folder, plain.exclude(&held)),
            None => Split::new(data),
        };
        let split = test.or(self.holdout.map(Held::Share)).into_iter().fold(split, Split::test);
        Ok((trainer, valid.into_iter().fold(split, Split::valid)))
    }
}
