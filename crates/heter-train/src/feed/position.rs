//! A place in the sequence of a feed, as a checkpoint keeps it.

use serde::{Deserialize, Serialize};

/// How far a feed has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    /// Whole epochs done.
    pub(crate) epoch: u64,
    /// Examples done in this one.
    pub(crate) examples: u64,
    pub(crate) seen: Seen,
}

/// The part of the data that a position depends on: up to the end of its window in the first
/// epoch, and all of it from then on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Seen {
    pub(crate) examples: u64,
    /// Whether the data ends there.
    pub(crate) all: bool,
    digest: u64,
}

impl Seen {
    pub(super) fn add(&mut self, keys: &[u64], values: &[f32], label: f32, weight: f32) {
        let terms = keys.iter().zip(values).map(|(key, value)| key ^ u64::from(value.to_bits()));
        // A weight of 1 adds nothing, so data without weights has the digest that saved runs hold.
        let first = u64::from(weight.to_bits() ^ 1f32.to_bits()) << 32 | u64::from(label.to_bits());
        self.digest = heter_table::owner_hash(self.digest ^ terms.fold(first, u64::wrapping_add));
        self.examples += 1;
    }
}
