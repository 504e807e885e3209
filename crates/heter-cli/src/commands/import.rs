//! `heter-ps import`.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use heter_ps::checkpoint::paddle::{Layout, Rule};
use heter_ps::checkpoint::{self, Checkpoint, Export, Writer};
use heter_ps::{Builder, Ctr, HeterPs, Optimizer, Save, TableConfig};
use serde::Serialize;
use serde_json::Value;

use crate::output::{Output, count};
use crate::usage::{up_to, usage};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The folder of a text table of Paddle's, the prefix of an export, or one file of tensors
    source: PathBuf,
    /// The folder for the checkpoint, which must have none yet
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    /// The rule whose state a text table holds, such as paddle-adagrad; or that an export's tables
    /// start afresh under [default for exports: adagrad]
    #[arg(long, value_name = "NAME")]
    optimizer: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    text: TextFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "For a text table, whose files do not say")]
struct TextFlags {
    /// The order of the columns: common (CPU server) or dymf (GPU server)
    #[arg(long, requires_all = ["dim", "optimizer"])]
    layout: Option<Layout>,
    /// The width of a vector. Several, in the dymf layout, make the tables NAME_<dim>
    #[arg(long, value_name = "D,...", value_delimiter = ',', requires = "layout")]
    #[arg(value_parser = up_to(heter_table::MAX_DIM))]
    dim: Vec<usize>,
    /// The table's name [default: sparse]
    #[arg(long, value_name = "NAME", requires = "layout")]
    table: Option<String>,
}

pub(super) fn run(args: &Args) -> Result<()> {
    check_unused(&args.to)?;
    let (ps, save) = match args.text.layout {
        Some(layout) => (read_text(args, layout)?, Save::new()),
        None => read_tensors(args)?,
    };
    let mut writer = Writer::lock(&args.to)?;
    // Another process may have saved there during the reading.
    check_unused(&args.to)?;
    let saved = Checkpoint::open(ps.save_with(&mut writer, &save)?.path)?;
    args.output.print(&Report {
        path: saved.path().display().to_string(),
        tables: saved.tables().count(),
        rows: saved.tables().map(|table| table.rows()).sum(),
        tensors: saved.tensor_infos()?.len(),
    })
}

fn check_unused(dir: &Path) -> Result<()> {
    let is_unused = Checkpoint::list(dir)?.is_empty();
    ensure!(is_unused, "{}: a checkpoint is here already; import to another folder", dir.display());
    Ok(())
}

fn bad_optimizer(error: impl fmt::Display) -> anyhow::Error {
    usage(format_args!("--optimizer: {error}"))
}

fn read_text(args: &Args, layout: Layout) -> Result<HeterPs> {
    let rule: Rule =
        args.optimizer.as_deref().unwrap_or_default().parse().map_err(bad_optimizer)?;
    let (name, dims) = (args.text.table.as_deref().unwrap_or("sparse"), &args.text.dim);
    if dims.len() > 1 && layout != Layout::Dymf {
        return Err(usage("only --layout dymf has vectors of several widths"));
    }
    let optimizer = Optimizer::by_name(rule.name())?;
    let tables = dims.iter().map(|&dim| {
        let name = if dims.len() > 1 { format!("{name}_{dim}") } else { name.into() };
        TableConfig::new(name, dim).ctr(Ctr::default()).optimizer(optimizer.clone())
    });
    let ps = tables.fold(HeterPs::builder(), Builder::table).build()?;
    let names: Vec<_> = ps.table_names().iter().map(String::as_str).collect();
    ps.import_paddle(&names, &args.source, layout)?;
    Ok(ps)
}

fn read_tensors(args: &Args) -> Result<(HeterPs, Save)> {
    let source = &args.source;
    let name = args.optimizer.as_deref().unwrap_or("adagrad");
    let optimizer = Optimizer::by_name(name).map_err(bad_optimizer)?;
    if let Some(export) = Export::find(source)? {
        return read_export(&export, &optimizer);
    }
    source.metadata().with_context(|| format!("cannot open {}", source.display()))?;
    let has = |extension| source.extension().is_some_and(|found| found == extension);
    if !["pdparams", "pdopt", "safetensors"].into_iter().any(has) {
        let source = source.display();
        return Err(usage(format_args!(
            "{source} is no export; a text table needs --layout, --optimizer and --dim"
        )));
    }
    let tensors = checkpoint::load(source)?.tensors().clone();
    Ok((HeterPs::builder().build()?, Save::new().tensors(tensors)))
}

fn read_export(export: &Export, optimizer: &Optimizer) -> Result<(HeterPs, Save)> {
    let mut builder = HeterPs::builder();
    for name in export.table_names() {
        let table = TableConfig::new(name, export.table(name)?.dim());
        builder = builder.table(table.optimizer(optimizer.clone()));
    }
    let ps = builder.build()?;
    for name in export.table_names() {
        let table = export.table(name)?;
        table.read(|keys, weights| ps.assign(name, keys, weights))?;
        let prefix = export.prefix().display();
        ensure!(ps.len(name)? == table.rows(), "{prefix}: table '{name}' has a key twice");
    }
    let mut save = Save::new().tensors(export.dense_tensors()?);
    for name in export.metadata_names() {
        save = save.metadata(name, &export.metadata::<Value>(name)?)?;
    }
    Ok((ps, save))
}

#[derive(Serialize)]
struct Report {
    path: String,
    tables: usize,
    rows: u64,
    tensors: usize,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, tables, rows, tensors } = self;
        write!(f, "imported to {path}: tables {tables}, rows {}, tensors {tensors}", count(*rows))
    }
}
