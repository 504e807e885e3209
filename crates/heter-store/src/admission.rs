//! Exact counts of the keys that have not yet earned a row.

use foldhash::HashMap;
use heter_table::{Dtype, Field, Records};

use crate::error::{Error, Result};
use crate::store::{Victim, keep_lowest};

#[derive(Clone, Copy, Default)]
struct Seen {
    count: u32,
    tick: u64,
}

#[derive(Default)]
pub(crate) struct Admission(HashMap<u64, Seen>);

/// The fields of admission counts as records.
pub fn admission_fields() -> [Field; 2] {
    [Field::new("count", Dtype::U32, 1), Field::new("tick", Dtype::U64, 1)]
}

impl Admission {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.capacity() * size_of::<(u64, Seen)>()
    }

    pub(crate) fn count(&self, key: u64) -> u32 {
        self.0.get(&key).map_or(0, |seen| seen.count)
    }

    pub(crate) fn set(&mut self, key: u64, count: u32, tick: u64) {
        self.0.insert(key, Seen { count, tick });
    }

    pub(crate) fn forget(&mut self, keys: &[u64]) {
        if !self.0.is_empty() {
            keys.iter().for_each(|key| _ = self.0.remove(key));
        }
    }

    /// The `count` keys that were last seen longest ago.
    pub(crate) fn oldest(&self, count: usize) -> Vec<Victim> {
        let mut all = self.0.iter().map(|(&key, seen)| (seen.tick, key)).collect();
        keep_lowest(&mut all, count);
        all
    }

    /// Every count, by rising key.
    pub(crate) fn read(&self) -> Records {
        let mut keys: Vec<u64> = self.0.keys().copied().collect();
        keys.sort_unstable();
        let mut records = Records::zeroed(admission_fields(), &keys);
        for (field, words) in records.columns_mut() {
            for (key, words) in keys.iter().zip(words.chunks_exact_mut(field.words())) {
                let Seen { count, tick } = self.0[key];
                match words {
                    [word] => *word = count,
                    _ => words.copy_from_slice(&[tick as u32, (tick >> 32) as u32]),
                }
            }
        }
        records
    }

    pub(crate) fn write(&mut self, records: &Records) -> Result {
        if **records.fields() != admission_fields() {
            let reason = "and 'tick' must be the only fields of admission counts".into();
            return Err(Error::Field { field: "count".into(), reason });
        }
        let seen = records.words("count").unwrap_or_default().iter().zip(records.wide("tick"));
        for (&key, (&count, tick)) in records.keys().iter().zip(seen) {
            self.set(key, count, tick);
        }
        Ok(())
    }
}
