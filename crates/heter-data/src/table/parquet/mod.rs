//! Rows from a Parquet file, a few at a time whatever the size of its row groups.

pub(super) mod guard;
mod leaf;
mod spelling;

use std::fs::File;
use std::path::PathBuf;

use parquet::errors::Result as ParquetResult;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::ColumnDescriptor;

use self::guard::{damaged, guarded};
use self::leaf::Leaf;
use super::row::Row;
use super::{RowReader, header};
use crate::error::too_many_values;
use crate::input::Input;
use crate::{Error, MAX_LINE_BYTES, MAX_VALUES};

/// How many rows of each column are decoded at once.
const CHUNK_ROWS: usize = 256;

pub(super) struct Parquet {
    file: PathBuf,
    reader: SerializedFileReader<File>,
    next_group: usize,
    leaves: Vec<Leaf>,
    /// Rows that the leaves have decoded and not yet given out.
    decoded_rows: usize,
    /// Rows of the row group that are not yet decoded.
    group_rows: usize,
    number: u64,
}

impl Parquet {
    pub(super) fn open(input: &Input) -> Result<Self, Error> {
        let file = input.open_seekable()?;
        let reader = guarded(&input.name, || SerializedFileReader::new(file))?;
        if reader.metadata().file_metadata().schema_descr().num_columns() > MAX_VALUES {
            return Err(Error::unreadable(&input.name, too_many_values()));
        }
        Ok(Self {
            file: input.name.clone(),
            reader,
            next_group: 0,
            leaves: vec![],
            decoded_rows: 0,
            group_rows: 0,
            number: 0,
        })
    }

    /// A struct's fields are columns like `user.age`; a list is named without its inner levels.
    pub(super) fn header(&self) -> Vec<String> {
        let name = |column: &ColumnDescriptor| {
            let inner = ["list", "element", "item", "array", "bag", "array_element", "key_value"];
            let is_inner =
                |at, part: &str| at > 0 && column.max_rep_level() > 0 && inner.contains(&part);
            let parts = column.path().parts().iter().map(String::as_str).enumerate();
            let parts: Vec<_> =
                parts.filter(|&(at, part)| !is_inner(at, part)).map(|(_, part)| part).collect();
            header::name(parts.join(".").trim().as_bytes())
        };
        let schema = self.reader.metadata().file_metadata().schema_descr();
        schema.columns().iter().map(|column| name(column)).collect()
    }

    fn decode(&mut self, row: &mut Row) -> ParquetResult<bool> {
        while self.decoded_rows == 0 {
            if self.group_rows == 0 {
                if self.next_group == self.reader.num_row_groups() {
                    return Ok(false);
                }
                self.open_group()?;
                continue;
            }
            let rows = self.group_rows.min(CHUNK_ROWS);
            self.leaves.iter_mut().try_for_each(|leaf| leaf.decode(rows))?;
            (self.decoded_rows, self.group_rows) = (rows, self.group_rows - rows);
        }
        self.decoded_rows -= 1;
        self.number += 1;
        row.clear();
        row.line.number = self.number;
        row.has_lists = self.leaves.iter().any(|leaf| leaf.is_list);
        for leaf in &mut self.leaves {
            leaf.write_cell(&mut row.line.text)?;
            row.end_cell();
        }
        Ok(true)
    }

    fn open_group(&mut self) -> ParquetResult<()> {
        let group = self.reader.get_row_group(self.next_group)?;
        let rows = usize::try_from(group.metadata().num_rows());
        let leaf = |at| {
            Ok(Leaf::new(group.get_column_reader(at)?, group.metadata().column(at).column_descr()))
        };
        self.leaves = (0..group.num_columns()).map(leaf).collect::<ParquetResult<_>>()?;
        self.group_rows = if self.leaves.is_empty() {
            0
        } else {
            rows.map_err(|_| damaged("a negative number of rows"))?
        };
        self.next_group += 1;
        Ok(())
    }
}

impl RowReader for Parquet {
    fn next(&mut self, row: &mut Row) -> Result<bool, Error> {
        let file = std::mem::take(&mut self.file);
        let found = guarded(&file, || self.decode(row));
        self.file = file;
        if found.is_ok() && row.line.text.len() > MAX_LINE_BYTES {
            row.clear();
            let problem =
                format!("the row is larger than the limit of {} MiB", MAX_LINE_BYTES >> 20);
            return Err(Error::bad_line(&self.file, self.number, problem));
        }
        found
    }
}
