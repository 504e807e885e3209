//! Columns that are only in the names of folders, such as `site=shop`.

use super::row::Row;
use super::{TableFile, bind};
use crate::Error;
use crate::input::Partition;

/// The cells that every row of a file gets after its own.
#[derive(Default)]
pub(super) struct Partitions {
    pub(super) values: Vec<String>,
    /// The file's own columns, and those up to the last that has a name.
    own_cells: usize,
    named_cells: usize,
}

impl TableFile {
    /// Appends the columns of `partitions` that the header lacks.
    pub(crate) fn add_partitions(&mut self, partitions: &[&Partition]) {
        let Some(header) = &mut self.header else { return };
        let own_cells = header.len();
        let named_cells = header.iter().rposition(|name| !name.is_empty()).map_or(0, |at| at + 1);
        let mut values = Vec::new();
        for partition in partitions {
            if !header.iter().any(|name| partition.is_named(name)) {
                header.push(partition.name.clone());
                values.push(partition.value.clone());
            }
        }
        if !values.is_empty() {
            self.width = header.len();
            self.partitions = Partitions { values, own_cells, named_cells };
            let first = std::mem::take(&mut self.first).into_iter();
            let extend = |mut row: Row| self.extend(&mut row).map(|()| row);
            self.first = first.map(|row| row.and_then(extend)).collect();
        }
    }

    #[inline]
    pub(super) fn extend(&self, row: &mut Row) -> Result<(), Error> {
        let Partitions { ref values, own_cells, named_cells } = self.partitions;
        if values.is_empty() || (row.is_blank && row.len() < named_cells) {
            return Ok(());
        }
        if !row.fits(named_cells, own_cells) {
            let problem = bind::wrong_width(row, named_cells);
            return Err(Error::bad_line(&self.file, row.line.number, problem));
        }
        row.resize(own_cells);
        for value in values {
            row.line.text.extend_from_slice(value.as_bytes());
            row.end_cell();
        }
        Ok(())
    }
}
