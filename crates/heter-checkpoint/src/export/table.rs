//! A table in an export: keys and weights, split by rows.

use bytemuck::cast_slice_mut;

use super::reader::Export;
use super::{KEYS, WEIGHTS};
use crate::ElementType::{F32, I64, U64};
use crate::header::PlacedTensor;
use crate::open_file::OpenFile;
use crate::{Error, Result};

const BLOCK_BYTES: usize = 2 << 20;

/// A table in an [`Export`].
#[derive(Debug)]
pub struct ExportedTable<'a> {
    dim: usize,
    /// Each file with the keys and the weights that it holds.
    parts: Vec<(&'a OpenFile, &'a PlacedTensor, &'a PlacedTensor)>,
}

impl Export {
    /// The table called `name`.
    ///
    /// # Errors
    /// Unless its keys are 64-bit integers, its weights a row of F32 for each, and both split alike.
    pub fn table(&self, name: &str) -> Result<ExportedTable<'_>> {
        let tensor = |suffix| self.tensors.get(&format!("{name}{suffix}"));
        let unknown = || Error::unknown(&self.prefix, "table", name, self.table_names());
        let (keys, weights) = tensor(KEYS).zip(tensor(WEIGHTS)).ok_or_else(unknown)?;
        let refuse = |reason| malformed!(&self.prefix, "table '{name}': {reason}");
        let shapes = (&keys.info.shape[..], &weights.info.shape[..]);
        let dim = match (keys.info.element_type, weights.info.element_type, shapes) {
            (I64 | U64, F32, (&[count], &[rows, dim])) if count == rows && dim > 0 => Some(dim),
            _ => None,
        };
        let dim = dim.ok_or_else(|| {
            refuse("it needs 64-bit keys of shape [rows] and F32 weights of shape [rows, dim]")
        })?;
        let mut parts = Vec::new();
        for ((file, keys), (other, weights)) in keys.pieces.iter().zip(&weights.pieces) {
            if file != other || weights.info.shape != [keys.info.shape[0], dim] {
                return Err(refuse("its keys and weights must be split alike, by rows"));
            }
            parts.push((&self.files[*file], keys, weights));
        }
        Ok(ExportedTable { dim, parts })
    }
}

impl ExportedTable<'_> {
    /// The width of a row.
    pub fn dim(&self) -> usize {
        self.dim
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.parts.iter().map(|(_, keys, _)| keys.info.shape[0]).sum()
    }

    /// Hands `take` the keys and their weights, in order, a block at a time.
    pub fn read<E: From<Error>>(
        &self,
        mut take: impl FnMut(&[u64], &[f32]) -> Result<(), E>,
    ) -> Result<(), E> {
        let block_rows = (BLOCK_BYTES / 4 / self.dim).max(1);
        let (mut keys, mut weights) = (Vec::new(), Vec::new());
        for (file, stored_keys, stored_weights) in &self.parts {
            let rows = stored_keys.info.shape[0];
            for first in (0..rows).step_by(block_rows) {
                keys.resize(block_rows.min(rows - first), 0u64);
                weights.resize(keys.len() * self.dim, 0f32);
                let (first, dim) = (first as u64, self.dim as u64);
                file.read_at(cast_slice_mut(&mut keys), stored_keys.offset + 8 * first)?;
                file.read_at(
                    cast_slice_mut(&mut weights),
                    stored_weights.offset + 4 * first * dim,
                )?;
                take(&keys, &weights)?;
            }
        }
        Ok(())
    }
}
