//! The steps of a save that several ranks take together.
//!
//! Every rank learns of every failure, so all leave a save at the same step. The rank that failed
//! returns its own error, and the others one that names it.

use heter_comm::Group;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Result;

#[derive(Debug)]
pub(crate) struct SavingRanks(pub(crate) Group);

impl SavingRanks {
    /// This rank's place. The one at 0 leads.
    pub(crate) fn rank(&self) -> usize {
        self.0.position()
    }

    /// The values of all ranks, if all have one.
    pub(crate) fn share<T: Serialize + DeserializeOwned>(
        &self,
        operation: &str,
        outcome: Result<T>,
    ) -> Result<Vec<T>> {
        let invalid =
            |error| invalid!("{operation}: the ranks do not understand each other: {error}");
        let message = self.agree(
            operation,
            outcome.and_then(|value| serde_json::to_vec(&value).map_err(invalid)),
        )?;
        let messages = self.0.all_gather(operation, &message)?;
        messages.iter().map(|message| serde_json::from_slice(message).map_err(invalid)).collect()
    }

    /// This rank's value, if all have one.
    pub(crate) fn agree<T>(&self, operation: &str, outcome: Result<T>) -> Result<T> {
        heter_comm::internal::agree(&self.0, operation, outcome)
    }

    /// Has the leader `act`, and gives every rank the outcome.
    pub(crate) fn lead<T: Serialize + DeserializeOwned>(
        &self,
        operation: &str,
        act: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        // In a list, since JSON cannot tell a unit from none.
        let outcome =
            if self.rank() == 0 { act().map(|value| vec![value]) } else { Ok(Vec::new()) };
        let value = self.share(operation, outcome)?.into_iter().flatten().next();
        value.ok_or_else(|| invalid!("{operation}: the first rank gave no answer"))
    }
}
