//! One table: its rows and their index, both in this process's own memory.

use heter_checkpoint::Export;
use heter_checkpoint::internal::reserve;
use heter_table::internal::{KeyBatch, MAX_WIDTH, Packed, lookup};
use heter_table::{Bags, Index, Row};

use crate::Error;

/// Keys that enter the index at once.
const BATCH_KEYS: usize = 1 << 14;

/// A read-only table, which any number of threads may ask at once.
pub struct Table {
    name: String,
    dim: usize,
    index: Index,
    /// In the order of the row numbers.
    weights: Vec<f32>,
}

impl Table {
    pub(crate) fn open(export: &Export, name: &str) -> Result<Self, Error> {
        let exported = export.table(name)?;
        let (dim, refuse) = (exported.dim(), |cause| Error::Table { table: name.into(), cause });
        if dim > MAX_WIDTH {
            return Err(refuse(heter_table::Error::Dim { dim }));
        }
        let (mut index, mut weights) = (Index::new(1).map_err(refuse)?, Vec::new());
        reserve(&mut weights, exported.rows() * dim)?;
        index.expect(exported.rows()).map_err(refuse)?;
        exported.read(|keys, values| {
            weights.extend_from_slice(values);
            for keys in keys.chunks(BATCH_KEYS) {
                let (first, rows) = (index.len(), &mut [Row::NONE; BATCH_KEYS][..keys.len()]);
                index.insert(keys, rows).map_err(refuse)?;
                // On one thread new keys are numbered in order, so only a repeat is out of step.
                if let Some(at) = (0..keys.len()).find(|&at| rows[at].index() != first + at) {
                    let (path, table) = (export.prefix().into(), name.into());
                    return Err(Error::RepeatedKey { path, table, key: keys[at] });
                }
            }
            Ok(())
        })?;
        Ok(Self { name: name.into(), dim, index, weights })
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
        self.index.len()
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
        self.read(KeyBatch::plain(keys), out)
    }

    /// Writes one pooled row for each of `bags` to `out`, by the arithmetic that training used.
    ///
    /// # Errors
    /// Unless the bags fit the keys and `out` holds exactly one row for each bag.
    pub fn lookup_bags(&self, keys: &[u64], bags: Bags<'_>, out: &mut [f32]) -> Result<(), Error> {
        self.read(KeyBatch { keys, bags: Some(bags) }, out)
    }

    fn read(&self, batch: KeyBatch<'_>, out: &mut [f32]) -> Result<(), Error> {
        let rows = Packed { values: &self.weights, width: self.dim };
        batch
            .check("out", out.len(), self.dim)
            .and_then(|()| lookup(&self.index, &rows, batch, out))
            .map_err(|cause| Error::Table { table: self.name.clone(), cause })
    }
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Table({:?}, {} rows of {})", self.name, self.len(), self.dim)
    }
}
