//! Named columns in memory, matched with those of a model.

use super::RowEncoder;
use crate::error::quote;
use crate::table::Cells;
use crate::{Batch, Error, name};

/// Columns of one length, in the order of a model's slots.
#[derive(Debug)]
pub struct BoundColumns<'a> {
    encoder: &'a RowEncoder,
    slots: Vec<Option<&'a Cells>>,
    len: usize,
}

impl RowEncoder {
    /// The slot of the column `name`. As in a file's header, letter case, spaces, `_` and `-` count
    /// only where they tell two columns apart.
    pub fn slot_of(&self, name: &str) -> Option<usize> {
        let written = self.slots_by_name.get(name);
        *written.or_else(|| self.slots_by_name.get(&name::fold(name)))?
    }

    /// Whether the column of `slot` holds lists. In any other, `[1, 2]` is one text.
    pub fn takes_lists(&self, slot: usize) -> bool {
        self.features.get(slot).is_some_and(|feature| feature.list.is_some())
    }

    /// Finds the model's columns among `columns`. Those that it was not trained on, such as the
    /// label, may be there too.
    ///
    /// # Errors
    /// If one is missing, repeated, or was not in the training data, or they differ in length. A
    /// format of slots, such as libffm, may leave any out.
    pub fn bind<'a>(
        &'a self,
        columns: &'a [(impl AsRef<str>, Cells)],
    ) -> Result<BoundColumns<'a>, Error> {
        let known = || name::list(self.columns.iter().map(String::as_str));
        let refuse = |problem| Err(Error::Value { problem });
        let Some((first, len)) = columns.first().map(|(name, cells)| (name.as_ref(), cells.len()))
        else {
            return refuse(format!("no column is given; the model's are {}", known()));
        };
        let mut slots = vec![None; self.columns.len()];
        for (name, cells) in columns {
            let (name, shown) = (name.as_ref(), |name: &str| quote(name.as_bytes()));
            if cells.len() != len {
                let (name, first, own) = (shown(name), shown(first), cells.len());
                return refuse(format!("column {name} has {own} values, but {first} has {len}"));
            }
            match self.slot_of(name) {
                Some(slot) if slots[slot].replace(cells).is_some() => {
                    return refuse(format!("column {} is given twice", self.columns[slot]));
                }
                None if !self.slots_by_name.contains_key(&name::fold(name)) => {
                    let name = shown(name);
                    return refuse(format!("the model has no column {name}; it has {}", known()));
                }
                _ => {}
            }
        }
        let absent = self.columns.iter().zip(&slots).filter(|(_, cells)| cells.is_none());
        match name::list(absent.map(|(name, _)| name.as_str())) {
            names if names.is_empty() || !self.is_table => {
                Ok(BoundColumns { encoder: self, slots, len })
            }
            names => refuse(format!("the model needs the columns {names}, which are missing")),
        }
    }
}

impl BoundColumns<'_> {
    /// The number of rows.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there is no row.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Appends the example in `row`, counted from 0.
    ///
    /// # Errors
    /// If there is no such row, or a cell does not suit its column. `batch` is then unchanged.
    pub fn push(&self, row: usize, batch: &mut Batch) -> Result<(), Error> {
        if row >= self.len {
            return Err(Error::Value { problem: format!("there is no row {row}") });
        }
        let cells = self.slots.iter().map(|cells| cells.map_or("", |cells| cells.get(row)));
        let pushed = self.encoder.push_cells(cells, batch);
        pushed.map_err(|problem| Error::Value { problem: format!("row {row}, {problem}") })
    }
}
