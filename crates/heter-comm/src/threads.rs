//! Ranks that are threads of one process. Messages move without a copy.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use crate::backend::root_of_wait;
use crate::{Call, Collective, Error, Group, Message, Rank, Topology};

/// A job in one process: a group for each rank, in rank order, to give to a thread each.
///
/// A rank leaves the job when its group and all clones are dropped.
pub fn threads(topology: Topology) -> Vec<Group> {
    let size = topology.ranks();
    let state = State {
        queues: vec![VecDeque::new(); size * size],
        waits_for: vec![None; size],
        left: vec![false; size],
        failure: None,
    };
    let mailboxes = Arc::new(Mailboxes { state: Mutex::new(state), changed: Condvar::new() });
    let backend =
        |rank| Box::new(ThreadRank { mailboxes: Arc::clone(&mailboxes), rank: Rank(rank), size });
    (0..size).map(|rank| Group::over(backend(rank), topology)).collect()
}

/// Runs `rank` on a thread for each rank of `topology`, and returns the results in rank order.
pub fn run_threads<R: Send>(topology: Topology, rank: impl Fn(Group) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let start = |group| scope.spawn(|| rank(group));
        let running: Vec<_> = threads(topology).into_iter().map(start).collect();
        let results = running.into_iter().map(|thread| thread.join());
        results.map(|result| result.unwrap_or_else(|p| std::panic::resume_unwind(p))).collect()
    })
}

struct Mailboxes {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    /// Queues by `receiver * size + sender`. A rank cannot finish a round before its peers begin
    /// it, so a queue holds at most two messages.
    queues: Vec<VecDeque<Message>>,
    waits_for: Vec<Option<Rank>>,
    left: Vec<bool>,
    failure: Option<Error>,
}

struct ThreadRank {
    mailboxes: Arc<Mailboxes>,
    rank: Rank,
    size: usize,
}

impl Collective for ThreadRank {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn all_to_all(
        &mut self,
        call: &Call<'_>,
        outgoing: &mut [Message],
        incoming: &mut [Message],
    ) -> Result<(), Error> {
        let (me, deadline) = (self.rank.0, Instant::now() + call.timeout());
        let mut state = self.mailboxes.state.lock();
        for (at, peer) in call.peers() {
            // The last round's buffer becomes the next to send, so a steady round allocates nothing.
            let message = mem::replace(&mut outgoing[at], mem::take(&mut incoming[at]));
            state.queues[peer.0 * self.size + me].push_back(message);
        }
        self.mailboxes.changed.notify_all();
        for (at, peer) in call.peers() {
            incoming[at] = loop {
                if let Some(message) = state.queues[me * self.size + peer.0].pop_front() {
                    break message;
                }
                if state.failure.is_none() && state.left[peer.0] {
                    state.failure = Some(call.left(peer));
                }
                if state.failure.is_none() && Instant::now() >= deadline {
                    state.failure = Some(call.timed_out(root_of_wait(peer, &state.waits_for)));
                }
                state.failure.clone().map_or(Ok(()), Err)?;
                state.waits_for[me] = Some(peer);
                self.mailboxes.changed.wait_until(&mut state, deadline);
                state.waits_for[me] = None;
            };
        }
        Ok(())
    }

    fn abort(&mut self, cause: &Error) {
        self.mailboxes.state.lock().failure.get_or_insert_with(|| cause.clone());
        self.mailboxes.changed.notify_all();
    }

    fn check(&mut self, _: &Call<'_>, _: Rank) -> Result<(), Error> {
        self.mailboxes.state.lock().failure.clone().map_or(Ok(()), Err)
    }
}

impl Drop for ThreadRank {
    fn drop(&mut self) {
        self.mailboxes.state.lock().left[self.rank.0] = true;
        self.mailboxes.changed.notify_all();
    }
}
