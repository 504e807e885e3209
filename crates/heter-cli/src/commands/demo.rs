//! `heter-ps demo`.

use std::fmt;
use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use heter_data::Dataset;
use heter_ps::checkpoint::internal::Scratch;
use heter_train::{Held, Kind, Options, Report, Split, Trainer};
use serde::Serialize;

use crate::clicks;
use crate::output::{Lines, Output, count, note};
use crate::progress::Progress;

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
    let split =
        Split::new(Dataset::open([file.path()], &Default::default())?).test(Held::Share(0.2));
    let train = |model: Kind| {
        note(format_args!("training {} on generated clicks", model.name()));
        let mut options = Options::default();
        options.settings.model = Some(model);
        let trainer = Trainer::new(options)?;
        let mut progress = Progress::new(trainer.loss(), false);
        trainer.run(&split, |event| progress.show(event))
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
            let [auc, loss] =
                [report.quality.auc, report.quality.logloss].map(|x| x.unwrap_or(f64::NAN));
            let rate = count(report.examples_per_s as u64);
            format!("{:8}  {auc:.4}  {loss:.4}    {rate}", report.model.name())
        });
        let constant = self.fm.quality.baseline_logloss.unwrap_or(f64::NAN);
        let text = format!(
            "{train} examples trained, {test} tested, {keys} keys\n\n\
             model     AUC     log loss  examples/s\nconstant  0.5000  {constant:.4}\n{lr}\n{fm}\n\n\
             These clicks depend on how a user's tastes match an item's. LR has one\n\
             weight per id and cannot see that; FM has a vector per id and can.\n\
             On your own log: heter-ps train FILE --holdout 0.2"
        );
        text.lines().map(String::from).collect()
    }
}
