//! The ways in which a collective fails.

use std::time::Duration;

use crate::Rank;

/// A failed collective.
///
/// After [`Failed`](Self::Failed) from [`Group::agree`](crate::Group::agree), or a
/// [`Disagreement`](Self::Disagreement), the ranks are still in step. After any other error from a
/// collective they are not, and every later call repeats that error.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A rank did not answer by the deadline.
    #[error("{rank} did not join {operation} within {timeout:?}")]
    Timeout {
        /// The rank that held the others up.
        rank: Rank,
        /// What it did not join.
        operation: String,
        /// How long it was waited for.
        timeout: Duration,
    },
    /// A rank ended while another still needed it.
    #[error("{rank} left the job before {operation}")]
    Left {
        /// The rank that ended.
        rank: Rank,
        /// What it did not join.
        operation: String,
    },
    /// Two ranks made different calls.
    #[error(
        "{rank} called {operation} while {other} called {expected}: \
         all ranks must make the same calls in the same order"
    )]
    OutOfOrder {
        /// The rank that differs from most.
        rank: Rank,
        /// Its call.
        operation: String,
        /// One of the others.
        other: Rank,
        /// The call of the others.
        expected: String,
    },
    /// Two ranks have different settings.
    #[error("the ranks disagree on {what}: {rank} has `{found}` and {other} has `{expected}`")]
    Disagreement {
        /// What was compared.
        what: String,
        /// The rank that differs from most.
        rank: Rank,
        /// Its first differing line.
        found: String,
        /// One of the others.
        other: Rank,
        /// That line on the others.
        expected: String,
    },
    /// A rank reported a failure of its own.
    #[error("{operation} failed on {rank}: {cause}")]
    Failed {
        /// The lowest rank that failed.
        rank: Rank,
        /// What it was doing.
        operation: String,
        /// Its message.
        cause: String,
    },
    /// The library under a backend is missing or reported an error.
    #[error("{operation}: {cause}")]
    Backend {
        /// What was being done.
        operation: String,
        /// The library's message.
        cause: String,
    },
    /// An argument is wrong.
    #[error("{operation}: {reason}")]
    Invalid {
        /// The call that got it.
        operation: String,
        /// What is wrong with it.
        reason: String,
    },
}

impl Error {
    /// The rank at fault, where one is known.
    pub fn rank(&self) -> Option<Rank> {
        match self {
            Self::Timeout { rank, .. }
            | Self::Left { rank, .. }
            | Self::OutOfOrder { rank, .. }
            | Self::Disagreement { rank, .. }
            | Self::Failed { rank, .. } => Some(*rank),
            Self::Backend { .. } | Self::Invalid { .. } => None,
        }
    }

    pub(crate) fn invalid(operation: &str, reason: impl Into<String>) -> Self {
        Self::Invalid { operation: operation.to_owned(), reason: reason.into() }
    }
}
