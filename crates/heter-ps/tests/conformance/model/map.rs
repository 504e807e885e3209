//! A table as a plain map on one thread: no shards, tiers, plans or files.

use std::collections::{BTreeMap, BTreeSet};

use heter_ps::{Eviction, Expiry, Pushed, Selection};

use super::row::Row;
use super::{Batch, Clock, Setup};

/// Why a call fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Gradient { key: u64 },
    Full,
    BatchAboveLimit,
    PassOpen,
    NoPass,
    OutsidePass { key: u64 },
}

pub(super) type Outcome<V = ()> = Result<V, Refusal>;

/// How often each key occurs.
type Occurrences = BTreeMap<u64, u32>;

fn occurrences<'a>(keys: impl IntoIterator<Item = &'a u64>) -> Occurrences {
    let mut all = Occurrences::new();
    keys.into_iter().for_each(|&key| *all.entry(key).or_default() += 1);
    all
}

#[derive(Default)]
pub(super) struct Map {
    pub(super) setup: Setup,
    pub(super) rows: BTreeMap<u64, Row>,
    /// The count and the last time of each key that is not admitted yet.
    pub(super) waiting: BTreeMap<u64, (u32, Clock)>,
    pub(super) clock: Clock,
    pub(super) pass: Option<BTreeSet<u64>>,
    pub(super) frozen: bool,
    pub(super) evicted: Vec<u64>,
    pub(super) inserts: u64,
    pub(super) hits: u64,
    /// The tick of the last push.
    pushed: u64,
    /// The inserts up to the last halving of the counts of pushes, and its step.
    halved: Option<(u64, u64)>,
}

impl Map {
    pub(super) fn new(setup: &Setup) -> Self {
        Self { setup: setup.clone(), ..Self::default() }
    }

    pub(super) fn lookup(&self, batch: &Batch) -> Vec<f32> {
        let zeros = vec![0.0; self.setup.width()];
        let values = |at: usize| {
            self.rows.get(&batch.keys[at]).map_or(zeros.clone(), |row| row.values(&self.setup))
        };
        if batch.bags.is_none() {
            return (0..batch.keys.len()).flat_map(values).collect();
        }
        let pool = |(divisor, members): (f32, Vec<(usize, f32)>)| {
            let mut sum = zeros.clone();
            for (at, weight) in members {
                sum.iter_mut().zip(values(at)).for_each(|(sum, value)| *sum += weight * value);
            }
            sum.into_iter().map(move |sum| sum / divisor)
        };
        batch.members().flat_map(pool).collect()
    }

    pub(super) fn pull(&mut self, batches: &[Batch]) -> Outcome<Vec<Vec<f32>>> {
        let keys: Vec<u64> = batches.iter().flat_map(|batch| batch.keys.clone()).collect();
        self.check_in_pass(&keys)?;
        let inserts = self.inserts;
        if self.frozen {
            self.clock.tick += 1;
        } else if self.pass.is_some() || self.setup.admit_after.is_some() {
            self.touch(&occurrences(&keys));
        } else {
            self.enter(&occurrences(&keys), None)?;
            self.age();
        }
        let answered = keys.iter().filter(|key| self.rows.contains_key(key)).count();
        self.hits += answered as u64 - (self.inserts - inserts);
        Ok(batches.iter().map(|batch| self.lookup(batch)).collect())
    }

    pub(super) fn push(&mut self, batches: &[Batch]) -> Outcome<Pushed> {
        if self.frozen {
            return Ok(Pushed::Applied);
        }
        let sums = self.sums(batches);
        let is_bad = |sum: &[f32]| sum.iter().any(|g| g.is_nan() || g.abs() > 1e15);
        if let Some((&key, _)) = sums.iter().find(|(_, (sum, _))| is_bad(sum)) {
            let skipped = self.setup.skip_bad_pushes.then_some(Pushed::Skipped);
            return skipped.ok_or(Refusal::Gradient { key });
        }
        let keys: Vec<u64> = batches.iter().flat_map(|batch| batch.keys.clone()).collect();
        self.check_in_pass(&keys)?;
        // The gradient of a key that waits for admission was taken at zeros.
        let waited = |key: &u64| self.setup.admit_after.is_some() && !self.rows.contains_key(key);
        let waited: BTreeSet<u64> = keys.iter().copied().filter(waited).collect();
        match self.pass {
            Some(_) => self.touch(&occurrences(&keys)),
            None => self.enter(&occurrences(&keys), self.setup.admit_after)?,
        }
        self.clock.step += 1;
        self.pushed = self.clock.tick;
        for (key, sum) in sums {
            if let Some(row) = self.rows.get_mut(&key) {
                row.update(&self.setup, key, &sum, !waited.contains(&key));
                row.used = self.clock;
            } else if self.pass.is_none() {
                self.waiting.entry(key).and_modify(|(_, seen)| *seen = self.clock);
            }
        }
        if self.pass.is_none() {
            self.age();
        }
        Ok(Pushed::Applied)
    }

    /// Each key's gradients, added in the order of the batches, and its first slot.
    fn sums(&self, batches: &[Batch]) -> BTreeMap<u64, (Vec<f32>, Option<i32>)> {
        let (mut sums, width) = (BTreeMap::new(), self.setup.width());
        for batch in batches {
            for ((divisor, members), grads) in batch.members().zip(batch.grads.chunks(width)) {
                for (at, weight) in members {
                    let first = || (vec![-0.0; width], batch.slots.as_ref().map(|slots| slots[at]));
                    let (sum, _) = sums.entry(batch.keys[at]).or_insert_with(first);
                    sum.iter_mut().zip(grads).for_each(|(sum, g)| *sum += weight / divisor * g);
                }
            }
        }
        sums
    }

    pub(super) fn assign(&mut self, keys: &[u64], values: &[f32]) -> Outcome {
        self.check_between_passes()?;
        self.enter(&occurrences(keys), None)?;
        self.age();
        let last: BTreeMap<_, _> = keys.iter().zip(values.chunks(self.setup.width())).collect();
        for (key, values) in last {
            self.rows.get_mut(key).unwrap().assign(&self.setup, *key, values);
        }
        Ok(())
    }

    pub(super) fn erase(&mut self, keys: &[u64]) -> Outcome<usize> {
        self.check_between_passes()?;
        keys.iter().for_each(|key| _ = self.waiting.remove(key));
        Ok(keys.iter().filter_map(|key| self.rows.remove(key)).count())
    }

    pub(super) fn shrink(&mut self) -> Outcome<usize> {
        self.check_between_passes()?;
        let (ctr, now) = (self.setup.ctr, self.clock);
        let has_expired = |used: Clock| match self.setup.expiry.or(ctr.map(|_| Expiry::Days(30))) {
            Some(Expiry::Steps(steps)) => now.step - used.step > steps,
            Some(Expiry::Days(days)) => now.day - used.day > days,
            _ => false,
        };
        self.waiting.retain(|_, (_, seen)| !has_expired(*seen));
        let mut victims = Vec::new();
        for (&key, row) in &mut self.rows {
            let expired = has_expired(row.used);
            let faded = ctr.is_some_and(|ctr| {
                (row.show, row.click) = (row.show * ctr.decay, row.click * ctr.decay);
                ctr.score(row.show, row.click) < ctr.delete_threshold
            });
            victims.extend((expired || faded).then_some(key));
        }
        Ok(self.evict(victims))
    }

    pub(super) fn select(&self, selection: Selection) -> Vec<u64> {
        let ctr = self.setup.ctr.unwrap();
        let selected = self.rows.iter().filter(|(_, row)| {
            ctr.score(row.show, row.click) >= ctr.base_threshold
                && self.clock.day - row.used.day <= ctr.keep_days
                && (selection == Selection::Base || row.delta_score >= ctr.delta_threshold)
        });
        selected.map(|(&key, _)| key).collect()
    }

    pub(super) fn reset_delta_scores(&mut self, keys: &[u64]) -> Outcome {
        self.check_between_passes()?;
        keys.iter()
            .for_each(|&key| _ = self.rows.entry(key).and_modify(|row| row.delta_score = 0.0));
        Ok(())
    }

    pub(super) fn begin_pass(&mut self, keys: &[u64]) -> Outcome {
        self.check_between_passes()?;
        match self.frozen {
            true => self.clock.tick += 1,
            false => self.enter(&occurrences(keys), self.setup.admit_after).map(|()| self.age())?,
        }
        self.pass = Some(keys.iter().copied().collect());
        Ok(())
    }

    pub(super) fn end_pass(&mut self) -> Outcome {
        self.pass.take().map(drop).ok_or(Refusal::NoPass)
    }

    fn check_between_passes(&self) -> Outcome {
        self.pass.as_ref().map_or(Ok(()), |_| Err(Refusal::PassOpen))
    }

    fn check_in_pass(&self, keys: &[u64]) -> Outcome {
        let Some(pass) = &self.pass else {
            return if self.setup.by_passes { Err(Refusal::NoPass) } else { Ok(()) };
        };
        let outside = keys.iter().find(|key| !pass.contains(key));
        outside.map_or(Ok(()), |&key| Err(Refusal::OutsidePass { key }))
    }

    fn touch(&mut self, keys: &Occurrences) {
        self.clock.tick += 1;
        for &key in keys.keys() {
            self.rows.entry(key).and_modify(|row| row.used.tick = self.clock.tick);
        }
    }

    /// Uses `keys`: gives rows to those that have occurred `needed` times, and evicts for them.
    fn enter(&mut self, keys: &Occurrences, needed: Option<u32>) -> Outcome {
        let unknown = keys.iter().filter(|(key, _)| !self.rows.contains_key(key));
        let totals = unknown.map(|(&key, n)| (key, n + self.waiting.get(&key).map_or(0, |w| w.0)));
        let (new, waiting): (Vec<_>, Vec<_>) =
            totals.partition(|&(_, total)| total >= needed.unwrap_or(0));
        let (limit, eviction) = self.setup.limit.unwrap_or((usize::MAX, Eviction::Refuse));
        let at_once = self.setup.evict_at_once.unwrap_or(limit / 32);
        if let Some(excess @ 1..) = (self.rows.len() + new.len()).checked_sub(limit) {
            if eviction == Eviction::Refuse {
                return Err(Refusal::Full);
            }
            if keys.len() - waiting.len() > limit {
                return Err(Refusal::BatchAboveLimit);
            }
            let value = |row: &Row| match eviction {
                Eviction::Lru => row.used.tick as f64,
                Eviction::Lfu => row.pushes.into(),
                _ => self.setup.ctr.unwrap().score(row.show, row.click).into(),
            };
            let mut others: Vec<_> =
                self.rows.iter().filter(|(k, _)| !keys.contains_key(k)).collect();
            let is_in_use = |row: &Row| row.used.tick > self.pushed;
            others.sort_by(|a, b| value(a.1).total_cmp(&value(b.1)));
            others.sort_by_key(|(_, row)| is_in_use(row));
            let idle = others.iter().filter(|(_, row)| !is_in_use(row)).count();
            let count = excess.max(at_once).min(if idle >= excess { idle } else { usize::MAX });
            self.evict(others.iter().take(count).map(|(key, _)| **key).collect());
        }
        self.touch(keys);
        for (key, _) in new {
            self.rows.insert(key, Row::new(&self.setup, key, self.clock));
            self.waiting.remove(&key);
            self.inserts += 1;
        }
        self.waiting.extend(waiting.into_iter().map(|(key, n)| (key, (n, self.clock))));
        if let Some(excess @ 1..) = self.waiting.len().checked_sub(limit) {
            let oldest: BTreeSet<_> =
                self.waiting.iter().map(|(&key, seen)| (seen.1.tick, key)).collect();
            oldest
                .iter()
                .take(excess.max(at_once))
                .for_each(|(_, key)| _ = self.waiting.remove(key));
        }
        Ok(())
    }

    /// Halves the counts of pushes whenever four times the limit have come, at most once in a step.
    fn age(&mut self) {
        let Some((limit, Eviction::Lfu)) = self.setup.limit else { return };
        let (before, step) = self.halved.unzip();
        if self.inserts - before.unwrap_or(0) >= 4 * limit as u64 && step != Some(self.clock.step) {
            self.halved = Some((self.inserts, self.clock.step));
            self.rows.values_mut().for_each(|row| row.pushes /= 2);
        }
    }

    fn evict(&mut self, mut victims: Vec<u64>) -> usize {
        victims.sort_unstable();
        victims.iter().for_each(|key| _ = self.rows.remove(key));
        self.evicted.extend(&victims);
        victims.len()
    }
}
