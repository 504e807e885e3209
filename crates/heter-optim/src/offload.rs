//! Optimizer state in a file: the record of row `r` lies at `r` times the record's size.

mod file;

use std::ops::Range;
use std::path::Path;

use heter_table::{Column, Row};

use self::file::ScratchFile;
use crate::Error;

/// The most bytes that one read or write moves, unless a single record is larger.
const BLOCK_BYTES: usize = 1 << 20;

/// A read goes on through unwanted rows up to this size, which costs less than another call.
const GAP_BYTES: usize = 4 << 10;

/// The offloaded state of one table.
pub(crate) struct Offloaded {
    file: ScratchFile,
    /// Values per record.
    width: usize,
    /// The rows that were reset since the offload, whatever the file holds for them. Keeping them
    /// in memory lets a pull create rows without any I/O that could fail.
    fresh: Vec<FreshRows>,
}

/// Rows that have the same `record`, as a bit for each.
struct FreshRows {
    record: Vec<f32>,
    bits: Vec<u64>,
}

impl Offloaded {
    /// Writes the first `rows` rows of `columns` to a new file.
    pub(crate) fn create(
        dir: Option<&Path>,
        columns: &[Column<f32>],
        rows: usize,
    ) -> Result<Self, Error> {
        let dir = dir.map_or_else(std::env::temp_dir, Path::to_path_buf);
        let width = columns.iter().map(Column::width).sum();
        let mut this = Self { file: ScratchFile::new(&dir)?, width, fresh: Vec::new() };
        let mut block = Vec::new();
        for range in this.blocks(rows) {
            block.clear();
            for row in range.clone() {
                columns.iter().for_each(|column| block.extend(column.get(Row(row as u32))));
            }
            this.write_block(range.start, &block)?;
        }
        Ok(this)
    }

    /// Fills the first `rows` rows of `columns`.
    pub(crate) fn restore(&self, columns: &mut [Column<f32>], rows: usize) -> Result<(), Error> {
        let mut block = Vec::new();
        for range in self.blocks(rows) {
            self.read_block(range.clone(), &mut block)?;
            for (row, stored) in range.zip(block.chunks_exact(self.width)) {
                let mut rest = self.fresh_record(row).unwrap_or(stored);
                for column in &mut *columns {
                    let values;
                    (values, rest) = rest.split_at(column.width());
                    column.get_mut(Row(row as u32)).copy_from_slice(values);
                }
            }
        }
        Ok(())
    }

    /// Calls `take(i, record)` for each `rows[i]` but [`Row::NONE`], in the order of the file.
    pub(crate) fn read(
        &self,
        rows: &[Row],
        mut take: impl FnMut(usize, &[f32]),
    ) -> Result<(), Error> {
        let (wanted, mut block) = (self.in_file_order(rows), Vec::new());
        for (range, run) in self.runs(&wanted, GAP_BYTES / self.record_bytes()) {
            self.read_block(range.clone(), &mut block)?;
            for &(row, at) in run {
                let stored = &block[(row - range.start) * self.width..][..self.width];
                take(at, self.fresh_record(row).unwrap_or(stored));
            }
        }
        Ok(())
    }

    /// Stores what `fill(i, record)` gives for each `rows[i]` but [`Row::NONE`].
    pub(crate) fn write(
        &mut self,
        rows: &[Row],
        mut fill: impl FnMut(usize, &mut [f32]),
    ) -> Result<(), Error> {
        let (wanted, mut block) = (self.in_file_order(rows), Vec::new());
        for (range, run) in self.runs(&wanted, 0) {
            block.resize(range.len() * self.width, 0.0);
            for &(row, at) in run {
                fill(at, &mut block[(row - range.start) * self.width..][..self.width]);
            }
            self.write_block(range.start, &block)?;
            range.for_each(|row| self.forget_fresh(row));
        }
        self.fresh.retain(|rows| rows.bits.iter().any(|&word| word != 0));
        Ok(())
    }

    /// Makes sure that the records of the first `rows` rows can be written.
    pub(crate) fn reserve(&mut self, rows: usize) -> Result<(), Error> {
        self.file.reserve(if self.width == 0 { 0 } else { self.offset(rows) })
    }

    /// Notes that `rows` have this `record`.
    pub(crate) fn mark_fresh(&mut self, rows: &[Row], record: &[f32]) {
        let at = self.fresh.iter().position(|rows| rows.record == record).unwrap_or_else(|| {
            self.fresh.push(FreshRows { record: record.to_vec(), bits: Vec::new() });
            self.fresh.len() - 1
        });
        for row in rows.iter().filter(|&&row| row != Row::NONE).map(|row| row.index()) {
            self.forget_fresh(row);
            let bits = &mut self.fresh[at].bits;
            bits.resize(bits.len().max(row / 64 + 1), 0);
            bits[row / 64] |= 1 << (row % 64);
        }
    }

    fn forget_fresh(&mut self, row: usize) {
        let words = self.fresh.iter_mut().filter_map(|rows| rows.bits.get_mut(row / 64));
        words.for_each(|word| *word &= !(1 << (row % 64)));
    }

    fn fresh_record(&self, row: usize) -> Option<&[f32]> {
        let has_row = |word: &u64| word >> (row % 64) & 1 == 1;
        let rows = self.fresh.iter().find(|rows| rows.bits.get(row / 64).is_some_and(has_row));
        rows.map(|rows| &rows.record[..])
    }

    /// At least 1, so that it can be divided by.
    fn record_bytes(&self) -> usize {
        (self.width * size_of::<f32>()).max(1)
    }

    fn block_rows(&self) -> usize {
        (BLOCK_BYTES / self.record_bytes()).max(1)
    }

    /// The first `rows` rows, a block at a time. A rule without state has none.
    fn blocks(&self, rows: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let (rows, step) = (if self.width == 0 { 0 } else { rows }, self.block_rows());
        (0..rows).step_by(step).map(move |first| first..rows.min(first + step))
    }

    /// Each row that has a record, with its position in `rows`, sorted.
    fn in_file_order(&self, rows: &[Row]) -> Vec<(usize, usize)> {
        let stored = rows.iter().zip(0..).filter(|&(&row, _)| row != Row::NONE && self.width > 0);
        let mut wanted: Vec<_> = stored.map(|(row, at)| (row.index(), at)).collect();
        wanted.sort_unstable();
        wanted
    }

    /// Splits `wanted` into runs that fit a block and skip at most `gap` rows at a time.
    fn runs<'a>(
        &self,
        mut wanted: &'a [(usize, usize)],
        gap: usize,
    ) -> impl Iterator<Item = (Range<usize>, &'a [(usize, usize)])> + use<'a> {
        let block_rows = self.block_rows();
        std::iter::from_fn(move || {
            let first = wanted.first()?.0;
            let joins = |pair: &&[(usize, usize)]| {
                pair[1].0 - pair[0].0 <= gap + 1 && pair[1].0 - first < block_rows
            };
            let run;
            (run, wanted) = wanted.split_at(1 + wanted.windows(2).take_while(joins).count());
            Some((first..run[run.len() - 1].0 + 1, run))
        })
    }

    fn read_block(&self, rows: Range<usize>, block: &mut Vec<f32>) -> Result<(), Error> {
        block.resize(rows.len() * self.width, 0.0);
        self.file.read(self.offset(rows.start), bytemuck::cast_slice_mut(block))
    }

    fn write_block(&mut self, first_row: usize, block: &[f32]) -> Result<(), Error> {
        self.file.write(self.offset(first_row), bytemuck::cast_slice(block))
    }

    fn offset(&self, row: usize) -> u64 {
        row as u64 * self.record_bytes() as u64
    }
}
