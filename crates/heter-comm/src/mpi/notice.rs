//! Messages outside the rounds, by which all ranks come to name the same first failure.

use std::time::{Duration, Instant};

use bytemuck::{cast_slice, cast_slice_mut};
use mpi::request::StaticScope;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, Equivalence, Source};

use crate::backend::root_of_wait;
use crate::{Call, Error, Message, Rank};

const TAG: i32 = 2;

/// How long the ranks get to say whom they wait for.
const REPORT_WAIT: Duration = Duration::from_millis(500);

/// Keeps a notice under the size from which MPI waits for the receiver.
const MAX_TEXT: usize = 1024;

enum Notice {
    /// A deadline has passed for `late`, and the sender itself waits for `awaited`.
    Stuck {
        sender: Rank,
        late: Rank,
        awaited: Rank,
    },
    Failed(Error),
}

/// Called while a round waits for `awaited`. Fails if another rank has, or if time has `run_out`.
pub(super) fn check(call: &Call<'_>, awaited: Rank, run_out: bool) -> Result<(), Error> {
    let mut notice = receive();
    let late = match notice {
        Some(Notice::Failed(error)) => return Err(error),
        Some(Notice::Stuck { late, .. }) => late,
        None if run_out => awaited,
        None => return Ok(()),
    };
    // The late rank may itself be waiting, in another group. Only one that stays silent is at fault.
    let world = SimpleCommunicator::world();
    let mut waits_for = vec![None; world.size() as usize];
    waits_for[world.rank() as usize] = Some(awaited);
    announce(&[late, awaited], &[]);
    let start = Instant::now();
    while notice.is_some() || start.elapsed() < REPORT_WAIT {
        match notice {
            Some(Notice::Failed(error)) => return Err(error),
            Some(Notice::Stuck { sender, awaited, .. }) => waits_for[sender.0] = Some(awaited),
            None => std::thread::sleep(Duration::from_millis(1)),
        }
        notice = receive();
    }
    Err(call.timed_out(root_of_wait(late, &waits_for)))
}

pub(super) fn announce_failure(error: &Error) {
    let me = Rank(SimpleCommunicator::world().rank() as usize);
    match error {
        Error::Failed { rank, operation, cause } => announce(&[*rank], &[operation, cause]),
        other => announce(&[other.rank().unwrap_or(me)], &["a collective", &other.to_string()]),
    }
}

/// Sends a notice to every other rank and waits for none. A rank sends one at most.
fn announce(ranks: &[Rank], texts: &[&str]) {
    let message = Box::leak(Box::<Message>::default());
    message.put(&ranks.iter().map(|rank| rank.0 as u64).collect::<Vec<_>>());
    texts.iter().for_each(|text| message.put(&text.as_bytes()[..text.len().min(MAX_TEXT)]));
    let words: &'static [u64] = cast_slice(message.as_bytes());
    let world = SimpleCommunicator::world();
    for rank in (0..world.size()).filter(|&rank| rank != world.rank()) {
        let request = world.process_at_rank(rank).immediate_send_with_tag(StaticScope, words, TAG);
        if let Err(request) = request.test() {
            // SAFETY: the buffer is leaked, so it outlives the transfer.
            let _ = unsafe { request.into_raw() };
        }
    }
}

fn receive() -> Option<Notice> {
    let world = SimpleCommunicator::world();
    let (arrived, status) = world.any_process().immediate_matched_probe_with_tag(TAG)?;
    let bytes = status.count(u64::equivalent_datatype()) as usize * size_of::<u64>();
    let mut message = Message::default();
    // Notices are small enough to travel with their envelope, so this does not wait.
    arrived.matched_receive_into::<[u64]>(cast_slice_mut(message.resize(bytes)));
    let mut sections = message.sections();
    let rank = |number: u64| Rank(number as usize);
    match *sections.read()? {
        [late, awaited] => {
            let sender = Rank(status.source_rank() as usize);
            Some(Notice::Stuck { sender, late: rank(late), awaited: rank(awaited) })
        }
        [failed] => {
            let mut text = || Some(String::from_utf8_lossy(sections.read()?).into_owned());
            let (operation, cause) = (text()?, text()?);
            Some(Notice::Failed(Error::Failed { rank: rank(failed), operation, cause }))
        }
        _ => None,
    }
}
