//! Detecting a text table's delimiter and decimal mark.

use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::quotes::{QuoteSplitter, Split};
use super::row::Row;
use super::{TableFile, criteo, header};
use crate::error::quote;
use crate::lines::Line;
use crate::number::{self, DecimalMark};
use crate::survey::{Tally, mode};
use crate::{Error, Options, Schema, choices};

/// Hive's default delimiter.
const CONTROL_A: u8 = 0x01;

/// What stands between the cells of a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Delimiter {
    /// An ASCII character, other than a quote, a line break or NUL.
    Byte(u8),
    /// Any number of spaces, as in aligned columns.
    Spaces,
    /// `::`, as in the older MovieLens sets.
    Colons,
}

impl FromStr for Delimiter {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let delimiter = match name.as_bytes() {
            b"tab" | b"\\t" => Self::Byte(b'\t'),
            b"ctrl-a" | b"\\x01" | b"\\001" => Self::Byte(CONTROL_A),
            b"spaces" => Self::Spaces,
            b"space" => Self::Byte(b' '),
            b"::" => Self::Colons,
            &[byte] => Self::Byte(byte),
            _ => return Err(unusable(name.as_bytes())),
        };
        delimiter.check().map(|()| delimiter)
    }
}

fn unusable(name: &[u8]) -> Error {
    Error::option(format!(
        "the delimiter is tab, space, spaces, ctrl-a, :: or one ASCII character other than a \
         quote, not {}",
        quote(name)
    ))
}

impl Delimiter {
    pub(crate) fn check(self) -> Result<(), Error> {
        match self.byte() {
            byte @ (0 | b'"' | b'\n' | b'\r' | 0x80..) => Err(unusable(&[byte])),
            _ => Ok(()),
        }
    }

    /// What stands between the cells of a narrowed line.
    pub(super) fn byte(self) -> u8 {
        match self {
            Self::Byte(byte) => byte,
            Self::Spaces => b' ',
            Self::Colons => CONTROL_A,
        }
    }

    /// Rewrites `line` to have one byte between its cells.
    #[inline]
    pub(super) fn narrow(self, line: &mut Vec<u8>) {
        match self {
            Self::Byte(_) => {}
            Self::Spaces => {
                // NumPy writes its header as a comment.
                let kept = line.strip_prefix(b"# ").unwrap_or(line).trim_ascii_start();
                line.drain(..line.len() - kept.len());
                line.truncate(line.trim_ascii_end().len());
                line.dedup_by(|next, before| [*before, *next] == *b"  ");
            }
            Self::Colons => {
                line.dedup_by(|next, before| {
                    let is_pair = [*before, *next] == *b"::";
                    *before = if is_pair { CONTROL_A } else { *before };
                    is_pair
                });
            }
        }
    }
}

/// What the first lines of a text show of its table.
pub(crate) struct TextLayout {
    /// How many comments are too far above the table to be its header, and the last one's line.
    pub(super) preamble: usize,
    pub(super) preamble_end: u64,
    pub(super) delimiter: Delimiter,
}

impl TextLayout {
    pub(crate) fn of(
        file: &Path,
        sample: &[&Line],
        options: &Options,
        schema: Option<&Schema>,
    ) -> Result<Self, Error> {
        let (preamble, sample) = sample.split_at(header::preamble(sample));
        let delimiter =
            match (delimiter(sample, schema.and_then(|schema| schema.delimiter)), schema) {
                _ if let Some(chosen) = options.delimiter => chosen,
                (Some(Delimiter::Spaces) | None, Some(schema))
                    if schema.slots() == 1 && !has_spaced_numbers(sample) =>
                {
                    Delimiter::Byte(b'\t')
                }
                (Some(delimiter), _) => delimiter,
                (None, _) => return Err(no_table(file, sample[0])),
            };
        let preamble_end = preamble.last().map_or(0, |line| line.number);
        Ok(Self { preamble: preamble.len(), preamble_end, delimiter })
    }
}

/// Whether spaces stand between columns, rather than inside the text of a model's only feature.
fn has_spaced_numbers(sample: &[&Line]) -> bool {
    let spaced = |line: &&Line| {
        let words = line.text.split(|&byte| byte == b' ').filter(|word| !word.is_empty());
        words.clone().count() > 1 && words.clone().all(|word| number::parse(word, None).is_number())
    };
    sample.iter().copied().filter(spaced).count() * 2 > sample.len()
}

/// The delimiter that splits the most lines into equally many cells. Between equals, the one that
/// leaves more numbers whole: `1;2,5` is split at the semicolon, and `1,a;b,2` at the commas.
/// Tabs come before that, since cells seldom hold one, and a model's `saved` delimiter before all.
fn delimiter(sample: &[&Line], saved: Option<Delimiter>) -> Option<Delimiter> {
    use Delimiter::{Byte, Colons, Spaces};
    let sample = &sample[..sample.len().min(128)];
    let score = |delimiter: Delimiter| {
        let rows = rows(sample, delimiter);
        let split = || rows.iter().map(Row::len).filter(|&cells| cells > 1);
        let (_, agreeing) = mode(split()).filter(|_| split().count() * 4 >= rows.len())?;
        let numbers = rows.iter().map(|row| Tally::of(row.cells(), None).numbers()).sum::<usize>();
        let is_control = matches!(delimiter, Byte(..b' '));
        Some(((numbers > 0, agreeing, is_control, numbers), delimiter))
    };
    if saved.and_then(score).is_some_and(|((_, lines, ..), _)| lines * 2 > sample.len()) {
        return saved;
    }
    let usual = [Colons, Byte(CONTROL_A), Byte(b','), Byte(b'|'), Byte(b';'), Byte(b'\t')];
    let best = usual.into_iter().filter_map(score).max_by_key(|&(score, _)| score);
    // Spaces are in all prose, so they count only where most lines agree and hold numbers.
    let spaces = || score(Spaces).filter(|&((any, lines, ..), _)| any && lines * 2 > sample.len());
    best.or_else(spaces).map(|(_, delimiter)| delimiter)
}

/// The rows that `delimiter` makes of `lines`. A quoted cell may span lines, if it ends among them.
fn rows(mut lines: &[&Line], delimiter: Delimiter) -> Vec<Row> {
    let (mut quotes, mut rows) = (QuoteSplitter::new(delimiter.byte()), Vec::new());
    let mut split = |lines: &[&Line]| {
        let (mut row, mut text) = (Row::default(), Vec::new());
        for line in lines {
            let mut own = line.text.clone();
            delimiter.narrow(&mut own);
            text.extend(own.into_iter().chain([b'\n']));
        }
        (quotes.split(&text, &mut row), row)
    };
    while !lines.is_empty() {
        let (mut taken, (end, mut row)) = (1, split(&lines[..1]));
        if let Split::OpenQuote(_) = end
            && let Some(at) = lines[1..].iter().position(|line| line.text.contains(&b'"'))
            && let (Split::Done, whole) = split(&lines[..at + 2])
        {
            (taken, row) = (at + 2, whole);
        }
        rows.push(row);
        lines = &lines[taken..];
    }
    rows
}

fn no_table(file: &Path, first: &Line) -> Error {
    let problem = format!(
        "the format is not recognised, and no comma, tab, semicolon or bar separates columns in \
         {}; name the delimiter with --delimiter, or the format with --format",
        quote(&first.text)
    );
    Error::ambiguous(file, first.number, problem)
}

/// The decimal mark that the numeric columns show, such as by `2,5` or `1,234,567`.
///
/// # Errors
/// If cells like `1,234` occur and nothing settles their meaning.
pub(super) fn decimal_mark(
    table: &TableFile,
    delimiter: Delimiter,
    options: &Options,
    schema: Option<&Schema>,
) -> Result<Option<DecimalMark>, Error> {
    let (mut points, mut commas) = (0, 0);
    let mut doubts = Vec::new();
    let is_marked = |cell: &[u8]| memchr::memchr2(b'.', b',', cell).is_some();
    let mut marked = vec![false; table.width];
    table.sample().flat_map(|row| row.cells_with(b'.', b',')).for_each(|at| marked[at] = true);
    // The commas of a list are no decimal marks.
    let saved = schema.iter().flat_map(|schema| &schema.columns).filter(|c| c.list.is_some());
    for name in options.list.iter().chain(saved.map(|column| &column.name)) {
        let list = choices::find_among(&table.names(), "", name).ok();
        list.and_then(|at| marked.get_mut(at)).into_iter().for_each(|marked| *marked = false);
    }
    for column in (0..table.width).filter(|&column| marked[column]) {
        if !Tally::of(table.sample().map(|row| row.cell(column)), None).is_numeric() {
            continue;
        }
        for row in table.sample().filter(|row| is_marked(row.cell(column))) {
            let marks = [DecimalMark::Point, DecimalMark::Comma];
            match marks.map(|mark| number::with_mark(row.cell(column), mark)) {
                [Some(_), None] => points += 1,
                [None, Some(_)] => commas += 1,
                [Some(_), Some(_)] => doubts.push((row, column)),
                [None, None] => {}
            }
        }
    }
    match (points, commas) {
        (1.., 0) => return Ok(Some(DecimalMark::Point)),
        (0, 1..) => return Ok(Some(DecimalMark::Comma)),
        _ => {}
    }
    // Semicolons are used because the comma is the decimal mark; elsewhere the point is usual,
    // unless the columns are counts.
    let semicolons = delimiter == Delimiter::Byte(b';');
    let usual = if semicolons { b',' } else { b'.' };
    let counts = !doubts.is_empty() && criteo::first_count(table).is_some();
    doubts.retain(|(row, column)| counts || !row.cell(*column).contains(&usual));
    match doubts.into_iter().min_by_key(|(row, _)| row.line.number) {
        Some((row, column)) => {
            let problem =
                format!("{}: {}", table.describe(column), number::ambiguity(row.cell(column)));
            Err(Error::ambiguous(&table.file, row.line.number, problem))
        }
        None => Ok(semicolons.then_some(DecimalMark::Comma)),
    }
}
