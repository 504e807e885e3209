//! Streaming a table out of a checkpoint and its bases.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use heter_table::{Field, Records, owner_hash};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::manifest::{Section, TableEntry};
use crate::reader::{Checkpoint, OwnFolder};
use crate::{shard, workers};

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
        let reader = SectionReader {
            table: self.name(),
            hashes,
            threads: self.checkpoint.threads,
            settled: HashSet::new(),
        };
        reader.section(&self.checkpoint.chain[0], Section::Admission, take)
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
        let mut reader =
            SectionReader { table: self.name(), hashes, threads, settled: HashSet::new() };
        let (given, chain) = (AtomicU64::new(0), &self.checkpoint.chain);
        let miscounted = || {
            malformed!(
                &chain[0].manifest_path(),
                "table '{}' should have {} rows, but its files disagree",
                self.name(),
                self.rows()
            )
        };
        for link in chain {
            let mentioned = Mutex::new(Vec::new());
            let mention = |records: &Records| {
                if link.manifest.base.is_some() {
                    mentioned.lock().extend_from_slice(records.keys());
                }
                Ok::<_, Error>(())
            };
            reader.section(link, Section::Rows, |rows| {
                mention(rows)?;
                let count = rows.len() as u64;
                if given.fetch_add(count, Relaxed) + count > self.rows() {
                    return Err(miscounted().into());
                }
                take(rows)
            })?;
            reader.section(link, Section::Removed, mention)?;
            reader.settled.extend(mentioned.into_inner());
        }
        if reader.hashes == ALL_HASHES && given.into_inner() != self.rows() {
            return Err(miscounted().into());
        }
        Ok(())
    }
}

struct SectionReader<'a> {
    table: &'a str,
    hashes: RangeInclusive<u64>,
    threads: usize,
    /// Keys that a newer checkpoint has changed or removed.
    settled: HashSet<u64>,
}

impl SectionReader<'_> {
    /// Hands `take` the records of one section that are in range and not settled.
    fn section<E: From<Error> + Send>(
        &self,
        link: &OwnFolder,
        section: Section,
        take: impl Fn(&Records) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let Some(section) =
            link.manifest.table(self.table).and_then(|table| table.sections.get(&section))
        else {
            return Ok(());
        };
        let is_wanted =
            |key: u64| self.hashes.contains(&owner_hash(key)) && !self.settled.contains(&key);
        let files: Vec<_> =
            section.files.iter().filter(|file| file.overlaps(&self.hashes)).collect();
        let read = workers::map(&files, self.threads, |file| {
            let (mut positions, mut wanted) = (Vec::new(), Records::new(section.fields.clone()));
            shard::read(&link.path, file, &section.fields, |block| {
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
