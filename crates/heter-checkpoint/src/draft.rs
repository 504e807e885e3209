//! One rank's share of a checkpoint that is not yet committed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use heter_table::{Field, owned_hashes};
use serde::{Deserialize, Serialize};

use crate::disk::Disk;
use crate::header::Notes;
use crate::json::Metadata;
use crate::manifest::{self, Manifest, SectionEntry, TableEntry};
use crate::row_files::{RowFiles, synced};
use crate::shard::ShardWriter;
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
    pub(crate) id: CheckpointId,
    pub(crate) base: Option<CheckpointId>,
    pub(crate) report: RankReport,
}

impl Draft {
    /// Whether tables are to give only their changes since the base, and not all their rows.
    pub fn is_delta(&self) -> bool {
        self.base.is_some()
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

/// What a save of live tables needs.
#[doc(hidden)]
impl Draft {
    /// The table that was added as the `number`th.
    pub fn table_at(&mut self, number: usize) -> TableDraft<'_> {
        TableDraft { index: number, draft: self }
    }

    /// Runs `work` on each of `items`, on the writer's threads.
    pub fn each<T: Sync>(&self, items: &[T], work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
        workers::map(items, self.settings.threads, work).map(drop)
    }

    /// Makes `files`, which have all their rows, part of the checkpoint.
    pub fn close(&mut self, files: &RowFiles) -> Result<()> {
        let finished = files.finish(self.settings.threads)?;
        let section = self.report.tables[files.table].0.sections.get_mut(&Section::Rows);
        section.into_iter().for_each(|section| section.files = finished.clone());
        Ok(())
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
        let fields = source.fields();
        let (stem, count) = self.open(section, &fields, source.size_hint())?;
        let Draft { settings, folder, report, .. } = &mut *self.draft;
        let (table, hashes) = &mut report.tables[self.index];
        let ranges: Vec<_> =
            hashes.iter().flat_map(|hashes| split(hashes, count)).enumerate().collect();
        let files = workers::map(&ranges, settings.threads, |(part, hashes)| {
            shard::write(&settings.disk, folder, file_name(&stem, *part), source, hashes)
        })?;
        let files = synced(files.into_iter().flatten().collect(), settings.threads)?;
        table.sections.insert(section, SectionEntry { fields, files });
        Ok(())
    }

    /// At most `most_files` files for the rows of the `rank`th of `ranks`, of which there are `counts`
    /// in a power of two of equal ranges. [`Draft::close`] takes them back.
    #[doc(hidden)]
    pub fn row_files(
        &mut self,
        fields: &Arc<[Field]>,
        (rank, ranks): (usize, usize),
        counts: &[u64],
        most_files: usize,
    ) -> Result<RowFiles> {
        let (stem, count) = self.open(Section::Rows, fields, counts.iter().sum())?;
        let count = (count as usize).min(most_files).next_power_of_two().min(counts.len());
        let Draft { settings, folder, .. } = &*self.draft;
        let file = |(part, counts): (usize, &[u64])| {
            let (rows, place) = (counts.iter().sum::<u64>(), (&**folder, file_name(&stem, part)));
            let hashes = owned_hashes(rank * count + part, ranks * count).filter(|_| rows > 0);
            let new = |hashes| {
                ShardWriter::new(&settings.disk, place, fields.clone(), &hashes, rows as usize)
            };
            hashes.map(new).transpose().map(Into::into)
        };
        let files =
            counts.chunks(counts.len() / count).enumerate().map(file).collect::<Result<_>>()?;
        Ok(RowFiles { table: self.index, ranks, files })
    }

    /// Adds a section without files. Gives how their names start, and how many suit so many `records`.
    fn open(
        &mut self,
        section: Section,
        fields: &Arc<[Field]>,
        records: u64,
    ) -> Result<(String, u64)> {
        let Draft { settings, rank, report, .. } = &mut *self.draft;
        let table = &mut report.tables[self.index].0;
        let invalid = |reason| invalid!("table '{}': {reason}", table.name);
        let label = format!("{section:?}").to_lowercase();
        if table.sections.contains_key(&section) {
            return Err(invalid(format!("its {label} section is written twice")));
        }
        manifest::check_fields(fields).map_err(invalid)?;
        table.sections.insert(section, SectionEntry { fields: fields.clone(), files: Vec::new() });
        let bytes = records.saturating_mul(manifest::row_bytes(fields) as u64);
        // The name is only a hint to people, since the index tells tables apart.
        let hint =
            table.name.chars().take(40).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
        let stem = format!("{}-{}-{label}-{rank:04}", self.index, hint.collect::<String>());
        Ok((stem, bytes.div_ceil(settings.file_bytes).clamp(1, MAX_FILES)))
    }
}

fn file_name(stem: &str, part: usize) -> String {
    format!("{stem}-{part:02}.safetensors")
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
