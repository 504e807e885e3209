//! A live table as the source of a checkpoint's files.
//!
//! A file holds one range of the owner hash, whose keys lie all over the index. So the index is
//! scanned for a window of several files at a time, as many as a small share of memory can list.

use std::ops::RangeInclusive;
use std::sync::Arc;

use heter_table::internal::Workers;
use heter_table::{Field, Records, owner_hash};
use parking_lot::Mutex;

use crate::error::reserve;
use crate::manifest::row_bytes;
use crate::{Result, Source};

/// For rows this wide, a list of all keys is a 20th of the table. Narrower ones get a shorter list.
const LISTED_ROW_BYTES: u128 = 160;

/// The calls by which a save reads a table whose index can only be scanned.
pub struct LiveTable<'a> {
    /// The fields of a row.
    pub fields: Arc<[Field]>,
    /// The threads that scan.
    pub workers: &'a Workers,
    /// The number of parts of its index.
    pub parts: usize,
    /// Gives the keys to save in one part.
    pub keys_of: &'a (dyn Fn(usize) -> Result<Vec<u64>> + Sync),
    /// Fills in the fields of records that have their keys.
    pub fill: &'a (dyn Fn(&mut Records) -> Result<()> + Sync),
}

/// A [`LiveTable`] as a [`Source`], whose handles are its keys.
pub struct ScannedRows<'a> {
    table: LiveTable<'a>,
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

impl<'a> ScannedRows<'a> {
    /// The rows of `table` with an owner hash in `held`. If their `count` is not known, as that of a
    /// delta's is not, one window lists them all.
    pub fn new(
        table: LiveTable<'a>,
        held: &RangeInclusive<u64>,
        count: Option<usize>,
    ) -> Result<Self> {
        let window_hashes = length(held) * row_bytes(&table.fields) as u128 / LISTED_ROW_BYTES;
        let whole = count.is_none().then(|| table.scan(held.clone()).map(Arc::new)).transpose()?;
        let listed = whole.iter().flat_map(|window| &window.keys).map(Vec::len).sum();
        Ok(Self { table, count: count.unwrap_or(listed), window_hashes, window: whole.into() })
    }

    /// A window that covers `file`. Files are begun in rising order, so one window is enough.
    fn window_for(&self, file: &RangeInclusive<u64>) -> Result<Arc<Window>> {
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
                Arc::new(self.table.scan(*file.start()..=last)?)
            }
        };
        Ok(current.insert(window).clone())
    }
}

impl LiveTable<'_> {
    fn scan(&self, hashes: RangeInclusive<u64>) -> Result<Window> {
        let mut keys = vec![Vec::new(); self.parts];
        self.workers.try_each(keys.iter_mut().enumerate(), |(part, keys)| {
            append_within(&hashes, &(self.keys_of)(part)?, keys).map(|()| keys.shrink_to_fit())
        })?;
        Ok(Window { hashes, keys })
    }
}

fn length(hashes: &RangeInclusive<u64>) -> u128 {
    u128::from(hashes.end() - hashes.start()) + 1
}

/// Appends those of `keys` with an owner hash in `hashes`. It has no branch to mispredict.
fn append_within(hashes: &RangeInclusive<u64>, keys: &[u64], to: &mut Vec<u64>) -> Result<()> {
    let (first, span, mut len) = (*hashes.start(), hashes.end() - hashes.start(), to.len());
    reserve(to, keys.len())?;
    to.resize(len + keys.len(), 0);
    for &key in keys {
        to[len] = key;
        len += usize::from(owner_hash(key).wrapping_sub(first) <= span);
    }
    to.truncate(len);
    Ok(())
}

impl Source for ScannedRows<'_> {
    fn fields(&self) -> Arc<[Field]> {
        self.table.fields.clone()
    }

    fn size_hint(&self) -> u64 {
        self.count as u64
    }

    fn select(&self, hashes: &RangeInclusive<u64>) -> Result<Vec<u64>> {
        let (window, mut selected) = (self.window_for(hashes)?, Vec::new());
        window.keys.iter().try_for_each(|keys| append_within(hashes, keys, &mut selected))?;
        Ok(selected)
    }

    fn read(&self, keys: &[u64], into: &mut Records) -> Result<()> {
        into.resize(keys.len());
        into.keys_mut().copy_from_slice(keys);
        (self.table.fill)(into)
    }
}
