//! What can go wrong with a rule or its state.

use std::io;
use std::path::PathBuf;

use crate::Optimizer;

/// What can go wrong with a rule or its state.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No built-in rule has this name.
    #[error("no optimizer is called '{name}' (choose from {})", Optimizer::BUILT_IN.join(", "))]
    #[non_exhaustive]
    UnknownOptimizer {
        /// The name that was asked for.
        name: String,
    },
    /// The rule has no hyperparameter of this name.
    #[error("optimizer '{rule}' has no hyperparameter '{name}' (it has: {})", known.join(", "))]
    #[non_exhaustive]
    UnknownHyperparameter {
        /// The rule's name.
        rule: String,
        /// The name that was asked for.
        name: String,
        /// The names that the rule has.
        known: Vec<String>,
    },
    /// A hyperparameter is not finite, or outside the range that the rule declares.
    #[error("optimizer '{rule}': {name} is {value}, but must be in {range}")]
    #[non_exhaustive]
    OutOfRange {
        /// The rule's name.
        rule: String,
        /// The hyperparameter's name.
        name: String,
        /// The value that was refused.
        value: f32,
        /// The valid values, as an interval.
        range: String,
    },
    /// A rule's `spec` is inconsistent, or its `update` disagrees with it.
    #[error("the rule '{rule}' is malformed: {reason}")]
    #[non_exhaustive]
    MalformedRule {
        /// The rule's name.
        rule: String,
        /// What is wrong with it.
        reason: String,
    },
    /// Gradients or state do not have the size that the weights and the rule call for.
    #[error("{what}: found {found} values, expected {expected}")]
    #[non_exhaustive]
    Length {
        /// What has the wrong size.
        what: String,
        /// Its size.
        found: usize,
        /// The size that it must have.
        expected: usize,
    },
    /// The file that holds offloaded state could not be created, written or read.
    #[error("cannot {action} the optimizer's offload file in {}: {source}", dir.display())]
    #[non_exhaustive]
    Offload {
        /// What was being done.
        action: &'static str,
        /// The folder of the file.
        dir: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
    /// The table refused the batch, an update overflowed, or there is no memory for the state.
    #[error(transparent)]
    Storage(#[from] heter_table::Error),
}

pub(crate) fn check_length(what: &str, found: usize, expected: usize) -> Result<(), Error> {
    let wrong = || Error::Length { what: what.to_owned(), found, expected };
    (found == expected).then_some(()).ok_or_else(wrong)
}
