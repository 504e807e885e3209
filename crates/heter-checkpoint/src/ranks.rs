//! The steps of a save that the ranks of a group take together.
//!
//! Every rank learns of every failure, so all leave a save at the same step. The rank that failed
//! returns its own error, and the others one that names it.

use heter_comm::Group;
pub(crate) use heter_comm::internal::agree;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;

/// The values of all ranks, if all have one.
pub(crate) fn share<T: Serialize + DeserializeOwned>(
    group: &Group,
    operation: &str,
    outcome: Result<T>,
) -> Result<Vec<T>> {
    let invalid = |error| invalid!("{operation}: the ranks do not understand each other: {error}");
    let message = outcome.and_then(|value| serde_json::to_vec(&value).map_err(invalid));
    let messages = group.all_gather(operation, &agree(group, operation, message)?)?;
    messages.iter().map(|message| serde_json::from_slice(message).map_err(invalid)).collect()
}

/// Has the first rank `act`, and gives every rank the outcome.
pub(crate) fn on_first<T: Serialize + DeserializeOwned>(
    group: &Group,
    operation: &str,
    act: impl FnOnce() -> Result<T>,
) -> Result<T> {
    // In a list, since JSON cannot tell a unit from none.
    let outcome: Result<Vec<T>> = (group.position() == 0).then(act).into_iter().collect();
    let value = share(group, operation, outcome)?.into_iter().flatten().next();
    value.ok_or_else(|| invalid!("{operation}: the first rank gave no answer"))
}
