//! Where a save gets its records.

use std::ops::RangeInclusive;
use std::sync::Arc;

use heter_table::{Field, Records, owner_hash};

use crate::Result;

/// Records that several threads can read at once, a block at a time. They must not change meanwhile.
pub trait Source: Sync {
    /// The fields of each record.
    fn fields(&self) -> Arc<[Field]>;

    /// Roughly how many records there are, which decides the number of files.
    fn size_hint(&self) -> u64;

    /// A handle for each record whose key has an [`owner_hash`] in `hashes`.
    ///
    /// A handle is any number by which [`read`](Self::read) finds the record, such as its key.
    fn select(&self, hashes: &RangeInclusive<u64>) -> Result<Vec<u64>>;

    /// Replaces the contents of `into` with the records of `handles`.
    fn read(&self, handles: &[u64], into: &mut Records) -> Result<()>;
}

impl Source for Records {
    fn fields(&self) -> Arc<[Field]> {
        Records::fields(self).clone()
    }

    fn size_hint(&self) -> u64 {
        self.len() as u64
    }

    fn select(&self, hashes: &RangeInclusive<u64>) -> Result<Vec<u64>> {
        let wanted = (0..).zip(self.keys()).filter(|&(_, &key)| hashes.contains(&owner_hash(key)));
        Ok(wanted.map(|(position, _)| position).collect())
    }

    fn read(&self, positions: &[u64], into: &mut Records) -> Result<()> {
        into.resize(0);
        into.extend_from(self, positions.iter().map(|&position| position as usize));
        Ok(())
    }
}
