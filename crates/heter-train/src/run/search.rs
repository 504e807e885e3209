//! Choosing epochs, rate and L2 by the loss on validation examples.
//!
//! What to train next is a pure function of the losses so far, and training repeats to the bit. So
//! a checkpoint needs only those losses to resume a search, and no copy of the best model is kept:
//! it is trained once more.

use serde::{Deserialize, Serialize};

use crate::settings::{Recipe, two_digits};

/// The most epochs of a trial, unless they are given.
pub(super) const MOST_EPOCHS: u64 = 30;
/// A trial ends after so many epochs without a gain.
const PATIENCE: usize = 2;
/// A loss is a gain if it is lower than the best by this share.
const GAIN: f64 = 1e-4;
/// The loss of an epoch that diverged. JSON has no infinity.
pub(super) const DIVERGED: f64 = f64::MAX;

/// A rate in doublings, and an L2 in triplings, from where the search began.
type Point = [i32; 2];
/// How far a search goes from there.
const REACH: i32 = 6;

/// A search as far as it has come.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Search {
    /// The first trial's settings, with the most epochs.
    pub(super) base: Recipe,
    /// Whether the rate and the L2 may move, under `--tune`.
    pub(super) tunes: Option<[bool; 2]>,
    /// The least L2 above zero to try. It follows the loss's curvature.
    pub(super) least_l2: f64,
    /// The id of the checkpoint that each trial starts from, if any.
    pub(super) init: Option<String>,
    pub(super) trials: Vec<Trial>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Trial {
    lr: f32,
    l2: f32,
    /// After each epoch.
    losses: Vec<f64>,
}

/// A model to train.
#[derive(Clone, PartialEq)]
pub(super) struct Goal {
    pub(super) recipe: Recipe,
    /// Whether it trains on the validation examples too.
    pub(super) refits: bool,
    /// Whether it is the run's result, or else to be validated.
    pub(super) is_final: bool,
}

impl Search {
    /// Its name among a checkpoint's metadata.
    pub(super) const NAME: &str = "search";

    /// The losses of `recipe`'s trial so far.
    pub(super) fn losses(&self, recipe: &Recipe) -> &[f64] {
        let losses = self.find(recipe).map_or(&[][..], |at| &self.trials[at].losses);
        &losses[..self.base.epochs.min(losses.len() as u64) as usize]
    }

    /// Adds the loss of the next epoch of `recipe`'s trial.
    pub(super) fn record(&mut self, recipe: &Recipe, loss: f64) {
        match self.find(recipe) {
            Some(at) => self.trials[at].losses.push(loss),
            None => self.trials.push(Trial { lr: recipe.lr, l2: recipe.l2, losses: vec![loss] }),
        }
    }

    fn find(&self, recipe: &Recipe) -> Option<usize> {
        self.trials.iter().position(|trial| (trial.lr, trial.l2) == (recipe.lr, recipe.l2))
    }

    /// The best epoch of `recipe`'s trial and its loss, once the trial is over.
    pub(super) fn outcome(&self, recipe: &Recipe) -> Option<(u64, f64)> {
        let (losses, mut best, mut gained) = (self.losses(recipe), 0, 0);
        for (at, &loss) in losses.iter().enumerate() {
            gained = if loss < losses[gained] * (1.0 - GAIN) { at } else { gained };
            best = if loss < losses[best] { at } else { best };
        }
        let is_over = *losses.last()? == DIVERGED
            || losses.len() as u64 == self.base.epochs
            || losses.len() > gained + PATIENCE;
        is_over.then(|| (best as u64 + 1, losses[best]))
    }

    pub(super) fn goal(&self) -> Goal {
        match self.descend() {
            Ok((point, epochs)) => {
                let recipe = Recipe { epochs, ..self.recipe(point) };
                Goal { recipe, refits: self.tunes.is_some(), is_final: true }
            }
            Err(open) => {
                let mut recipe = self.recipe(open);
                recipe.epochs = self.losses(&recipe).len() as u64 + 1;
                Goal { recipe, refits: false, is_final: false }
            }
        }
    }

    /// Moves the rate and the L2 in turn for as long as that gains. Returns the best point with its
    /// epochs, or else the first on the way whose trial is not over.
    fn descend(&self) -> Result<(Point, u64), Point> {
        let outcome = |point| self.outcome(&self.recipe(point)).ok_or(point);
        let (mut best, (mut epochs, mut least)) = ([0, 0], outcome([0, 0])?);
        // Each round but the last lowers the loss, on a finite grid.
        loop {
            let start = best;
            for (axis, step) in [(0, -1), (0, 1), (1, 1), (1, -1)] {
                let mut next: Point = best;
                next[axis] += step;
                while self.tunes.is_some_and(|free| free[axis]) && next[axis].abs() <= REACH {
                    let (own_epochs, loss) = outcome(next)?;
                    if loss < least * (1.0 - GAIN) {
                        (best, epochs, least) = (next, own_epochs, loss);
                    } else if least != DIVERGED {
                        break;
                    }
                    next[axis] += step;
                }
            }
            if best == start {
                return Ok((best, epochs));
            }
        }
    }

    fn recipe(&self, [doublings, triplings]: Point) -> Recipe {
        let Recipe { mut lr, mut l2, .. } = self.base;
        if doublings != 0 {
            lr = two_digits(f64::from(lr) * 2f64.powi(doublings));
        }
        if triplings != 0 {
            let first = if l2 > 0.0 { f64::from(l2) } else { self.least_l2 / 3.0 };
            let moved = first * 3f64.powi(triplings);
            l2 = if moved < self.least_l2 / 2.0 { 0.0 } else { two_digits(moved) };
        }
        Recipe { lr, l2, ..self.base.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Sample;
    use crate::settings::Settings;

    /// The result of a search on `loss`, and the epochs that it took.
    fn finish(tunes: Option<[bool; 2]>, loss: impl Fn(&Recipe) -> f64) -> (Recipe, usize) {
        let settings = Settings { lr: Some(0.1), epochs: Some(9), ..Settings::default() };
        let base = settings.for_data(&Sample::default());
        let mut search = Search { base, tunes, least_l2: 0.01, init: None, trials: Vec::new() };
        for epochs in 0.. {
            let Goal { recipe, is_final, .. } = search.goal();
            if is_final {
                return (recipe, epochs);
            }
            search.record(&recipe, loss(&recipe));
        }
        unreachable!()
    }

    #[test]
    fn validation_stops_two_epochs_after_the_best_or_at_the_most() {
        for (best, kept, taken) in [(1, 1, 3), (4, 4, 6), (8, 8, 9), (20, 9, 9)] {
            let (recipe, epochs) = finish(None, |own| 1.0 + own.epochs.abs_diff(best) as f64);
            assert_eq!((recipe.epochs, epochs, recipe.lr, recipe.l2), (kept, taken, 0.1, 0.0));
        }
    }

    #[test]
    fn tuning_finds_the_bottom_of_a_bowl_even_from_a_rate_that_diverges() {
        let bowl = |own: &Recipe| match own.lr > 0.03 {
            true => DIVERGED,
            false => {
                f64::from((own.lr - 0.012).abs() + (own.l2 - 0.1).abs())
                    + own.epochs.abs_diff(3) as f64
            }
        };
        let (best, _) = finish(Some([true, true]), bowl);
        assert_eq!((best.lr, best.l2, best.epochs), (0.013, 0.09, 3));
        assert_eq!(finish(Some([true, false]), bowl).0.l2, 0.0);
    }
}
