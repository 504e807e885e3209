//! Examples from cells that are in memory.

mod columns;

use std::collections::HashMap;

pub use self::columns::BoundColumns;
use super::feature::Feature;
use super::row::trim;
use crate::key::Locale;
use crate::schema::Kind;
use crate::{Batch, DecimalMark, Error, Format, MAX_LINE_BYTES, Schema, decode, name};

/// Gives rows in memory the keys that they would have in a file, as a server needs.
#[derive(Debug)]
pub struct RowEncoder {
    columns: Vec<String>,
    /// Each column of the training data, as written and folded, with its slot if it has one.
    slots_by_name: HashMap<String, Option<usize>>,
    features: Vec<Feature>,
    locale: Locale,
    /// Whether an empty cell is a value. In the slot formats it is an absent slot.
    is_table: bool,
}

impl RowEncoder {
    /// An encoder of rows for the model that has `schema`.
    ///
    /// # Errors
    /// If the schema is damaged, or of a later release.
    pub fn new(schema: &Schema) -> Result<Self, Error> {
        schema.check()?;
        let (indices, is_table) = (schema.slot_columns(), schema.format.is_table());
        let feature = |&index: &usize| {
            let mut feature = Feature::new(schema, index);
            if !is_table || schema.columns[index].kind == Kind::Weighted {
                feature.list.get_or_insert(' ');
            }
            feature
        };
        let mut slots = vec![None; schema.columns.len()];
        indices.iter().enumerate().for_each(|(slot, &index)| slots[index] = Some(slot));
        let columns = || schema.columns.iter().zip(slots.iter().copied());
        // A later entry replaces an earlier one.
        let customary = columns().filter(|_| schema.format == Format::Criteo);
        let slots_by_name = (customary.map(|(column, slot)| (column.key_name.clone(), slot)))
            .chain(columns().rev().map(|(column, slot)| (name::fold(&column.name), slot)))
            .chain(columns().rev().map(|(column, slot)| (column.name.clone(), slot)))
            .collect();
        Ok(Self {
            slots_by_name,
            columns: indices.iter().map(|&index| schema.columns[index].name.clone()).collect(),
            features: indices.iter().map(feature).collect(),
            locale: Locale { mark: Some(DecimalMark::Point), dates: schema.dates },
            is_table,
        })
    }

    /// The names of the columns that a row needs, in the order of their slots.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// Appends an example without a label. It has a cell for each of [`columns`](Self::columns),
    /// written as in a CSV file with decimal points: a list is `[1, 2]`, and a missing value is empty.
    ///
    /// # Errors
    /// If cells are too few or too many, or one does not suit its column. `batch` is then unchanged.
    pub fn push(&self, cells: &[impl AsRef<str>], batch: &mut Batch) -> Result<(), Error> {
        if cells.len() != self.columns.len() {
            let problem = format!("{} cells, expected {}", cells.len(), self.columns.len());
            return Err(Error::Value { problem });
        }
        let pushed = self.push_cells(cells.iter().map(AsRef::as_ref), batch);
        pushed.map_err(|problem| Error::Value { problem })
    }

    fn push_cells<'a>(
        &self,
        cells: impl Iterator<Item = &'a str>,
        batch: &mut Batch,
    ) -> Result<(), String> {
        let (mut text, mut spare) = (Vec::new(), Vec::new());
        for ((cell, feature), slot) in cells.zip(&self.features).zip(0..) {
            let pushed = match cell {
                long if long.len() > MAX_LINE_BYTES => {
                    Err(format!("longer than the limit of {} MiB", MAX_LINE_BYTES >> 20))
                }
                "" if !self.is_table => Ok(()),
                cell => {
                    cell.as_bytes().clone_into(&mut text);
                    decode::normalize(&mut text);
                    feature.push(trim(&text), slot, self.locale, &mut spare, batch)
                }
            };
            if let Err(problem) = pushed {
                batch.abandon_example();
                return Err(format!("column {}: {problem}", self.columns[slot as usize]));
            }
        }
        batch.finish_example(None, 1.0);
        Ok(())
    }
}
