//! What a training run achieved.

use serde::Serialize;

use crate::metrics::Quality;
use crate::model::Kind;

/// The result of a run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// What was trained.
    pub model: Kind,
    /// The examples in one epoch.
    pub train_examples: u64,
    /// The examples tested on.
    pub test_examples: u64,
    /// The bad lines that were passed over.
    pub skipped_lines: u64,
    /// The distinct feature values that have a row.
    pub keys: u64,
    /// How well it predicts the test examples.
    #[serde(flatten)]
    pub quality: Quality,
    /// The settings that the model was trained with.
    #[serde(flatten)]
    pub choice: Choice,
    /// Over this process's training, with its parsing, validation and saves on the way.
    pub examples_per_s: f64,
    /// What it took of each rank.
    #[serde(flatten)]
    pub costs: Costs,
}

/// The settings that a search or the data may have decided.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Choice {
    /// The learning rate.
    pub lr: f32,
    /// The L2 penalty.
    pub l2: f32,
    /// The epochs that the model has had.
    pub epochs: u64,
    /// The examples in a step.
    pub batch: usize,
    /// These four, as flags of `heter-ps train`.
    pub flags: String,
    /// The log loss or RMSE that they reached on the validation examples, if there are any.
    pub valid_loss: Option<f64>,
}

/// What a job cost each of its ranks.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Costs {
    /// The number of ranks.
    pub ranks: usize,
    /// The dense parameters, gradients and state that the fullest rank holds between steps.
    pub dense_bytes_per_rank: u64,
    /// What a rank sends in a step to its own node, on average.
    pub inner_bytes_per_step: u64,
    /// What it sends to other nodes.
    pub inter_bytes_per_step: u64,
}
