//! What any set of rows can do, wherever it lies. Policy stays above, in the table.

use heter_spill::Request;
use heter_table::internal::KeyBatch;
use heter_table::{Records, Row};

use crate::clock::Clock;
use crate::error::Result;
use crate::layout::field;
use crate::ranking::{Ranking, Victim};

/// Rows that can be read, written, erased and scanned, with arguments that the table has checked.
///
/// A tier that only keeps rows needs no more. One that trains them is an
/// [`Engine`](crate::engine::Engine).
pub trait Rows: Send + Sync {
    /// The number of rows.
    fn count(&self) -> usize;

    /// The place of each key's row.
    fn places(&self, keys: &[u64]) -> Result<Vec<Place>>;

    /// The positions of `keys` that have no row, in rising order.
    fn missing(&self, keys: &[u64]) -> Result<Vec<u32>> {
        Ok(absent(&self.places(keys)?))
    }

    /// The number of parts for [`Self::keys`]. Erasing moves no key to another part.
    fn parts(&self) -> usize;

    /// The keys of one part, which are few enough to hold at once, in the order that reads fastest.
    fn keys(&self, part: usize) -> Result<Vec<u64>>;

    /// The number of parts for [`Self::listed`].
    fn index_parts(&self) -> usize {
        self.parts()
    }

    /// The keys of one part of the index with their places. It reads no row.
    fn listed(&self, part: usize) -> Result<Listed> {
        let keys = self.keys(part)?;
        Ok(Listed { places: self.places(&keys)?, keys })
    }

    /// Fills whichever fields `records` has, for its keys. Those of an unknown key stay as they are.
    fn read(&self, records: &mut Records) -> Result;

    /// Writes the rows of `batch` to `out` as a pull gives them. Unknown keys read as zeros.
    fn lookup(&self, batch: KeyBatch, out: &mut [f32]) -> Result;

    /// Makes room, so that creating or writing any of `keys` cannot then fail.
    fn reserve(&mut self, keys: &[u64], extra: Extra) -> Result;

    /// Creates the unknown keys of `records`, then sets whichever fields it has, and no others.
    /// Of a repeated key the last stays. A CTR row's vector comes or goes with `ctr.has_vector`.
    fn write(&mut self, records: &Records, now: Clock) -> Result;

    /// Removes rows, and returns the keys that had one.
    fn erase(&mut self, keys: &[u64]) -> Result<Vec<u64>>;

    /// The lowest `count` rows under `ranking`, in no order.
    fn lowest(&self, ranking: Ranking, count: usize) -> Result<Vec<Victim>>;

    /// What a disk must read for the rows of `keys`, which takes no borrow of them.
    fn request(&self, _keys: &[u64]) -> Option<Request> {
        None
    }

    /// The keys that must be erased before [`Self::truncate`].
    fn keys_beyond(&self, _rows: usize) -> Vec<u64> {
        Vec::new()
    }

    /// Gives back the host memory of all but the first `rows` places.
    fn truncate(&mut self, _rows: usize) {}

    /// Where the bytes lie.
    fn memory(&self) -> Memory;
}

/// A small number that a row keeps until it is erased, or on a disk written, and that no other row of
/// its tier has meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(pub(crate) usize);

impl Place {
    /// That of a key without a row.
    pub(crate) const NONE: Self = Self(usize::MAX);

    /// That of `row` in one of some `shards`.
    #[inline]
    pub(crate) fn of(row: Row, shard: usize, shards: usize) -> Self {
        if row == Row::NONE { Self::NONE } else { Self(row.index() * shards + shard) }
    }
}

/// The positions of the keys that have no place.
pub(crate) fn absent(places: &[Place]) -> Vec<u32> {
    places.iter().zip(0..).filter(|&(&place, _)| place == Place::NONE).map(|(_, at)| at).collect()
}

/// Keys, and the place of each.
#[derive(Default)]
pub struct Listed {
    pub(crate) keys: Vec<u64>,
    pub(crate) places: Vec<Place>,
}

impl Listed {
    pub(crate) fn extend(&mut self, keys: &[u64], rows: &[Row], place: impl Fn(Row) -> Place) {
        self.keys.extend_from_slice(keys);
        self.places.extend(rows.iter().copied().map(place));
    }
}

/// Of some holders with so many `parts` each, the one that has `part`, and its number there.
pub(crate) fn locate(
    parts: impl Iterator<Item = usize>,
    mut part: usize,
) -> Option<(usize, usize)> {
    for (holder, own) in parts.enumerate() {
        match part.checked_sub(own) {
            Some(later) => part = later,
            None => return Some((holder, part)),
        }
    }
    None
}

/// What a call does about a key that has no row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unknown {
    /// Gives it a row of first values, whose usage is the current clock and a count of zero.
    Create,
    /// Reads it as zeros, and drops its gradient.
    Skip,
}

/// The room that a write needs beside the rows themselves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extra {
    /// The most CTR rows that gain a vector.
    pub vectors: usize,
    /// Whether it sets optimizer state, which may lie in a file.
    pub state: bool,
}

impl Extra {
    pub(crate) fn of(records: &Records) -> Self {
        let has_vector = records.words(field::HAS_VECTOR).unwrap_or_default();
        Self {
            vectors: has_vector.iter().filter(|&&has| has != 0).count(),
            state: records.fields().iter().any(|field| field.name.contains("state.")),
        }
    }
}

/// Where a table's bytes lie.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// In host memory, pinned or not.
    pub host_bytes: usize,
    /// In GPU memory.
    pub device_bytes: usize,
    /// In files.
    pub file_bytes: usize,
    /// The part of all these that is the index.
    pub index_bytes: usize,
}

impl std::iter::Sum for Memory {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self {
            host_bytes: a.host_bytes + b.host_bytes,
            device_bytes: a.device_bytes + b.device_bytes,
            file_bytes: a.file_bytes + b.file_bytes,
            index_bytes: a.index_bytes + b.index_bytes,
        })
    }
}
