//! Several pushes to one table as a single push, so that each key still gets one update.

use heter_store::Table;
use heter_store::internal::Update;
use heter_table::internal::{KeyBatch, reserve};
use heter_table::{Bags, Pooling};

use crate::error::{Error, Result};

/// The one update that a table gets from the pushes of a step.
pub(crate) enum Joined<'a> {
    Lone(Update<'a>),
    Merged(Merged),
}

impl<'a> Joined<'a> {
    pub(crate) fn new(table: &Table, updates: &[Update<'a>]) -> Result<Self> {
        match updates {
            [lone] => Ok(Self::Lone(*lone)),
            _ => Merged::new(table.name(), table.width(), updates).map(Self::Merged),
        }
    }

    pub(crate) fn update(&self) -> Update<'_> {
        match self {
            Self::Lone(update) => *update,
            Self::Merged(merged) => merged.update(),
        }
    }
}

/// The error for a step in which only some of a table's pushes name slots.
pub(crate) fn mixed_slots(table: &str) -> Error {
    Error::option("slots", format!("table '{table}' has pushes with and without them in one step"))
}

/// Pushes, one after another. Bags stay bags, so no gradient is copied for each of its keys.
#[derive(Default)]
pub(crate) struct Merged {
    keys: Vec<u64>,
    grads: Vec<f32>,
    /// If any push is pooled: the offsets of all bags, and each key's share of its bag's gradient.
    bags: Option<(Vec<usize>, Vec<f32>)>,
    slots: Option<Vec<i32>>,
    counts: Option<Vec<u32>>,
}

impl Merged {
    /// Joins `updates`, which are for `table`, whose rows are `width` floats wide.
    fn new(table: &str, width: usize, updates: &[Update]) -> Result<Self> {
        let pooled = updates.iter().any(|update| update.batch.bags.is_some());
        let mut merged = Self {
            bags: pooled.then(|| (vec![0], Vec::new())),
            slots: updates.iter().any(|update| update.slots.is_some()).then(Vec::new),
            counts: updates.iter().any(|update| update.counts.is_some()).then(Vec::new),
            ..Self::default()
        };
        let room = |len: fn(&Update) -> usize| updates.iter().map(len).sum();
        reserve(&mut merged.keys, room(|update| update.batch.keys.len()))
            .and_then(|()| reserve(&mut merged.grads, room(|update| update.grads.len())))
            .map_err(|cause| Error::table(table, cause))?;
        for update in updates {
            update.check(width).map_err(|cause| Error::table(table, cause))?;
            let KeyBatch { keys, bags } = update.batch;
            if merged.slots.is_some() && update.slots.is_none() && !keys.is_empty() {
                return Err(mixed_slots(table));
            }
            merged.append(keys, bags, update);
        }
        Ok(merged)
    }

    fn append(&mut self, keys: &[u64], bags: Option<Bags>, update: &Update) {
        let start = self.keys.len();
        self.keys.extend_from_slice(keys);
        self.grads.extend_from_slice(update.grads);
        let end = self.keys.len();
        match (&mut self.bags, bags) {
            (Some((offsets, shares)), Some(bags)) => {
                offsets.extend(bags.offsets[1..].iter().map(|offset| start + offset));
                bags.append_shares(shares);
            }
            (Some((offsets, shares)), None) => {
                offsets.extend(start + 1..=end);
                shares.resize(end, 1.0);
            }
            (None, _) => {}
        }
        self.slots.iter_mut().for_each(|all| all.extend(update.slots.unwrap_or_default()));
        if let Some(counts) = &mut self.counts {
            counts.extend(update.counts.unwrap_or_default());
            counts.resize(end, 1);
        }
    }

    fn update(&self) -> Update<'_> {
        let bags = self.bags.as_ref();
        let bags = bags.map(|(offsets, shares)| Bags::new(offsets, Pooling::Sum).weights(shares));
        let update = Update::new(KeyBatch { keys: &self.keys, bags }, &self.grads);
        Update { slots: self.slots.as_deref(), counts: self.counts.as_deref(), ..update }
    }
}
