//! `heter-ps predict`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use heter_data::Options;
use heter_train::{Predictor, Row};

use crate::hardware::HardwareFlags;
use crate::input::{FileFlags, open_with};
use crate::output::escape;
use crate::progress::tell;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The folder of `train --out`, or the prefix or folder of an export
    #[arg(value_name = "DIR")]
    model: PathBuf,
    /// Examples, with or without labels: files, folders, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Start each line with this column's cell and a tab
    #[arg(long, value_name = "COL")]
    id: Option<String>,
    /// Print each example's keys in place of its prediction
    #[arg(long)]
    keys: bool,
    #[command(flatten)]
    file: FileFlags,
    #[command(flatten)]
    hardware: HardwareFlags,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let mut predictor = Predictor::open(&args.model, &args.hardware.hardware()?)?;
    let options = args.id.iter().fold(args.file.options(), Options::id);
    let data =
        open_with(&args.files, predictor.schema(), &options.labels(false).single_pass(true))?;
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let answer = |rows: &[Row]| {
        let written = rows.iter().try_for_each(|row| args.write(row, &mut out));
        written.and_then(|()| out.flush()).context("cannot write the predictions")
    };
    predictor.predict_all(&data, answer, tell)
}

impl Args {
    fn write(&self, row: &Row, out: &mut impl Write) -> io::Result<()> {
        if self.id.is_some() {
            write!(out, "{}\t", escape(row.id))?;
        }
        if !self.keys {
            // A float prints with the fewest digits that read back as the same bits.
            return writeln!(out, "{}", row.prediction);
        }
        for (at, key) in row.keys.iter().enumerate() {
            write!(out, "{}{key}", if at == 0 { "" } else { " " })?;
        }
        writeln!(out)
    }
}
