//! One leg of the way from callers to owners: a round of messages within a node or across nodes.
//!
//! Only distinct keys leave a rank. What arrives is the batch of the next hop, so a key that several
//! ranks of a node use crosses to another node once. Every message starts with its sender's verdict,
//! so after all hops each rank knows of every failure.
//!
//! Rows are gathered straight into messages and straight out of them, and a rank's sums for its own
//! keys pass through no message.

use std::ops::Range;

use heter_comm::{Group, Message, Sections};
use heter_store::internal::{Route, Update};
use heter_table::internal::{Batch, Floats, Part, Spread, Workers, write_sums};

use super::inbox::Inbox;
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

/// The keys that one member asked for, and the place for their rows.
pub(super) type Request<'a> = (Batch<'a>, &'a mut [f32]);

/// What a hop keeps of one table between calls, so that a push finds its pull's route.
pub(super) struct Lane {
    route: Route,
    pub(super) inbox: Inbox,
    spread: Spread,
}

impl Lane {
    /// The floats in the rows of `width` that this rank asked of `owner`.
    fn floats(&self, owner: usize, width: usize) -> usize {
        self.route.parts()[owner].ids().len() * width
    }
}

pub(super) struct Hop {
    group: Group,
    /// Whether every member gets all keys, as replicas do, and not just those that it owns.
    copies: bool,
    /// By table number.
    pub(super) lanes: Vec<Lane>,
    outgoing: Vec<Message>,
    incoming: Vec<Message>,
    unsent: Floats,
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
        let (outgoing, incoming) = (messages.clone(), messages);
        Self { group, copies: false, lanes, outgoing, incoming, unsent: Floats::default() }
    }

    /// A hop to replicas.
    pub(super) fn copy(group: Group, tables: usize) -> Self {
        Self { copies: true, ..Self::split(group, 1, tables) }
    }

    pub(super) fn copies(&self) -> bool {
        self.copies
    }

    /// The members that answer this rank's keys.
    fn owners(&self) -> Range<usize> {
        let own = self.group.position();
        if self.copies { own..own + 1 } else { 0..self.group.size() }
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
        let (owners, route) = (self.owners().len(), &mut self.lanes[cargo.number].route);
        route.plan(workers, keys, owners);
        for (message, part) in self.outgoing.iter_mut().zip(route.parts().iter().cycle()) {
            message.put(part.ids());
        }
    }

    /// Sends the messages, and fills the inbox of each table with keys.
    pub(super) fn send_keys(
        &mut self,
        outcome: &mut Outcome,
        fingerprint: u64,
        cargo: &[Cargo],
    ) -> Result {
        self.send(outcome, fingerprint, cargo, |inbox, _, _, sections| inbox.read_keys(sections))
    }

    /// A whole round, which brings each owner the distinct keys of the checked `updates`, each with
    /// the sum of its gradients.
    pub(super) fn send_updates<'a>(
        &mut self,
        workers: &Workers,
        outcome: &mut Outcome,
        fingerprint: u64,
        cargo: &[Cargo],
        updates: impl Iterator<Item = Update<'a>> + Clone,
    ) -> Result {
        self.open(outcome, fingerprint);
        for (&cargo, update) in cargo.iter().zip(updates.clone()).filter(|_| outcome.is_well()) {
            self.put_update(workers, cargo, update);
        }
        let kept = self.kept();
        self.send(outcome, fingerprint, cargo, |inbox, cargo, position, sections| {
            inbox.read_update(sections, cargo.width, Some(position) != kept)
        })?;
        let Some(own) = kept.filter(|_| outcome.is_well()) else { return Ok(()) };
        for (&Cargo { number, width, .. }, update) in cargo.iter().zip(updates) {
            let Lane { route, inbox, spread, .. } = &mut self.lanes[number];
            let place = inbox.from(own);
            let sums = &mut inbox.values[place.start * width..place.end * width];
            write_sums(workers, &route.parts()[own], spread.gradients(update.grads, width), sums);
        }
        Ok(())
    }

    /// The member whose sums go into no message: this rank, unless the others need them too.
    fn kept(&self) -> Option<usize> {
        (!self.copies).then_some(self.group.position())
    }

    fn put_update(&mut self, workers: &Workers, cargo: Cargo, update: Update) {
        self.put_keys(workers, cargo, update.batch.keys);
        let kept = self.kept();
        let Lane { route, spread, .. } = &mut self.lanes[cargo.number];
        spread.plan(update.batch);
        let gradients = spread.gradients(update.grads, cargo.width);
        if self.copies {
            route.reduce(workers, gradients, cargo.width);
            for (_, sums) in route.shares(cargo.width) {
                self.outgoing.iter_mut().for_each(|message| message.put(sums));
            }
        }
        let tasks = self.outgoing.iter_mut().zip(route.parts().iter().cycle());
        workers.each(tasks.enumerate(), |(position, (message, part))| {
            if kept.is_some_and(|own| own != position) {
                let sums = message.append(part.ids().len() * cargo.width);
                write_sums(workers, part, gradients, sums);
            }
            put_slots_and_counts(message, part, cargo, update);
        });
    }

    fn send(
        &mut self,
        outcome: &mut Outcome,
        fingerprint: u64,
        cargo: &[Cargo],
        read: impl Fn(&mut Inbox, Cargo, usize, &mut Sections) -> Option<()>,
    ) -> Result {
        cargo.iter().for_each(|cargo| self.lanes[cargo.number].inbox.clear());
        self.round(outcome, fingerprint, |lanes, position, sections| {
            let mut tables = cargo.iter();
            tables.try_for_each(|&cargo| {
                read(&mut lanes[cargo.number].inbox, cargo, position, sections)
            })
        })
    }

    /// Adds room for the rows that the members asked for, and returns each table's requests.
    pub(super) fn requests(&mut self, cargo: &[Cargo]) -> Vec<Vec<Request<'_>>> {
        let (own, lanes) = (self.group.position(), &self.lanes);
        let asked = |cargo: &Cargo, position| {
            let inbox = &lanes[cargo.number].inbox;
            &inbox.keys[inbox.from(position)]
        };
        let floats =
            |position| cargo.iter().map(move |cargo| asked(cargo, position).len() * cargo.width);
        let mut requests: Vec<_> = cargo.iter().map(|_| Vec::new()).collect();
        // A replica has its own rows, so those that it asked for here stay behind.
        let others = (0..self.outgoing.len()).filter(|&position| self.copies && position != own);
        let mut unsent = self.unsent.open(others.flat_map(floats).sum());
        for (position, message) in self.outgoing.iter_mut().enumerate() {
            let mut sent;
            let room = if self.copies && position != own {
                &mut unsent
            } else {
                sent = message.append(floats(position).sum());
                &mut sent
            };
            for (cargo, requests) in cargo.iter().zip(&mut requests) {
                let (keys, rows) = (asked(cargo, position), std::mem::take(room));
                let out;
                (out, *room) = rows.split_at_mut(keys.len() * cargo.width);
                requests.push((Batch::plain(keys), out));
            }
        }
        requests
    }

    /// Sends the rows back, and checks that those have come that this rank asked for.
    pub(super) fn reply(&mut self, outcome: &mut Outcome, cargo: &[Cargo]) -> Result {
        let owners = self.owners();
        self.round(outcome, 0, |lanes, position, sections| {
            if !owners.contains(&position) {
                return Some(());
            }
            let owner = position - owners.start;
            let floats = cargo.iter().map(|cargo| lanes[cargo.number].floats(owner, cargo.width));
            (sections.read::<f32>()?.len() == floats.sum::<usize>()).then_some(())
        })
    }

    /// Answers from the replies each table's `requests`, whose keys are those that were sent.
    pub(super) fn expand<'a>(
        &mut self,
        workers: &Workers,
        cargo: &[Cargo],
        requests: impl IntoIterator<Item = Vec<Request<'a>>>,
    ) {
        let rows = self.incoming[self.owners()].iter().map(|message| {
            let mut sections = message.sections();
            read_head(&mut sections).and_then(|_| sections.read()).expect("`reply` has read it")
        });
        // Each reply holds one table's rows after another's.
        let mut rest: Vec<&[f32]> = rows.collect();
        for (cargo, mut requests) in cargo.iter().zip(requests) {
            let lane = &mut self.lanes[cargo.number];
            lane.route.expand_shares(workers, rest.iter().copied(), cargo.width, &mut requests);
            for (owner, rows) in rest.iter_mut().enumerate() {
                *rows = &rows[lane.floats(owner, cargo.width)..];
            }
        }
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
            let (verdict, theirs) = read_head(&mut sections)?;
            outcome.learn(verdict);
            if theirs != [fingerprint] {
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

/// The verdict and the fingerprint with which a message starts.
fn read_head<'a>(sections: &mut Sections<'a>) -> Option<(Verdict, &'a [u64])> {
    Some((Verdict::read(sections)?, sections.read()?))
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
