//! This process among the ranks of a job.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use heter_comm::{Group, Reduce};
use heter_ps::Placement;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

/// The ranks that train one model together. The default is this process alone.
#[derive(Clone, Debug)]
pub struct Ranks {
    pub(crate) group: Group,
    pub(crate) placement: Placement,
    fails_in_step: Arc<AtomicBool>,
}

impl Default for Ranks {
    fn default() -> Self {
        Self::new(Group::alone(), Placement::Sharded)
    }
}

impl Ranks {
    /// The members of `group`, with the tables spread over them by `placement`.
    pub fn new(group: Group, placement: Placement) -> Self {
        Self { group, placement, fails_in_step: Arc::default() }
    }

    /// Their group.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// How the tables are spread over them.
    pub fn placement(&self) -> Placement {
        self.placement
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.group.position()
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.group.size()
    }

    /// Whether all ranks know that the job fails, and so can still end it together. After an error
    /// that only this rank has seen, the others wait for it until the group is aborted.
    pub fn fails_in_step(&self) -> bool {
        self.fails_in_step.load(Ordering::Relaxed)
    }

    /// This rank's value, if every rank has one. A collective.
    ///
    /// # Errors
    /// That of the first rank that has one.
    pub fn agree<T, E: Display + From<heter_comm::Error>>(
        &self,
        operation: &str,
        outcome: Result<T, E>,
    ) -> Result<T, E> {
        let shown = outcome.as_ref().map(drop).map_err(|error| format!("{error:#}"));
        let Err(first) = self.group.agree(operation, shown) else { return outcome };
        // A group that is broken refuses the barrier too.
        self.fails_in_step.store(self.group.barrier(operation).is_ok(), Ordering::Relaxed);
        match outcome {
            Err(own) if first.rank() == Some(self.group.rank()) => Err(own),
            _ => Err(first.into()),
        }
    }

    /// Replaces `numbers` with their sums over all ranks. A collective.
    ///
    /// # Errors
    /// If a rank fails or is late.
    pub fn sum(&self, operation: &str, numbers: &mut [f64]) -> Result {
        for group in [self.group.inner(), self.group.inter()] {
            group.all_reduce(operation, numbers, Reduce::Sum)?;
        }
        Ok(())
    }

    /// Whether `holds` on any rank.
    pub(crate) fn any(&self, operation: &str, holds: bool) -> Result<bool> {
        let mut count = [holds.into()];
        self.sum(operation, &mut count).map(|()| count[0] > 0.0)
    }

    /// Every rank's `value`.
    pub(crate) fn gather<T: Serialize + DeserializeOwned>(
        &self,
        what: &str,
        value: &T,
    ) -> Result<Vec<T>> {
        let garbled = |error| Error::Refused(format!("cannot exchange {what}: {error}"));
        let all = self.group.all_gather(what, &serde_json::to_vec(value).map_err(garbled)?)?;
        all.iter().map(|own| serde_json::from_slice(own).map_err(garbled)).collect()
    }
}
