//! Formats with rows and columns. All of them reach their keys as text cells, by one path.

mod bind;
mod criteo;
mod delimited;
mod dialect;
mod header;
mod infer;
#[cfg(feature = "parquet")]
mod parquet;
mod quotes;
mod row;
mod text;

use std::collections::VecDeque;
use std::path::PathBuf;

pub(crate) use bind::bind;
pub(crate) use dialect::TextLayout;
pub(crate) use infer::infer;
#[cfg(feature = "parquet")]
pub use parquet::guard::is_decoding;

use self::delimited::Delimited;
use self::row::Row;
use crate::input::Input;
use crate::lines::{Line, Lines};
use crate::survey::{SAMPLE_BYTES, SAMPLE_ROWS};
use crate::{DecimalMark, Error, Format, Options, Schema};

/// The rows of one file.
trait RowReader: Send {
    /// Fills `row`, or returns `false` at the end.
    fn next(&mut self, row: &mut Row) -> Result<bool, Error>;

    /// The delimiter with which the rows read alike as text.
    fn delimiter(&self) -> u8 {
        b'\t'
    }
}

/// A table whose header and first rows have been read.
pub(crate) struct TableFile {
    pub(crate) file: PathBuf,
    format: Format,
    /// The columns' names, if it has any. An unnamed column has an empty one.
    header: Option<Vec<String>>,
    /// The usual number of cells in a row.
    width: usize,
    mark: Option<DecimalMark>,
    /// The lines above the table that are not part of it.
    title_lines: usize,
    /// The first rows, with the bad lines among them in their places.
    first: VecDeque<Result<Row, Error>>,
    rest: Box<dyn RowReader>,
}

impl TableFile {
    /// Finds the table in a text, or returns `None` if it has no rows.
    pub(crate) fn from_text(
        mut lines: Lines,
        TextLayout { preamble, preamble_end, delimiter }: TextLayout,
        options: &Options,
        schema: Option<&Schema>,
    ) -> Result<Option<Self>, Error> {
        let file = lines.file.clone();
        let mut line = Line::default();
        while line.number < preamble_end && lines.next(&mut line)? {}
        let mut rest = Delimited::new(lines, delimiter);
        let mut first = read_first(&mut rest)?;
        let top = header::take(&mut first, options, schema);
        if first.is_empty() {
            return Ok(None);
        }
        let mut table = Self {
            file,
            format: Format::Csv,
            header: top.header,
            width: top.width,
            mark: options.decimal.or(schema.and_then(|schema| schema.decimal)),
            title_lines: preamble + top.title_lines,
            first,
            rest: Box::new(rest),
        };
        criteo::widen(&mut table);
        if table.mark.is_none() {
            table.mark = dialect::decimal_mark(&table, delimiter)?;
        }
        Ok(Some(table))
    }

    /// Opens a Parquet file, or returns `None` if it has no rows.
    #[cfg(feature = "parquet")]
    pub(crate) fn from_parquet(input: &Input) -> Result<Option<Self>, Error> {
        let mut rest = parquet::Parquet::open(input)?;
        let (header, first) = (rest.header(), read_first(&mut rest)?);
        Ok((!first.is_empty()).then(|| Self {
            file: input.name.clone(),
            format: Format::Parquet,
            width: header.len(),
            header: Some(header),
            mark: Some(DecimalMark::Point),
            title_lines: 0,
            first,
            rest: Box::new(rest),
        }))
    }

    #[cfg(not(feature = "parquet"))]
    pub(crate) fn from_parquet(input: &Input) -> Result<Option<Self>, Error> {
        Err(Error::unreadable(&input.name, "this is Parquet; build with the feature 'parquet'"))
    }

    /// The rows and the bytes in the sample.
    pub(crate) fn sample_size(&self) -> (usize, usize) {
        (self.first.len(), self.sample().map(Row::bytes).sum())
    }

    pub(crate) fn note(&self) -> Option<String> {
        let (file, lines) = (self.file.display(), self.title_lines);
        let title = if lines == 1 { "a title line".into() } else { format!("{lines} title lines") };
        (lines > 0).then(|| format!("{file}: passed over {title} above the table"))
    }

    /// The first rows that have the usual number of cells.
    fn sample(&self) -> impl Iterator<Item = &Row> + Clone {
        self.first.iter().flatten().filter(|row| row.len() == self.width)
    }

    /// A column as a message names it.
    fn describe(&self, column: usize) -> String {
        match self.header.as_ref().and_then(|names| names.get(column)) {
            Some(name) if !name.is_empty() => format!("column {} ({name})", column + 1),
            _ => format!("column {}", column + 1),
        }
    }

    #[inline]
    fn next(&mut self, row: &mut Row) -> Result<bool, Error> {
        if let Some(first) = self.first.pop_front() {
            *row = first?;
            return Ok(true);
        }
        while self.rest.next(row)? {
            if !self.header.as_ref().is_some_and(|header| header::repeats(header, row)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn read_first(rows: &mut dyn RowReader) -> Result<VecDeque<Result<Row, Error>>, Error> {
    let (mut first, mut bytes, mut row) = (VecDeque::new(), 0, Row::default());
    // The surplus leaves a full sample after the lines above the data are gone.
    while first.len() < SAMPLE_ROWS + header::MAX_TOP_ROWS && bytes < SAMPLE_BYTES {
        match rows.next(&mut row) {
            Ok(false) => break,
            Ok(true) => {
                bytes += row.bytes();
                first.push_back(Ok(row.clone()));
            }
            Err(bad @ Error::BadLine { .. }) => first.push_back(Err(bad)),
            Err(error) => return Err(error),
        }
    }
    Ok(first)
}
