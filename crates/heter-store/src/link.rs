//! The way to the other processes that take part in a call, as far as its phases need it.

use crate::error::Error;
use crate::ranking::{Victim, keep_lowest};

/// What becomes of a call. Of several decisions the least holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Decision {
    /// It has failed, and changes nothing.
    Abort,
    /// It has a gradient that its table's options say to pass over, and changes nothing.
    Skip,
    /// It takes effect.
    Commit,
}

/// Joins the processes of one call. Each makes the same gathers in the same order, then agrees
/// once. One that has to stop goes straight to agreeing, which ends the others' gather.
///
/// The link keeps the errors, and its owner asks it for the result.
pub trait Link: Send {
    /// The number of processes that share a table, each with an equal range of the owner hash.
    fn parts(&self) -> usize;

    /// Whether there is no other process, not even a replica.
    fn is_alone(&self) -> bool;

    /// The `own` words of every part, each list whole but in any order. `None` if one has stopped.
    fn gather(&mut self, own: &[u64]) -> Option<Vec<u64>>;

    /// Notes that a table has failed in this process.
    fn fail(&mut self, table: &str, cause: Error);

    /// The least of the `own` decisions of all processes.
    fn agree(&mut self, own: Decision) -> Decision;
}

/// The link of a table that is all in this process, with its first error.
#[derive(Default)]
pub(crate) struct Alone(pub(crate) Option<Error>);

impl Link for Alone {
    fn parts(&self) -> usize {
        1
    }

    fn is_alone(&self) -> bool {
        true
    }

    fn gather(&mut self, own: &[u64]) -> Option<Vec<u64>> {
        Some(own.to_vec())
    }

    fn fail(&mut self, _: &str, cause: Error) {
        self.0.get_or_insert(cause);
    }

    fn agree(&mut self, own: Decision) -> Decision {
        own
    }
}

/// Why a plan was not finished.
pub enum Stop {
    /// This process cannot carry the call out.
    Failed(Error),
    /// Another has stopped.
    Elsewhere,
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl dyn Link + '_ {
    /// The sums of every part's numbers.
    pub(crate) fn sum<const N: usize>(&mut self, own: [usize; N]) -> Result<[usize; N], Stop> {
        let all = self.gather(&own.map(|number| number as u64)).ok_or(Stop::Elsewhere)?;
        Ok(std::array::from_fn(|at| all.iter().skip(at).step_by(N).sum::<u64>() as usize))
    }

    /// The lowest `count` of every part's victims, in no order.
    pub(crate) fn lowest(&mut self, own: &[Victim], count: usize) -> Result<Vec<Victim>, Stop> {
        let words: Vec<u64> = own.iter().flat_map(|&(value, key)| [value, key]).collect();
        let words = self.gather(&words).ok_or(Stop::Elsewhere)?;
        let mut all = words.chunks_exact(2).map(|pair| (pair[0], pair[1])).collect();
        keep_lowest(&mut all, count);
        Ok(all)
    }
}
