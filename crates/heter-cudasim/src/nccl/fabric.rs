//! Communicators, and the messages on their way between ranks.

use std::collections::HashMap;

use super::job::Job;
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
    pub(super) job: Job,
    pub(super) device: usize,
    /// Whether the caller has been told that every rank has joined.
    pub(super) ready: bool,
    /// A group that has ended, and that reaches its stream only when the caller polls.
    pub(super) pending: Option<(Point, Transfer)>,
}

#[derive(Default)]
pub(crate) struct Fabric {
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
        let Some(Communicator { job, .. }) = self.communicators.get_mut(&transfer.communicator)
        else {
            return Ok(true);
        };
        for Part { peer, address, len } in transfer.sends.drain(..) {
            job.send(peer, memory.bytes(address, len, user)?)?;
        }
        for part @ Part { peer, address, len } in std::mem::take(&mut transfer.receives) {
            // A peer's messages fill its receives in their order.
            let is_next = transfer.receives.iter().all(|earlier| earlier.peer != peer);
            match if is_next { job.receive(peer)? } else { None } {
                None => transfer.receives.push(part),
                Some(bytes) if bytes.len() == len => {
                    memory.bytes(address, len, user)?.copy_from_slice(&bytes)
                }
                Some(bytes) => {
                    let (sent, rank) = (bytes.len(), job.rank);
                    return Err(fault!(
                        LaunchFailed,
                        "NCCL: rank {peer} sent {sent} bytes, and rank {rank} expects {len}"
                    ));
                }
            }
        }
        Ok(transfer.receives.is_empty() && !job.has_unread())
    }
}
