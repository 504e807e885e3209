//! Saving: every table at one step boundary, streamed to a [`Writer`].

use std::collections::BTreeMap;
use std::path::Path;

use heter_checkpoint::internal::{LiveTable, ScannedRows, to_json};
use heter_checkpoint::{self as checkpoint, Draft, Saved, Section, Tensor, Writer};
use heter_store::Table;
use heter_table::Records;
use heter_table::internal::Workers;
use parking_lot::{RwLock, RwLockUpgradableReadGuard};
use serde::Serialize;

use super::settings::{self, TableSettings};
use super::{Base, Part, RankShare, file_error};
use crate::HeterPs;
use crate::error::{Error, Result};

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
    /// The save is a full one all the same if that checkpoint is not in the folder as it was, if it
    /// ends a chain of 64 deltas, or if rows have changed without being used, as in a CTR table's
    /// `shrink`.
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
    /// If JSON cannot hold it, as it cannot a NaN or an infinity.
    pub fn metadata(mut self, name: impl Into<String>, value: &impl Serialize) -> Result<Self> {
        let name = name.into();
        let value = to_json(&name, value)?;
        self.metadata.insert(name, value);
        Ok(self)
    }
}

impl HeterPs {
    /// Saves all tables in the folder `dir`, in place of their earlier checkpoints there.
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
    /// If a file cannot be written. Without [`Writer::overwrite`], also if the folder holds a
    /// checkpoint that this server neither saved nor continues, or one with tables, tensors or
    /// metadata that this save lacks. The folder's last checkpoint is then still whole.
    pub fn save_with(&self, writer: &mut Writer, save: &Save) -> Result<Saved> {
        Self::save_together(&[Part::new(self)], writer, save)
    }

    /// As [`save_with`](Self::save_with), with the tables of several servers in one checkpoint. The
    /// folder counts as the first one's. All threads and ranks name the servers in one order.
    ///
    /// # Errors
    /// Also if two tables would have one name, or the servers span different ranks.
    pub fn save_together(parts: &[Part], writer: &mut Writer, save: &Save) -> Result<Saved> {
        let (_span, leader) = (tracing::debug_span!("save").entered(), Part::leader(parts)?);
        let locks = parts.iter().map(|part| part.server.tables.locks().iter());
        let held =
            Vec::from_iter(locks.map(|all| Vec::from_iter(all.map(RwLock::upgradable_read))));
        let tables = || held.iter().flatten();
        let untracked = tables().find(|t| save.delta && !t.config().options.track_changes);
        let reason =
            untracked.map(|t| format!("table '{}' was built without track_changes", t.name()));
        let checked = reason.map_or(Ok(()), |reason| Err(Error::option("delta", reason)));
        leader.tables.agree("save", checked)?;
        let is_tracked = save.delta && tables().all(|table| table.removed_since_save().is_some());
        let bases: Option<Vec<_>> =
            parts.iter().map(|part| part.server.base.lock().clone()).collect();
        let bases = bases.filter(|all| is_tracked && all.iter().all(|base| base.id == all[0].id));
        let base = bases.as_ref().map(|bases| &bases[0].id);
        let saved = writer.write_as(&leader.lineage, base, |draft| {
            let bases = bases.as_ref().filter(|_| draft.is_delta());
            for (at, (Part { server, names }, tables)) in parts.iter().zip(&held).enumerate() {
                let (workers, share) = (server.tables.workers(), server.share());
                for (number, (table, name)) in tables.iter().zip(*names).enumerate() {
                    let since = bases.map(|bases| bases[at].ticks[number]);
                    write_table(draft, (name, table), workers, &share, since)?;
                }
            }
            save.metadata.iter().try_for_each(|(name, value)| draft.metadata(name, value))?;
            draft.tensors(&save.tensors)
        })?;
        for (part, tables) in parts.iter().zip(held) {
            let ticks = tables.iter().map(|table| table.clock().tick).collect();
            *part.server.base.lock() = Some(Base { id: saved.id.clone(), ticks });
            tables.into_iter().for_each(|own| RwLockUpgradableReadGuard::upgrade(own).mark_saved());
        }
        Ok(saved)
    }
}

/// Writes all rows, or for a delta those used after the tick `since`.
fn write_table(
    draft: &mut Draft,
    (name, table): (&str, &Table),
    workers: &Workers,
    share: &RankShare,
    since: Option<u64>,
) -> Result<(), checkpoint::Error> {
    let mut out = draft.table(name, share.saves.then(|| share.held.clone()), table.len() as u64);
    out.metadata(settings::NAME, &TableSettings::of(table))?;
    let keys_of = &|part| {
        let keys =
            since.map_or_else(|| table.keys_of(part), |tick| table.keys_used_after(part, tick));
        keys.map_err(|cause| file_error(table, cause))
    };
    let fill = &|rows: &mut Records| table.fill(rows).map_err(|cause| file_error(table, cause));
    let (fields, parts) = (table.layout().fields.clone(), table.parts());
    let live = LiveTable { fields, workers, parts, keys_of, fill };
    let count = (since.is_none() || !share.saves).then(|| table.len());
    out.write(Section::Rows, &ScannedRows::new(live, &share.held, count)?)?;
    out.write(Section::Admission, &table.admission_counts().map_err(|e| file_error(table, e))?)?;
    if since.is_some() {
        let mut removed = table.removed_since_save().unwrap_or_default().to_vec();
        removed.sort_unstable();
        removed.dedup();
        out.write(Section::Removed, &Records::zeroed([], &removed))?;
    }
    Ok(())
}
