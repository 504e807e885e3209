//! What the first examples show of the data, and the steps that suit it.

use serde::{Deserialize, Serialize};

use crate::loss::{Loss, Tally};
use crate::scales::Scales;

/// The first shuffle window of the training data, or of each of its parts, in sums.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub(crate) examples: u64,
    /// Whether the data has more.
    pub(crate) is_partial: bool,
    pub(crate) tally: Tally,
    pub(crate) features: u64,
    /// The sum of the squares of all scaled values.
    pub(crate) squares: f64,
    pub(crate) scales: Scales,
}

impl Sample {
    /// All of `parts`, with the scales of the largest.
    pub(crate) fn merge(parts: &[Self]) -> Self {
        let largest = parts.iter().max_by_key(|part| part.examples);
        let scales = largest.map(|part| part.scales.clone()).unwrap_or_default();
        parts.iter().fold(Self { scales, ..Self::default() }, |mut all, part| {
            all.examples += part.examples;
            all.is_partial |= part.is_partial;
            all.tally.merge(part.tally);
            all.features += part.features;
            all.squares += part.squares;
            all
        })
    }

    /// The squared length of an average example: its number of features, if all values are 1.
    fn fields(&self) -> f64 {
        (self.squares / self.examples.max(1) as f64).max(1.0)
    }

    /// Adagrad's default rate. Every feature moves an example's score, so each may move it the less.
    pub(crate) fn rate(&self) -> f64 {
        0.55 / self.fields().sqrt()
    }
}

/// The constants that a model takes from its first examples, and keeps for good.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Profile {
    /// The score of the mean label, at which the bias starts.
    pub(crate) bias: f32,
    /// What a score counts in, under the squared loss.
    pub(crate) label_unit: f32,
    /// The mean weight of an example.
    pub(crate) weight: f32,
    pub(crate) scales: Scales,
    /// How Adagrad treats the weights, the vectors and the dense parameters.
    pub(crate) paces: [Pace; 3],
}

/// How Adagrad moves one kind of parameter.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pace {
    /// Its share of the learning rate, as long as that is above `floor`.
    share: f32,
    /// Its rate by default. Any learning rate up to this is its rate too.
    floor: f32,
    /// Adagrad's `eps`, in gradients of one example. Without it the first step is a whole one,
    /// however little the example tells, as a miss does where clicks are rare.
    pub(crate) damping: f32,
}

impl Pace {
    pub(crate) fn rate(&self, lr: f32) -> f32 {
        lr.min(self.floor.max(lr * self.share))
    }
}

impl Profile {
    pub(crate) fn of(sample: Sample, loss: Loss) -> Self {
        let (tally, examples, fields) = (sample.tally, sample.examples as f64, sample.fields());
        let (mean, weight) =
            if tally.weight > 0.0 { (tally.mean(), tally.weight / examples) } else { (0.5, 1.0) };
        // `information` is what an example tells, against one of an even chance.
        let (bias, label_unit, information) = match loss {
            Loss::Log => {
                // Half an example of each class keeps the odds finite.
                let chance = (mean * examples + 0.5) / (examples + 1.0);
                ((chance / (1.0 - chance)).ln(), 1.0, 4.0 * chance * (1.0 - chance))
            }
            Loss::Squared => {
                // Labels that are all alike have only their own size to go by.
                let unit = tally.deviation().max(1e-3 * mean.abs());
                let unit = if (unit as f32).is_normal() { unit } else { 1.0 };
                (mean / unit, unit, 1.0)
            }
        };
        let pace = |floor: f64, damping: f64| Pace {
            share: (floor / sample.rate()) as f32,
            floor: floor as f32,
            damping: damping as f32,
        };
        let paces = [
            Pace { share: 1.0, ..pace(0.0, 0.2 * fields.sqrt() / information.powf(0.2)) },
            // A vector moves the score through every other feature, and not once as a weight does.
            pace(0.22 / fields.powf(0.75), 0.05),
            pace(0.01, 0.01),
        ];
        let (bias, label_unit, weight) = (bias as f32, label_unit as f32, weight as f32);
        Self { bias, label_unit, weight, scales: sample.scales, paces }
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.label_unit > 0.0 && self.weight > 0.0 && self.scales.is_valid()
    }
}
