//! A live table as the source of a checkpoint's files.
//!
//! A file holds one range of the owner hash, whose keys lie all over the index. So the index is
//! scanned for a window of several files at a time, as many as a small share of memory can list.

use std::ops::RangeInclusive;
use std::sync::Arc;

use heter_checkpoint::{Error as FileError, Source};
use heter_store::Table;
use heter_table::internal::Workers;
use heter_table::{Field, Records, owner_hash};
use parking_lot::Mutex;

use super::Share;
use crate::error::{Error, TableError};

/// For rows this wide, a list of all keys is a 20th of the table. Narrower ones get a shorter list.
const LISTED_ROW_BYTES: u128 = 160;

/// A table's rows, whose handles are their keys.
pub(super) struct LiveRows<'a> {
    table: &'a Table,
    workers: &'a Workers,
    count: usize,
    /// The number of hashes that a window should cover.
    window_hashes: u128,
    window: Mutex<Option<Arc<Window>>>,
}

/// The keys to save that have an owner hash in `hashes`, by part of the index.
struct Window {
    hashes: RangeInclusive<u64>,
    keys: Vec<Vec<u64>>,
}

impl<'a> LiveRows<'a> {
    /// All rows, or those used after the tick `since`.
    pub(super) fn new(
        table: &'a Table,
        workers: &'a Workers,
        share: &Share,
        since: Option<u64>,
    ) -> Result<Self, FileError> {
        let row_bytes = table.layout().row_bytes() as u128;
        let window_hashes = length(&share.held) * row_bytes / LISTED_ROW_BYTES;
        let mut rows =
            Self { table, workers, count: table.len(), window_hashes, window: None.into() };
        if share.saves && since.is_some() {
            let changed = rows.scan(share.held.clone(), since)?;
            rows.count = changed.keys.iter().map(Vec::len).sum();
            rows.window = Some(Arc::new(changed)).into();
        }
        Ok(rows)
    }

    /// A window that covers `file`. Files are begun in rising order, so one window is enough.
    fn window_for(&self, file: &RangeInclusive<u64>) -> Result<Arc<Window>, FileError> {
        let mut current = self.window.lock();
        let covers = |window: &Arc<Window>| {
            window.hashes.contains(file.start()) && window.hashes.contains(file.end())
        };
        let window = match current.take().filter(covers) {
            Some(window) => window,
            None => {
                // The lengths of files differ by at most one.
                let hashes = self.window_hashes.div_ceil(length(file)).max(1) * (length(file) + 1);
                let last = u64::try_from(u128::from(*file.start()) + hashes).unwrap_or(u64::MAX);
                Arc::new(self.scan(*file.start()..=last, None)?)
            }
        };
        Ok(current.insert(window).clone())
    }

    fn scan(&self, hashes: RangeInclusive<u64>, since: Option<u64>) -> Result<Window, FileError> {
        let mut keys = vec![Vec::new(); self.table.parts()];
        let scanned = self.workers.try_each(keys.iter_mut().enumerate(), |(part, keys)| {
            let found = match since {
                Some(tick) => self.table.keys_used_after(part, tick),
                None => self.table.keys_of(part),
            };
            found.map(|found| *keys = within(&hashes, &found, &mut Vec::new()).to_vec())
        });
        scanned.map(|()| Window { hashes, keys }).map_err(|cause| self.error(cause))
    }

    fn error(&self, cause: TableError) -> FileError {
        FileError::Source(Box::new(Error::table(self.table.name(), cause)))
    }
}

fn length(hashes: &RangeInclusive<u64>) -> u128 {
    u128::from(hashes.end() - hashes.start()) + 1
}

/// Those of `keys` with an owner hash in `hashes`. It has no branch to mispredict.
fn within<'a>(hashes: &RangeInclusive<u64>, keys: &[u64], buffer: &'a mut Vec<u64>) -> &'a [u64] {
    let (first, span, mut len) = (*hashes.start(), hashes.end() - hashes.start(), 0);
    buffer.resize(keys.len(), 0);
    for &key in keys {
        buffer[len] = key;
        len += usize::from(owner_hash(key).wrapping_sub(first) <= span);
    }
    &buffer[..len]
}

impl Source for LiveRows<'_> {
    fn fields(&self) -> Arc<[Field]> {
        self.table.layout().fields.clone()
    }

    fn size_hint(&self) -> u64 {
        self.count as u64
    }

    fn select(&self, hashes: &RangeInclusive<u64>) -> Result<Vec<u64>, FileError> {
        let (mut selected, mut buffer) = (Vec::new(), Vec::new());
        for keys in &self.window_for(hashes)?.keys {
            selected.extend_from_slice(within(hashes, keys, &mut buffer));
        }
        Ok(selected)
    }

    fn read(&self, keys: &[u64], into: &mut Records) -> Result<(), FileError> {
        into.resize(keys.len());
        into.keys_mut().copy_from_slice(keys);
        self.table.fill(into).map_err(|cause| self.error(cause))
    }
}
