//! A table in an export: keys and weights, split by rows.

use bytemuck::cast_slice_mut;

use super::reader::Export;
use super::{KEYS, WEIGHTS};
use crate::error::{Error, Result};
use crate::open_file::OpenFile;
use crate::tensor::ElementType;

const BLOCK_BYTES: usize = 2 << 20;

/// A table in an [`Export`].
#[derive(Debug)]
pub struct ExportedTable<'a> {
    dim: usize,
    parts: Vec<TablePart<'a>>,
}

/// The rows of a table that one file holds.
#[derive(Debug)]
struct TablePart<'a> {
    file: &'a OpenFile,
    rows: usize,
    keys_offset: u64,
    weights_offset: u64,
}

impl Export {
    /// The table called `name`.
    ///
    /// # Errors
    /// Unless its keys are 64-bit integers, its weights a row of F32 for each, and both split alike.
    pub fn table(&self, name: &str) -> Result<ExportedTable<'_>> {
        let tensor = |suffix| self.tensors.get(&format!("{name}{suffix}"));
        let (keys, weights) = tensor(KEYS)
            .zip(tensor(WEIGHTS))
            .ok_or_else(|| self.unknown("table", name, self.table_names()))?;
        let malformed = |reason| malformed!(&self.prefix, "table '{name}': {reason}");
        let dim = match (
            keys.info.element_type,
            &keys.info.shape[..],
            weights.info.element_type,
            &weights.info.shape[..],
        ) {
            (ElementType::I64 | ElementType::U64, &[count], ElementType::F32, &[rows, dim])
                if count == rows && dim > 0 =>
            {
                dim
            }
            _ => {
                return Err(malformed(
                    "it needs 64-bit keys of shape [rows] and F32 weights of shape [rows, dim]",
                ));
            }
        };
        let pairs = keys.pieces.iter().zip(&weights.pieces);
        let parts = pairs.map(|((file, keys), (other, weights))| {
            let rows = keys.info.shape[0];
            (file == other && weights.info.shape == [rows, dim]).then(|| TablePart {
                file: &self.files[*file],
                rows,
                keys_offset: keys.offset,
                weights_offset: weights.offset,
            })
        });
        let parts = parts
            .collect::<Option<_>>()
            .ok_or_else(|| malformed("its keys and weights must be split alike, by rows"))?;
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
        self.parts.iter().map(|part| part.rows).sum()
    }

    /// Hands `take` the keys and their weights, in order, a block at a time.
    pub fn read<E: From<Error>>(
        &self,
        mut take: impl FnMut(&[u64], &[f32]) -> Result<(), E>,
    ) -> Result<(), E> {
        let block_rows = (BLOCK_BYTES / 4 / self.dim).max(1);
        let (mut keys, mut weights) = (Vec::new(), Vec::new());
        for part in &self.parts {
            for first in (0..part.rows).step_by(block_rows) {
                keys.resize(block_rows.min(part.rows - first), 0u64);
                weights.resize(keys.len() * self.dim, 0f32);
                part.file
                    .read_at(cast_slice_mut(&mut keys), part.keys_offset + 8 * first as u64)?;
                part.file.read_at(
                    cast_slice_mut(&mut weights),
                    part.weights_offset + 4 * (first * self.dim) as u64,
                )?;
                take(&keys, &weights)?;
            }
        }
        Ok(())
    }
}
