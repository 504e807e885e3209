//! One table: an index in memory over mapped rows.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::PathBuf;
use std::sync::Arc;

use heter_checkpoint::Export;
use heter_table::Bags;
use heter_table::internal::{Batch, MAX_WIDTH, RowMap, Workers, lookup};
use memmap2::Mmap;

use crate::Error;
use crate::rows::{self, Rows};

/// Keys that enter the index at once.
const BATCH_KEYS: usize = 1 << 14;

/// A read-only table, which any number of threads may ask at once.
pub struct Table {
    name: String,
    dim: usize,
    index: RowMap,
    rows: Rows,
}

impl Table {
    /// `mapped` has the files that other tables of `export` have mapped already.
    pub(crate) fn open(
        export: &Export,
        name: &str,
        mapped: &mut HashMap<PathBuf, Arc<Mmap>>,
    ) -> Result<Self, Error> {
        let exported = export.table(name)?;
        let (dim, blame) = (exported.dim(), |cause| Error::Table { table: name.into(), cause });
        if dim > MAX_WIDTH {
            return Err(blame(heter_table::Error::Dim { dim }));
        }
        let (mut index, mut rows) =
            (RowMap::new(Workers::default()).map_err(blame)?, Rows::new(dim));
        index.expect(exported.rows()).map_err(blame)?;
        let mut keys = Vec::new();
        for part in exported.parts() {
            let file = match mapped.entry(part.path().into()) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(new) => new.insert(Arc::new(rows::map(part)?)).clone(),
            };
            for batch in file[part.keys_offset as usize..][..8 * part.rows].chunks(8 * BATCH_KEYS) {
                keys.clear();
                keys.extend(batch.as_chunks().0.iter().map(|&key| u64::from_le_bytes(key)));
                let first = index.len();
                index.plan(&keys);
                index.reserve().map_err(blame)?;
                index.create();
                // On one thread new keys are numbered in order, so only a repeat is out of step.
                if let Some(at) = (0..keys.len()).find(|&at| index.rows()[at].index() != first + at)
                {
                    return Err(Error::RepeatedKey {
                        path: part.path().into(),
                        table: name.into(),
                        key: keys[at],
                    });
                }
            }
            rows.push(part, file);
        }
        Ok(Self { name: name.into(), dim, index, rows })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The width of a row.
    pub fn dim(&self) -> usize {
        self.dim
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Writes the row of each key to `out`, or zeros for an unknown key.
    ///
    /// # Errors
    /// Unless `out` holds exactly one row for each key.
    pub fn lookup(&self, keys: &[u64], out: &mut [f32]) -> Result<(), Error> {
        self.read(Batch::plain(keys), out)
    }

    /// Writes one pooled row for each of `bags` to `out`, by the arithmetic that training used.
    ///
    /// # Errors
    /// Unless the bags fit the keys and `out` holds exactly one row for each bag.
    pub fn lookup_bags(&self, keys: &[u64], bags: Bags<'_>, out: &mut [f32]) -> Result<(), Error> {
        self.read(Batch { keys, bags: Some(bags) }, out)
    }

    fn read(&self, batch: Batch<'_>, out: &mut [f32]) -> Result<(), Error> {
        batch
            .check("out", out.len(), self.dim)
            .map_err(|cause| Error::Table { table: self.name.clone(), cause })?;
        lookup(&self.index, &self.rows, batch, out);
        Ok(())
    }
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Table({:?}, {} rows of {})", self.name, self.len(), self.dim)
    }
}
