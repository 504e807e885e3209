//! Telling a title, a header and the data apart.

use std::collections::{HashSet, VecDeque};

use super::row::Row;
use crate::lines::Line;
use crate::number::{self, Number};
use crate::schema::Kind;
use crate::survey::mode;
use crate::{Error, Options, Schema, label, name};

/// How many rows the title and the header may take together.
pub(super) const MAX_TOP_ROWS: usize = 32;

/// What is above the data.
pub(super) struct Top {
    pub(super) header: Option<Vec<String>>,
    pub(super) title_lines: usize,
    /// The line that could be a header or an example, if the model cannot tell.
    pub(super) doubt: Option<u64>,
    /// The usual number of cells in the rows below.
    pub(super) width: usize,
}

/// How many of the comments that a text starts with are too far above its data to be the header.
pub(super) fn preamble(sample: &[&Line]) -> usize {
    const NEAR: usize = 4;
    let is_comment = |line: &Line| matches!(line.text[..], [b'#'] | [b'#', b' ' | b'#', ..]);
    sample.iter().position(|line| !is_comment(line)).map_or(0, |first| first.saturating_sub(NEAR))
}

/// Removes the title and the header from the first rows of a table.
pub(super) fn take(
    first: &mut VecDeque<Result<Row, Error>>,
    options: &Options,
    schema: Option<&Schema>,
) -> Top {
    let top: Vec<_> = first.iter().take(MAX_TOP_ROWS).map_while(|row| row.as_ref().ok()).collect();
    let shape = Shape::new(
        first.iter().flatten().filter(|row| !row.is_blank).take(256).collect(),
        options,
        schema,
    );
    let above = &top[..top.iter().take_while(|row| !shape.is_data(row)).count()];
    // Of several rows of words, such as group names over column names, the best informed is taken.
    let headers = || above.iter().enumerate().filter(|(_, row)| shape.is_header(row));
    let is_unknown = |row: &Row| schema.is_some_and(|s| !s.named) && shape.known_names(row) == 0;
    let doubt = headers().next().filter(|(_, row)| is_unknown(row)).map(|(_, row)| row.line.number);
    let is_example =
        |row: &Row| is_unknown(row) && schema.is_some_and(|s| could_be_example(s, row));
    let header = headers().filter(|(_, row)| !is_example(row)).max_by_key(|&(at, row)| {
        let is_comment = row.cell(0).starts_with(b"# ");
        (shape.known_names(row), !is_comment, row.filled(), usize::MAX - at)
    });
    let (title_lines, header) = match header {
        Some((at, row)) => (at, Some(row.cells().map(name).collect::<Vec<_>>())),
        None => (above.iter().take_while(|row| shape.is_title(row)).count(), None),
    };
    // Words that name none of a model's columns, with no row below, are a bad line.
    let is_stray = |at: usize| first.len() == at + 1 && shape.known_names(top[at]) == 0;
    let header = header.filter(|_| !(schema.is_some() && is_stray(title_lines)));
    let removed = title_lines + usize::from(header.is_some());
    let title_lines = top[..title_lines].iter().filter(|row| !row.is_blank).count();
    first.drain(..removed);
    if let Some(header) = &header {
        first.retain(|row| !row.as_ref().is_ok_and(|row| repeats(header, row)));
    }
    let rows = || first.iter().flatten();
    let usual = mode(rows().filter(|row| !row.is_blank).map(Row::len));
    let width = usual.or_else(|| mode(rows().map(Row::len))).map_or(0, |(width, _)| width);
    Top { header, title_lines, doubt, width }
}

/// Whether `row` has no more words than a model has columns for them.
fn could_be_example(schema: &Schema, row: &Row) -> bool {
    let takes_words = |kind| {
        matches!(kind, Kind::Text | Kind::Date)
            || (kind == Kind::Ignored && row.len() > schema.slots())
    };
    let columns = schema.columns.iter().filter(|column| takes_words(column.kind));
    row.cells().filter(|cell| is_word(cell)).count() <= columns.count()
}

/// Whether `row` is the header again, as in files that were joined with `cat`.
#[inline]
pub(super) fn repeats(header: &[String], row: &Row) -> bool {
    let same = |column: usize| row.cell(column) == header[column].as_bytes();
    header.iter().position(|name| !name.is_empty()).is_some_and(same)
        && row.cells().map(name).eq(header.iter().map(String::as_str))
}

/// A column's name. pandas makes one up for a column that has none.
pub(super) fn name(cell: &[u8]) -> String {
    let name = String::from_utf8_lossy(cell).replace(char::is_control, " ");
    let made_up = name.starts_with("Unnamed: ") || name.starts_with("__index_level_");
    if made_up { String::new() } else { name }
}

/// What the rows of a table mostly look like.
struct Shape {
    width: usize,
    /// The columns that mostly hold numbers or truth values.
    numeric: Vec<usize>,
    /// How many columns are filled in most rows.
    dense: usize,
    /// Names that a header is expected to have.
    known: HashSet<String>,
    /// Whether a row of data must hold a label, and so cannot be all words.
    labelled: bool,
}

fn is_value(cell: &[u8]) -> bool {
    number::parse(cell, None).is_number() || label::truth(cell).is_some()
}

fn is_word(cell: &[u8]) -> bool {
    number::parse(cell, None) == Number::Text && label::truth(cell).is_none()
}

impl Shape {
    fn new(mut rows: Vec<&Row>, options: &Options, schema: Option<&Schema>) -> Self {
        let width = mode(rows.iter().map(|row| row.len())).map_or(0, |(width, _)| width);
        rows.retain(|row| row.len() == width);
        // The upper half of a short table may be all title and header.
        let lower = &rows[(rows.len() / 2).min(MAX_TOP_ROWS)..];
        let count = |column, test: fn(&[u8]) -> bool| {
            lower.iter().filter(|row| test(row.cell(column))).count()
        };
        let saved = schema.iter().flat_map(|schema| &schema.columns).map(|column| &column.name);
        let named = schema.is_some_and(|schema| schema.named);
        let is_name = |name: &&String| name.parse::<usize>().is_err();
        let known = (options
            .choices()
            .map(|(_, name, _)| name)
            .chain(&options.list)
            .chain(&options.id)
            .filter(is_name))
        .chain(saved.filter(|name| named || is_name(name)))
        .map(|name| name::fold(name))
        .chain(label::NAMES.into_iter().filter(|_| !named).map(String::from));
        Self {
            width,
            numeric: (0..width).filter(|&c| count(c, is_value) > count(c, is_word)).collect(),
            dense: (0..width).filter(|&c| count(c, |x| !x.is_empty()) * 2 > lower.len()).count(),
            known: known.collect(),
            labelled: !options.unlabelled,
        }
    }

    fn known_names(&self, row: &Row) -> usize {
        let known = |cell| self.known.contains(&name::fold(&String::from_utf8_lossy(cell)));
        row.cells().filter(|cell| known(cell)).count()
    }

    /// How many of the numeric columns pass `test` in `row`.
    fn in_numeric(&self, row: &Row, test: fn(&[u8]) -> bool) -> usize {
        self.numeric.iter().filter(|&&column| test(row.cell(column))).count()
    }

    fn is_wide(&self, row: &Row) -> bool {
        row.filled() * 2 > self.dense
    }

    fn is_data(&self, row: &Row) -> bool {
        self.is_wide(row)
            && self.in_numeric(row, is_value) > 0
            && self.in_numeric(row, is_word) == 0
    }

    fn is_header(&self, row: &Row) -> bool {
        let all_words = self.in_numeric(row, is_word) > 0 && self.in_numeric(row, is_value) == 0;
        let words_over_numbers = self.in_numeric(row, is_word) * 2 > self.numeric.len()
            && row.len() == self.width
            && row.filled() == self.width;
        let known = self.known_names(row);
        let unlike_data =
            self.in_numeric(row, is_word) > 0 || (self.labelled && !row.cells().any(is_value));
        let named = known > 0 && (unlike_data || known * 2 >= row.filled());
        self.is_wide(row) && (all_words || words_over_numbers || named)
    }

    /// A damaged first row is not a title: it has to be reported. Nor is a sparse row to be predicted.
    fn is_title(&self, row: &Row) -> bool {
        (row.len() != self.width || (self.labelled && !self.is_wide(row)))
            && !self.numeric.is_empty()
            && !is_value(row.cell(0))
            && row.cells().filter(|cell| is_value(cell)).count() <= 1
            && (row.filled() == 1 || !self.is_wide(row))
    }
}
