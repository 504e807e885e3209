//! The files of a live table, which take its rows in whatever order it hands them over.

use heter_table::Records;
use heter_table::internal::owner_within;
use parking_lot::Mutex;

use crate::disk::NewFile;
use crate::manifest::ShardEntry;
use crate::shard::ShardWriter;
use crate::{Result, workers};

/// The files of one table's rows on one rank. Each has an equal range of that rank's owner hashes.
pub struct RowFiles {
    /// The number of the table in its draft.
    pub(crate) table: usize,
    pub(crate) ranks: usize,
    /// A range without rows has no file.
    pub(crate) files: Vec<Mutex<Option<ShardWriter>>>,
}

impl RowFiles {
    /// Adds rows, of which each comes once. Threads may call it at the same time.
    pub fn append(&self, rows: &Records) -> Result<()> {
        let mut positions = vec![Vec::new(); self.files.len()];
        for (at, &key) in rows.keys().iter().enumerate() {
            positions[owner_within(key, self.ranks, self.files.len())].push(at);
        }
        let append = |file: &mut Option<ShardWriter>, own: &[usize]| match file {
            Some(file) => file.append(rows, own),
            None => Err(invalid!("a table gave more rows than it counted")),
        };
        // A file that another thread is writing gets its turn last.
        let mut busy = Vec::new();
        for (file, own) in self.files.iter().zip(&positions).filter(|(_, own)| !own.is_empty()) {
            match file.try_lock() {
                Some(mut file) => append(&mut file, own)?,
                None => busy.push((file, own)),
            }
        }
        busy.into_iter().try_for_each(|(file, own)| append(&mut file.lock(), own))
    }

    /// Finishes and syncs the files, which have all their rows.
    pub(crate) fn finish(&self, threads: usize) -> Result<Vec<ShardEntry>> {
        let files = self.files.iter().filter_map(|file| file.lock().take());
        let files = files.map(ShardWriter::finish).collect::<Result<Vec<_>>>()?;
        synced(files, threads)
    }
}

/// Waiting only once all files are written lets the device work on one while the next is filled.
pub(crate) fn synced(files: Vec<(ShardEntry, NewFile)>, threads: usize) -> Result<Vec<ShardEntry>> {
    workers::map(&files, threads, |(_, file)| file.sync())?;
    Ok(files.into_iter().map(|(entry, _)| entry).collect())
}
