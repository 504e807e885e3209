//! The quality of a stream of predictions.

mod auc;
mod groups;

use serde::{Deserialize, Serialize};

use self::auc::Auc;
pub(crate) use self::groups::Groups;
use crate::event::Losses;
use crate::loss::{Loss, Objective, Tally};

/// How well a model predicts some examples, each counted by its weight. Without examples, all is
/// `None`. A baseline is what always predicting their mean label reaches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Quality {
    /// The chance that a positive outscores a negative, if both occur and no label lies outside
    /// 0 to 1. It is exact below 262,144 examples a class, and within 1e-4 above.
    pub auc: Option<f64>,
    /// The mean log loss, if the model was trained on it.
    pub logloss: Option<f64>,
    /// A constant's log loss.
    pub baseline_logloss: Option<f64>,
    /// The root of the mean squared error.
    pub rmse: Option<f64>,
    /// A constant's RMSE.
    pub baseline_rmse: Option<f64>,
    /// The mean prediction over the mean label, unless that is 0.
    pub calibration: Option<f64>,
}

impl Quality {
    /// The loss that the model was trained on, beside a constant's.
    pub fn losses(&self) -> Option<Losses> {
        let both = self.logloss.zip(self.baseline_logloss).or(self.rmse.zip(self.baseline_rmse));
        both.map(|(model, constant)| Losses { model, constant })
    }
}

/// What has been added so far, in bounded memory.
pub(crate) struct Metrics {
    objective: Objective,
    pub(crate) examples: u64,
    tally: Tally,
    predictions: f64,
    squared_errors: f64,
    /// Until a label shows that there are no classes.
    auc: Option<Auc>,
}

impl Metrics {
    pub(crate) fn new(objective: Objective) -> Self {
        let (tally, auc) = (Tally::default(), Some(Auc::new(1 << 18)));
        Self { objective, examples: 0, tally, predictions: 0.0, squared_errors: 0.0, auc }
    }

    pub(crate) fn add(&mut self, score: f32, label: f32, weight: f32) {
        let prediction = f64::from(self.objective.prediction(score));
        self.examples += 1;
        self.tally.add(label, weight, self.objective.cost(score, label));
        self.predictions += f64::from(weight) * prediction;
        self.squared_errors += f64::from(weight) * (prediction - f64::from(label)).powi(2);
        self.auc.take_if(|_| !(0.0..=1.0).contains(&label));
        self.auc.iter_mut().for_each(|auc| auc.add(score, label, weight));
    }

    pub(crate) fn quality(self) -> Quality {
        let (tally, loss) = (self.tally, self.objective.loss);
        let Some(losses) = tally.losses(loss) else { return Quality::default() };
        Quality {
            auc: self.auc.and_then(Auc::finish),
            logloss: (loss == Loss::Log).then_some(losses.model),
            baseline_logloss: (loss == Loss::Log).then_some(losses.constant),
            rmse: Some((self.squared_errors / tally.weight).sqrt()),
            baseline_rmse: Some(tally.deviation()),
            calibration: (tally.labels != 0.0).then(|| self.predictions / tally.labels),
        }
    }
}
