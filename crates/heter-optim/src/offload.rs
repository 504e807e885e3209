//! Optimizer state in a file: the record of row `r` lies at `r` times the record's size.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use heter_table::internal::{Column, Row};

use crate::Error;

/// The most bytes that one read or write moves, unless a single record is larger.
const BLOCK_BYTES: usize = 1 << 20;

/// A read goes on through unwanted rows up to this size, which costs less than another call.
const GAP_BYTES: usize = 4 << 10;

/// The offloaded state of one table. The file has no name, so it cannot outlive the process.
pub(crate) struct Offloaded {
    file: File,
    dir: PathBuf,
    /// Values per record.
    width: usize,
    /// The file holds this many records. Any row beyond them is fresh or was never used.
    file_rows: usize,
    /// A bit for each row that was reset since the offload, whatever the file holds for it.
    /// Keeping that in memory lets a pull create rows without any I/O that could fail.
    fresh: Vec<u64>,
}

impl Offloaded {
    /// Writes the first `rows` rows of `columns` to a new file.
    pub(crate) fn create(
        dir: Option<&Path>,
        columns: &[Column<f32>],
        rows: usize,
    ) -> Result<Self, Error> {
        let dir = dir.map_or_else(std::env::temp_dir, Path::to_path_buf);
        let file = tempfile::tempfile_in(&dir).map_err(failure("create", &dir))?;
        let width = columns.iter().map(Column::width).sum();
        let mut this = Self { file, dir, width, file_rows: 0, fresh: Vec::new() };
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
    pub(crate) fn restore(
        &self,
        columns: &mut [Column<f32>],
        rows: usize,
        initial: &[f32],
    ) -> Result<(), Error> {
        let mut block = Vec::new();
        for range in self.blocks(rows) {
            self.read_block(range.clone(), &mut block)?;
            for (row, stored) in range.zip(block.chunks_exact(self.width)) {
                let mut rest = if self.is_fresh(row) { initial } else { stored };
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
        initial: &[f32],
        mut take: impl FnMut(usize, &[f32]),
    ) -> Result<(), Error> {
        let (wanted, mut block) = (self.in_file_order(rows), Vec::new());
        for (range, run) in self.runs(&wanted, GAP_BYTES / self.record_bytes()) {
            self.read_block(range.clone(), &mut block)?;
            for &(row, at) in run {
                let stored = &block[(row - range.start) * self.width..][..self.width];
                take(at, if self.is_fresh(row) { initial } else { stored });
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
            for row in range {
                if let Some(word) = self.fresh.get_mut(row / 64) {
                    *word &= !(1 << (row % 64));
                }
            }
        }
        Ok(())
    }

    /// Notes that `rows` have the state of a new row.
    pub(crate) fn mark_fresh(&mut self, rows: &[Row]) {
        for row in rows.iter().filter(|&&row| row != Row::NONE).map(|row| row.index()) {
            if self.fresh.len() <= row / 64 {
                self.fresh.resize(row / 64 + 1, 0);
            }
            self.fresh[row / 64] |= 1 << (row % 64);
        }
    }

    /// Stores `initial` for the fresh rows, before the state of a new row changes.
    pub(crate) fn write_fresh_rows(&mut self, initial: &[f32]) -> Result<(), Error> {
        for range in self.blocks(self.fresh.len() * 64) {
            let fresh = range.filter(|&row| self.is_fresh(row));
            let rows: Vec<Row> = fresh.map(|row| Row(row as u32)).collect();
            self.write(&rows, |_, record| record.copy_from_slice(initial))?;
        }
        Ok(())
    }

    fn is_fresh(&self, row: usize) -> bool {
        self.fresh.get(row / 64).is_some_and(|word| word >> (row % 64) & 1 == 1)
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
        let in_file = rows.end.min(self.file_rows).saturating_sub(rows.start);
        let (stored, beyond) = block.split_at_mut(in_file * self.width);
        beyond.fill(0.0);
        let read =
            self.file.read_exact_at(bytemuck::cast_slice_mut(stored), self.offset(rows.start));
        read.map_err(failure("read", &self.dir))
    }

    fn write_block(&mut self, first_row: usize, block: &[f32]) -> Result<(), Error> {
        let written = self.file.write_all_at(bytemuck::cast_slice(block), self.offset(first_row));
        written.map_err(failure("write", &self.dir))?;
        self.file_rows = self.file_rows.max(first_row + block.len() / self.width);
        Ok(())
    }

    fn offset(&self, row: usize) -> u64 {
        row as u64 * self.record_bytes() as u64
    }
}

fn failure(action: &'static str, dir: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Offload { action, dir: dir.to_owned(), source }
}
