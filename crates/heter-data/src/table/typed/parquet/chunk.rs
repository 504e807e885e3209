//! One column of a row group, as a cell for each row.

use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{ByteArray, DataType, FixedLenByteArray, Int96};
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::ColumnDescriptor;

use crate::MAX_LINE_BYTES;
use crate::table::typed::Leaf;
use crate::table::typed::spelling::{Spell, Spelling};

impl Spell for Int96 {
    fn spell(&self, _: Spelling, out: &mut Vec<u8>) {
        self.to_micros().spell(Spelling::Timestamp { digits: 6 }, out);
    }
}

impl Spell for ByteArray {
    fn spell(&self, spelling: Spelling, out: &mut Vec<u8>) {
        self.data().spell(spelling, out);
    }
}

impl Spell for FixedLenByteArray {
    fn spell(&self, spelling: Spelling, out: &mut Vec<u8>) {
        self.data().spell(spelling, out);
    }
}

fn damaged(problem: &str) -> ParquetError {
    ParquetError::General(problem.into())
}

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

pub(super) struct Chunk {
    values: Box<dyn Values>,
    levels: Levels,
    /// The definition level of a value that is not null.
    defined: i16,
    next_level: usize,
    next_value: usize,
}

impl Chunk {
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
            defined: column.max_def_level(),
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
    pub(super) fn write_cell(&mut self, leaf: &Leaf, out: &mut Vec<u8>) -> Result<()> {
        loop {
            if self.levels.definition.get(self.next_level).is_none_or(|&at| at == self.defined) {
                // A row over the limit is refused, so its text need not grow further.
                if out.len() <= MAX_LINE_BYTES {
                    let written = self.values.write(self.next_value, leaf.spelling, out);
                    written.ok_or_else(|| damaged("a column has too few values"))?;
                }
                self.next_value += 1;
            }
            self.next_level += 1;
            match self.levels.repetition.get(self.next_level) {
                None | Some(0) => return Ok(()),
                Some(&depth) => out.push(leaf.separator(depth)),
            }
        }
    }
}
