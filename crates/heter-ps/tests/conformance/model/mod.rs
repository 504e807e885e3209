//! A server beside a plain map. Each call goes to both, and their answers must have the same bits.

mod batch;
mod map;
mod row;
mod setup;

use std::fmt::Debug;

use heter_ps::{Error, HeterPs, Pushed, Selection, TableError};

pub(crate) use self::batch::Batch;
pub(crate) use self::map::Refusal;
use self::map::{Map, Outcome};
pub(crate) use self::setup::{Setup, quick_ctr};
use crate::data::{T, bits};

#[derive(Clone, Copy, Debug, Default)]
struct Clock {
    tick: u64,
    step: u64,
    day: u32,
}

pub(crate) struct Pair {
    pub(crate) ps: HeterPs,
    map: Map,
    /// The calls that both refused.
    pub(crate) refusals: Vec<Refusal>,
}

impl Pair {
    pub(crate) fn new(setup: &Setup) -> Self {
        Self { ps: setup.server(), map: Map::new(setup), refusals: Vec::new() }
    }

    /// The keys of the open pass.
    pub(crate) fn pass(&self) -> Option<Vec<u64>> {
        self.map.pass.as_ref().map(|keys| keys.iter().copied().collect())
    }

    /// A pull of `batch`, then its push.
    #[track_caller]
    pub(crate) fn step(&mut self, batch: Batch) {
        let batches = [batch];
        self.pull(&batches);
        self.push(&batches);
    }

    #[track_caller]
    pub(crate) fn pull(&mut self, batches: &[Batch]) {
        let mut outs: Vec<_> = batches.iter().map(|batch| self.buffer(batch)).collect();
        let mut pulls: Vec<_> = batches.iter().zip(&mut outs).map(|(b, out)| b.pull(out)).collect();
        let found = self.ps.pull_many(&mut pulls).map(|()| bits(&outs.concat()));
        let expected = self.map.pull(batches).map(|outs| bits(&outs.concat()));
        self.agree("pull", found, expected);
    }

    #[track_caller]
    pub(crate) fn lookup(&mut self, batch: &Batch) {
        let mut out = self.buffer(batch);
        let found = self.ps.lookup_many(&mut [batch.pull(&mut out)]).map(|()| bits(&out));
        self.agree("lookup", found, Ok(bits(&self.map.lookup(batch))));
    }

    #[track_caller]
    pub(crate) fn push(&mut self, batches: &[Batch]) {
        let found = self.ps.push_many(&batches.iter().map(Batch::push).collect::<Vec<_>>());
        let expected: Outcome<Pushed> = self.map.push(batches);
        self.agree("push", found, expected);
    }

    #[track_caller]
    pub(crate) fn assign(&mut self, keys: &[u64], values: &[f32]) {
        let expected = self.map.assign(keys, values);
        self.agree("assign", self.ps.assign(T, keys, values), expected);
    }

    #[track_caller]
    pub(crate) fn erase(&mut self, keys: &[u64]) {
        let expected = self.map.erase(keys);
        self.agree("erase", self.ps.erase(T, keys), expected);
    }

    #[track_caller]
    pub(crate) fn shrink(&mut self) {
        let expected = self.map.shrink();
        self.agree("shrink", self.ps.shrink(T), expected);
    }

    /// Selects the rows to serve, and starts the next delta.
    #[track_caller]
    pub(crate) fn publish(&mut self, selection: Selection) {
        let keys = self.map.select(selection);
        self.agree("select", self.ps.select(T, selection), Ok(keys.clone()));
        let expected = self.map.reset_delta_scores(&keys);
        self.agree("reset_delta_scores", self.ps.reset_delta_scores(T, &keys), expected);
    }

    #[track_caller]
    pub(crate) fn begin_pass(&mut self, keys: &[u64]) {
        let mut pass = self.ps.prepare_pass();
        keys.chunks(50).for_each(|keys| pass.add(T, keys).unwrap());
        let expected = self.map.begin_pass(keys);
        self.agree("begin_pass", self.ps.begin_pass(pass), expected);
    }

    #[track_caller]
    pub(crate) fn end_pass(&mut self) {
        let expected = self.map.end_pass();
        self.agree("end_pass", self.ps.end_pass(), expected);
    }

    pub(crate) fn advance_days(&mut self, days: u32) {
        self.ps.advance_days(days);
        self.map.clock.day += days;
    }

    pub(crate) fn set_frozen(&mut self, frozen: bool) {
        self.ps.set_frozen(T, frozen).unwrap();
        self.map.frozen = frozen;
    }

    pub(crate) fn set_hyperparameter(&mut self, name: &str, value: f32) {
        self.ps.set_hyperparameter(T, name, value).unwrap();
        let setup = &mut self.map.setup;
        match name.strip_prefix("scalar.") {
            Some(name) => setup.scalar_optimizer.as_mut().unwrap().set(name, value).unwrap(),
            None => setup.optimizer.set(name, value).unwrap(),
        }
    }

    /// Compares every field of every row, the admission counts, the clock and the counters.
    #[track_caller]
    pub(crate) fn check(&mut self) {
        let (found, map) = (self.ps.snapshot(T).unwrap(), &mut self.map);
        let setup = &map.setup;
        assert!(found.rows.keys().iter().eq(map.rows.keys()), "the keys differ: {setup:?}");
        let fields = found.rows.fields();
        for (at, (field, words)) in found.rows.columns().enumerate() {
            let group = field.name.rsplit_once('.').map_or("", |(group, _)| group);
            let piece = fields[..at].iter().filter(|other| other.name.starts_with(group)).count();
            for ((key, row), words) in map.rows.iter().zip(words.chunks(field.words())) {
                let expected = row.words(&field.name, piece).unwrap_or(vec![0; field.words()]);
                assert_eq!(words, expected, "'{}' of key {key}: {setup:?}", field.name);
            }
        }
        let waiting = &found.admission;
        let words = |name| waiting.words(name).unwrap().iter().copied();
        let seen =
            words("count").zip(waiting.wide("tick").zip(waiting.wide("step")).zip(words("day")));
        let expected =
            map.waiting.iter().map(|(&key, &(n, at))| (key, (n, ((at.tick, at.step), at.day))));
        let waiting = waiting.keys().iter().copied().zip(seen);
        assert!(waiting.eq(expected), "the admission counts differ: {setup:?}");
        let clock = (map.clock.tick, map.clock.step, map.clock.day);
        assert_eq!((found.tick, found.step, found.day), clock);
        assert_eq!(self.ps.take_evicted(T).unwrap(), std::mem::take(&mut map.evicted));
        let counters = self.ps.counters(T).unwrap();
        let counted = (counters.inserts, counters.hits, counters.pushes);
        assert_eq!(counted, (map.inserts, map.hits, map.clock.step), "{setup:?}");
    }

    /// Where a pull writes. It holds NaN, so that a value left unwritten shows.
    fn buffer(&self, batch: &Batch) -> Vec<f32> {
        vec![f32::NAN; batch.rows() * self.map.setup.width()]
    }

    #[track_caller]
    fn agree<V: Debug + PartialEq>(
        &mut self,
        call: &str,
        found: Result<V, Error>,
        expected: Outcome<V>,
    ) {
        let (found, setup) = (found.map_err(refusal), &self.map.setup);
        if found != expected {
            let (found, expected) = (format!("{found:?}"), format!("{expected:?}"));
            panic!("{call} gave {found:.300}, the map {expected:.300}: {setup:?}");
        }
        self.refusals.extend(found.err());
    }
}

fn refusal(error: Error) -> Refusal {
    let Error::Table { cause, .. } = &error else { panic!("{error}") };
    match *cause {
        TableError::Table(heter_table::Error::Gradient { key, .. }) => Refusal::Gradient { key },
        TableError::Full { .. } => Refusal::Full,
        TableError::BatchAboveLimit { .. } => Refusal::BatchAboveLimit,
        TableError::PassOpen { .. } => Refusal::PassOpen,
        TableError::NoPass { .. } => Refusal::NoPass,
        TableError::OutsidePass { key, .. } => Refusal::OutsidePass { key },
        _ => panic!("{error}"),
    }
}
