//! One rank's share of a checkpoint that is not yet committed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::disk::Disk;
use crate::header::Notes;
use crate::json::Metadata;
use crate::manifest::{self, Manifest, SectionEntry, TableEntry};
use crate::tensor_file::{self, FilePlan, FileSum, PlanWriter};
use crate::{CheckpointId, Result, Section, Source, Tensor, shard, workers};

/// Each file costs the source one pass over its keys, so beyond this number files grow instead.
const MAX_FILES: u64 = 32;

/// How files are written.
#[derive(Clone, Debug)]
pub(crate) struct WriteOptions {
    pub(crate) disk: Disk,
    pub(crate) threads: usize,
    pub(crate) file_bytes: u64,
}

/// What a rank has written, as it reports it to the one that commits.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct RankReport {
    tables: Vec<(TableEntry, Option<RangeInclusive<u64>>)>,
    tensor_files: Vec<FileSum>,
    tensor_names: Vec<String>,
    metadata: Metadata,
}

/// The checkpoint that [`Writer::write`](crate::Writer::write) is about to commit.
#[derive(Debug)]
pub struct Draft {
    pub(crate) settings: WriteOptions,
    pub(crate) folder: PathBuf,
    pub(crate) rank: usize,
    pub(crate) is_delta: bool,
    pub(crate) report: RankReport,
}

impl Draft {
    /// Whether tables are to give only their changes since the base, and not all their rows.
    pub fn is_delta(&self) -> bool {
        self.is_delta
    }

    /// Adds a table of which this rank holds `rows` rows: those with an owner hash in `hashes`.
    ///
    /// Every rank adds the same tables in the same order. Their ranges must tile all hashes, so a
    /// rank that only holds a replica gives `None`.
    pub fn table(
        &mut self,
        name: &str,
        hashes: impl Into<Option<RangeInclusive<u64>>>,
        rows: u64,
    ) -> TableDraft<'_> {
        let hashes = hashes.into().filter(|hashes| !hashes.is_empty());
        let rows = if hashes.is_some() { rows } else { 0 };
        let entry = TableEntry { name: name.into(), rows, ..TableEntry::default() };
        self.report.tables.push((entry, hashes));
        TableDraft { index: self.report.tables.len() - 1, draft: self }
    }

    /// Writes dense tensors. The checkpoint holds those of all ranks, so each name must be unique.
    pub fn tensors(&mut self, tensors: &BTreeMap<String, Tensor>) -> Result<()> {
        if tensors.is_empty() {
            return Ok(());
        }
        let name = format!("dense-{:04}-{}.safetensors", self.rank, self.report.tensor_files.len());
        let plan = FilePlan::safetensors(&tensor_file::infos(tensors), &Notes::new())?;
        let mut file =
            PlanWriter::create(&self.settings.disk, self.folder.join(&name), name, &plan)?;
        file.append_all(tensors.values())?;
        self.report.tensor_files.push(file.finish()?);
        self.report.tensor_names.extend(tensors.keys().cloned());
        Ok(())
    }

    /// Stores a value in the manifest. Of several ranks that use one name, the lowest counts.
    ///
    /// # Errors
    /// If JSON cannot hold it, as it cannot a NaN or an infinity.
    pub fn metadata(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.report.metadata.set(name, value)
    }
}

/// A table within a [`Draft`]. It needs at least [`Section::Rows`].
#[derive(Debug)]
pub struct TableDraft<'a> {
    draft: &'a mut Draft,
    index: usize,
}

impl TableDraft<'_> {
    /// Stores a value with the table, such as its settings. All ranks must give the same.
    pub fn metadata(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.draft.report.tables[self.index].0.metadata.set(name, value)
    }

    /// Writes the records of `source` that lie in this rank's range, several files at a time.
    pub fn write(&mut self, section: Section, source: &dyn Source) -> Result<()> {
        let Draft { settings, folder, rank, report, .. } = &mut *self.draft;
        let (table, hashes) = &mut report.tables[self.index];
        let invalid = |reason| invalid!("table '{}': {reason}", table.name);
        let label = format!("{section:?}").to_lowercase();
        if table.sections.contains_key(&section) {
            return Err(invalid(format!("its {label} section is written twice")));
        }
        let fields = source.fields();
        manifest::check_fields(&fields).map_err(invalid)?;
        let bytes = source.size_hint().saturating_mul(manifest::row_bytes(&fields) as u64);
        let count = bytes.div_ceil(settings.file_bytes).clamp(1, MAX_FILES);
        let ranges: Vec<_> =
            hashes.iter().flat_map(|hashes| split(hashes, count)).enumerate().collect();
        // The name is only a hint to people, since the index tells tables apart.
        let hint =
            table.name.chars().take(40).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
        let stem = format!("{}-{}-{label}-{rank:04}", self.index, hint.collect::<String>());
        let files = workers::map(&ranges, settings.threads, |(part, hashes)| {
            let name = format!("{stem}-{part:02}.safetensors");
            shard::write(&settings.disk, folder, name, source, hashes)
        })?;
        // Waiting only now lets the device work on one file while the next is filled.
        let (files, unsynced): (Vec<_>, Vec<_>) = files.into_iter().flatten().unzip();
        workers::map(&unsynced, settings.threads, |file| file.sync())?;
        table.sections.insert(section, SectionEntry { fields, files });
        Ok(())
    }
}

/// Cuts a range in the way that [`heter_table::owned_hashes`] cuts the whole.
fn split(hashes: &RangeInclusive<u64>, parts: u64) -> impl Iterator<Item = RangeInclusive<u64>> {
    let (first, length) =
        (u128::from(*hashes.start()), u128::from(hashes.end() - hashes.start()) + 1);
    let parts = length.min(parts.into());
    let start = move |part: u128| first + (length * part).div_ceil(parts);
    (0..parts).map(move |part| start(part) as u64..=(start(part + 1) - 1) as u64)
}

/// Joins the reports of all ranks, if together they describe one whole checkpoint. Gives its
/// manifest, and the names of its dense tensors.
pub(crate) fn assemble(
    checkpoint: CheckpointId,
    base: Option<CheckpointId>,
    runs: Vec<String>,
    reports: Vec<RankReport>,
) -> Result<(Manifest, BTreeSet<String>)> {
    let (mut whole, mut tables) = (RankReport::default(), Vec::new());
    for (rank, report) in reports.into_iter().enumerate() {
        if rank > 0 && report.tables.len() != tables.len() {
            return Err(invalid!("ranks 0 and {rank} save different numbers of tables"));
        }
        for (at, (share, hashes)) in report.tables.into_iter().enumerate() {
            match rank {
                0 => tables.push((share, Vec::new())),
                _ => merge(&mut tables[at].0, share, rank)?,
            }
            tables[at].1.extend(hashes);
        }
        whole.tensor_files.extend(report.tensor_files);
        whole.tensor_names.extend(report.tensor_names);
        for (name, value) in report.metadata.0 {
            whole.metadata.0.entry(name).or_insert(value);
        }
    }
    for (table, ranges) in &mut tables {
        ranges.sort_by_key(|range: &RangeInclusive<u64>| *range.start());
        let follow = |next, range: &RangeInclusive<u64>| {
            (u128::from(*range.start()) == next).then(|| u128::from(*range.end()) + 1)
        };
        if ranges.iter().try_fold(0, follow) != Some(1 << 64) {
            return Err(invalid!(
                "table '{}': the ranks' ranges overlap or leave a gap; all must save through Writer::lock_among",
                table.name
            ));
        }
    }
    let mut tensors = BTreeSet::new();
    if let Some(name) = whole.tensor_names.into_iter().find_map(|name| tensors.replace(name)) {
        return Err(invalid!("tensor '{name}' is saved twice; let one rank save it"));
    }
    let tables = tables.into_iter().map(|(table, _)| table).collect();
    let (metadata, tensor_files) = (whole.metadata, whole.tensor_files);
    Ok((Manifest { checkpoint, base, runs, metadata, tables, tensor_files }, tensors))
}

fn merge(table: &mut TableEntry, share: TableEntry, rank: usize) -> Result<()> {
    let shape = |table: &TableEntry| -> Vec<_> {
        table.sections.iter().map(|(&section, entry)| (section, entry.fields.clone())).collect()
    };
    if (&table.name, &table.metadata, shape(table)) != (&share.name, &share.metadata, shape(&share))
    {
        return Err(invalid!(
            "table '{}': ranks 0 and {rank} disagree on its name, fields or settings",
            table.name
        ));
    }
    table.rows += share.rows;
    for (section, share) in table.sections.values_mut().zip(share.sections.into_values()) {
        section.files.extend(share.files);
    }
    Ok(())
}
