//! Rows from lines of delimited text.

use super::RowReader;
use super::dialect::Delimiter;
use super::quotes::{QuoteSplitter, Split};
use super::row::Row;
use crate::error::too_many_values;
use crate::lines::{Line, Lines};
use crate::warnings::Warnings;
use crate::{Error, MAX_LINE_BYTES, MAX_VALUES, Options, Schema};

/// How many lines a row's quoted cells may add to it.
const MAX_CONTINUATIONS: usize = 256;

pub(super) struct Delimited {
    lines: Lines,
    delimiter: Delimiter,
    quotes: QuoteSplitter,
    /// The text of a row with quotes, as it was written.
    written: Vec<u8>,
    /// The cells of the row before.
    width: usize,
    /// Whether `\"` may stand for a quote. Models of the first rules hold it as it is written.
    unescapes: bool,
    warnings: Warnings,
}

impl Delimited {
    pub(super) fn new(
        lines: Lines,
        delimiter: Delimiter,
        options: &Options,
        schema: Option<&Schema>,
    ) -> Self {
        Self {
            lines,
            delimiter,
            quotes: QuoteSplitter::new(delimiter.byte()),
            written: Vec::new(),
            width: 0,
            unescapes: !schema.is_some_and(Schema::has_first_rules),
            warnings: options.warnings.clone(),
        }
    }

    /// Splits the row as it was written, or else as Spark writes it, with `\"` for a quote.
    fn split_written(&mut self, row: &mut Row) -> Split {
        let split = self.quotes.split(&self.written, row);
        let is_sound = split == Split::Done && !self.quotes.met_stray;
        if is_sound || !self.unescapes || memchr::memmem::find(&self.written, b"\\\"").is_none() {
            return split;
        }
        let (mut doubled, mut bytes) = (Vec::new(), self.written.iter().copied().peekable());
        while let Some(byte) = bytes.next() {
            match bytes.next_if(|next| byte == b'\\' && b"\"\\".contains(next)) {
                Some(b'"') => doubled.extend(b"\"\""),
                _ => doubled.push(byte),
            }
        }
        match self.quotes.split(&doubled, row) {
            Split::Done if !self.quotes.met_stray => Split::Done,
            _ => self.quotes.split(&self.written, row),
        }
    }

    /// Whether `line` is as wide as the row before, if its quotes are only characters.
    fn is_whole(&self, line: &[u8]) -> bool {
        self.width > 1 && memchr::memchr_iter(self.delimiter.byte(), line).count() + 1 == self.width
    }

    /// Takes further lines only if they complete the row, so that a stray quote costs one line.
    fn split_quoted(&mut self, row: &mut Row) -> Result<(), Error> {
        std::mem::swap(&mut self.written, &mut row.line.text);
        let first_line = self.written.len();
        self.written.push(b'\n');
        let Split::OpenQuote(cell) = self.split_written(row) else {
            return Ok(());
        };
        let has_tabs = self.delimiter == Delimiter::Byte(b'\t');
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
            match self.split_written(row) {
                Split::OpenQuote(_) => {}
                Split::Malformed => break,
                Split::Done => {
                    let mut lines = self.written.split_inclusive(|&byte| byte == b'\n');
                    let quotes = memchr::memchr_iter(b'"', &self.written).count();
                    if quotes == 2 && lines.all(|line| self.is_whole(line)) {
                        if has_tabs {
                            break;
                        }
                        let place = format!("{}:{}", self.lines.file.display(), row.line.number);
                        let problem = "quotes join lines that each look like a row; if they are \
                                       rows, write each quote as \"\" inside quotes";
                        self.warnings.add(place, problem);
                    }
                    let mut taken = Line::default();
                    return (0..=ahead).try_for_each(|_| self.lines.next(&mut taken).map(drop));
                }
            }
        }
        // Most programs that write tabs quote nothing.
        if has_tabs && self.is_whole(&self.written[..first_line]) {
            self.written[..first_line].clone_into(&mut row.line.text);
            row.split_plain(b'\t');
            return Ok(());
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
            let has_quotes = memchr::memchr(b'"', &row.line.text).is_some();
            if has_quotes {
                self.split_quoted(row)?;
            } else {
                row.split_plain(self.delimiter.byte());
            }
            if row.len() > MAX_VALUES {
                return Err(Error::bad_line(&self.lines.file, row.line.number, too_many_values()));
            }
            let is_blank = row.cells().all(<[u8]>::is_empty);
            row.is_blank = is_blank;
            if !row.is_blank || row.len() > 1 || has_quotes {
                self.width = row.len();
                return Ok(true);
            }
        }
        Ok(false)
    }
}
