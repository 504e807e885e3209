//! One table's share of a call on many.

use heter_store::internal::Update;
use heter_table::Bags;
use heter_table::internal::Batch;

/// The keys of one table, and where their rows go.
#[derive(Debug)]
#[must_use]
pub struct Pull<'a> {
    pub(crate) table: &'a str,
    pub(crate) batch: Batch<'a>,
    pub(crate) out: &'a mut [f32],
}

impl<'a> Pull<'a> {
    /// Asks for one row for each key, written to `out`.
    pub fn new(table: &'a str, keys: &'a [u64], out: &'a mut [f32]) -> Self {
        Self { table, batch: Batch::plain(keys), out }
    }

    /// Asks for one pooled row for each bag instead.
    pub fn bags(mut self, bags: Bags<'a>) -> Self {
        self.batch.bags = Some(bags);
        self
    }
}

/// The keys of one table, and their gradients.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Push<'a> {
    pub(crate) table: &'a str,
    pub(crate) update: Update<'a>,
}

impl<'a> Push<'a> {
    /// Gives one gradient for each key.
    pub fn new(table: &'a str, keys: &'a [u64], grads: &'a [f32]) -> Self {
        Self { table, update: Update::new(Batch::plain(keys), grads) }
    }

    /// Gives one gradient for each bag instead: that of its pooled row.
    pub fn bags(mut self, bags: Bags<'a>) -> Self {
        self.update.batch.bags = Some(bags);
        self
    }

    /// For CTR rows, names the slot of each key. Of duplicates the first counts.
    pub fn slots(mut self, slots: &'a [i32]) -> Self {
        self.update.slots = Some(slots);
        self
    }
}
