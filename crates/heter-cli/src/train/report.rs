//! What a training run achieved.

use std::fmt;

use serde::Serialize;

use crate::model::Kind;
use crate::output::count;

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
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "model           {}", self.model.name())?;
        writeln!(f, "train examples  {}", count(self.train_examples))?;
        writeln!(f, "keys            {}", count(self.keys))?;
        writeln!(f, "examples/s      {}", count(self.examples_per_s as u64))?;
        let Some(loss) = self.logloss else {
            return writeln!(f, "not tested: --holdout 0.2 or --test FILE gives AUC and log loss");
        };
        writeln!(f, "test examples   {}", count(self.test_examples))?;
        match self.auc {
            Some(auc) => writeln!(f, "AUC             {auc:.4}")?,
            None => writeln!(f, "AUC             none: the test set has only one class")?,
        }
        writeln!(f, "log loss        {loss:.4}")
    }
}
