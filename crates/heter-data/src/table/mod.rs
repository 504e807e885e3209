//! Formats with rows and columns. All of them reach their keys as text cells, by one path.

mod bind;
mod cells;
mod criteo;
mod delimited;
mod dialect;
mod feature;
mod header;
mod infer;
mod json;
mod list;
mod partition;
mod places;
mod quotes;
mod row;
mod row_encoder;
mod text;
#[cfg(feature = "parquet")]
mod typed;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

pub(crate) use bind::bind;
pub use cells::Cells;
pub use dialect::Delimiter;
pub(crate) use dialect::TextLayout;
pub(crate) use infer::infer;
pub(crate) use json::JsonColumns;
pub use row_encoder::{BoundColumns, RowEncoder};
#[cfg(feature = "parquet")]
pub use typed::guard::is_decoding;

use self::delimited::Delimited;
use self::partition::Partitions;
use self::row::Row;
use crate::decode::Typed;
use crate::input::Input;
use crate::lines::{Line, Lines};
use crate::survey::{SAMPLE_BYTES, SAMPLE_ROWS};
use crate::{DecimalMark, Error, Format, Options, Schema};

/// What a file itself says of a column's values.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(not(feature = "parquet"), expect(dead_code, reason = "JSON declares only text"))]
enum Declared {
    /// Nothing that its values do not show.
    #[default]
    Nothing,
    Text,
    Bytes,
    Real,
    /// A map whose values are reals.
    Weighted,
}

#[derive(Clone, Copy, Debug, Default)]
struct Field {
    declared: Declared,
    is_list: bool,
}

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
    /// Each column's type, if the format has types.
    fields: Vec<Field>,
    partitions: Partitions,
    /// The usual number of cells in a row.
    width: usize,
    mark: Option<DecimalMark>,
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
        let mut rest = Delimited::new(lines, delimiter, options, schema);
        let mut first = read_first(&mut rest)?;
        let top = header::take(&mut first, options, schema);
        let is_example = |row: &Row| !row.is_blank || options.unlabelled;
        if !first.iter().any(|row| row.as_ref().map_or(true, is_example)) {
            return Ok(None);
        }
        if let lines @ 1.. = preamble + top.title_lines {
            let title =
                if lines == 1 { "a title line".into() } else { format!("{lines} title lines") };
            options.warnings.add(file.display(), format!("passed over {title} above the table"));
        }
        if let Some(line) = top.doubt {
            let reading = if top.header.is_some() { "a header" } else { "an example" };
            let problem =
                format!("the model's data had no header, and this line is read as {reading}");
            options.warnings.add(format_args!("{}:{line}", file.display()), problem);
        }
        let mut table = Self {
            file,
            format: Format::Csv,
            header: top.header,
            width: top.width,
            mark: options.decimal.or(schema.and_then(|schema| schema.decimal)),
            fields: Vec::new(),
            partitions: Partitions::default(),
            first,
            rest: Box::new(rest),
        };
        criteo::widen(&mut table);
        if table.mark.is_none() {
            table.mark = dialect::decimal_mark(&table, delimiter, options, schema)?;
        }
        Ok(Some(table))
    }

    /// Opens JSON Lines, or returns `None` if there are none.
    pub(crate) fn from_json(
        input: &Input,
        lines: Lines,
        mut columns: JsonColumns,
        options: &Options,
        schema: Option<&Schema>,
    ) -> Result<Option<Self>, Error> {
        let saved = schema.filter(|schema| schema.named).into_iter().flat_map(|s| &s.columns);
        let features = saved.filter(|c| c.kind.is_feature() && !c.partition).map(|c| &*c.name);
        let is_in_lines = |name: &&str| !input.partitions.iter().any(|p| p.is_named(name));
        columns.expect(features.filter(is_in_lines), &lines, options);
        let rows = json::Json::new(lines, columns, options);
        Self::with_types(&input.name, Format::Jsonl, rows.columns(), Box::new(rows))
    }

    /// Opens Parquet or Arrow, or returns `None` if it has no rows.
    #[cfg(feature = "parquet")]
    pub(crate) fn from_typed(
        file: &Path,
        typed: Typed,
        format: Format,
        schema: Option<&Schema>,
    ) -> Result<Option<Self>, Error> {
        let rows =
            typed::TypedRows::open(file, typed, schema.is_some_and(Schema::has_first_rules))?;
        Self::with_types(file, format, rows.columns(), Box::new(rows))
    }

    #[cfg(not(feature = "parquet"))]
    pub(crate) fn from_typed(
        file: &Path,
        _: Typed,
        format: Format,
        _: Option<&Schema>,
    ) -> Result<Option<Self>, Error> {
        Err(Error::unreadable(file, format!("this is {format}; build with the feature '{format}'")))
    }

    fn with_types(
        file: &Path,
        format: Format,
        (header, fields): (Vec<String>, Vec<Field>),
        mut rest: Box<dyn RowReader>,
    ) -> Result<Option<Self>, Error> {
        let first = read_first(&mut *rest)?;
        Ok((!first.is_empty()).then(|| Self {
            file: file.into(),
            format,
            width: header.len(),
            header: Some(header),
            fields,
            partitions: Partitions::default(),
            mark: Some(DecimalMark::Point),
            first,
            rest,
        }))
    }

    pub(crate) fn header(&self) -> Option<&[String]> {
        self.header.as_deref()
    }

    /// Each column's name, which is empty if it has none.
    fn names(&self) -> Vec<&str> {
        let named = self.header.iter().flatten().map(String::as_str);
        let mut names: Vec<_> = named.collect();
        names.resize(self.width.max(names.len()), "");
        names
    }

    fn field(&self, column: usize) -> Field {
        self.fields.get(column).copied().unwrap_or_default()
    }

    /// The rows and the bytes in the sample.
    pub(crate) fn sample_size(&self) -> (usize, usize) {
        (self.first.len(), self.sample().map(Row::bytes).sum())
    }

    /// The first rows that have the usual number of cells.
    fn sample(&self) -> impl Iterator<Item = &Row> + Clone {
        self.first.iter().flatten().filter(|row| row.len() == self.width && !row.is_blank)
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
            let own = self.header().map(|all| &all[..all.len() - self.partitions.values.len()]);
            if !own.is_some_and(|header| header::repeats(header, row)) {
                return self.extend(row).map(|()| true);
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
            Err(error) if error.is_pause() && first.is_empty() => {}
            Err(error) if error.is_pause() => break,
            Err(error) => return Err(error),
        }
    }
    Ok(first)
}
