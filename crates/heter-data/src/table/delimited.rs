//! Rows from lines of delimited text.

use super::RowReader;
use super::dialect::Delimiter;
use super::quotes::{QuoteSplitter, Split};
use super::row::Row;
use crate::error::too_many_values;
use crate::lines::{Line, Lines};
use crate::{Error, MAX_LINE_BYTES, MAX_VALUES};

/// How many lines a row's quoted cells may add to it.
const MAX_CONTINUATIONS: usize = 256;

pub(super) struct Delimited {
    lines: Lines,
    delimiter: Delimiter,
    quotes: QuoteSplitter,
    /// The text of a row with quotes, as it was written.
    written: Vec<u8>,
}

impl Delimited {
    pub(super) fn new(lines: Lines, delimiter: Delimiter) -> Self {
        Self { lines, delimiter, quotes: QuoteSplitter::new(delimiter.byte()), written: Vec::new() }
    }

    /// Takes further lines only if they complete the row, so that a stray quote costs one line.
    fn split_quoted(&mut self, row: &mut Row) -> Result<(), Error> {
        std::mem::swap(&mut self.written, &mut row.line.text);
        self.written.push(b'\n');
        let Split::OpenQuote(cell) = self.quotes.split(&self.written, row) else {
            return Ok(());
        };
        for ahead in 0..MAX_CONTINUATIONS {
            let Some(next) = self.lines.peek(ahead)? else { break };
            if next.fault.is_some() || self.written.len() + next.text.len() > MAX_LINE_BYTES {
                break;
            }
            let mut text = next.text.clone();
            self.delimiter.narrow(&mut text);
            self.written.extend(text.iter().chain(b"\n"));
            if !next.text.contains(&b'"') {
                continue;
            }
            match self.quotes.split(&self.written, row) {
                Split::OpenQuote(_) => {}
                Split::Malformed => break,
                Split::Done => {
                    let mut taken = Line::default();
                    return (0..=ahead).try_for_each(|_| self.lines.next(&mut taken).map(drop));
                }
            }
        }
        let problem = format!(
            "column {}: the quote is never closed; close it, or write a quote as \"\" inside quotes",
            cell + 1
        );
        Err(Error::bad_line(&self.lines.file, row.line.number, problem))
    }
}

impl RowReader for Delimited {
    fn delimiter(&self) -> u8 {
        match self.delimiter {
            Delimiter::Byte(byte) => byte,
            // Between spaces an empty cell would vanish.
            Delimiter::Spaces | Delimiter::Colons => b'\t',
        }
    }

    fn next(&mut self, row: &mut Row) -> Result<bool, Error> {
        while self.lines.next(&mut row.line)? {
            row.line.check(&self.lines.file)?;
            self.delimiter.narrow(&mut row.line.text);
            if memchr::memchr(b'"', &row.line.text).is_some() {
                self.split_quoted(row)?;
            } else {
                row.split_plain(self.delimiter.byte());
            }
            if row.len() > MAX_VALUES {
                return Err(Error::bad_line(&self.lines.file, row.line.number, too_many_values()));
            }
            if row.cells().any(|cell| !cell.is_empty()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
