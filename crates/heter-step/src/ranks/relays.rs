//! The way from callers to owners over NCCL, on which keys, rows and gradients stay on the GPUs.
//!
//! It has the legs of the [hops](super::Hop). Only sizes and verdicts cross on the host: a round
//! tells each owner what to expect, a second that all have room, and then NCCL swaps the pieces of
//! all tables at once. Each phase runs for every table before the next, so they share its launches.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use heter_comm::internal::{Parts, swap_on_device};
use heter_device::{Device, Stream};
use heter_store::Table;
use heter_store::internal::{DeviceBatch, Direction, Input, Piece, Relay, Share};
use heter_table::internal::cuda::Gpu;

use super::Channel;
use super::settings::CallShape;
use crate::merge::mixed_slots;
use crate::verdict::Outcome;

type Result<T = ()> = std::result::Result<T, heter_store::Error>;

/// What the callers give each table, by its number.
pub(crate) type Inputs<'a> = BTreeMap<usize, Input<'a>>;

/// What a call does with its keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Lookup,
    Pull,
    Push,
}

pub(crate) struct Relays {
    /// By table number.
    relays: Vec<Relay>,
    gpu: Arc<Gpu>,
    /// One for each leg.
    channels: Vec<Channel>,
    /// The numbers of the tables of the current call, and how many legs it takes.
    tables: Vec<usize>,
    legs: usize,
}

impl Channel {
    /// The place of the member at `position` among the owners. Each replica is the only one.
    fn owner_at(&self, position: usize) -> usize {
        if self.reaches_replicas { 0 } else { position }
    }

    /// A round that carries nothing but verdicts.
    fn confer(&mut self, outcome: &mut Outcome) {
        self.open(outcome, 0);
        self.round(outcome, 0, |_, _| Some(()));
    }
}

impl Relays {
    /// The `way` on `device`: each channel, and the ranges of the hash that its members split.
    pub(super) fn new(device: &Device, way: &[(Channel, usize)], tables: usize) -> Result<Self> {
        let owners = |channel: &Channel| channel.owner_at(channel.group.size() - 1) + 1;
        let legs: Vec<_> = way.iter().map(|(channel, ranges)| (owners(channel), *ranges)).collect();
        let gpu = Gpu::new(device)?;
        let relays = (0..tables).map(|_| Relay::new(&gpu, &legs)).collect::<Result<_>>()?;
        let channels = way.iter().map(|(channel, _)| channel.clone()).collect();
        Ok(Self { relays, gpu, channels, tables: Vec::new(), legs: 0 })
    }

    /// Brings the `inputs` of `tables` to their owners.
    pub(crate) fn send(
        &mut self,
        outcome: &mut Outcome,
        purpose: Purpose,
        tables: &[impl Deref<Target = Table>],
        inputs: &Inputs,
    ) {
        let shape = CallShape::of(inputs.keys().copied().zip(tables.iter().map(Deref::deref)));
        self.tables = inputs.keys().copied().collect();
        // A lookup changes nothing, so the replicas need not hear of it.
        let is_needed =
            |channel: &&Channel| purpose != Purpose::Lookup || !channel.reaches_replicas;
        self.legs = self.channels.iter().take_while(is_needed).count();
        self.order(outcome, inputs, |own, caller| own.wait(&caller.mark()?));
        let mut parts = tables.iter().zip(inputs.values());
        self.each(outcome, |relay| {
            let begin = |(table, input): (&_, _)| {
                relay.begin(Deref::deref(table), input, purpose == Purpose::Push)
            };
            parts.next().map_or(Ok(()), begin)
        });
        for leg in 0..self.legs {
            self.each(outcome, |relay| relay.route(leg));
            self.each(outcome, |relay| relay.count(leg));
            self.each(outcome, |relay| relay.sum(leg));
            self.each(outcome, Relay::flush);
            let shares = self.announce(outcome, leg, shape.fingerprint);
            // The members of a round all learn whether all is well.
            if !outcome.is_well() {
                continue;
            }
            for ((&number, shares), table) in self.tables.iter().zip(&shares).zip(tables) {
                let mut slots = shares.iter().flatten().filter(|s| s.len > 0).map(|s| s.has_slots);
                if slots.next().is_some_and(|first| slots.any(|other| other != first)) {
                    outcome.note::<()>(Err(mixed_slots(table.name())));
                } else if let Err(cause) = self.relays[number].open(leg, shares) {
                    outcome.note_table(number, cause);
                }
            }
            self.cross(outcome, leg, Direction::Out);
        }
    }

    /// The batch that has reached this rank for each table. There are none unless all is well.
    pub(crate) fn arrived(&self, outcome: &Outcome) -> Vec<[DeviceBatch<'_>; 1]> {
        let tables = self.tables.iter().filter(|_| outcome.is_well());
        tables.map(|&number| [self.relays[number].arrived(self.legs - 1)]).collect()
    }

    /// Brings the rows that were written to those batches to the callers, or any failure to all.
    pub(crate) fn reply(&mut self, outcome: &mut Outcome, inputs: &mut Inputs) {
        for leg in (0..self.legs).rev() {
            self.cross(outcome, leg, Direction::Back);
            self.each(outcome, |relay| {
                relay.expand(leg);
                Ok(())
            });
        }
        self.release(outcome, inputs);
        let mut inputs = inputs.values_mut();
        self.each(outcome, |relay| inputs.next().map_or(Ok(()), |input| relay.download(input)));
    }

    /// Launches all that is recorded, and holds the callers' streams until it is done. After a
    /// failure too, since the callers may then free their buffers.
    pub(crate) fn release(&mut self, outcome: &mut Outcome, inputs: &Inputs) {
        for &number in &self.tables {
            self.relays[number].flush().unwrap_or_else(|cause| outcome.note_table(number, cause));
        }
        self.order(outcome, inputs, |own, caller| caller.wait(&own.mark()?));
    }

    /// Calls `order` on the stream of the relays and each distinct one of the callers.
    fn order(
        &self,
        outcome: &mut Outcome,
        inputs: &Inputs,
        order: impl Fn(&Stream, &Stream) -> heter_device::Result<()>,
    ) {
        let mut seen = Vec::new();
        for (&number, input) in inputs {
            for &DeviceBatch { stream, .. } in input.on_device() {
                if !seen.contains(&std::ptr::from_ref(stream)) {
                    seen.push(stream);
                    let ordered = order(self.gpu.stream(), stream);
                    ordered.unwrap_or_else(|cause| outcome.note_table(number, cause.into()));
                }
            }
        }
    }

    /// Runs one phase on each table of the call, while all is well.
    fn each(&mut self, outcome: &mut Outcome, mut phase: impl FnMut(&mut Relay) -> Result) {
        for &number in &self.tables {
            if outcome.is_well() {
                phase(&mut self.relays[number]).unwrap_or_else(|e| outcome.note_table(number, e));
            }
        }
    }

    /// Tells each member of its shares. Gives, by table and member, those that come here.
    fn announce(
        &mut self,
        outcome: &mut Outcome,
        leg: usize,
        fingerprint: u64,
    ) -> Vec<Vec<Vec<Share>>> {
        let channel = &mut self.channels[leg];
        channel.open(outcome, fingerprint);
        for position in (0..channel.group.size()).filter(|_| outcome.is_well()) {
            for &number in &self.tables {
                let shares = self.relays[number].shares(leg, channel.owner_at(position));
                let words =
                    shares.map(|share| (share.len as u64) << 1 | u64::from(share.has_slots));
                channel.outgoing[position].put(&words.collect::<Vec<_>>());
            }
        }
        let mut shares = vec![Vec::new(); self.tables.len()];
        let share = |word: &u64| Share { len: (word >> 1) as usize, has_slots: word & 1 == 1 };
        channel.round(outcome, fingerprint, |_, sections| {
            shares.iter_mut().try_for_each(|of_table| {
                sections.read().map(|words| of_table.push(words.iter().map(share).collect()))
            })
        });
        shares
    }

    /// Moves the pieces of every table across `leg`, if all members are ready to.
    fn cross(&mut self, outcome: &mut Outcome, leg: usize, direction: Direction) {
        let own = self.channels[leg].group.position();
        let places = (own, self.channels[leg].owner_at(own));
        self.each(outcome, |relay| {
            relay.keep(leg, places, direction);
            Ok(())
        });
        self.each(outcome, Relay::flush);
        self.channels[leg].confer(outcome);
        let channel = &self.channels[leg];
        // A replica has the rows that it asks for.
        if !outcome.is_well() || direction == Direction::Back && channel.reaches_replicas {
            return;
        }
        let parts = |end: &dyn Fn(usize, usize) -> Vec<_>| -> Vec<Parts> {
            let of_member = |position| {
                let pieces = self.tables.iter().flat_map(|&number| end(number, position));
                pieces.map(|piece: Piece| piece.words.cast()).collect()
            };
            (0..channel.group.size()).map(of_member).collect()
        };
        let at_sender =
            parts(&|n, at| self.relays[n].at_sender(leg, channel.owner_at(at), direction));
        let at_owner = parts(&|n, at| self.relays[n].at_owner(leg, at, direction));
        let (sent, received) = match direction {
            Direction::Out => (at_sender, at_owner),
            Direction::Back => (at_owner, at_sender),
        };
        let (group, stream) = (&channel.group, self.gpu.stream());
        if let Err(error) = swap_on_device(group, outcome.operation, stream, &sent, &received) {
            outcome.cut_off(error);
        }
    }
}
