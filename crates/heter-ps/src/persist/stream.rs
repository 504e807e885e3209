//! Tables as of one moment, streamed into a draft while their steps go on.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use heter_checkpoint::internal::RowFiles;
use heter_checkpoint::{Draft, Error, Section};
use heter_store::Table;
use heter_store::internal::{Backlog, Saving};
use heter_table::{Field, Records};
use parking_lot::{RwLock, RwLockReadGuard};

use super::settings::{self, TableSettings};
use super::{RankShare, file_error};
use crate::TableError;

type Result<T = ()> = std::result::Result<T, Error>;

/// The most bytes of rows that steps may have copied for a save, before they wait for it.
const BACKLOG_BYTES: usize = 256 << 20;

/// About the most files that one save has open.
const OPEN_FILES: usize = 256;

/// How long a thread waits for a table before it looks at the backlog again. The table's holder may be
/// waiting for that.
const PATIENCE: Duration = Duration::from_micros(200);

/// The keys of a delta that one task takes.
const TASK_KEYS: usize = 1 << 16;

/// The tables of one save. Dropping it ends the save for them.
pub(super) struct Stream {
    tables: Vec<Held>,
    backlog: Arc<Backlog>,
}

/// One table, and what was true of it at the moment of the save.
struct Held {
    lock: Arc<RwLock<Table>>,
    /// Its name in the checkpoint, and its own.
    name: String,
    own_name: String,
    settings: TableSettings,
    fields: Arc<[Field]>,
    rows: usize,
    /// This rank's place among those that hold it, and its hashes unless it only holds a replica.
    place: (usize, usize),
    hashes: Option<RangeInclusive<u64>>,
    saving: Saving,
}

impl Stream {
    /// A save of no tables yet, whose backlog takes at most `spare_bytes`.
    pub(super) fn new(spare_bytes: usize) -> Self {
        Self { tables: Vec::new(), backlog: Arc::new(Backlog::new(spare_bytes.min(BACKLOG_BYTES))) }
    }

    /// Adds `table`, which lies behind `lock`, as it is now.
    pub(super) fn hold(
        &mut self,
        (lock, table): (&Arc<RwLock<Table>>, &mut Table),
        name: &str,
        share: &RankShare,
        is_delta: bool,
    ) -> Result {
        let begun = table.begin_save(&self.backlog, self.tables.len(), is_delta);
        let mut saving = begun.map_err(|cause| file_error(table.name(), cause))?;
        if !share.saves {
            table.end_save();
            saving.rows.fill(0);
        }
        self.tables.push(Held {
            lock: lock.clone(),
            name: name.into(),
            own_name: table.name().into(),
            settings: TableSettings::of(table),
            fields: table.layout().fields.clone(),
            rows: table.len(),
            place: share.place,
            hashes: share.saves.then(|| share.held.clone()),
            saving,
        });
        Ok(())
    }

    /// Writes all tables. The files of all are open, since a step may hand over rows of any.
    pub(super) fn write(self, draft: &mut Draft) -> Result {
        let mut files = Vec::new();
        for Held { name, settings, fields, rows, place, hashes, saving, .. } in &self.tables {
            let mut out = draft.table(name, hashes.clone(), *rows as u64);
            out.metadata(settings::NAME, settings)?;
            files.push(out.row_files(
                fields,
                *place,
                &saving.rows,
                OPEN_FILES / self.tables.len(),
            )?);
        }
        for (table, own) in self.tables.iter().zip(&files) {
            self.write_rows(draft, table, own, &files)?;
            draft.close(own)?;
        }
        for (number, Held { saving, .. }) in self.tables.iter().enumerate() {
            let mut out = draft.table_at(number);
            saving.admission.iter().try_for_each(|all| out.write(Section::Admission, all))?;
            if let Some(delta) = &saving.delta {
                delta.counted.iter().try_for_each(|own| out.write(Section::Counted, own))?;
                out.write(Section::Removed, &Records::zeroed([], &delta.removed))?;
                out.write(Section::Used, &delta.used)?;
            }
        }
        Ok(())
    }

    fn write_rows(&self, draft: &Draft, table: &Held, own: &RowFiles, all: &[RowFiles]) -> Result {
        let (failed, changed) = (|cause| file_error(&table.own_name, cause), &table.saving.delta);
        // A row that moves in the index may escape one round, but each round takes all others.
        loop {
            let live = self.read(table, all)?;
            let (unsaved, parts, piece) = (live.unsaved_rows(), live.parts(), live.piece_rows());
            drop(live);
            if unsaved == 0 {
                return self.drain(all);
            }
            let parts =
                changed.as_ref().map_or(parts, |delta| delta.written.len().div_ceil(TASK_KEYS));
            draft.each(&Vec::from_iter(0..parts), |&part| {
                let keys = match changed {
                    Some(delta) => {
                        delta.written.chunks(TASK_KEYS).nth(part).unwrap_or_default().to_vec()
                    }
                    None => self.read(table, all)?.keys_of(part).map_err(failed)?,
                };
                let mut rows = Records::new(table.fields.clone());
                keys.chunks(piece).try_for_each(|keys| {
                    self.read(table, all)?.take_unsaved(keys, &mut rows).map_err(failed)?;
                    own.append(&rows)
                })
            })?;
        }
    }

    /// Locks `table` for reading, once the backlog is written.
    fn read<'a>(&self, table: &'a Held, files: &[RowFiles]) -> Result<RwLockReadGuard<'a, Table>> {
        loop {
            self.drain(files)?;
            if let Some(live) = table.lock.try_read_for(PATIENCE) {
                return Ok(live);
            }
        }
    }

    fn drain(&self, files: &[RowFiles]) -> Result {
        let failed =
            |(table, cause): (usize, TableError)| file_error(&self.tables[table].own_name, cause);
        while let Some((table, rows)) = self.backlog.take().map_err(failed)? {
            files[table].append(&rows)?;
        }
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.backlog.close();
        self.tables.iter().for_each(|table| table.lock.write().end_save());
    }
}
