//! `manifest.json`: what a checkpoint consists of.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use heter_table::{Dtype, Field};
use serde::{Deserialize, Serialize};

use crate::json::{self, Metadata};
use crate::open_file::OpenFile;
use crate::tensor_file::FileSum;
use crate::{Error, Result};

pub(crate) const FILE_NAME: &str = "manifest.json";
const FORMAT: &str = "heter-ps checkpoint";
/// Far above any real row, and low enough that sums of widths cannot overflow.
const MAX_FIELD_WIDTH: usize = 1 << 24;
const DTYPES: [(Dtype, &str); 4] =
    [(Dtype::F32, "F32"), (Dtype::I32, "I32"), (Dtype::U32, "U32"), (Dtype::U64, "U64")];

/// The fields of a row that an export or a text table gives a meaning.
pub(crate) mod field {
    pub(crate) const WEIGHTS: &str = "weights";
    pub(crate) const TICK: &str = "usage.tick";
    pub(crate) const DAY: &str = "usage.day";
    pub(crate) const SHOW: &str = "ctr.show";
    pub(crate) const CLICK: &str = "ctr.click";
    pub(crate) const DELTA_SCORE: &str = "ctr.delta_score";
    pub(crate) const SLOT: &str = "ctr.slot";
    pub(crate) const HAS_VECTOR: &str = "ctr.has_vector";
    pub(crate) const SCALAR_WEIGHTS: &str = "scalar.weights";
    /// How the names of the vector's optimizer state start, and those of the scalar's.
    pub(crate) const STATE: &str = "state.";
    pub(crate) const SCALAR_STATE: &str = "scalar.state.";
}

/// Names one checkpoint for good.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CheckpointId {
    /// Its place in its folder, counted from 1.
    pub number: u64,
    /// Random digits, which tell it from the same number of another run.
    pub id: String,
}

/// A set of keyed records that belongs to a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Section {
    /// Weights with their optimizer and life-cycle state. A delta holds the changed ones.
    Rows,
    /// All counts of keys that have no row yet.
    Admission,
    /// In a delta, the keys whose rows were removed since its base.
    Removed,
    /// In a delta, the ticks of the rows that were only read since its base.
    Used,
    /// In a delta that lacks [`Admission`](Self::Admission), the counts that have changed since its
    /// base. One of zero is gone.
    Counted,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) checkpoint: CheckpointId,
    pub(crate) base: Option<CheckpointId>,
    /// The run that wrote it, then those that it continues. Release 0.1.0 wrote none.
    #[serde(default)]
    pub(crate) runs: Vec<String>,
    pub(crate) metadata: Metadata,
    pub(crate) tables: Vec<TableEntry>,
    pub(crate) tensor_files: Vec<FileSum>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct TableEntry {
    pub(crate) name: String,
    /// The rows of the table, including those that only a base holds.
    pub(crate) rows: u64,
    pub(crate) metadata: Metadata,
    pub(crate) sections: BTreeMap<Section, SectionEntry>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SectionEntry {
    #[serde(with = "fields")]
    pub(crate) fields: Arc<[Field]>,
    pub(crate) files: Vec<ShardEntry>,
}

/// One file of records, all with an owner hash in `first_hash..=last_hash`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ShardEntry {
    pub(crate) name: String,
    pub(crate) first_hash: u64,
    pub(crate) last_hash: u64,
    pub(crate) rows: u64,
    pub(crate) bytes: u64,
    pub(crate) header_crc32: u32,
}

impl ShardEntry {
    pub(crate) fn overlaps(&self, hashes: &RangeInclusive<u64>) -> bool {
        self.first_hash.max(*hashes.start()) <= self.last_hash.min(*hashes.end())
    }
}

impl Manifest {
    pub(crate) fn encode(&self) -> Result<Vec<u8>> {
        self.check().map_err(Error::Invalid)?;
        json::encode(FORMAT, self)
    }

    pub(crate) fn read(file: &OpenFile) -> Result<Self> {
        let manifest: Self = json::read(FORMAT, file)?;
        manifest.check().map_err(|reason| malformed!(&file.path, "{reason}"))?;
        Ok(manifest)
    }

    /// Reads that of the checkpoint whose own folder is `path`.
    pub(crate) fn read_in(path: &Path) -> Result<Self> {
        Self::read(&OpenFile::open(path.join(FILE_NAME))?)
    }

    /// Its runs, at least one: a checkpoint that lists none counts as a run of its own.
    pub(crate) fn runs(&self) -> &[String] {
        if self.runs.is_empty() { std::slice::from_ref(&self.checkpoint.id) } else { &self.runs }
    }

    /// A hash of the sizes and times of its files in `path`, which any write to one of them changes.
    ///
    /// # Errors
    /// If one is missing, or has another size than was written.
    pub(crate) fn fingerprint(&self, path: &Path) -> Result<u64> {
        self.files().try_fold(0, |sum: u64, (name, bytes)| {
            let file = OpenFile::open(path.join(name))?;
            file.expect_bytes(bytes).map(|()| sum.wrapping_add(file.fingerprint))
        })
    }

    pub(crate) fn table(&self, name: &str) -> Option<&TableEntry> {
        self.tables.iter().find(|table| table.name == name)
    }

    /// The name and size of every file but the manifest.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&str, u64)> {
        let sections = self.tables.iter().flat_map(|table| table.sections.values());
        let shards =
            sections.flat_map(|section| &section.files).map(|file| (&*file.name, file.bytes));
        shards.chain(self.tensor_files.iter().map(|file| (&*file.name, file.bytes)))
    }

    /// Whether `delta` has only tables of this checkpoint, with the same fields, and claims no more
    /// rows than the two hold.
    pub(crate) fn admits_delta(&self, delta: &Manifest) -> Result<(), String> {
        for table in &delta.tables {
            let refuse = |reason| format!("table '{}' {reason}", table.name);
            let base = self.table(&table.name).ok_or(refuse("is absent from the delta's base"))?;
            if base.fields() != table.fields() {
                return Err(refuse("has other fields in the delta's base"));
            }
            if u128::from(table.rows) > u128::from(base.rows) + table.stored_rows() {
                return Err(refuse("has more rows than the delta and its base hold"));
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<(), String> {
        if self.base.as_ref().is_some_and(|base| base.number >= self.checkpoint.number) {
            return Err("a delta cannot precede its base".into());
        }
        check_file_names(self.files().map(|(name, _)| name))?;
        let mut names = BTreeSet::new();
        for table in &self.tables {
            let checked = match names.insert(&table.name) {
                true => table.check(self.base.is_some()),
                false => Err("it is listed twice".into()),
            };
            checked.map_err(|reason| format!("table '{}': {reason}", table.name))?;
        }
        Ok(())
    }
}

impl TableEntry {
    /// The fields of a row. [`Manifest::read`] has seen to it that there is such a section.
    pub(crate) fn fields(&self) -> &Arc<[Field]> {
        &self.sections[&Section::Rows].fields
    }

    fn stored_rows(&self) -> u128 {
        self.sections[&Section::Rows].files.iter().map(|file| u128::from(file.rows)).sum()
    }

    fn check(&self, is_delta: bool) -> Result<(), String> {
        for section in self.sections.values() {
            check_fields(&section.fields)?;
            let row_bytes = row_bytes(&section.fields) as u64;
            for ShardEntry { name, rows, bytes, .. } in &section.files {
                if *rows > bytes / row_bytes {
                    return Err(format!("{rows} rows cannot fit in the {bytes} bytes of {name}"));
                }
            }
        }
        self.sections.get(&Section::Rows).ok_or("it has no rows section")?;
        let stored = self.stored_rows();
        if stored > self.rows.into() || !is_delta && stored < self.rows.into() {
            return Err(format!("it has {} rows, but its files hold {stored}", self.rows));
        }
        Ok(())
    }
}

/// Refuses names that repeat or that lead out of the folder.
pub(crate) fn check_file_names<'a>(mut names: impl Iterator<Item = &'a str>) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    let leads_out = |name: &str| name.contains('/') || matches!(name, "" | "." | "..");
    match names.find(|&name| leads_out(name) || !seen.insert(name)) {
        Some(name) => Err(format!("the file name '{name}' is repeated or leads out of the folder")),
        None => Ok(()),
    }
}

pub(crate) fn check_fields(fields: &[Field]) -> Result<(), String> {
    let mut names = BTreeSet::from(["keys"]);
    match fields.iter().find(|field| field.width > MAX_FIELD_WIDTH || !names.insert(&field.name)) {
        Some(Field { name, width, .. }) => {
            Err(format!("field '{name}' of width {width} is too wide, or its name is taken"))
        }
        None => Ok(()),
    }
}

/// The size of a record with its key.
pub(crate) fn row_bytes(fields: &[Field]) -> usize {
    8 + 4 * fields.iter().map(Field::words).sum::<usize>()
}

mod fields {
    use serde::{Deserializer, Serializer, de, ser};

    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Entry {
        name: String,
        dtype: String,
        width: usize,
    }

    pub(super) fn serialize<S: Serializer>(fields: &[Field], to: S) -> Result<S::Ok, S::Error> {
        let entry = |field: &Field| {
            let &(_, dtype) = DTYPES.iter().find(|(dtype, _)| *dtype == field.dtype)?;
            Some(Entry { name: field.name.clone(), dtype: dtype.into(), width: field.width })
        };
        let entries: Option<Vec<_>> = fields.iter().map(entry).collect();
        entries.ok_or_else(|| ser::Error::custom("a field's type cannot be stored"))?.serialize(to)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Arc<[Field]>, D::Error> {
        let field = |entry: Entry| match DTYPES.iter().find(|(_, name)| *name == entry.dtype) {
            Some(&(dtype, _)) => Ok(Field::new(entry.name, dtype, entry.width)),
            None => Err(de::Error::custom(format!("unknown dtype '{}'", entry.dtype))),
        };
        Vec::<Entry>::deserialize(from)?.into_iter().map(field).collect()
    }
}
