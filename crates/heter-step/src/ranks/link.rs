//! The link of a transaction to the other ranks of a job, of which there may be none.

use heter_store::Table;
use heter_store::internal::{Decision, Link};

use super::{Channel, Ranks};
use crate::error::{Error, Result};
use crate::verdict::{Outcome, Verdict};

pub(crate) struct RankLink<'a> {
    pub(crate) outcome: Outcome<'a>,
    ranks: Option<&'a Ranks>,
    channels: &'a mut [Channel],
    /// Whether every rank knows that the call will not take effect.
    is_settled: bool,
}

impl<'a> RankLink<'a> {
    pub(crate) fn new(
        outcome: Outcome<'a>,
        ranks: Option<&'a Ranks>,
        channels: &'a mut [Channel],
    ) -> Self {
        Self { outcome, ranks, channels, is_settled: false }
    }

    /// The result of a transaction on `tables`, the same on every rank.
    pub(crate) fn close<'t>(
        &mut self,
        decision: Decision,
        tables: impl Iterator<Item = &'t Table> + Clone,
    ) -> Result {
        let job = self.ranks.map(|ranks| &ranks.job);
        match (decision, job, &self.outcome.verdict) {
            // The other ranks have committed, so the job cannot go on without this one.
            (Decision::Commit, Some(job), Verdict::Failed { cause, .. }) => {
                _ = job.abort(self.outcome.operation, cause);
            }
            (Decision::Commit, ..) => _ = self.confer(None),
            _ => {}
        }
        self.outcome.conclude(job, tables)
    }

    /// Gives every rank the least of all verdicts, and the `own` words of all that share its tables.
    fn confer(&mut self, own: Option<&[u64]>) -> Vec<u64> {
        let (kind, mut words) = (u64::from(own.is_some()), own.unwrap_or_default().to_vec());
        for channel in self.channels.iter_mut().rev() {
            channel.open(&self.outcome, kind);
            if channel.reaches_replicas || own.is_none() {
                channel.round(&mut self.outcome, kind, |_, _| Some(()));
                continue;
            }
            channel.outgoing.iter_mut().for_each(|message| message.put(&words));
            words.clear();
            channel.round(&mut self.outcome, kind, |_, sections| {
                sections.read().map(|theirs| words.extend_from_slice(theirs))
            });
        }
        self.is_settled = !self.outcome.is_well();
        words
    }
}

impl Link for RankLink<'_> {
    fn parts(&self) -> usize {
        self.ranks.map_or(1, |ranks| ranks.holders.size())
    }

    fn is_alone(&self) -> bool {
        self.ranks.is_none()
    }

    fn gather(&mut self, own: &[u64]) -> Option<Vec<u64>> {
        Some(self.confer(Some(own))).filter(|_| !self.is_settled)
    }

    fn fail(&mut self, table: &str, cause: heter_store::Error) {
        self.outcome.note::<()>(Err(Error::table(table, cause)));
    }

    fn agree(&mut self, own: Decision) -> Decision {
        if !self.is_settled {
            match own {
                Decision::Abort if self.outcome.decision() != own => {
                    self.outcome.fail("the push to another table of the same step has failed");
                }
                Decision::Skip => self.outcome.learn(Verdict::Skip),
                _ => {}
            }
            self.confer(None);
        }
        self.outcome.decision()
    }
}
