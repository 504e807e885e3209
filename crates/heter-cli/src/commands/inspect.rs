//! `heter-ps inspect`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use heter_ps::checkpoint::{ALL_HASHES, Checkpoint, Export, SavedTable, Section, TensorInfo};
use indicatif::HumanBytes;
use serde::Serialize;
use serde_json::Value;

use crate::output::{Lines, Output, count};

/// The text shows so many characters of a value, and `--json` all.
const SHOWN_CHARS: usize = 160;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A folder of checkpoints, one checkpoint in it, or an export
    #[arg(value_name = "DIR")]
    path: PathBuf,
    #[command(flatten)]
    output: Output,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let report = match Checkpoint::find(&args.path)? {
        Some(checkpoint) => of_checkpoint(&checkpoint, Checkpoint::list(&args.path)?.len())?,
        None => of_export(&Export::find(&args.path)?.ok_or_else(|| nothing_saved(&args.path))?)?,
    };
    args.output.print(&report)
}

pub(super) fn nothing_saved(path: &Path) -> anyhow::Error {
    anyhow::anyhow!("{}: no checkpoint or export here", path.display())
}

#[derive(Serialize)]
struct Report {
    path: String,
    #[serde(flatten)]
    kind: Kind,
    tables: Vec<TableListing>,
    tensors: Vec<Array>,
    metadata: BTreeMap<String, Option<Value>>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Kind {
    Checkpoint { bytes: u64, bases: Vec<String>, checkpoints_in_folder: usize },
    Export { format: String, ranks: usize, checksummed: bool },
}

#[derive(Serialize)]
struct TableListing {
    name: String,
    rows: u64,
    dim: usize,
    #[serde(flatten)]
    training: Option<Training>,
}

/// What a checkpoint has of a table, and an export lacks.
#[derive(Serialize)]
struct Training {
    fields: Vec<Array>,
    stored_rows: u64,
    removed_rows: u64,
    waiting_keys: u64,
    settings: Value,
}

/// A dense tensor, or a field of a row.
#[derive(Serialize)]
struct Array {
    name: String,
    dtype: String,
    shape: Vec<usize>,
}

impl Array {
    fn of(info: &TensorInfo) -> Self {
        let (name, shape) = (info.name.clone(), info.shape.clone());
        Self { name, dtype: info.element_type.to_string(), shape }
    }
}

fn of_checkpoint(checkpoint: &Checkpoint, checkpoints_in_folder: usize) -> Result<Report> {
    let entry = |name: &str| Ok((name.to_owned(), checkpoint.metadata(name)?));
    Ok(Report {
        path: checkpoint.path().display().to_string(),
        kind: Kind::Checkpoint {
            bytes: checkpoint.files().fold(0, |sum, (_, bytes)| bytes.saturating_add(sum)),
            bases: checkpoint.bases().map(|base| base.display().to_string()).collect(),
            checkpoints_in_folder,
        },
        tables: checkpoint.tables().map(of_table).collect::<Result<_>>()?,
        tensors: checkpoint.tensor_infos()?.iter().map(Array::of).collect(),
        metadata: checkpoint.metadata_names().map(entry).collect::<Result<_>>()?,
    })
}

fn of_table(table: SavedTable<'_>) -> Result<TableListing> {
    let weights = table.fields().iter().find(|field| field.name == heter_ps::field::WEIGHTS);
    let fields = table.fields().iter().map(|field| Array {
        name: field.name.clone(),
        dtype: format!("{:?}", field.dtype),
        shape: vec![field.width],
    });
    Ok(TableListing {
        name: table.name().into(),
        rows: table.rows(),
        dim: weights.map_or(0, |field| field.width),
        training: Some(Training {
            fields: fields.collect(),
            stored_rows: table.stored(Section::Rows),
            removed_rows: table.stored(Section::Removed),
            waiting_keys: waiting_keys(table)?,
            settings: table.metadata("settings")?.unwrap_or_default(),
        }),
    })
}

fn waiting_keys(table: SavedTable<'_>) -> Result<u64> {
    let count = AtomicU64::new(table.stored(Section::Admission));
    // A delta may hold only the counts that have changed.
    if count.load(Relaxed) == 0 {
        table.read_admission(ALL_HASHES, |own| {
            count.fetch_add(own.len() as u64, Relaxed);
            anyhow::Ok(())
        })?;
    }
    Ok(count.into_inner())
}

fn of_export(export: &Export) -> Result<Report> {
    let table = |name: &str| {
        let table = export.table(name)?;
        Ok(TableListing {
            name: name.into(),
            rows: table.rows() as u64,
            dim: table.dim(),
            training: None,
        })
    };
    let entry = |name: &str| Ok((name.to_owned(), export.metadata(name)?));
    Ok(Report {
        path: export.prefix().display().to_string(),
        kind: Kind::Export {
            format: format!("{:?}", export.format()).to_lowercase(),
            ranks: export.ranks(),
            checksummed: export.is_verified(),
        },
        tables: export.table_names().map(table).collect::<Result<_>>()?,
        tensors: export.dense_infos().map(Array::of).collect(),
        metadata: export.metadata_names().map(entry).collect::<Result<_>>()?,
    })
}

impl Lines for Report {
    fn to_lines(&self) -> Vec<String> {
        let mut lines = vec![format!("{}: {}", self.path, self.kind)];
        let is_delta = matches!(&self.kind, Kind::Checkpoint { bases, .. } if !bases.is_empty());
        for TableListing { name, rows, dim, training } in &self.tables {
            lines.push(format!("table {name}: {} rows of dim {dim}", count(*rows)));
            lines.extend(training.iter().flat_map(|training| training.lines(is_delta)));
        }
        lines.extend(self.tensors.iter().map(|tensor| format!("tensor {tensor}")));
        for (name, value) in &self.metadata {
            match value {
                Some(Value::Object(parts)) if !parts.is_empty() => {
                    lines.extend(
                        parts.iter().map(|(part, x)| metadata(&format!("{name}.{part}"), x)),
                    );
                }
                value => lines.push(metadata(name, value.as_ref().unwrap_or(&Value::Null))),
            }
        }
        lines
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Checkpoint { bytes, bases, checkpoints_in_folder } => {
                match bases.first() {
                    Some(base) => write!(f, "a delta of {} on {base}", HumanBytes(*bytes))?,
                    None => write!(f, "a full checkpoint of {}", HumanBytes(*bytes))?,
                }
                if *checkpoints_in_folder > 1 {
                    write!(f, ", the newest of {checkpoints_in_folder}")?;
                }
                Ok(())
            }
            Self::Export { format, ranks, checksummed } => {
                let checksums = if *checksummed { "" } else { ", without checksums" };
                write!(f, "an export, format {format}, ranks {ranks}{checksums}")
            }
        }
    }
}

fn metadata(name: &str, value: &Value) -> String {
    let text = value.to_string();
    let more = if text.chars().count() > SHOWN_CHARS { "…" } else { "" };
    format!("metadata {name}: {text:.SHOWN_CHARS$}{more}")
}

impl Training {
    fn lines(&self, is_delta: bool) -> Vec<String> {
        let mut lines = Vec::new();
        for role in ["optimizer", "scalar_optimizer"] {
            if let Some(name) = self.settings[role]["name"].as_str() {
                let values = self.settings[role]["hyperparameters"].as_object();
                let values = values.into_iter().flatten().map(|(name, x)| format!(", {name} {x}"));
                lines.push(format!("  {role}: {name}{}", String::from_iter(values)));
            }
        }
        if let Some(steps) = self.settings["clock"]["step"].as_u64() {
            lines.push(format!("  steps: {}", count(steps)));
        }
        let fields: Vec<_> = self.fields.iter().map(Array::to_string).collect();
        lines.push(format!("  fields: {}", fields.join(", ")));
        if self.waiting_keys > 0 {
            lines.push(format!("  keys that wait for admission: {}", count(self.waiting_keys)));
        }
        if is_delta {
            let [stored, removed] = [self.stored_rows, self.removed_rows].map(count);
            lines.push(format!("  in this delta: {stored} rows changed, {removed} removed"));
        }
        lines
    }
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{:?}", self.name, self.dtype, self.shape)
    }
}
