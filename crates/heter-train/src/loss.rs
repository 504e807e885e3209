//! What a model's score stands for, and what a wrong one costs.

use serde::{Deserialize, Serialize};

use crate::event::Losses;

/// What training minimises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Loss {
    /// The log loss of a probability, for labels from 0 to 1.
    #[default]
    Log,
    /// The squared error, for labels such as ratings.
    Squared,
}

impl Loss {
    /// Every loss.
    pub const ALL: &[Self] = &[Self::Log, Self::Squared];

    /// `log` or `squared`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::Squared => "squared",
        }
    }
}

/// A loss, with the size of its labels.
#[derive(Clone, Copy)]
pub(crate) struct Objective {
    pub(crate) loss: Loss,
    /// Under the squared loss a score counts in these, so that one rate suits labels of any size.
    pub(crate) unit: f32,
}

impl Objective {
    pub(crate) fn prediction(self, score: f32) -> f32 {
        match self.loss {
            Loss::Log => 1.0 / (1.0 + (-score).exp()),
            Loss::Squared => score * self.unit,
        }
    }

    /// The loss of one example. It is finite for every finite score.
    pub(crate) fn cost(self, score: f32, label: f32) -> f64 {
        let (score, label) = (f64::from(score), f64::from(label));
        match self.loss {
            Loss::Log => score.max(0.0) - score * label + (-score.abs()).exp().ln_1p(),
            Loss::Squared => (score * f64::from(self.unit) - label).powi(2),
        }
    }

    /// The slope, by the score, of the log loss or of half the squared error in units.
    pub(crate) fn slope(self, score: f32, label: f32) -> f32 {
        match self.loss {
            Loss::Log => self.prediction(score) - label,
            Loss::Squared => score - label / self.unit,
        }
    }
}

/// Sums over examples, each times its weight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) weight: f64,
    pub(crate) labels: f64,
    pub(crate) squares: f64,
    pub(crate) cost: f64,
}

impl Tally {
    pub(crate) fn add(&mut self, label: f32, weight: f32, cost: f64) {
        let (label, weight) = (f64::from(label), f64::from(weight));
        let (labels, cost) = (weight * label, weight * cost);
        self.merge(Self { weight, labels, squares: labels * label, cost });
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.weight += other.weight;
        self.labels += other.labels;
        self.squares += other.squares;
        self.cost += other.cost;
    }

    pub(crate) fn mean(&self) -> f64 {
        self.labels / self.weight
    }

    /// The labels' standard deviation, which is the error of the best constant.
    pub(crate) fn deviation(&self) -> f64 {
        (self.squares / self.weight - self.mean().powi(2)).max(0.0).sqrt()
    }

    /// `None` if nothing has any weight.
    pub(crate) fn losses(&self, loss: Loss) -> Option<Losses> {
        let surprise =
            |chance: f64| if 0.0 < chance && chance < 1.0 { -chance * chance.ln() } else { 0.0 };
        let (cost, mean) = (self.cost / self.weight, self.mean());
        (self.weight > 0.0).then(|| match loss {
            Loss::Log => Losses { model: cost, constant: surprise(mean) + surprise(1.0 - mean) },
            Loss::Squared => Losses { model: cost.sqrt(), constant: self.deviation() },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_loss_is_right_and_finite_at_the_extremes() {
        let log = Objective { loss: Loss::Log, unit: 1.0 };
        assert!((log.cost(2.0, 0.0) + f64::from(1.0 - log.prediction(2.0)).ln()).abs() < 1e-6);
        assert_eq!((log.cost(1e4, 1.0), log.cost(-1e4, 1.0)), (0.0, 1e4));
    }
}
