//! What a backend provides.

use std::time::Duration;

use crate::{Error, Message, Rank};

/// One rank's end of a transport: threads, MPI, or your own.
///
/// [`Group`](crate::Group) builds every collective on [`all_to_all`](Self::all_to_all). Test an
/// implementation with [`conformance::check`](crate::conformance::check).
pub trait Collective: Send {
    /// This rank.
    fn rank(&self) -> Rank;

    /// The number of ranks in the job.
    fn size(&self) -> usize;

    /// For each `(position, rank)` of [`call.peers()`](Call::peers), sends `outgoing[position]` to
    /// `rank` and receives its message into `incoming[position]`.
    ///
    /// The peers make the same call, and other ranks take no part. Only the sender knows a
    /// message's length, which is a positive multiple of 8 bytes. Messages between two ranks arrive
    /// in order. The backend may swap or keep the peers' buffers, and leaves this rank's own alone.
    ///
    /// # Errors
    /// [`Call::timed_out`] if a peer has not answered within [`Call::timeout`]. No call follows a
    /// failed one.
    fn all_to_all(
        &mut self,
        call: &Call<'_>,
        outgoing: &mut [Message],
        incoming: &mut [Message],
    ) -> Result<(), Error>;

    /// This rank has given up. A backend that can tell the others does, without waiting for them,
    /// so that they fail with the same cause before their deadlines.
    fn abort(&mut self, cause: &Error) {
        let _ = cause;
    }

    /// Asked now and then while device memory is awaited from `awaited`, outside any round.
    ///
    /// # Errors
    /// The cause for which another rank has given up, if the backend has heard of one.
    fn check(&mut self, call: &Call<'_>, awaited: Rank) -> Result<(), Error> {
        let _ = (call, awaited);
        Ok(())
    }
}

/// One round of messages among some of the ranks.
#[derive(Debug)]
pub struct Call<'a> {
    pub(crate) operation: &'a str,
    pub(crate) ranks: &'a [Rank],
    pub(crate) position: usize,
    pub(crate) timeout: Duration,
}

impl Call<'_> {
    /// What the program is doing, for error messages.
    pub fn operation(&self) -> &str {
        self.operation
    }

    /// The other ranks in the round, in rising order, each after its position among the messages.
    pub fn peers(&self) -> impl Iterator<Item = (usize, Rank)> + Clone {
        self.ranks.iter().copied().enumerate().filter(|&(position, _)| position != self.position)
    }

    /// How long the round may take. It is at most a year, so it can be added to an `Instant`.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// The error for a deadline missed by `rank`.
    pub fn timed_out(&self, rank: Rank) -> Error {
        Error::Timeout { rank, operation: self.operation.to_owned(), timeout: self.timeout }
    }

    /// The error for `rank` having ended.
    pub fn left(&self, rank: Rank) -> Error {
        Error::Left { rank, operation: self.operation.to_owned() }
    }

    /// The error for a failure in the library underneath.
    pub fn failed(&self, cause: impl ToString) -> Error {
        Error::Backend { operation: self.operation.to_owned(), cause: cause.to_string() }
    }
}

/// The rank that holds `late` up, found by following who waits for whom.
pub(crate) fn root_of_wait(late: Rank, waits_for: &[Option<Rank>]) -> Rank {
    // Ranks that wait for each other form a cycle, hence the bound.
    let line = std::iter::successors(Some(late), |rank| waits_for[rank.0]);
    line.take(waits_for.len()).find(|rank| waits_for[rank.0].is_none()).unwrap_or(late)
}
