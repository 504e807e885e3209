//! What a training run achieved.

use serde::Serialize;

use crate::model::Kind;
use crate::output::{Lines, count};

#[derive(Serialize)]
pub(crate) struct Report {
    pub(crate) model: Kind,
    /// In one epoch.
    pub(crate) train_examples: u64,
    pub(crate) test_examples: u64,
    pub(crate) skipped_lines: u64,
    pub(crate) keys: u64,
    /// `None` without a test set that holds both classes.
    pub(crate) auc: Option<f64>,
    pub(crate) logloss: Option<f64>,
    pub(crate) examples_per_s: f64,
    #[serde(flatten)]
    pub(crate) ranks: RankReport,
}

/// What the job cost each of its ranks.
#[derive(Serialize)]
pub(crate) struct RankReport {
    pub(super) ranks: usize,
    /// The dense parameters, gradients and state that the fullest rank holds between steps.
    pub(super) dense_bytes_per_rank: u64,
    /// What a rank sends in a step, on average: to its own node, and to others.
    pub(super) inner_bytes_per_step: u64,
    pub(super) inter_bytes_per_step: u64,
}

impl Lines for Report {
    fn to_lines(&self) -> Vec<String> {
        let mut lines = vec![
            format!("model           {}", self.model.name()),
            format!("train examples  {}", count(self.train_examples)),
            format!("keys            {}", count(self.keys)),
            format!("examples/s      {}", count(self.examples_per_s as u64)),
        ];
        if let job @ RankReport { ranks: 2.., .. } = &self.ranks {
            let [inner, inter] = [job.inner_bytes_per_step, job.inter_bytes_per_step].map(count);
            lines.extend([
                format!("ranks           {}", job.ranks),
                format!("dense bytes     {} on a rank", count(job.dense_bytes_per_rank)),
                format!(
                    "bytes sent      {inner} in its node and {inter} to others, a rank and step"
                ),
            ]);
        }
        let Some(loss) = self.logloss else {
            lines.push("not tested: --holdout 0.2 or --test FILE gives AUC and log loss".into());
            return lines;
        };
        lines.push(format!("test examples   {}", count(self.test_examples)));
        lines.push(match self.auc {
            Some(auc) => format!("AUC             {auc:.4}"),
            None => "AUC             none: the test set has only one class".into(),
        });
        lines.push(format!("log loss        {loss:.4}"));
        lines
    }
}
