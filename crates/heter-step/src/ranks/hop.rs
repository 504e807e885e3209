//! One leg of the way from callers to owners: a round of messages within a node or across nodes.
//!
//! Only distinct keys leave a rank. What arrives is the batch of the next hop, so a key that several
//! ranks of a node use crosses to another node once. Every message starts with its sender's verdict,
//! so after all hops each rank knows of every failure.
//!
//! Rows are gathered straight into messages and straight out of them, and a rank's sums for its own
//! keys pass through no message.

use std::ops::Range;

use heter_comm::{Message, Sections};
use heter_store::internal::{Read, Route, Update};
use heter_table::internal::{Floats, KeyBatch, Part, Workers, write_sums};

use super::channel::Channel;
use super::inbox::Inbox;
use super::settings::{CallShape, TableShape};
use crate::verdict::Outcome;

type Result<T = ()> = std::result::Result<T, heter_store::Error>;

pub(crate) struct Hop {
    pub(super) channel: Channel,
    /// By table number. They are kept between calls, so that a push finds its pull's route.
    routes: Vec<Route>,
    inboxes: Vec<Inbox>,
    /// The rows that replicas ask for, which they have themselves.
    unsent: Floats,
}

impl Hop {
    /// A hop to members that split each of `ranges` ranges of the owner hash among them.
    pub(super) fn new(channel: Channel, ranges: usize, tables: usize) -> Self {
        let (routes, inboxes) =
            (0..tables).map(|_| (Route::within(ranges), Inbox::default())).unzip();
        Self { channel, routes, inboxes, unsent: Floats::default() }
    }

    pub(crate) fn reaches_replicas(&self) -> bool {
        self.channel.reaches_replicas
    }

    /// What the members have sent for a table.
    pub(crate) fn inbox(&self, table: usize) -> &Inbox {
        &self.inboxes[table]
    }

    /// The members that answer this rank's keys.
    fn owners(&self) -> Range<usize> {
        let own = self.channel.group.position();
        if self.reaches_replicas() { own..own + 1 } else { 0..self.channel.group.size() }
    }

    /// The member whose sums go into no message: this rank, unless the others need them too.
    fn kept(&self) -> Option<usize> {
        (!self.reaches_replicas()).then_some(self.channel.group.position())
    }

    /// A round that brings each owner the distinct ones of each table's `keys`.
    pub(super) fn send_keys<'a>(
        &mut self,
        workers: &Workers,
        outcome: &mut Outcome,
        shape: &CallShape,
        keys: impl Iterator<Item = &'a [u64]>,
    ) {
        self.fill(outcome, shape, keys, |hop, table, keys| {
            let owners = hop.owners().len();
            hop.routes[table.number].plan(workers, keys, owners).map(|()| hop.put_keys(table))
        });
        self.send(outcome, shape, |inbox, _, _, sections| inbox.read_keys(sections));
    }

    /// A round that brings each owner the distinct keys of the checked `updates`, each with the sum
    /// of its gradients.
    pub(super) fn send_updates<'a>(
        &mut self,
        workers: &Workers,
        outcome: &mut Outcome,
        shape: &CallShape,
        updates: impl Iterator<Item = Update<'a>> + Clone,
    ) {
        self.fill(outcome, shape, updates.clone(), |hop, table, update| {
            hop.put_update(workers, table, update)
        });
        let kept = self.kept();
        self.send(outcome, shape, |inbox, table, position, sections| {
            inbox.read_update(sections, table.width, Some(position) != kept)
        });
        let Some(own) = kept.filter(|_| outcome.is_well()) else { return };
        for (&TableShape { number, width, .. }, update) in shape.tables.iter().zip(updates) {
            let (route, inbox) = (&self.routes[number], &mut self.inboxes[number]);
            let place = inbox.from(own);
            let sums = &mut inbox.values[place.start * width..place.end * width];
            write_sums(workers, &route.parts()[own], route.gradients(update.grads, width), sums);
        }
    }

    /// Starts the messages of a round, and has `put` add each table's part.
    fn fill<T>(
        &mut self,
        outcome: &mut Outcome,
        shape: &CallShape,
        parts: impl Iterator<Item = T>,
        put: impl Fn(&mut Self, TableShape, T) -> Result,
    ) {
        self.channel.open(outcome, shape.fingerprint);
        if !outcome.is_well() {
            return;
        }
        for (&table, part) in shape.tables.iter().zip(parts) {
            if let Err(cause) = put(self, table, part) {
                outcome.note_table(table.number, cause);
                return self.channel.open(outcome, shape.fingerprint);
            }
        }
    }

    fn put_keys(&mut self, table: TableShape) {
        let parts = self.routes[table.number].parts().iter().cycle();
        self.channel.outgoing.iter_mut().zip(parts).for_each(|(to, part)| to.put(part.ids()));
    }

    fn put_update(&mut self, workers: &Workers, table: TableShape, update: Update) -> Result {
        let (owners, kept) = (self.owners().len(), self.kept());
        self.routes[table.number].plan_sums(workers, update.batch, owners)?;
        self.put_keys(table);
        let (route, outgoing) = (&mut self.routes[table.number], &mut self.channel.outgoing);
        if kept.is_none() {
            route.reduce(workers, update.grads, table.width)?;
            for (_, sums) in route.shares(table.width) {
                outgoing.iter_mut().for_each(|message| message.put(sums));
            }
        }
        let gradients = route.gradients(update.grads, table.width);
        let tasks = outgoing.iter_mut().zip(route.parts().iter().cycle());
        workers.each(tasks.enumerate(), |(position, (message, part))| {
            if kept.is_some_and(|own| own != position) {
                let sums = message.append(part.ids().len() * table.width);
                write_sums(workers, part, gradients, sums);
            }
            put_slots_and_counts(message, part, table, update);
        });
        Ok(())
    }

    /// Exchanges the messages, and has `read` fill the inbox of each table.
    fn send(
        &mut self,
        outcome: &mut Outcome,
        shape: &CallShape,
        read: impl Fn(&mut Inbox, TableShape, usize, &mut Sections) -> Option<()>,
    ) {
        shape.tables.iter().for_each(|table| self.inboxes[table.number].clear());
        self.channel.round(outcome, shape.fingerprint, |position, sections| {
            let mut tables = shape.tables.iter();
            tables.try_for_each(|&table| {
                read(&mut self.inboxes[table.number], table, position, sections)
            })
        });
    }

    /// Starts the replies, with room for the rows that the members asked for, and returns each
    /// table's requests. There are none unless all is well.
    pub(super) fn requests(
        &mut self,
        outcome: &mut Outcome,
        tables: &[TableShape],
    ) -> Vec<Vec<Read<'_>>> {
        let (answered, inboxes) = (self.owners(), &self.inboxes);
        self.channel.open(outcome, 0);
        if !outcome.is_well() {
            return Vec::new();
        }
        let asked = |table: &TableShape, position| {
            let inbox = &inboxes[table.number];
            &inbox.keys[inbox.from(position)]
        };
        let floats =
            |position| tables.iter().map(move |table| asked(table, position).len() * table.width);
        let others = (0..self.channel.outgoing.len()).filter(|at| !answered.contains(at));
        let mut unsent = match self.unsent.try_open(others.flat_map(floats).sum()) {
            Ok(unsent) => unsent,
            Err(cause) => {
                outcome.fail(cause);
                return Vec::new();
            }
        };
        let mut requests: Vec<_> = tables.iter().map(|_| Vec::new()).collect();
        for (position, message) in self.channel.outgoing.iter_mut().enumerate() {
            let mut sent;
            let room = if answered.contains(&position) {
                sent = message.append(floats(position).sum());
                &mut sent
            } else {
                &mut unsent
            };
            for (table, requests) in tables.iter().zip(&mut requests) {
                let (keys, rows) = (asked(table, position), std::mem::take(room));
                let out;
                (out, *room) = rows.split_at_mut(keys.len() * table.width);
                requests.push((KeyBatch::plain(keys), out));
            }
        }
        requests
    }

    /// Sends the rows of [`Self::requests`], or the news that there are none.
    pub(super) fn reply(&mut self, outcome: &mut Outcome, tables: &[TableShape]) {
        if !outcome.is_well() {
            self.channel.open(outcome, 0);
        }
        let owners = self.owners();
        self.channel.round(outcome, 0, |position, sections| {
            if !owners.contains(&position) {
                return Some(());
            }
            let asked = |table| floats(&self.routes, table, position - owners.start);
            (sections.read::<f32>()?.len() == tables.iter().map(asked).sum::<usize>()).then_some(())
        });
    }

    /// Answers `requests`, whose keys this hop has sent, from the owners' replies.
    pub(super) fn expand<'a>(
        &mut self,
        workers: &Workers,
        tables: &[TableShape],
        requests: impl IntoIterator<Item = Vec<Read<'a>>>,
    ) {
        // Each reply holds one table's rows after another's.
        let mut rest: Vec<&[f32]> =
            self.owners().map(|owner| self.channel.rows_from(owner)).collect();
        for (table, mut requests) in tables.iter().zip(requests) {
            let route = &mut self.routes[table.number];
            route.expand_shares(workers, rest.iter().copied(), table.width, &mut requests);
            for (owner, rows) in rest.iter_mut().enumerate() {
                *rows = &rows[floats(&self.routes, table, owner)..];
            }
        }
    }
}

/// The floats in the rows that this rank asked of `owner`.
fn floats(routes: &[Route], table: &TableShape, owner: usize) -> usize {
    routes[table.number].parts()[owner].ids().len() * table.width
}

fn put_slots_and_counts(
    message: &mut Message,
    part: &Part<u64>,
    table: TableShape,
    update: Update,
) {
    let slots = message.append(if update.slots.is_some() { part.ids().len() } else { 0 });
    for (slot, &first) in slots.iter_mut().zip(part.firsts()) {
        *slot = update.slots.map_or(0, |slots| slots[first as usize]);
    }
    let occurrences = |at: usize| update.counts.map_or(1, |counts| counts[at]);
    let counts = if table.counted { part.totals(occurrences) } else { Vec::new() };
    message.append(counts.len()).copy_from_slice(&counts);
}
