//! One leg of the way from callers to owners: a round of messages within a node or across nodes.
//!
//! Only distinct keys leave a rank. What arrives is the batch of the next hop, so a key that several
//! ranks of a node use crosses to another node once. Every message starts with its sender's verdict,
//! so after all hops each rank knows of every failure.

use std::ops::Range;

use heter_comm::{Group, Message, Sections};
use heter_store::internal::{Route, Update};
use heter_table::internal::{Batch, Part, Spread, Workers, write_sums};

use crate::error::Result;
use crate::verdict::{Outcome, Verdict};

/// One table of a call.
#[derive(Clone, Copy)]
pub(super) struct Cargo {
    pub(super) number: usize,
    pub(super) width: usize,
    /// Whether the table counts occurrences for admission.
    pub(super) counted: bool,
}

/// What the members sent for one table, one member after another.
#[derive(Default)]
pub(super) struct Inbox {
    pub(super) keys: Vec<u64>,
    /// Where each member's keys end.
    ends: Vec<usize>,
    /// A row for each key: the gradients that came, or the rows that will go back.
    pub(super) values: Vec<f32>,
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

    pub(super) fn update(&self) -> Update<'_> {
        Update {
            slots: (!self.slots.is_empty()).then_some(&self.slots),
            counts: (!self.counts.is_empty()).then_some(&self.counts),
            ..Update::new(Batch::plain(&self.keys), &self.values)
        }
    }

    fn clear(&mut self) {
        self.keys.clear();
        self.ends.clear();
        self.slots.clear();
        self.counts.clear();
    }

    fn append(&mut self, sections: &mut Sections, gradients: Option<usize>) -> Option<()> {
        let (start, keys) = (self.keys.len(), sections.read()?);
        self.keys.extend_from_slice(keys);
        self.ends.push(self.keys.len());
        let Some(width) = gradients else { return Some(()) };
        let sums = sections.read().filter(|sums| sums.len() == keys.len() * width)?;
        self.values.truncate(start * width);
        self.values.extend_from_slice(sums);
        self.slots.extend_from_slice(sections.read()?);
        self.counts.extend_from_slice(sections.read()?);
        Some(())
    }
}

/// What a hop keeps of one table between calls, so that a push finds its pull's route.
pub(super) struct Lane {
    pub(super) route: Route,
    pub(super) inbox: Inbox,
    spread: Spread,
}

pub(super) struct Hop {
    group: Group,
    /// Whether every member gets all keys, as replicas do, and not just those that it owns.
    copies: bool,
    /// By table number.
    pub(super) lanes: Vec<Lane>,
    outgoing: Vec<Message>,
    incoming: Vec<Message>,
}

impl Hop {
    /// A hop to members that split each of `ranges` ranges of the owner hash among them.
    pub(super) fn split(group: Group, ranges: usize, tables: usize) -> Self {
        let lane = |_| {
            let (inbox, spread) = Default::default();
            Lane { route: Route::within(ranges), inbox, spread }
        };
        let messages = vec![Message::default(); group.size()];
        let lanes = (0..tables).map(lane).collect();
        Self { group, copies: false, lanes, outgoing: messages.clone(), incoming: messages }
    }

    /// A hop to replicas.
    pub(super) fn copy(group: Group, tables: usize) -> Self {
        Self { copies: true, ..Self::split(group, 1, tables) }
    }

    pub(super) fn copies(&self) -> bool {
        self.copies
    }

    fn owners(&self) -> usize {
        if self.copies { 1 } else { self.group.size() }
    }

    /// Starts each message of a round.
    pub(super) fn open(&mut self, outcome: &Outcome, fingerprint: u64) {
        for message in &mut self.outgoing {
            message.clear();
            outcome.verdict.write(message);
            message.put(&[fingerprint]);
        }
    }

    /// Adds the distinct `keys` of one table to their owners' messages.
    pub(super) fn put_keys(&mut self, workers: &Workers, cargo: Cargo, keys: &[u64]) {
        let (owners, route) = (self.owners(), &mut self.lanes[cargo.number].route);
        route.plan(workers, keys, owners);
        for (message, part) in self.outgoing.iter_mut().zip(route.parts().iter().cycle()) {
            message.put(part.ids());
        }
    }

    /// Adds the distinct keys of a checked `update`, each with the sum of its gradients.
    pub(super) fn put_gradients(&mut self, workers: &Workers, cargo: Cargo, update: Update) {
        self.put_keys(workers, cargo, update.batch.keys);
        let Lane { route, spread, .. } = &mut self.lanes[cargo.number];
        spread.plan(update.batch);
        let gradients = spread.gradients(update.grads, cargo.width);
        if self.copies {
            route.reduce(workers, gradients, cargo.width);
            self.outgoing.iter_mut().for_each(|message| message.put(route.share(0, cargo.width)));
        }
        let tasks = self.outgoing.iter_mut().zip(route.parts().iter().cycle());
        workers.each(tasks, |(message, part)| {
            if !self.copies {
                write_sums(
                    workers,
                    part,
                    gradients,
                    message.append(part.ids().len() * cargo.width),
                );
            }
            put_slots_and_counts(message, part, cargo, update);
        });
    }

    /// Sends the messages, and fills the inbox of each table with keys, and with their `gradients`.
    pub(super) fn send(
        &mut self,
        outcome: &mut Outcome,
        fingerprint: u64,
        cargo: &[Cargo],
        gradients: bool,
    ) -> Result {
        cargo.iter().for_each(|cargo| self.lanes[cargo.number].inbox.clear());
        self.round(outcome, fingerprint, |lanes, _, sections| {
            cargo.iter().try_for_each(|cargo| {
                lanes[cargo.number].inbox.append(sections, gradients.then_some(cargo.width))
            })
        })
    }

    /// Adds the rows that each member asked for, which `fill` writes given their place in the inbox.
    /// A replica has its own rows, and gets none.
    pub(super) fn put_rows(
        &mut self,
        cargo: Cargo,
        mut fill: impl FnMut(&Inbox, Range<usize>, &mut [f32]),
    ) {
        let inbox = &self.lanes[cargo.number].inbox;
        for (position, message) in self.outgoing.iter_mut().enumerate() {
            if !self.copies || position == self.group.position() {
                let asked = inbox.from(position);
                fill(inbox, asked.clone(), message.append(asked.len() * cargo.width));
            }
        }
    }

    /// Sends the rows back, and fills the route of each table with those that this rank asked for.
    pub(super) fn reply(&mut self, outcome: &mut Outcome, cargo: &[Cargo]) -> Result {
        let only = self.copies.then_some(self.group.position());
        self.round(outcome, 0, |lanes, position, sections| {
            let owner = match only {
                Some(own) if own != position => return Some(()),
                Some(_) => 0,
                None => position,
            };
            cargo.iter().try_for_each(|cargo| {
                let to = lanes[cargo.number].route.share(owner, cargo.width);
                to.copy_from_slice(sections.read().filter(|rows| rows.len() == to.len())?);
                Some(())
            })
        })
    }

    /// A round that carries nothing but verdicts.
    pub(super) fn confer(&mut self, outcome: &mut Outcome) -> Result {
        self.open(outcome, 0);
        self.round(outcome, 0, |_, _, _| Some(()))
    }

    /// Exchanges the messages and learns their verdicts. If all is well, it `read`s the rest.
    fn round(
        &mut self,
        outcome: &mut Outcome,
        fingerprint: u64,
        mut read: impl FnMut(&mut [Lane], usize, &mut Sections) -> Option<()>,
    ) -> Result {
        let operation = outcome.operation;
        self.group.exchange(operation, &mut self.outgoing, &mut self.incoming)?;
        let read = self.incoming.iter().enumerate().try_for_each(|(position, message)| {
            let mut sections = message.sections();
            outcome.learn(Verdict::read(&mut sections)?);
            if sections.read::<u64>()? != [fingerprint] {
                outcome.learn(Verdict::Differs);
            }
            if outcome.is_well() {
                read(&mut self.lanes, position, &mut sections)
            } else {
                Some(())
            }
        });
        read.ok_or_else(|| self.group.abort(operation, "a message from a rank is broken").into())
    }
}

fn put_slots_and_counts(message: &mut Message, part: &Part<u64>, cargo: Cargo, update: Update) {
    let slots = message.append(if update.slots.is_some() { part.ids().len() } else { 0 });
    for (slot, &first) in slots.iter_mut().zip(part.firsts()) {
        *slot = update.slots.map_or(0, |slots| slots[first as usize]);
    }
    let occurrences = |at: usize| update.counts.map_or(1, |counts| counts[at]);
    let counts = if cargo.counted { part.totals(occurrences) } else { Vec::new() };
    message.append(counts.len()).copy_from_slice(&counts);
}

impl Cargo {
    pub(super) fn of(number: usize, table: &heter_store::Table) -> Self {
        let counted = table.config().options.admit_after.is_some();
        Self { number, width: table.width(), counted }
    }
}
