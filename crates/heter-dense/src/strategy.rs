//! What each rank holds.

use std::fmt;
use std::str::FromStr;

use heter_comm::Group;

use crate::Error;

/// What is split among the ranks. All strategies sum gradients in rank order and give the same
/// bits, but for `Hybrid`, which sums inside each node first, and for gradients added in several
/// calls, which agree to rounding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// Nothing: every rank takes the whole step.
    #[default]
    NoShard,
    /// The optimizer's state (ZeRO 1).
    Optimizer,
    /// State and gradients (ZeRO 2).
    GradOp,
    /// State, gradients and parameters (ZeRO 3).
    Full,
    /// As `Full` inside a node, with a copy on each node.
    Hybrid,
}

impl Strategy {
    /// Every strategy.
    pub const ALL: &[Self] =
        &[Self::NoShard, Self::Optimizer, Self::GradOp, Self::Full, Self::Hybrid];

    /// The name that [`FromStr`] takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::NoShard => "no-shard",
            Self::Optimizer => "optimizer",
            Self::GradOp => "grad-op",
            Self::Full => "full",
            Self::Hybrid => "hybrid",
        }
    }

    pub(crate) fn sharding(self, group: &Group) -> Sharding {
        let (shards, replicas) = match self {
            Self::NoShard => (group.solo(), group.clone()),
            Self::Hybrid => (group.inner(), group.inter()),
            Self::Optimizer | Self::GradOp | Self::Full => (group.clone(), group.solo()),
        };
        let split = shards.size() > 1;
        Sharding {
            splits_gradients: split && self != Self::Optimizer,
            splits_parameters: split && matches!(self, Self::Full | Self::Hybrid),
            shards,
            replicas,
        }
    }
}

/// A strategy applied to a group.
pub(crate) struct Sharding {
    /// The ranks that step different parts of one copy.
    pub(crate) shards: Group,
    /// The ranks that step the same part.
    pub(crate) replicas: Group,
    pub(crate) splits_gradients: bool,
    pub(crate) splits_parameters: bool,
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Strategy {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.iter().copied().find(|strategy| strategy.name() == name).ok_or_else(|| {
            let known = Self::ALL.iter().map(|s| s.name()).collect::<Vec<_>>().join(", ");
            Error::Invalid(format!("no sharding strategy is called '{name}' (choose from {known})"))
        })
    }
}
