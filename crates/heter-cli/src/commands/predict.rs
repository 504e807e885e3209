//! `heter-ps predict`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::feed::Span;
use crate::input::FileFlags;
use crate::metrics::probability;
use crate::placement::Placement;
use crate::predictor::Predictor;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The folder of `train --out`, or the prefix or folder of an export
    #[arg(value_name = "DIR")]
    model: PathBuf,
    /// Examples, with or without labels: files, folders, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    file: FileFlags,
    #[command(flatten)]
    placement: Placement,
}

pub(super) fn run(args: &Args) -> Result<()> {
    const UNWRITTEN: &str = "cannot write the predictions";
    let mut predictor = Predictor::open(&args.model, &args.placement)?;
    let data = args.file.open_unlabelled(&args.files, predictor.schema())?;
    let mut out = BufWriter::new(io::stdout().lock());
    predictor.score(Span::whole(data), |logit| {
        // A float prints with the fewest digits that read back as the same bits.
        writeln!(out, "{}", logit.map_or(f32::NAN, probability)).context(UNWRITTEN)
    })?;
    out.flush().context(UNWRITTEN)
}
