//! Notices a column whose values a model has almost never seen, as when their spelling has changed.

use heter_data::{Batch, Schema};

/// A column is judged on at least this many values.
const FEWEST_VALUES: u64 = 20;
/// It is strange if the model knows fewer than one in so many.
const ONE_IN: u64 = 20;
/// A pipe may never end, so columns are also judged after every so many examples.
const PERIOD: usize = 100_000;
const NAMED_COLUMNS: usize = 8;

pub(super) struct Familiarity {
    columns: Vec<Column>,
    unjudged: usize,
}

#[derive(Default)]
struct Column {
    name: String,
    values: u64,
    known: u64,
    is_reported: bool,
}

impl Familiarity {
    pub(super) fn new(schema: &Schema) -> Self {
        let column = |name: &str| Column { name: name.into(), ..Column::default() };
        Self { columns: schema.slot_names().into_iter().map(column).collect(), unjudged: 0 }
    }

    /// `weights` has that of each feature. Only a key that was never trained has one of zero.
    pub(super) fn add(&mut self, examples: &Batch, weights: &[f32]) {
        for (&slot, &weight) in examples.slots().iter().zip(weights) {
            let column = &mut self.columns[slot as usize];
            column.values += 1;
            column.known += u64::from(weight != 0.0);
        }
        self.unjudged += examples.len();
    }

    /// A line about the strange columns that no earlier line has named, if one is due.
    pub(super) fn warning(&mut self, is_end: bool) -> Option<String> {
        if !is_end && self.unjudged < PERIOD {
            return None;
        }
        self.unjudged = 0;
        let mut strange = Vec::new();
        for Column { name, values, known, is_reported } in &mut self.columns {
            if *values >= FEWEST_VALUES && *known * ONE_IN < *values && !*is_reported {
                strange.push(format!("{name} (it knows {known} of {values})"));
                *is_reported = true;
            }
        }
        if let Some(more @ 1..) = strange.len().checked_sub(NAMED_COLUMNS) {
            strange.splice(NAMED_COLUMNS.., [format!("and {more} more")]);
        }
        (!strange.is_empty()).then(|| {
            format!(
                "the model has almost never seen the values of {}, so they do not count; check \
                 that they are written as in the training data",
                strange.join(", ")
            )
        })
    }
}
