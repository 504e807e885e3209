//! Some keys on a device, and the row of each.

use heter_table::internal::cuda::args::{Count, Pick, Ptr};
use heter_table::internal::cuda::{Chosen, Groups, Index, Keys, Queue, Scratch, Selection};

use crate::error::Result;

/// What is known of the keys that have no row.
#[derive(Clone, Copy)]
pub(super) enum Missing {
    /// Nothing: the keys are new, or rows have come or gone since.
    Stale,
    /// The device lists them, and their number is on its way to the host.
    Listed(Chosen),
    /// The host knows their number too.
    Counted(Chosen),
}

pub(super) struct Plan {
    pub(super) groups: Groups,
    /// Whether `keys` are the distinct keys of `groups`, and not the batch itself.
    grouped: bool,
    pub(super) keys: Keys,
    /// The row of each of `keys`, or `NONE`.
    pub(super) rows: Scratch<u32>,
    pub(super) selection: Selection,
    pub(super) missing: Missing,
    /// Whether pulls are followed by pushes of their keys, so that sorting ahead is of use.
    pub(super) repeats: bool,
    /// Whether the last batch that was grouped is that of a pull.
    pulled: bool,
}

impl Plan {
    pub(super) fn new(queue: &mut Queue) -> Result<Self> {
        Ok(Self {
            groups: Groups::new(queue)?,
            grouped: false,
            keys: Keys { keys: Ptr::NULL, len: Count::known(0) },
            rows: Scratch::new(queue)?,
            selection: Selection::new(queue)?,
            missing: Missing::Stale,
            repeats: true,
            pulled: false,
        })
    }

    /// Drops the plan, and makes room for one of `len` keys.
    pub(super) fn fit(&mut self, queue: &mut Queue, len: usize, grouped: bool) -> Result {
        (self.grouped, self.missing) = (grouped, Missing::Stale);
        self.rows.fit(queue, len)?;
        self.selection.fit(queue, len)?;
        if grouped { Ok(self.groups.fit(queue, len)?) } else { Ok(()) }
    }

    /// Plans the `len` keys at `keys`: the distinct ones if `grouped`, and else all as they are.
    pub(super) fn take(
        &mut self,
        queue: &mut Queue,
        keys: Ptr<u64>,
        len: usize,
        grouped: bool,
    ) -> Result {
        self.fit(queue, len, grouped)?;
        self.keys = Keys { keys, len: Count::known(len) };
        if grouped {
            self.groups.plan(queue, keys, len)?;
            self.keys = self.groups.distinct();
        }
        Ok(())
    }

    /// Plans the distinct keys of a pull, and sorts them beside it if a push is likely to need that.
    pub(super) fn take_pull(&mut self, queue: &mut Queue, keys: Ptr<u64>, len: usize) -> Result {
        self.repeats &= !std::mem::replace(&mut self.pulled, true);
        self.take(queue, keys, len, true)?;
        if self.repeats {
            self.groups.sort_ahead(queue);
        }
        Ok(())
    }

    /// Plans the distinct keys of a push. Returns whether it has kept the groups and rows of a pull,
    /// on the assumption that the keys are the same.
    pub(super) fn take_push(
        &mut self,
        queue: &mut Queue,
        keys: Ptr<u64>,
        len: usize,
    ) -> Result<bool> {
        self.pulled = false;
        if !self.groups.assume_same(queue, keys, len)? {
            return self.take(queue, keys, len, true).map(|()| false);
        }
        // A lookup in between has left the groups, but not the rows.
        if !self.grouped {
            (self.grouped, self.missing) = (true, Missing::Stale);
        }
        self.keys = self.groups.distinct();
        Ok(true)
    }

    /// Records finding the rows and listing the keys that have none, unless that still holds.
    pub(super) fn find(&mut self, queue: &mut Queue, index: &Index) -> Chosen {
        if let Missing::Listed(missing) | Missing::Counted(missing) = self.missing {
            return missing;
        }
        index.find(queue, self.keys, self.rows.ptr());
        let missing = self.selection.select(queue, self.rows.ptr(), self.keys.len, false);
        self.missing = Missing::Listed(missing);
        missing
    }

    /// As [`Self::find`], and waits for the number of keys that have no row.
    pub(super) fn count_missing(&mut self, queue: &mut Queue, index: &Index) -> Result<usize> {
        self.find(queue, index);
        if let Missing::Listed(_) = self.missing {
            self.missing = Missing::Counted(self.selection.receive(queue)?);
        }
        Ok(self.find(queue, index).len.at_most())
    }

    /// Picks for each position of the batch the one of `rows` that belongs to its key.
    pub(super) fn spread(&self, rows: Ptr<u32>) -> Pick {
        if self.grouped { self.groups.spread(rows) } else { Pick::rows(rows) }
    }

    pub(super) fn bytes(&self) -> usize {
        self.groups.bytes() + self.rows.bytes() + self.selection.bytes()
    }
}
