//! Streaming a table out of a checkpoint and its bases.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use heter_table::{Field, Records, owner_hash};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::error::{reserve, reserve_keys};
use crate::manifest::{SectionEntry, TableEntry, field};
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
        let (Checkpoint { chain, threads, .. }, mut settled) = (self.checkpoint, HashSet::new());
        for link in chain {
            let table = link.manifest.table(self.name());
            if table.is_none_or(|table| !table.sections.contains_key(&Section::Counted)) {
                return self.read_section(
                    link,
                    Section::Admission,
                    &hashes,
                    &settled,
                    *threads,
                    take,
                );
            }
            let mentioned = Mentioned::default();
            self.read_section(link, Section::Counted, &hashes, &settled, *threads, |counts| {
                mentioned.add(counts.keys())?;
                let (numbers, mut waiting) = (
                    counts.words("count").unwrap_or_default(),
                    Records::new(counts.fields().clone()),
                );
                waiting.extend_from(
                    counts,
                    (0..counts.len()).filter(|&at| numbers.get(at) != Some(&0)),
                );
                take(&waiting)
            })?;
            mentioned.settle(&mut settled)?;
        }
        Ok(())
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
        let (mut settled, mut ticks) = (HashSet::new(), HashMap::new());
        for link in chain {
            let mentioned = Mentioned::default();
            let mention = |records: &Records| {
                mentioned.add(if link.manifest.base.is_some() { records.keys() } else { &[] })
            };
            self.read_section(link, Section::Rows, &hashes, &settled, threads, |rows| {
                mention(rows)?;
                let len = rows.len() as u64;
                if given.fetch_add(len, Relaxed) + len > *count {
                    return Err(miscounted().into());
                }
                take(&with_ticks(rows, &ticks))
            })?;
            self.read_section(link, Section::Removed, &hashes, &settled, threads, mention)?;
            mentioned.settle(&mut settled)?;
            let newest = Mutex::new(&mut ticks);
            self.read_section(link, Section::Used, &hashes, &settled, threads, |used| {
                let mut newest = newest.lock();
                newest
                    .try_reserve(used.len())
                    .map_err(|_| Error::OutOfMemory { bytes: 16 * used.len() })?;
                used.keys()
                    .iter()
                    .zip(used.wide(field::TICK))
                    .for_each(|(&key, tick)| _ = newest.entry(key).or_insert(tick));
                Ok::<_, Error>(())
            })?;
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

/// The keys that one checkpoint of a chain settles.
#[derive(Default)]
struct Mentioned(Mutex<Vec<u64>>);

impl Mentioned {
    fn add(&self, keys: &[u64]) -> Result<()> {
        let mut all = self.0.lock();
        reserve(&mut all, keys.len()).map(|()| all.extend_from_slice(keys))
    }

    fn settle(self, settled: &mut HashSet<u64>) -> Result<()> {
        let keys = self.0.into_inner();
        reserve_keys(settled, keys.len()).map(|()| settled.extend(keys))
    }
}

/// `rows`, with the `ticks` at which later deltas say that some of them were read.
fn with_ticks<'a>(rows: &'a Records, ticks: &HashMap<u64, u64>) -> Cow<'a, Records> {
    let mut changed = Cow::Borrowed(rows);
    for (at, key) in rows.keys().iter().enumerate().filter(|_| !ticks.is_empty()) {
        if let Some(&tick) = ticks.get(key)
            && let Some(words) = changed
                .to_mut()
                .words_mut(field::TICK)
                .and_then(|all| all.get_mut(2 * at..2 * at + 2))
        {
            words.copy_from_slice(&[tick as u32, (tick >> 32) as u32]);
        }
    }
    changed
}
