//! One column of a row group, as a cell for each row.

use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::Result;
use parquet::schema::types::ColumnDescriptor;

use super::guard::damaged;
use super::spelling::{Spell, Spelling};
use crate::MAX_LINE_BYTES;
use crate::table::row::LIST_SEPARATOR;

/// A column's decoder with its values, whatever their type.
trait Values: Send {
    /// Replaces the values by those of the next `rows`, and returns how many rows there were.
    fn decode(&mut self, rows: usize, levels: &mut Levels) -> Result<usize>;

    /// Appends a value as text, if there is one at `index`.
    fn write(&self, index: usize, spelling: Spelling, out: &mut Vec<u8>) -> Option<()>;
}

impl<T: DataType<T: Spell>> Values for (ColumnReaderImpl<T>, Vec<T::T>) {
    fn decode(&mut self, rows: usize, levels: &mut Levels) -> Result<usize> {
        let (reader, values) = self;
        values.clear();
        let (definition, repetition) = (Some(&mut levels.definition), Some(&mut levels.repetition));
        Ok(reader.read_records(rows, definition, repetition, values)?.0)
    }

    fn write(&self, index: usize, spelling: Spelling, out: &mut Vec<u8>) -> Option<()> {
        self.1.get(index).map(|value| value.spell(spelling, out))
    }
}

/// An entry for each value or null. A column that cannot be null, or cannot repeat, has none.
#[derive(Default)]
struct Levels {
    definition: Vec<i16>,
    repetition: Vec<i16>,
}

pub(super) struct Leaf {
    values: Box<dyn Values>,
    levels: Levels,
    spelling: Spelling,
    /// The definition level of a value that is not null.
    defined: i16,
    pub(super) is_list: bool,
    next_level: usize,
    next_value: usize,
}

impl Leaf {
    pub(super) fn new(reader: ColumnReader, column: &ColumnDescriptor) -> Self {
        let values: Box<dyn Values> = match reader {
            ColumnReader::BoolColumnReader(reader) => Box::new((reader, vec![])),
            ColumnReader::Int32ColumnReader(reader) => Box::new((reader, vec![])),
            ColumnReader::Int64ColumnReader(reader) => Box::new((reader, vec![])),
            ColumnReader::Int96ColumnReader(reader) => Box::new((reader, vec![])),
            ColumnReader::FloatColumnReader(reader) => Box::new((reader, vec![])),
            ColumnReader::DoubleColumnReader(reader) => Box::new((reader, vec![])),
            ColumnReader::ByteArrayColumnReader(reader) => Box::new((reader, vec![])),
            ColumnReader::FixedLenByteArrayColumnReader(reader) => Box::new((reader, vec![])),
        };
        Self {
            values,
            levels: Levels::default(),
            spelling: Spelling::of(column),
            defined: column.max_def_level(),
            is_list: column.max_rep_level() > 0,
            next_level: 0,
            next_value: 0,
        }
    }

    pub(super) fn decode(&mut self, rows: usize) -> Result<()> {
        self.levels.definition.clear();
        self.levels.repetition.clear();
        (self.next_level, self.next_value) = (0, 0);
        match self.values.decode(rows, &mut self.levels)? {
            found if found == rows => Ok(()),
            _ => Err(damaged("a column has fewer rows than its row group")),
        }
    }

    /// Appends the next row's cell: nothing for a null, and a list with separators.
    pub(super) fn write_cell(&mut self, out: &mut Vec<u8>) -> Result<()> {
        loop {
            if self.levels.definition.get(self.next_level).is_none_or(|&at| at == self.defined) {
                // A row over the limit is refused, so its text need not grow further.
                if out.len() <= MAX_LINE_BYTES {
                    let written = self.values.write(self.next_value, self.spelling, out);
                    written.ok_or_else(|| damaged("a column has too few values"))?;
                }
                self.next_value += 1;
            }
            self.next_level += 1;
            if self.levels.repetition.get(self.next_level).is_none_or(|&level| level == 0) {
                return Ok(());
            }
            out.push(LIST_SEPARATOR);
        }
    }
}
