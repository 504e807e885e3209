//! Rows back as delimited text.

use super::TableFile;
use super::row::{LIST_SEPARATOR, Row};
use crate::Error;
use crate::text_lines::PartLayout;

impl TableFile {
    pub(crate) fn part_layout(&self) -> PartLayout {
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
        let mut line = Vec::new();
        for (at, cell) in cells.enumerate() {
            line.extend((at > 0).then_some(self.rest.delimiter()));
            if cell.iter().any(|byte| [self.rest.delimiter(), b'"', b'\n', b'\r'].contains(byte)) {
                let mut quoted = vec![0; 2 * cell.len()];
                let (_, _, len) = csv_core::quote(cell, &mut quoted, b'"', b'"', true);
                line.extend([b"\"", &quoted[..len], b"\""].concat());
            } else {
                line.extend_from_slice(cell);
            }
        }
        line.push(b'\n');
        line
    }
}
