//! What the members of a hop sent for one table, as one batch.

use std::ops::Range;

use heter_comm::Sections;
use heter_store::internal::Update;
use heter_table::internal::{Floats, KeyBatch};

#[derive(Default)]
pub(crate) struct Inbox {
    /// One member's after another's.
    pub(super) keys: Vec<u64>,
    /// Where each member's keys end.
    ends: Vec<usize>,
    /// In a push, the gradient of each key.
    pub(super) values: Floats,
    slots: Vec<i32>,
    counts: Vec<u32>,
}

impl Inbox {
    /// The positions of the keys that the member at `position` sent.
    pub(super) fn from(&self, position: usize) -> Range<usize> {
        position.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[position]
    }

    /// Whether some members named slots and others did not.
    pub(super) fn has_mixed_slots(&self) -> bool {
        !self.slots.is_empty() && self.slots.len() != self.keys.len()
    }

    pub(crate) fn update(&self) -> Update<'_> {
        Update {
            slots: (!self.slots.is_empty()).then_some(&self.slots),
            counts: (!self.counts.is_empty()).then_some(&self.counts),
            ..Update::new(KeyBatch::plain(&self.keys), &self.values)
        }
    }

    pub(super) fn clear(&mut self) {
        self.keys.clear();
        self.ends.clear();
        self.slots.clear();
        self.counts.clear();
    }

    /// Reads the next member's keys.
    pub(super) fn read_keys(&mut self, sections: &mut Sections) -> Option<()> {
        self.keys.extend_from_slice(sections.read()?);
        self.ends.push(self.keys.len());
        Some(())
    }

    /// Reads the next member's keys and all that a push has for them. Unless it `sent_sums`, their
    /// place in `values` is left open.
    pub(super) fn read_update(
        &mut self,
        sections: &mut Sections,
        width: usize,
        sent_sums: bool,
    ) -> Option<()> {
        let start = self.keys.len();
        self.read_keys(sections)?;
        let place = &mut self.values.try_open(self.keys.len() * width).ok()?[start * width..];
        if sent_sums {
            place.copy_from_slice(sections.read().filter(|sums| sums.len() == place.len())?);
        }
        self.slots.extend_from_slice(sections.read()?);
        self.counts.extend_from_slice(sections.read()?);
        Some(())
    }
}
