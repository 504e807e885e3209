//! A table's weights where they lie in mapped files, numbered through all of them.

use std::ops::Range;
use std::sync::Arc;

use heter_checkpoint::internal::TablePart;
use heter_table::internal::{Row, Source, prefetch};
use memmap2::Mmap;

use crate::Error;

/// Maps the whole file that holds `part`.
pub(crate) fn map(part: &TablePart<'_>) -> Result<Mmap, Error> {
    // SAFETY: the bytes stay as they are, since a writer replaces an export by renaming new files
    // and never opens an old one. The crate's documentation asks the same of other programs.
    let map = unsafe { Mmap::map(part.file()) };
    map.map_err(|cause| Error::Map { path: part.path().into(), cause })
}

struct Part {
    file: Arc<Mmap>,
    rows: Range<usize>,
    offset: usize,
}

pub(crate) struct Rows {
    dim: usize,
    parts: Vec<Part>,
}

impl Rows {
    pub(crate) fn new(dim: usize) -> Self {
        Self { dim, parts: Vec::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.parts.last().map_or(0, |part| part.rows.end)
    }

    /// Gives the next numbers to the rows of `part`, whose mapped file is `file`.
    pub(crate) fn push(&mut self, part: &TablePart<'_>, file: Arc<Mmap>) {
        let rows = self.len()..self.len() + part.rows;
        self.parts.push(Part { file, rows, offset: part.weights_offset as usize });
    }

    /// The bytes of `row`; none for [`Row::NONE`].
    #[inline(always)]
    fn bytes(&self, row: Row) -> &[u8] {
        let at = self.parts.partition_point(|part| part.rows.end <= row.index());
        self.parts.get(at).map_or(&[], |part| {
            &part.file[part.offset + (row.index() - part.rows.start) * 4 * self.dim..]
                [..4 * self.dim]
        })
    }
}

impl Source for Rows {
    #[inline(always)]
    fn width(&self) -> usize {
        self.dim
    }

    #[inline(always)]
    fn prefetch(&self, row: Row, _: usize) {
        prefetch(self.bytes(row));
    }

    /// A pickle puts its arrays at any offset, so their rows are copied to be aligned.
    #[inline(always)]
    fn row<'a>(&'a self, row: Row, spare: &'a mut [f32]) -> &'a [f32] {
        let bytes = self.bytes(row);
        bytemuck::try_cast_slice(bytes).unwrap_or_else(|_| {
            bytemuck::cast_slice_mut(&mut spare[..self.dim]).copy_from_slice(bytes);
            &spare[..self.dim]
        })
    }
}
