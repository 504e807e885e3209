//! One row's cells, and the splitting of a line into them.

use std::ops::Range;

use crate::MAX_VALUES;
use crate::lines::Line;
use crate::word::{Word, positions};

/// Stands between the values of a cell that holds a list. UTF-8 never uses this byte.
pub(super) const LIST_SEPARATOR: u8 = 0xff;

/// Cells as ranges of one text.
#[derive(Clone, Debug, Default)]
pub(super) struct Row {
    pub(super) line: Line,
    /// Where each cell ends. The next starts one byte later.
    ends: Vec<u32>,
    /// Of JSON, the line itself.
    pub(super) written: Vec<u8>,
    /// Whether a cell may hold several values.
    pub(super) has_lists: bool,
    /// Whether it is a line of text whose cells are all empty.
    pub(super) is_blank: bool,
}

impl Row {
    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.line.text.len() + size_of_val(&self.ends[..])
    }

    /// The cell without the spaces around it. Empty beyond the row's end.
    #[inline]
    pub(super) fn cell(&self, index: usize) -> &[u8] {
        self.span(index).map_or(&[], |span| trim(&self.line.text[span]))
    }

    /// The cell as it stands, if it is short and not too near the row's end.
    #[inline]
    pub(super) fn word(&self, index: usize) -> Option<Word> {
        let span = self.span(index)?;
        Word::new(self.line.text.get(span.start..)?, span.end - span.start)
    }

    #[inline]
    fn span(&self, index: usize) -> Option<Range<usize>> {
        let end = *self.ends.get(index)?;
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before] + 1);
        Some(start as usize..end as usize)
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = &[u8]> + Clone {
        (0..self.len()).map(|index| self.cell(index))
    }

    /// The cell of each occurrence of either byte, without a visit to every cell.
    pub(super) fn cells_with(&self, one: u8, other: u8) -> impl Iterator<Item = usize> {
        let places = memchr::memchr2_iter(one, other, &self.line.text);
        // A place that is found among the ends holds a delimiter.
        let cells = places.filter_map(|at| self.ends.binary_search(&(at as u32)).err());
        cells.take_while(|&cell| cell < self.len())
    }

    pub(super) fn filled(&self) -> usize {
        self.cells().filter(|cell| !cell.is_empty()).count()
    }

    /// Whether it has `min` cells at least, and none that is filled beyond `max`.
    #[inline]
    pub(super) fn fits(&self, min: usize, max: usize) -> bool {
        self.len() >= min && (max..self.len()).all(|index| self.cell(index).is_empty())
    }

    /// Drops cells or adds empty ones, so that further ones can be appended.
    pub(super) fn resize(&mut self, cells: usize) {
        self.ends.truncate(cells);
        self.line.text.truncate(self.ends.last().map_or(0, |&end| end as usize + 1));
        (self.len()..cells).for_each(|_| self.end_cell());
    }

    pub(super) fn clear(&mut self) {
        self.line.text.clear();
        self.ends.clear();
    }

    /// Makes a cell of what was appended to the text since the last one.
    pub(super) fn end_cell(&mut self) {
        self.ends.push(self.line.text.len() as u32);
        self.line.text.push(0);
    }

    /// Splits the row's own text, which has no quotes, and pads it so that its last cells can be
    /// loaded as words. Stops soon after [`MAX_VALUES`] cells.
    pub(super) fn split_plain(&mut self, delimiter: u8) {
        self.ends.clear();
        let text = &self.line.text;
        let (blocks, rest) = text.as_chunks::<64>();
        let mut last = [0; 64];
        last[..rest.len()].copy_from_slice(rest);
        for (block, start) in blocks.iter().chain([&last]).zip((0..).step_by(64)) {
            let mut found = positions(block, delimiter);
            self.ends.extend((0..found.count_ones()).map(|_| {
                let at = found.trailing_zeros();
                found &= found - 1;
                start + at
            }));
            if self.ends.len() > MAX_VALUES {
                return;
            }
        }
        self.ends.push(text.len() as u32);
        self.line.text.extend_from_slice(&[0; Word::BYTES]);
    }
}

/// Drops spaces, no-break spaces and control characters from both ends.
#[inline]
pub(super) fn trim(mut cell: &[u8]) -> &[u8] {
    while let [..=b' ', rest @ ..] | [0xc2, 0xa0, rest @ ..] = cell {
        cell = rest;
    }
    while let [rest @ .., ..=b' '] | [rest @ .., 0xc2, 0xa0] = cell {
        cell = rest;
    }
    cell
}
