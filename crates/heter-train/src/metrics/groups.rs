//! AUC within each group of examples, such as a user's.

use std::collections::HashMap;

use super::auc::Auc;

/// Every example's group, score, label and weight. A group's examples may lie anywhere in the data.
#[derive(Default)]
pub(crate) struct Groups {
    numbers: HashMap<Box<str>, u32>,
    examples: Vec<(u32, [f32; 3])>,
}

impl Groups {
    pub(crate) fn add(&mut self, group: &str, score: f32, label: f32, weight: f32) {
        let next = self.numbers.len() as u32;
        let known = self.numbers.get(group).copied();
        let number = known.unwrap_or_else(|| *self.numbers.entry(group.into()).or_insert(next));
        self.examples.push((number, [score, label, weight]));
    }

    /// The mean AUC of the groups that have both classes, each counted by its examples' weight.
    pub(crate) fn auc(mut self) -> Option<f64> {
        self.examples.sort_by_key(|&(group, _)| group);
        let (mut sum, mut total) = (0.0, 0.0);
        for group in self.examples.chunk_by(|a, b| a.0 == b.0) {
            let (mut auc, mut size) = (Auc::new(group.len() + 1), 0.0);
            for &(_, [score, label, weight]) in group {
                auc.add(score, label, weight);
                size += f64::from(weight);
            }
            if let Some(auc) = auc.finish() {
                (sum, total) = (sum + size * auc, total + size);
            }
        }
        (total > 0.0).then(|| sum / total)
    }
}
