//! `heter-ps demo`.

use std::fmt;
use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use heter_data::{Dataset, Options};
use heter_ps::checkpoint::internal::Scratch;
use serde::Serialize;

use crate::clicks;
use crate::cluster::Ranks;
use crate::model::Kind;
use crate::output::{Lines, Output, count, note};
use crate::placement::Placement;
use crate::settings::SettingFlags;
use crate::train::{Job, Report, SaveFlags, Split};

const EXAMPLES: u64 = 300_000;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Write the clicks to FILE as CSV for `train`, instead of training
    #[arg(long, value_name = "FILE")]
    write: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub(super) fn run(args: &Args) -> Result<()> {
    if let Some(path) = &args.write {
        write(path)?;
        let path = path.display().to_string();
        return args.output.print(&Written { path, examples: EXAMPLES });
    }
    // The next demo removes it, if this one is interrupted.
    let file = Scratch::new(&std::env::temp_dir()).context("cannot create a temporary file")?;
    write(file.path())?;
    let split = Split::holdout(Dataset::open([file.path()], &Options::new())?, 0.2)?;
    let train = |model: Kind| {
        note(format_args!("training {} on generated clicks", model.name()));
        let (model, lr, epochs) = (Some(model), Some(0.05), Some(2));
        let settings = SettingFlags { model, lr, epochs, ..Default::default() }.resolve(None)?;
        let (placement, saving) = (Placement::default(), SaveFlags::default());
        let (split, sharding, ranks) = (split.clone(), Default::default(), Ranks::alone());
        Job { settings, split, placement, pass_size: None, saving, sharding, ranks }.run(None)
    };
    args.output.print(&Comparison { lr: train(Kind::Lr)?, fm: train(Kind::Fm)? })
}

fn write(path: &Path) -> Result<()> {
    File::create(path)
        .and_then(|file| clicks::write(&mut BufWriter::new(file), EXAMPLES))
        .with_context(|| format!("cannot write {}", path.display()))
}

#[derive(Serialize)]
struct Written {
    path: String,
    examples: u64,
}

impl fmt::Display for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "wrote {} examples to {}", count(self.examples), self.path)
    }
}

#[derive(Serialize)]
struct Comparison {
    lr: Report,
    fm: Report,
}

impl Lines for Comparison {
    fn to_lines(&self) -> Vec<String> {
        let Report { train_examples, test_examples, keys, .. } = self.fm;
        let [train, test, keys] = [train_examples, test_examples, keys].map(count);
        let [lr, fm] = [&self.lr, &self.fm].map(|report| {
            let [auc, loss] = [report.auc, report.logloss].map(|x| x.unwrap_or(f64::NAN));
            let rate = count(report.examples_per_s as u64);
            format!("{:5}  {auc:.4}  {loss:.4}    {rate}", report.model.name())
        });
        let text = format!(
            "{train} examples trained, {test} tested, {keys} keys\n\n\
             model  AUC     log loss  examples/s\n{lr}\n{fm}\n\n\
             These clicks depend on how a user's tastes match an item's. LR has one\n\
             weight per id and cannot see that; FM has a vector per id and can.\n\
             On your own log: heter-ps train FILE --holdout 0.2"
        );
        text.lines().map(String::from).collect()
    }
}
