//! `heter-ps export`.

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use heter_ps::checkpoint::paddle::Layout;
use heter_ps::checkpoint::{self, Checkpoint, ExportDtype, ExportOptions};
use heter_ps::{HeterPs, Load, Selection, TextExport};
use indicatif::HumanBytes;
use serde::Serialize;

use crate::output::Output;
use crate::usage::{one_of, up_to, usage};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A folder of checkpoints, of which the newest is taken, or one checkpoint in it
    #[arg(value_name = "DIR")]
    path: PathBuf,
    /// What the files' names start with, as in serve/model; for paddle-text a new folder
    #[arg(long, value_name = "PREFIX")]
    to: PathBuf,
    #[arg(long, default_value = "safetensors")]
    format: Format,
    /// The type of the tables' weights; int8 has a scale for each row [default: float32]
    #[arg(long, value_parser = one_of(ExportDtype::ALL, ExportDtype::name))]
    dtype: Option<ExportDtype>,
    /// Split each table by rows over so many files [default: 1]
    #[arg(long, value_name = "N", value_parser = up_to(512))]
    ranks: Option<usize>,
    /// Replace another program's files at the prefix, or an export with tensors that this one lacks
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    text: TextFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// PREFIX_dist<rank>.safetensors
    Safetensors,
    /// PREFIX_dist<rank>.pdparams and .pdattr, for Paddle's auto-parallel loader
    Paddle,
    /// CTR rows with their optimizer state, for Paddle's parameter server
    PaddleText,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "For paddle-text")]
struct TextFlags {
    /// The order of the columns: common (CPU server) or dymf (GPU server)
    #[arg(long)]
    layout: Option<Layout>,
    /// The number of files, which must be Paddle's shard_num [default: 1000]
    #[arg(long, value_name = "N", value_parser = up_to(100_000))]
    shard_num: Option<usize>,
    /// The tables to write [default: all]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    table: Vec<String>,
    /// Only the rows that are worth serving, as Paddle's base and delta saves choose them
    #[arg(long)]
    select: Option<Select>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Select {
    Base,
    Delta,
}

pub(super) fn run(args: &Args) -> Result<()> {
    args.output.print(&match args.format {
        Format::Safetensors => export_tensors(args, checkpoint::Format::Safetensors)?,
        Format::Paddle => export_tensors(args, checkpoint::Format::Paddle)?,
        Format::PaddleText => export_text(args)?,
    })
}

fn export_tensors(args: &Args, format: checkpoint::Format) -> Result<Report> {
    if args.text != TextFlags::default() {
        return Err(usage("--layout, --shard-num, --table and --select need --format paddle-text"));
    }
    let options = ExportOptions::new().format(format).ranks(args.ranks.unwrap_or(1));
    let options = options.dtype(args.dtype.unwrap_or_default()).overwrite(args.overwrite);
    let exported = Checkpoint::open(&args.path)?.export(&args.to, &options)?;
    let path = exported.prefix.display().to_string();
    Ok(Report { path, files: exported.files.len(), bytes: exported.bytes })
}

fn export_text(args: &Args) -> Result<Report> {
    let TextFlags { layout, shard_num, ref table, select } = args.text;
    if args.ranks.is_some() {
        return Err(usage("--format paddle-text is split by --shard-num, not by --ranks"));
    }
    if args.dtype.is_some() {
        return Err(usage("--format paddle-text keeps every bit, and takes no --dtype"));
    }
    if args.overwrite {
        return Err(usage("--format paddle-text needs a new folder, and takes no --overwrite"));
    }
    let layout =
        layout.ok_or_else(|| usage("--format paddle-text needs --layout common or dymf"))?;
    let mut options = TextExport::new(layout);
    if let Some(shards) = shard_num {
        options = options.shards(shards);
    }
    if let Some(select) = select {
        options = options.selection(match select {
            Select::Base => Selection::Base,
            Select::Delta => Selection::Delta,
        });
    }
    let ps = HeterPs::builder().load_with(&Checkpoint::open(&args.path)?, &Load::new())?;
    let names = if table.is_empty() { ps.table_names() } else { table };
    ps.export_paddle(&Vec::from_iter(names.iter().map(String::as_str)), &args.to, &options)?;
    let sizes = args.to.read_dir()?.map(|file| Ok(file?.metadata()?.len()));
    let sizes = sizes.collect::<Result<Vec<_>>>()?;
    Ok(Report {
        path: args.to.display().to_string(),
        files: sizes.len(),
        bytes: sizes.iter().sum(),
    })
}

#[derive(Serialize)]
struct Report {
    path: String,
    files: usize,
    bytes: u64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, files, bytes } = self;
        let plural = if *files == 1 { "" } else { "s" };
        write!(f, "exported {} in {files} file{plural} to {path}", HumanBytes(*bytes))
    }
}
