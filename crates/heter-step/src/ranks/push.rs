//! A push across ranks: sums go to the owners, and merge at each hop.

use std::ops::Deref;

use heter_store::Table;
use heter_table::internal::Workers;

use super::Hop;
use super::settings::CallShape;
use crate::merge::{Joined, mixed_slots};
use crate::verdict::Outcome;

/// Sends this rank's `own` updates of `tables`. The last hop's inboxes then hold what it owns.
pub(crate) fn send_updates(
    hops: &mut [Hop],
    workers: &Workers,
    outcome: &mut Outcome,
    tables: &[impl Deref<Target = Table>],
    own: &[(usize, Joined)],
) {
    let numbered = own.iter().map(|&(number, _)| number).zip(tables.iter().map(Deref::deref));
    let shape = CallShape::of(numbered.clone());
    for ((number, own), table) in own.iter().zip(tables) {
        own.update().check(table.width()).unwrap_or_else(|e| outcome.note_table(*number, e));
    }
    let mut behind: Option<&Hop> = None;
    for hop in hops {
        let updates = own.iter().map(|(number, own)| match behind {
            Some(last) => last.inbox(*number).update(),
            None => own.update(),
        });
        hop.send_updates(workers, outcome, &shape, updates);
        for (number, table) in numbered.clone() {
            if outcome.is_well() && hop.inbox(number).has_mixed_slots() {
                outcome.note::<()>(Err(mixed_slots(table.name())));
            }
        }
        behind = Some(hop);
    }
}
