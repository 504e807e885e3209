//! A pull or lookup across ranks: keys go out hop by hop, and rows come back the same way.

use std::collections::BTreeMap;
use std::ops::Deref;

use heter_store::Table;
use heter_store::internal::{Read, joined_keys};
use heter_table::internal::Workers;

use super::Hop;
use super::settings::CallShape;
use crate::error::Error;
use crate::verdict::Outcome;

/// The reads of one call, on their way. Without hops this rank answers them as they are.
pub(crate) struct Fetch<'a, 'r> {
    hops: &'a mut [Hop],
    workers: &'a Workers,
    shape: CallShape,
    /// By table number.
    reads: BTreeMap<usize, Vec<Read<'r>>>,
}

impl<'a, 'r> Fetch<'a, 'r> {
    /// Brings the keys of `reads`, which are for `tables`, to their owners.
    pub(crate) fn send(
        hops: &'a mut [Hop],
        workers: &'a Workers,
        outcome: &mut Outcome,
        tables: &[impl Deref<Target = Table>],
        reads: BTreeMap<usize, Vec<Read<'r>>>,
    ) -> Self {
        let Some((mut behind, ahead)) = hops.split_first_mut() else {
            return Self { hops, workers, shape: CallShape::default(), reads };
        };
        let shape = CallShape::of(reads.keys().copied().zip(tables.iter().map(Deref::deref)));
        let keys = tables.iter().zip(reads.values()).map(|(table, own)| {
            joined_keys(own, table.width()).map_err(|cause| Error::table(table.name(), cause))
        });
        let keys: Vec<_> = outcome.note(keys.collect()).unwrap_or_default();
        behind.send_keys(workers, outcome, &shape, keys.iter().map(Deref::deref));
        for hop in ahead {
            let keys = shape.tables.iter().map(|table| &behind.inbox(table.number).keys[..]);
            hop.send_keys(workers, outcome, &shape, keys);
            behind = hop;
        }
        Self { hops, workers, shape, reads }
    }

    /// What this rank is to answer, table by table. There is nothing unless all is well.
    pub(crate) fn requests(&mut self, outcome: &mut Outcome) -> Vec<Vec<Read<'_>>> {
        match self.hops.last_mut() {
            Some(last) => last.requests(outcome, &self.shape.tables),
            None => std::mem::take(&mut self.reads).into_values().collect(),
        }
    }

    /// Brings the answers to the callers, or any failure to all of them.
    pub(crate) fn reply(self, outcome: &mut Outcome) {
        let (mut hops, tables) = (self.hops.iter_mut().rev(), &self.shape.tables);
        let Some(mut ahead) = hops.next() else { return };
        ahead.reply(outcome, tables);
        for hop in hops {
            if outcome.is_well() {
                ahead.expand(self.workers, tables, hop.requests(outcome, tables));
            }
            hop.reply(outcome, tables);
            ahead = hop;
        }
        if outcome.is_well() {
            ahead.expand(self.workers, tables, self.reads.into_values());
        }
    }
}
