//! What any set of rows can do, wherever it lies. Policy stays above, in the table.

use heter_table::Records;
use heter_table::internal::KeyBatch;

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

    /// The positions of `keys` that have no row, in rising order.
    fn missing(&self, keys: &[u64]) -> Result<Vec<u32>>;

    /// The number of parts for [`Self::keys`]. Erasing and overwriting move no key to another part.
    fn parts(&self) -> usize;

    /// The keys of one part, which are few enough to hold at once.
    fn keys(&self, part: usize) -> Result<Vec<u64>>;

    /// Fills whichever fields `records` has, for its keys. Those of an unknown key stay as they are.
    fn read(&self, records: &mut Records) -> Result;

    /// Writes the rows of `batch` to `out` as a pull gives them. Unknown keys read as zeros.
    fn lookup(&self, batch: KeyBatch, out: &mut [f32]) -> Result;

    /// Makes room, so that creating or writing any of `keys` cannot then fail.
    fn reserve(&mut self, keys: &[u64], extra: Extra) -> Result;

    /// Sets the tick of the rows of `keys`.
    fn touch(&mut self, keys: &[u64], unknown: Unknown, now: Clock) -> Result;

    /// Creates the unknown keys of `records`, then sets whichever fields it has, and no others.
    /// Of a repeated key the last stays. A CTR row's vector comes or goes with `ctr.has_vector`.
    fn write(&mut self, records: &Records, now: Clock) -> Result;

    /// Removes rows, and returns the keys that had one.
    fn erase(&mut self, keys: &[u64]) -> Result<Vec<u64>>;

    /// The lowest `count` rows under `ranking`, in no order.
    fn lowest(&self, ranking: Ranking, count: usize) -> Result<Vec<Victim>>;

    /// Where the bytes lie.
    fn memory(&self) -> Memory;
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
