//! The input of one pull and its push.

use heter_ps::{Bags, Pooling, Pull, Push};

use super::Setup;
use crate::data::{Draw, T};

#[derive(Clone, Debug, Default)]
pub(crate) struct Batch {
    pub(crate) keys: Vec<u64>,
    pub(crate) bags: Option<(Vec<usize>, Pooling)>,
    pub(crate) weights: Option<Vec<f32>>,
    pub(crate) grads: Vec<f32>,
    pub(crate) slots: Option<Vec<i32>>,
}

impl Batch {
    /// A random gradient for each of `keys`.
    pub(crate) fn plain(draw: &mut Draw, setup: &Setup, keys: Vec<u64>) -> Self {
        Self { keys, ..Self::default() }.with_gradients(draw, setup)
    }

    /// `keys` in ragged bags, of which some are empty.
    pub(crate) fn pooled(draw: &mut Draw, setup: &Setup, keys: Vec<u64>) -> Self {
        let cuts = draw.below(keys.len() + 3);
        let mut offsets: Vec<_> = (0..cuts).map(|_| draw.below(keys.len() + 1)).collect();
        offsets.extend([0, keys.len()]);
        offsets.sort_unstable();
        let bags = Some((offsets, draw.one_of(&[Pooling::Sum, Pooling::Mean])));
        let weights = draw.one_in(2).then(|| draw.floats(keys.len()));
        Self { keys, bags, weights, ..Self::default() }.with_gradients(draw, setup)
    }

    fn with_gradients(mut self, draw: &mut Draw, setup: &Setup) -> Self {
        self.grads = draw.floats(self.rows() * setup.width());
        if setup.ctr.is_some() {
            for row in self.grads.chunks_mut(setup.width()) {
                row[0] = draw.one_of(&[0.0, 1.0, 1.0, 1.0, 3.0]);
                row[1] = draw.one_of(&[0.0, 0.0, row[0].min(1.0)]);
            }
        }
        self
    }

    /// The rows that its pull gives.
    pub(crate) fn rows(&self) -> usize {
        self.bags.as_ref().map_or(self.keys.len(), |(offsets, _)| offsets.len() - 1)
    }

    /// For each of those rows: its divisor, and the position and weight of each of its keys.
    pub(super) fn members(&self) -> impl Iterator<Item = (f32, Vec<(usize, f32)>)> {
        (0..self.rows()).map(|row| {
            let Some((offsets, pooling)) = &self.bags else { return (1.0, vec![(row, 1.0)]) };
            let bag = offsets[row]..offsets[row + 1];
            let divisor = if *pooling == Pooling::Mean { bag.len().max(1) as f32 } else { 1.0 };
            (divisor, bag.map(|at| (at, self.weights.as_ref().map_or(1.0, |w| w[at]))).collect())
        })
    }

    pub(crate) fn pull<'a>(&'a self, out: &'a mut [f32]) -> Pull<'a> {
        self.as_bags().into_iter().fold(Pull::new(T, &self.keys, out), Pull::bags)
    }

    pub(crate) fn push(&self) -> Push<'_> {
        let push =
            self.as_bags().into_iter().fold(Push::new(T, &self.keys, &self.grads), Push::bags);
        self.slots.as_deref().into_iter().fold(push, Push::slots)
    }

    fn as_bags(&self) -> Option<Bags<'_>> {
        let bags = self.bags.as_ref().map(|(offsets, pooling)| Bags::new(offsets, *pooling))?;
        Some(self.weights.as_deref().into_iter().fold(bags, Bags::weights))
    }
}
