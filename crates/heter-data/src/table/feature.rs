//! From one cell to the features of its slot.

use super::list;
use super::row::{LIST_SEPARATOR, trim};
use crate::error::too_many_values;
use crate::key::{Encoder, Locale};
use crate::number;
use crate::schema::Kind;
use crate::{Batch, MAX_VALUES, Schema};

/// Reads the cells of one slot's column.
#[derive(Debug)]
pub(super) struct Feature {
    pub(super) encoder: Encoder,
    /// The separator of a list that is written as text.
    pub(super) list: Option<char>,
    max_value: f64,
}

impl Feature {
    pub(super) fn new(schema: &Schema, index: usize) -> Self {
        let column = &schema.columns[index];
        Self { encoder: Encoder::of(column), list: column.list, max_value: schema.max_value() }
    }

    /// Whether a cell that is no list gives one key, of value 1.
    pub(super) fn is_single(&self) -> bool {
        self.list.is_none() && self.encoder.kind != Kind::Weighted
    }

    /// Adds the features of `cell` to the example under construction. `spare` is room to work in.
    pub(super) fn push(
        &self,
        cell: &[u8],
        slot: u32,
        locale: Locale,
        spare: &mut Vec<u8>,
        batch: &mut Batch,
    ) -> Result<(), String> {
        let items = self.list.map_or(cell, |separator| {
            list::split(cell, separator, spare);
            spare
        });
        for (position, item) in items.split(|&byte| byte == LIST_SEPARATOR).map(trim).enumerate() {
            let (text, value) = match self.encoder.kind {
                Kind::Weighted => weighted(item),
                _ => (item, 1.0),
            };
            if value != 0.0 {
                let value = number::feature_value(value, self.max_value)?;
                batch.push_feature(self.encoder.key_at(text, position, locale)?, slot, value);
            }
            if batch.open_features() > MAX_VALUES {
                return Err(too_many_values());
            }
        }
        Ok(())
    }
}

/// The halves of `name:value`. A name alone has the value 1, and a missing value is 0.
fn weighted(item: &[u8]) -> (&[u8], f64) {
    let pair = memchr::memrchr(b':', item).map(|colon| (&item[..colon], trim(&item[colon + 1..])));
    match pair.map(|(name, value)| (name, number::parse(value, None))) {
        Some((name, value)) if value != number::Number::Text => {
            (trim(name), value.value().unwrap_or(0.0))
        }
        _ => (item, f64::from(!item.is_empty())),
    }
}
