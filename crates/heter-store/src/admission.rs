//! Exact counts of the keys that have not yet earned a row.

mod recency;

use bytemuck::Zeroable;
use heter_table::internal::{Plan, check_room};
use heter_table::{Column, Dtype, Field, Index, Records};

use self::recency::{DropStale, Recency};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::ranking::Victim;

/// How often a key has occurred, and when it last did.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Seen {
    tick: u64,
    pub(crate) step: u64,
    pub(crate) day: u32,
    count: u32,
}

/// The fields of admission counts as records. Counts may be stored with the first two alone.
pub fn admission_fields() -> [Field; 4] {
    [("count", Dtype::U32), ("tick", Dtype::U64), ("step", Dtype::U64), ("day", Dtype::U32)]
        .map(|(name, dtype)| Field::new(name, dtype, 1))
}

/// The counts of one table. It has no memory until it counts a key.
#[derive(Default)]
pub(crate) struct Admission {
    counts: Option<Box<Counts>>,
    /// The keys whose counts have changed or gone since the last save, if that is known.
    changed: Option<Vec<u64>>,
}

/// A log this much longer than twice the counts is worse than saving them all.
const SPARE_KEYS: usize = 1 << 16;

struct Counts {
    index: Index,
    seen: Column<Seen>,
    plan: Plan,
    recency: Recency,
}

fn drop_stale(index: &Index, seen: &Column<Seen>) -> impl DropStale {
    |tick, keys: &mut Vec<u64>| {
        let mut is_current = vec![false; keys.len()];
        seen.visit(&index.find(keys)?, |at, seen| is_current[at] = seen[0].tick == tick);
        let mut is_current = is_current.into_iter();
        keys.retain(|_| is_current.next() == Some(true));
        Ok(())
    }
}

impl Admission {
    pub(crate) fn len(&self) -> usize {
        self.counts.as_ref().map_or(0, |counts| counts.index.len())
    }

    pub(crate) fn bytes(&self) -> usize {
        let of_counts = |all: &Counts| all.index.bytes() + all.seen.bytes() + all.recency.bytes();
        self.counts.as_deref().map_or(0, of_counts) + self.changed.as_deref().map_or(0, size_of_val)
    }

    /// Starts a log of changes, or ends it.
    pub(crate) fn track_changes(&mut self, tracks: bool) {
        self.changed = tracks.then(Vec::new);
    }

    pub(crate) fn knows_changes(&self) -> bool {
        self.changed.is_some()
    }

    /// Notes that the counts of `keys` have changed.
    pub(crate) fn log(&mut self, keys: &[u64]) {
        let most = SPARE_KEYS + 2 * self.len();
        self.changed
            .take_if(|log| log.len() + keys.len() > most || log.try_reserve(keys.len()).is_err());
        self.changed.iter_mut().for_each(|log| log.extend(keys));
    }

    /// The count of each of `keys`, which is zero for one that is not waiting.
    pub(crate) fn counts(&self, keys: &[u64]) -> Result<Vec<u32>> {
        let mut all = vec![0; keys.len()];
        if let Some(Counts { index, seen, .. }) = self.counts.as_deref() {
            seen.visit(&index.find(keys)?, |at, seen| all[at] = seen[0].count);
        }
        Ok(all)
    }

    /// Makes room, so that [`Self::set`] cannot fail on `keys`.
    pub(crate) fn reserve(&mut self, keys: &[u64]) -> Result {
        if let Some(Counts { index, seen, recency, .. }) = self.counts.as_deref_mut() {
            recency.sweep(index.len(), 4 * keys.len(), drop_stale(index, seen))?;
        }
        self.plan(keys)?;
        Ok(check_room(keys.len() * 2 * size_of::<Victim>())?)
    }

    fn plan(&mut self, keys: &[u64]) -> Result {
        if self.counts.is_none() && !keys.is_empty() {
            let (index, seen, (plan, recency)) = (Index::new(1)?, Column::new(1), <_>::default());
            self.counts = Some(Box::new(Counts { index, seen, plan, recency }));
        }
        let Some(Counts { index, seen, plan, .. }) = self.counts.as_deref_mut() else {
            return Ok(());
        };
        plan.find(index, keys)?;
        Ok(seen.reserve(plan.reserve(index)?)?)
    }

    /// Notes that `keys` have reached these `counts` at `now`.
    pub(crate) fn set(&mut self, keys: &[u64], counts: &[u32], now: Clock) -> Result {
        let Clock { tick, step, day, .. } = now;
        self.store(keys, |at| Seen { tick, step, day, count: counts[at] })
    }

    fn store(&mut self, keys: &[u64], value: impl Fn(usize) -> Seen) -> Result {
        self.plan(keys)?;
        if let Some(Counts { index, seen, plan, recency }) = self.counts.as_deref_mut() {
            plan.create(index);
            seen.visit_mut(plan.rows(), |at, seen| seen[0] = value(at));
            recency.add(keys.iter().enumerate().map(|(at, &key)| (value(at).tick, key)).collect());
        }
        self.log(keys);
        Ok(())
    }

    pub(crate) fn forget(&mut self, keys: &[u64]) {
        let mut gone = Vec::new();
        self.counts.iter_mut().for_each(|counts| counts.index.erase(keys, |key, _| gone.push(key)));
        self.log(&gone);
    }

    /// The `count` keys that were last seen longest ago.
    pub(crate) fn oldest(&mut self, count: usize) -> Result<Vec<Victim>> {
        match self.counts.as_deref_mut() {
            Some(Counts { index, seen, recency, .. }) => {
                recency.lowest(count, drop_stale(index, seen))
            }
            None => Ok(Vec::new()),
        }
    }

    /// Every key with its count, in no order.
    fn all(&self) -> Result<Vec<(u64, Seen)>> {
        let Some(Counts { index, seen, .. }) = self.counts.as_deref() else {
            return Ok(Vec::new());
        };
        // Each caller makes one copy of them.
        check_room(2 * index.len() * size_of::<(u64, Seen)>())?;
        let mut all = Vec::with_capacity(index.len());
        for part in 0..index.parts() {
            index.scan(part, |keys, rows| {
                seen.visit(rows, |at, seen| all.push((keys[at], seen[0])))
            });
        }
        Ok(all)
    }

    /// The counts without those that have `expired`, in memory that fits them. `None` if none has.
    pub(crate) fn without(&self, expired: impl Fn(&Seen) -> bool) -> Result<Option<Self>> {
        let (gone, kept): (Vec<_>, Vec<_>) =
            self.all()?.into_iter().partition(|(_, seen)| expired(seen));
        if gone.is_empty() {
            return Ok(None);
        }
        let (mut rest, (keys, seen)): (Self, (Vec<u64>, Vec<Seen>)) =
            (Self::default(), kept.into_iter().unzip());
        rest.store(&keys, |at| seen[at])?;
        rest.counts.iter_mut().for_each(|counts| counts.plan = Plan::default());
        rest.changed.clone_from(&self.changed);
        rest.log(&Vec::from_iter(gone.into_iter().map(|(key, _)| key)));
        Ok(Some(rest))
    }

    /// Every count, by rising key if they are to be `sorted`.
    pub(crate) fn read(&self, sorted: bool) -> Result<Records> {
        let mut all = self.all()?;
        if sorted {
            all.sort_unstable_by_key(|&(key, _)| key);
        }
        Ok(records_of(&all))
    }

    /// The counts that have changed since the last save, if that is known. One that is gone is zero.
    pub(crate) fn read_changed(&mut self) -> Option<Result<Records>> {
        let mut keys = self.changed.take()?;
        keys.sort_unstable();
        keys.dedup();
        let mut all = Vec::from_iter(keys.iter().map(|&key| (key, Seen::zeroed())));
        if let Some(Counts { index, seen, .. }) = self.counts.as_deref() {
            match index.find(&keys) {
                Ok(rows) => seen.visit(&rows, |at, seen| all[at].1 = seen[0]),
                Err(error) => return Some(Err(error.into())),
            }
        }
        Some(Ok(records_of(&all)))
    }

    /// Adds counts as they were saved. Those without a step and a day are as of `now`.
    pub(crate) fn write(&mut self, records: &Records, now: Clock) -> Result {
        let (fields, expected) = (&**records.fields(), admission_fields());
        if fields != expected && fields != &expected[..2] {
            let reason =
                "and 'tick', 'step' and 'day' must be the fields of admission counts".into();
            return Err(Error::Field { field: "count".into(), reason });
        }
        let [counts, days] = ["count", "day"].map(|name| records.words(name).unwrap_or_default());
        let [ticks, steps] = ["tick", "step"].map(|name| Vec::from_iter(records.wide(name)));
        self.reserve(records.keys())?;
        self.store(records.keys(), |at| Seen {
            count: counts[at],
            tick: ticks[at],
            step: steps.get(at).copied().unwrap_or(now.step),
            day: days.get(at).copied().unwrap_or(now.day),
        })
    }
}

fn records_of(all: &[(u64, Seen)]) -> Records {
    let mut records = Records::new(admission_fields());
    records.resize(all.len());
    records.keys_mut().iter_mut().zip(all).for_each(|(to, &(key, _))| *to = key);
    for (number, (field, words)) in records.columns_mut().enumerate() {
        for (words, (_, seen)) in words.chunks_exact_mut(field.words()).zip(all) {
            let value = [seen.count.into(), seen.tick, seen.step, seen.day.into()][number];
            words.copy_from_slice(&[value as u32, (value >> 32) as u32][..words.len()]);
        }
    }
    records
}
