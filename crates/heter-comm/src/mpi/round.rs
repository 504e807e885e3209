//! One round of messages over MPI.

use std::mem;
use std::time::{Duration, Instant};

use bytemuck::{cast_slice, cast_slice_mut};
use mpi::request::{self, LocalScope, Request};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, Equivalence, Source};

use super::notice;
use crate::{Call, Error, Message, Rank};

const TAG: i32 = 1;

/// MPI counts in a C `int`, and messages travel as 64-bit words.
pub(super) const MAX_BYTES: usize = i32::MAX as usize * size_of::<u64>();

/// How long a wait only yields its core between polls, before it starts to sleep.
const EAGER: Duration = Duration::from_millis(2);
const POLL_SLEEP: Duration = Duration::from_micros(100);

/// A transfer moves only while it is polled, so each of its words adds this to the eager time.
const EAGER_PER_WORD: Duration = Duration::from_nanos(16);

type Transfer<'a, 's> = (Rank, Request<'a, [u64], &'s LocalScope<'a>>);

pub(super) fn run(
    call: &Call<'_>,
    outgoing: &mut [Message],
    incoming: &mut [Message],
) -> Result<(), Error> {
    let outcome = request::scope(|scope| {
        let mut transfers = Vec::new();
        let outcome = poll(call, scope, outgoing, incoming, &mut transfers);
        for (_, request) in transfers {
            // SAFETY: transfers remain only after an error, and then their buffers are leaked below.
            let _ = unsafe { request.into_raw() };
        }
        outcome
    });
    if outcome.is_err() {
        outgoing.iter_mut().chain(incoming).for_each(|message| mem::forget(mem::take(message)));
    }
    outcome
}

fn poll<'a, 's>(
    call: &Call<'_>,
    scope: &'s LocalScope<'a>,
    outgoing: &'a [Message],
    incoming: &'a mut [Message],
    transfers: &mut Vec<Transfer<'a, 's>>,
) -> Result<(), Error> {
    let (world, start) = (SimpleCommunicator::world(), Instant::now());
    let process = |rank: Rank| world.process_at_rank(rank.0 as i32);
    let mut slots: Vec<_> = incoming.iter_mut().map(Some).collect();
    for (at, rank) in call.peers() {
        let words: &[u64] = cast_slice(outgoing[at].as_bytes());
        transfers.push((rank, process(rank).immediate_send_with_tag(scope, words, TAG)));
    }
    let (mut eager, sent_words) =
        (EAGER, |at: usize| outgoing[at].as_bytes().len() / size_of::<u64>());
    loop {
        let mut silent = None;
        for (at, rank) in call.peers() {
            let Some(slot) = slots[at].take() else { continue };
            if let Some((message, status)) = process(rank).immediate_matched_probe_with_tag(TAG) {
                let words = status.count(u64::equivalent_datatype()) as usize;
                let transfer = EAGER_PER_WORD * words.max(sent_words(at)) as u32;
                eager = (eager.max(start.elapsed()) + transfer).min(call.timeout());
                let words: &mut [u64] = cast_slice_mut(slot.resize(words * size_of::<u64>()));
                transfers.push((rank, message.immediate_matched_receive_into(scope, words)));
            } else {
                slots[at] = Some(slot);
                silent.get_or_insert(rank);
            }
        }
        for at in (0..transfers.len()).rev() {
            let (rank, request) = transfers.swap_remove(at);
            transfers.extend(request.test().err().map(|request| (rank, request)));
        }
        let Some(late) = silent.or(transfers.first().map(|(rank, _)| *rank)) else {
            return Ok(());
        };
        let waited = start.elapsed();
        if waited < eager {
            std::thread::yield_now();
        } else {
            notice::check(call, late, waited >= call.timeout())?;
            std::thread::sleep(POLL_SLEEP);
        }
    }
}
