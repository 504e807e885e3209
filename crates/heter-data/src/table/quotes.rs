//! Splitting a line that has quotes.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::row::Row;
use crate::MAX_VALUES;

/// The outcome of splitting a text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Split {
    Done,
    /// The quote that opens this cell is still open at the end.
    OpenQuote(usize),
    /// A quoted cell spans lines and then does not end as a cell must.
    Malformed,
}

/// A cell, and the text after it.
type Cut<'cell, 'rest> = (&'cell [u8], &'rest [u8]);

pub(super) struct QuoteSplitter {
    csv: Reader,
    delimiter: u8,
    field: Vec<u8>,
    /// Whether a cell of the last text starts with a quote that does not enclose it.
    pub(super) met_stray: bool,
}

impl QuoteSplitter {
    pub(super) fn new(delimiter: u8) -> Self {
        Self {
            csv: ReaderBuilder::new().delimiter(delimiter).build(),
            delimiter,
            field: vec![],
            met_stray: false,
        }
    }

    /// Splits `text`, which ends in a line break, by RFC 4180, allowing spaces around quotes.
    /// Quotes that do not enclose a whole cell are ordinary characters.
    pub(super) fn split(&mut self, mut text: &[u8], row: &mut Row) -> Split {
        row.clear();
        self.met_stray = false;
        while !text.is_empty() && row.len() <= MAX_VALUES {
            let end = |text: &[u8], end: u8| text.iter().position(|&byte| byte == end);
            let (cell, rest) = match text {
                // Most quotes hold no quote, and need no parser.
                [b'"', inside @ ..]
                    if let Some(len) = end(inside, b'"')
                        && [self.delimiter, b'\n'].contains(&inside[len + 1]) =>
                {
                    (&inside[..len], &inside[len + 2..])
                }
                _ => {
                    let len = end(text, self.delimiter).unwrap_or(text.len() - 1);
                    match self.quoted(text, row.len()) {
                        Ok(quoted) => quoted.unwrap_or((&text[..len], &text[len + 1..])),
                        Err(fault) => return fault,
                    }
                }
            };
            row.line.text.extend_from_slice(cell);
            row.end_cell();
            text = rest;
        }
        Split::Done
    }

    /// The first cell of `text`, if quotes enclose it.
    #[inline]
    fn quoted<'a>(&mut self, text: &'a [u8], column: usize) -> Result<Option<Cut<'_, 'a>>, Split> {
        let is_padding = |&&byte: &&u8| byte == b' ' && byte != self.delimiter;
        let text @ [b'"', ..] = &text[text.iter().take_while(is_padding).count()..] else {
            return Ok(None);
        };
        self.field.resize(self.field.len().max(text.len()), 0);
        self.csv.reset();
        let (result, read, len) = self.csv.read_field(text, &mut self.field);
        let ReadFieldResult::Field { .. } = result else { return Err(Split::OpenQuote(column)) };
        let (written, field) = (&text[..read - 1], &self.field[..len]);
        let quotes = |text| memchr::memchr_iter(b'"', text).count();
        let is_closed = written.iter().rfind(|byte| !is_padding(byte)) == Some(&b'"');
        match is_closed && quotes(written) == 2 + 2 * quotes(field) {
            true => Ok(Some((field, &text[read..]))),
            false if field.contains(&b'\n') => Err(Split::Malformed),
            false => {
                self.met_stray = true;
                Ok(None)
            }
        }
    }
}
