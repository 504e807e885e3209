//! Rows back as delimited text.

use super::Table;
use super::row::{LIST_SEPARATOR, Row};
use crate::Error;
use crate::text_lines::Form;

impl Table {
    pub(crate) fn form(&self) -> Form {
        let header =
            self.header.as_ref().map(|names| self.line(names.iter().map(String::as_bytes)));
        (Some(self.rest.delimiter()), header)
    }

    pub(crate) fn next_text(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let mut row = Row::default();
        if !self.next(&mut row)? {
            return Ok(None);
        }
        if let Some(column) = row.cells().position(|cell| cell.contains(&LIST_SEPARATOR)) {
            let column = self.describe(column);
            let problem =
                format!("{column} holds lists, which text cannot; use whole files as parts");
            return Err(Error::columns(&self.file, problem));
        }
        Ok(Some(self.line(row.cells())))
    }

    fn line<'a>(&self, cells: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
        let (delimiter, mut line) = (self.rest.delimiter(), Vec::new());
        for cell in cells {
            if cell.iter().any(|byte| [delimiter, b'"', b'\n', b'\r'].contains(byte)) {
                let pieces: Vec<_> = cell.split(|&byte| byte == b'"').collect();
                line.extend([&b"\""[..], &pieces.join(&b"\"\""[..]), b"\""].concat());
            } else {
                line.extend_from_slice(cell);
            }
            line.push(delimiter);
        }
        line.pop();
        line.push(b'\n');
        line
    }
}
