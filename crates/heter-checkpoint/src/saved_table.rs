//! Streaming a table out of a checkpoint and its bases.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use heter_table::{Field, Records, owner_hash};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::error::{reserve, reserve_keys};
use crate::manifest::{SectionEntry, TableEntry};
use crate::reader::OwnFolder;
use crate::{Checkpoint, Error, Result, Section, shard, workers};

/// Every owner hash: the range of a reader or writer that holds the whole table.
pub const ALL_HASHES: RangeInclusive<u64> = 0..=u64::MAX;

/// A table in a [`Checkpoint`].
#[derive(Clone, Copy, Debug)]
pub struct SavedTable<'a> {
    pub(crate) checkpoint: &'a Checkpoint,
    pub(crate) entry: &'a TableEntry,
}

impl<'a> SavedTable<'a> {
    /// Its name.
    pub fn name(&self) -> &'a str {
        &self.entry.name
    }

    /// The number of its rows, including those that only a base holds.
    pub fn rows(&self) -> u64 {
        self.entry.rows
    }

    /// The fields of a row.
    pub fn fields(&self) -> &'a [Field] {
        self.entry.fields()
    }

    /// The number of records in this checkpoint's own files of a section.
    pub fn stored(&self, section: Section) -> u64 {
        let files =
            self.entry.sections.get(&section).into_iter().flat_map(|section| &section.files);
        files.fold(0, |sum, file| sum.saturating_add(file.rows))
    }

    /// The value that was stored with it under `name`, if any.
    pub fn metadata<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.entry.metadata.get(name, &self.checkpoint.chain[0].manifest_path())
    }

    /// Hands `take` each row whose key has an owner hash in `hashes`, once, in its latest state.
    ///
    /// Blocks of rows arrive from several threads, in no order, and each has passed its checksum.
    /// Only files that overlap `hashes` are opened. Beside a block for each thread, the memory
    /// needed is that of the keys which deltas have changed or removed.
    pub fn read_rows<E: From<Error> + Send>(
        &self,
        hashes: RangeInclusive<u64>,
        take: impl Fn(&Records) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        self.replay(hashes, self.checkpoint.threads, take)
    }

    /// Hands `take` the admission counts in `hashes`, as [`read_rows`](Self::read_rows) does rows.
    pub fn read_admission<E: From<Error> + Send>(
        &self,
        hashes: RangeInclusive<u64>,
        take: impl Fn(&Records) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let Checkpoint { chain, threads, .. } = self.checkpoint;
        self.read_section(&chain[0], Section::Admission, &hashes, &HashSet::new(), *threads, take)
    }

    /// Hands `take` all rows on the calling thread, in an order that is the same each time.
    pub(crate) fn read_in_order<E: From<Error> + Send>(
        &self,
        take: impl FnMut(&Records) -> Result<(), E> + Send,
    ) -> Result<(), E> {
        let take = Mutex::new(take);
        self.replay(ALL_HASHES, 1, |rows| take.lock()(rows))
    }

    /// Goes from the newest checkpoint back, so the first mention of a key settles it.
    fn replay<E: From<Error> + Send>(
        &self,
        hashes: RangeInclusive<u64>,
        threads: usize,
        take: impl Fn(&Records) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let (given, chain) = (AtomicU64::new(0), &self.checkpoint.chain);
        let TableEntry { name, rows: count, .. } = self.entry;
        let miscounted = || {
            let path = chain[0].manifest_path();
            malformed!(path, "table '{name}' should have {count} rows, but its files disagree")
        };
        let mut settled = HashSet::new();
        for link in chain {
            let mentioned = Mutex::new(Vec::new());
            let mention = |records: &Records| {
                let keys = if link.manifest.base.is_some() { records.keys() } else { &[] };
                let mut all = mentioned.lock();
                reserve(&mut all, keys.len()).map(|()| all.extend_from_slice(keys))
            };
            self.read_section(link, Section::Rows, &hashes, &settled, threads, |rows| {
                mention(rows)?;
                let len = rows.len() as u64;
                if given.fetch_add(len, Relaxed) + len > *count {
                    return Err(miscounted().into());
                }
                take(rows)
            })?;
            self.read_section(link, Section::Removed, &hashes, &settled, threads, mention)?;
            let mentioned = mentioned.into_inner();
            reserve_keys(&mut settled, mentioned.len())?;
            settled.extend(mentioned);
        }
        if hashes == ALL_HASHES && given.into_inner() != *count {
            return Err(miscounted().into());
        }
        Ok(())
    }

    /// Hands `take` the records of one section that are in `hashes` and not `settled`.
    pub(crate) fn read_section<E: From<Error> + Send>(
        &self,
        link: &OwnFolder,
        section: Section,
        hashes: &RangeInclusive<u64>,
        settled: &HashSet<u64>,
        threads: usize,
        take: impl Fn(&Records) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let found = link.manifest.table(self.name()).and_then(|table| table.sections.get(&section));
        let Some(SectionEntry { fields, files }) = found else { return Ok(()) };
        let is_wanted = |key: u64| hashes.contains(&owner_hash(key)) && !settled.contains(&key);
        let files: Vec<_> = files.iter().filter(|file| file.overlaps(hashes)).collect();
        let read = workers::map(&files, threads, |file| {
            let (mut positions, mut wanted) = (Vec::new(), Records::new(fields.clone()));
            shard::read(&link.path, file, fields, |block| {
                positions.clear();
                positions.extend((0..block.len()).filter(|&at| is_wanted(block.keys()[at])));
                if positions.len() == block.len() {
                    return take(block);
                }
                wanted.resize(0);
                wanted.extend_from(block, positions.iter().copied());
                if wanted.is_empty() { Ok(()) } else { take(&wanted) }
            })
        });
        read.map(drop)
    }
}
