//! A table in an export: keys, weights and perhaps scales, split by rows.

use std::collections::BTreeMap;

use bytemuck::cast_slice_mut;

use super::dtype::SCALE_BYTES;
use super::merge::MergedTensor;
use super::reader::Export;
use super::{ExportDtype, Format, KEYS, SCALES, WEIGHTS};
use crate::ElementType::{F32, I8, I64, U64};
use crate::header::PlacedTensor;
use crate::open_file::OpenFile;
use crate::{Error, Result};

const BLOCK_BYTES: usize = 1 << 20;

/// A table in an [`Export`].
#[derive(Debug)]
pub struct ExportedTable<'a> {
    dim: usize,
    dtype: ExportDtype,
    parts: Vec<Part<'a>>,
}

/// The rows that one file holds.
#[derive(Debug)]
struct Part<'a> {
    file: &'a OpenFile,
    keys: &'a PlacedTensor,
    weights: &'a PlacedTensor,
    scales: Option<&'a PlacedTensor>,
}

/// Whether the tensor `name` holds the scales of a table's int8 weights.
pub(super) fn is_scales(tensors: &BTreeMap<String, MergedTensor>, name: &str) -> bool {
    let sibling = |suffix| tensors.get(&format!("{}{suffix}", name.strip_suffix(SCALES)?));
    sibling(KEYS).and(sibling(WEIGHTS)).is_some_and(|weights| weights.info.element_type == I8)
}

impl Export {
    /// The table called `name`.
    ///
    /// # Errors
    /// Unless its keys are 64-bit integers, its weights a row of an [`ExportDtype`] for each, and
    /// both split alike.
    pub fn table(&self, name: &str) -> Result<ExportedTable<'_>> {
        let tensor = |suffix| self.tensors.get(&format!("{name}{suffix}"));
        let unknown = || Error::unknown(&self.prefix, "table", name, self.table_names());
        let (keys, weights) = tensor(KEYS).zip(tensor(WEIGHTS)).ok_or_else(unknown)?;
        let refuse = |reason| malformed!(&self.prefix, "table '{name}': {reason}");
        let dtype = ExportDtype::of(weights.info.element_type, self.format() == Format::Paddle);
        let shapes = (&keys.info.shape[..], &weights.info.shape[..]);
        let (dtype, dim) = match (keys.info.element_type, dtype, shapes) {
            (I64 | U64, Some(dtype), (&[count], &[rows, dim])) if count == rows && dim > 0 => {
                (dtype, dim)
            }
            _ => {
                return Err(refuse(
                    "it needs 64-bit keys of shape [rows], and F32, F16, BF16 or I8 weights of \
                     shape [rows, dim]",
                ));
            }
        };
        let mut parts = Vec::new();
        for (at, ((file, keys), (other, weights))) in
            keys.pieces.iter().zip(&weights.pieces).enumerate()
        {
            let rows = keys.info.shape[0];
            if file != other || weights.info.shape != [rows, dim] {
                return Err(refuse("its keys and weights must be split alike, by rows"));
            }
            let scales = (dtype == ExportDtype::Int8).then(|| {
                let (other, scales) = tensor(SCALES)?.pieces.get(at)?;
                let fits = scales.info.element_type == F32 && scales.info.shape == [rows];
                (fits && file == other).then_some(scales)
            });
            let lacks = || refuse("its I8 weights need an F32 scale for each row, split alike");
            let scales = scales.map(|found| found.ok_or_else(lacks)).transpose()?;
            parts.push(Part { file: &self.files[*file], keys, weights, scales });
        }
        Ok(ExportedTable { dim, dtype, parts })
    }
}

impl ExportedTable<'_> {
    /// The width of a row.
    pub fn dim(&self) -> usize {
        self.dim
    }

    /// The type in which the weights are stored.
    pub fn dtype(&self) -> ExportDtype {
        self.dtype
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.parts.iter().map(|part| part.keys.info.shape[0]).sum()
    }

    /// Hands `take` the keys and their weights as float32, in order, a block at a time.
    pub fn read<E: From<Error>>(
        &self,
        mut take: impl FnMut(&[u64], &[f32]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut weights = Vec::new();
        self.read_stored(|keys, rows| {
            weights.resize(keys.len() * self.dim, 0.0);
            let rows = rows.chunks_exact(self.dtype.row_bytes(self.dim));
            let pairs = rows.zip(weights.chunks_exact_mut(self.dim));
            pairs.for_each(|(row, out)| self.dtype.decode(row, out));
            take(keys, &weights)
        })
    }

    /// As [`read`](Self::read), with each row as [`ExportDtype::decode`] takes it.
    #[doc(hidden)]
    pub fn read_stored<E: From<Error>>(
        &self,
        mut take: impl FnMut(&[u64], &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let value_bytes = self.dim.saturating_mul(self.dtype.element_type().bytes());
        let block_rows = (BLOCK_BYTES / value_bytes.saturating_add(12)).max(1);
        let (mut keys, mut values, mut scales, mut joined) = (vec![], vec![], vec![], vec![]);
        for part in &self.parts {
            let rows = part.keys.info.shape[0];
            for first in (0..rows).step_by(block_rows) {
                let read = |tensor: &PlacedTensor, row_bytes: usize, bytes: &mut [u8]| {
                    part.file.read_at(bytes, tensor.offset + (first * row_bytes) as u64)
                };
                keys.resize(block_rows.min(rows - first), 0u64);
                values.resize(keys.len() * value_bytes, 0);
                read(part.keys, size_of::<u64>(), cast_slice_mut(&mut keys))?;
                read(part.weights, value_bytes, &mut values)?;
                let Some(stored_scales) = part.scales else {
                    take(&keys, &values)?;
                    continue;
                };
                scales.resize(keys.len() * SCALE_BYTES, 0);
                read(stored_scales, SCALE_BYTES, &mut scales)?;
                joined.clear();
                for (scale, row) in scales.chunks(SCALE_BYTES).zip(values.chunks(value_bytes)) {
                    joined.extend_from_slice(scale);
                    joined.extend_from_slice(row);
                }
                take(&keys, &joined)?;
            }
        }
        Ok(())
    }
}
