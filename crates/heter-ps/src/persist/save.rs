//! Saving: every table at one step boundary, streamed to a [`Writer`].

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use heter_checkpoint::{self as checkpoint, Draft, Saved, Section, Source, Tensor, Writer};
use heter_store::Table;
use heter_table::{Field, Records, owner_hash};
use parking_lot::{RwLock, RwLockUpgradableReadGuard};
use serde::Serialize;

use super::settings::{self, Settings};
use super::{Base, Share};
use crate::HeterPs;
use crate::error::{Error, Result, TableError};

/// For rows this wide, a list of all keys is under a 20th of the table and spares each file a scan.
const LISTED_ROW_BYTES: usize = 160;

/// What a save holds beside the tables, and whether it may be a delta.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Save {
    delta: bool,
    tensors: BTreeMap<String, Tensor>,
    metadata: BTreeMap<String, serde_json::Value>,
}

impl Save {
    /// All rows, and nothing else.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to write only the rows that were used or removed since the last save or load. Every
    /// table must [track changes](crate::TableConfig::track_changes).
    ///
    /// The save is a full one all the same if that checkpoint is not in the folder, or if rows have
    /// changed without being used, as in a CTR table's `shrink`.
    pub fn delta(self, delta: bool) -> Self {
        Self { delta, ..self }
    }

    /// Adds a dense tensor. Exports leave out those whose name starts with
    /// [`OPTIMIZER_PREFIX`](checkpoint::OPTIMIZER_PREFIX).
    pub fn tensor(self, name: impl Into<String>, tensor: Tensor) -> Self {
        self.tensors([(name.into(), tensor)])
    }

    /// Adds dense tensors.
    pub fn tensors(mut self, tensors: impl IntoIterator<Item = (String, Tensor)>) -> Self {
        self.tensors.extend(tensors);
        self
    }

    /// Adds a value, such as the position in the data.
    ///
    /// # Errors
    /// If JSON cannot hold it.
    pub fn metadata(mut self, name: impl Into<String>, value: &impl Serialize) -> Result<Self> {
        let value =
            serde_json::to_value(value).map_err(|error| Error::option("metadata", error))?;
        self.metadata.insert(name.into(), value);
        Ok(self)
    }
}

impl HeterPs {
    /// Saves all tables in the folder `dir`, in place of the checkpoints that are there.
    ///
    /// # Errors
    /// As [`save_with`](Self::save_with), and if another writer has the folder.
    pub fn save(&self, dir: impl AsRef<Path>) -> Result<Saved> {
        self.save_with(&mut Writer::lock_among(dir, &self.share().group)?, &Save::new())
    }

    /// Saves all tables as of one moment, also during a pass and while state is offloaded. Lookups
    /// go on meanwhile; pulls and pushes wait.
    ///
    /// The ranks of a job call it together, each with a writer from [`Writer::lock_among`].
    ///
    /// # Errors
    /// If a file cannot be written. The folder's last checkpoint is then still whole.
    pub fn save_with(&self, writer: &mut Writer, save: &Save) -> Result<Saved> {
        let _span = tracing::debug_span!("save").entered();
        let tables: Vec<_> = self.tables.iter().map(RwLock::upgradable_read).collect();
        let untracked = tables.iter().find(|t| save.delta && !t.config().options.track_changes);
        let reason =
            untracked.map(|t| format!("table '{}' was built without track_changes", t.name()));
        self.agree("save", reason.map_or(Ok(()), |reason| Err(Error::option("delta", reason))))?;
        let is_tracked =
            save.delta && tables.iter().all(|table| table.removed_since_save().is_some());
        let (base, share) = (self.base.lock().clone().filter(|_| is_tracked), self.share());
        let saved = writer.write(base.as_ref().map(|base| &base.id), |draft| {
            let base = base.as_ref().filter(|_| draft.is_delta());
            for (number, table) in tables.iter().enumerate() {
                write_table(draft, table, &share, base.map(|base| base.ticks[number]))?;
            }
            save.metadata.iter().try_for_each(|(name, value)| draft.metadata(name, value))?;
            draft.tensors(&save.tensors)
        })?;
        let ticks = tables.iter().map(|table| table.clock().tick).collect();
        *self.base.lock() = Some(Base { id: saved.id.clone(), ticks });
        tables.into_iter().for_each(|table| RwLockUpgradableReadGuard::upgrade(table).mark_saved());
        Ok(saved)
    }
}

/// Writes all rows, or for a delta those used after the tick `since`.
fn write_table(
    draft: &mut Draft,
    table: &Table,
    share: &Share,
    since: Option<u64>,
) -> Result<(), checkpoint::Error> {
    let mut out =
        draft.table(table.name(), share.saves.then(|| share.held.clone()), table.len() as u64);
    out.metadata(settings::NAME, &Settings::of(table))?;
    let mut rows = Rows { table, listed: None };
    if share.saves && (since.is_some() || table.layout().row_bytes() >= LISTED_ROW_BYTES) {
        rows.listed = Some(rows.scan(since, |_| true)?);
    }
    out.write(Section::Rows, &rows)?;
    out.write(Section::Admission, &table.admission_counts())?;
    if since.is_some() {
        let mut removed = table.removed_since_save().unwrap_or_default().to_vec();
        removed.sort_unstable();
        removed.dedup();
        out.write(Section::Removed, &Records::zeroed([], &removed))?;
    }
    Ok(())
}

/// A table's rows, whose handles are their keys.
struct Rows<'a> {
    table: &'a Table,
    /// The keys to save, unless they are all and are looked for anew for each file.
    listed: Option<Vec<u64>>,
}

impl Rows<'_> {
    fn scan(
        &self,
        since: Option<u64>,
        is_wanted: impl Fn(&u64) -> bool,
    ) -> Result<Vec<u64>, checkpoint::Error> {
        let mut keys = Vec::new();
        for part in 0..self.table.parts() {
            let found = match since {
                Some(tick) => self.table.keys_used_after(part, tick),
                None => self.table.keys_of(part),
            };
            keys.extend(found.map_err(|cause| self.blame(cause))?.into_iter().filter(&is_wanted));
        }
        Ok(keys)
    }

    fn blame(&self, cause: TableError) -> checkpoint::Error {
        checkpoint::Error::Source(Box::new(Error::table(self.table.name(), cause)))
    }
}

impl Source for Rows<'_> {
    fn fields(&self) -> Arc<[Field]> {
        self.table.layout().fields.clone()
    }

    fn size_hint(&self) -> u64 {
        self.listed.as_ref().map_or(self.table.len(), Vec::len) as u64
    }

    fn select(&self, hashes: &RangeInclusive<u64>) -> Result<Vec<u64>, checkpoint::Error> {
        let (first, span) = (*hashes.start(), hashes.end() - hashes.start());
        // One comparison, which mostly fails, predicts better than two.
        let is_wanted = |key: &u64| owner_hash(*key).wrapping_sub(first) <= span;
        match &self.listed {
            Some(keys) => Ok(keys.iter().copied().filter(is_wanted).collect()),
            None => self.scan(None, is_wanted),
        }
    }

    fn read(&self, keys: &[u64], into: &mut Records) -> Result<(), checkpoint::Error> {
        into.resize(keys.len());
        into.keys_mut().copy_from_slice(keys);
        self.table.fill(into).map_err(|cause| self.blame(cause))
    }
}
