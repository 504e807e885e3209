//! Communicators, and the messages on their way between ranks.

use std::collections::{HashMap, VecDeque};

use crate::driver::Handle;
use crate::fault::{Result, fault};
use crate::memory::{Accessor, Memory};
use crate::streams::Point;

/// One send or receive.
#[derive(Debug, Clone, Copy)]
pub(super) struct Part {
    pub(super) peer: usize,
    pub(super) address: u64,
    pub(super) len: usize,
}

/// The sends and receives of one group, which a stream does as one piece of work.
#[derive(Default)]
pub(crate) struct Transfer {
    pub(super) communicator: Handle,
    pub(super) sends: Vec<Part>,
    pub(super) receives: Vec<Part>,
}

pub(super) struct Communicator {
    pub(super) job: Handle,
    pub(super) rank: usize,
    pub(super) device: usize,
    /// Whether the caller has been told that every rank has joined.
    pub(super) ready: bool,
    /// A group that has ended, and that reaches its stream only when the caller polls.
    pub(super) pending: Option<(Point, Transfer)>,
}

/// The ranks that share a unique id.
#[derive(Default)]
pub(super) struct Job {
    /// The device of each rank that has joined.
    pub(super) devices: Vec<Option<usize>>,
    /// By sender and receiver.
    in_flight: HashMap<(usize, usize), VecDeque<Vec<u8>>>,
}

#[derive(Default)]
pub(crate) struct Fabric {
    pub(super) jobs: HashMap<Handle, Job>,
    pub(super) communicators: HashMap<Handle, Communicator>,
}

impl Fabric {
    /// Does what can be done of `transfer`, and says whether that was all. As in NCCL, a send is
    /// not done until it has been received, and only an abort ends the wait for a lost rank.
    pub(crate) fn progress(
        &mut self,
        transfer: &mut Transfer,
        memory: &mut Memory,
        user: Accessor,
    ) -> Result<bool> {
        let Some(&Communicator { job, rank, .. }) = self.communicators.get(&transfer.communicator)
        else {
            return Ok(true);
        };
        let in_flight = &mut self.jobs.entry(job).or_default().in_flight;
        for Part { peer, address, len } in transfer.sends.drain(..) {
            let bytes = memory.bytes(address, len, user)?.to_vec();
            in_flight.entry((rank, peer)).or_default().push_back(bytes);
        }
        for part @ Part { peer, address, len } in std::mem::take(&mut transfer.receives) {
            match in_flight.get_mut(&(peer, rank)).and_then(VecDeque::pop_front) {
                None => transfer.receives.push(part),
                Some(bytes) if bytes.len() == len => {
                    memory.bytes(address, len, user)?.copy_from_slice(&bytes)
                }
                Some(bytes) => {
                    let sent = bytes.len();
                    return Err(fault!(
                        LaunchFailed,
                        "NCCL: rank {peer} sent {sent} bytes, and rank {rank} expects {len}"
                    ));
                }
            }
        }
        let unread =
            in_flight.iter().any(|(&(from, _), messages)| from == rank && !messages.is_empty());
        Ok(transfer.receives.is_empty() && !unread)
    }
}
