//! Rows back as delimited text.

use super::TableFile;
use super::row::{LIST_SEPARATOR, Row};
use crate::text_lines::PartLayout;
use crate::{Error, Format};

impl TableFile {
    pub(crate) fn part_layout(&self) -> PartLayout {
        if self.format == Format::Jsonl {
            return PartLayout::default();
        }
        let header =
            self.header.as_ref().map(|names| self.line(names.iter().map(String::as_bytes)));
        (Some(self.rest.delimiter()), header)
    }

    pub(crate) fn next_text(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let mut row = Row::default();
        loop {
            match self.next(&mut row)? {
                true if row.is_blank => {}
                true => break,
                false => return Ok(None),
            }
        }
        if self.format == Format::Jsonl {
            return Ok(Some(self.object(&row)));
        }
        if let Some(column) = row.cells().position(|cell| cell.contains(&LIST_SEPARATOR)) {
            let column = self.describe(column);
            let problem =
                format!("{column} holds lists, which text cannot; use whole files as parts");
            return Err(Error::columns(&self.file, problem));
        }
        Ok(Some(self.line(row.cells())))
    }

    /// A line of JSON as it was written, with the folders' columns as further members.
    fn object(&self, row: &Row) -> Vec<u8> {
        let mut line = row.written.trim_ascii().strip_suffix(b"}").unwrap_or_default().to_vec();
        let names = self.header.iter().flatten().rev();
        for (name, value) in names.zip(self.partitions.values.iter().rev()) {
            line.extend((line.trim_ascii() != b"{").then_some(b','));
            let [name, value] = [name, value].map(|text| serde_json::Value::from(&**text));
            line.extend(format!("{name}:{value}").bytes());
        }
        line.extend(b"}\n");
        line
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
