//! Pull, lookup and push.

use std::time::{Duration, Instant};

use heter_table::Bags;
use heter_table::internal::{Batch, Packed, Row, Workers, check_size, gather};

use super::Table;
use super::room::{Entry, Room};
use crate::error::{Error, Result};
use crate::store::{Clock, Store, Unknown, Update};

/// What became of a push that was no error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pushed {
    /// Every table that is not frozen took one step.
    Applied,
    /// A summed gradient was NaN, infinite or huge, so nothing changed.
    Skipped,
}

/// A push that has passed its checks, and has changed nothing yet.
pub struct CheckedPush {
    room: Option<Room>,
    took: Duration,
}

impl CheckedPush {
    /// One whose checks began at `started`.
    pub(super) fn since(started: Instant) -> Self {
        Self { room: None, took: started.elapsed() }
    }
}

/// A pull that policy has dealt with, and that the store has yet to answer.
#[derive(Clone, Copy)]
pub(super) struct Pulling {
    pub(super) now: Clock,
    pub(super) unknown: Unknown,
    unanswered: usize,
    inserts_before: u64,
}

impl Table {
    /// Writes one row for each key, or for each of `bags`, creating the rows of unknown keys.
    ///
    /// # Errors
    /// If `out` or the bags do not fit the keys, or the new rows do not fit the table.
    pub fn pull(&mut self, keys: &[u64], bags: Option<Bags>, out: &mut [f32]) -> Result {
        self.pull_together(&mut [(Batch { keys, bags }, out)])
    }

    /// As [`Self::pull`], but changes nothing: an unknown key reads as zeros.
    ///
    /// # Errors
    /// If `out` or the bags do not fit the keys.
    pub fn lookup(&self, keys: &[u64], bags: Option<Bags>, out: &mut [f32]) -> Result {
        let _span = span!("lookup", self.name());
        let (batch, width) = (Batch { keys, bags }, self.width());
        batch.check("out", out.len(), width)?;
        let Some(tier) = &self.tier else { return self.home.lookup(batch, out) };
        let outside = tier.store.missing(keys)?;
        if outside.is_empty() {
            return tier.store.lookup(batch, out);
        }
        // The rows of the pass are newer than those at home, which has all the others.
        let others: Vec<u64> = outside.iter().map(|&at| keys[at as usize]).collect();
        let mut values = vec![0.0; (keys.len() + others.len()) * width];
        let (of_pass, of_home) = values.split_at_mut(keys.len() * width);
        tier.store.lookup(Batch::plain(keys), of_pass)?;
        self.home.lookup(Batch::plain(&others), of_home)?;
        let mut rows: Vec<Row> = (0..keys.len() as u32).map(Row).collect();
        outside.iter().zip(keys.len() as u32..).for_each(|(&at, row)| rows[at as usize] = Row(row));
        gather(&Workers::default(), &Packed { values: &values, width }, &rows, bags, out);
        Ok(())
    }

    /// Updates each distinct key once, on the sum of its gradients, creating unknown keys first.
    /// `grads` has the shape of the pull's `out`.
    ///
    /// # Errors
    /// If `grads` or the bags do not fit the keys, a sum is not finite or above 1e15, or the new
    /// rows do not fit the table.
    pub fn push(&mut self, keys: &[u64], bags: Option<Bags>, grads: &[f32]) -> Result<Pushed> {
        self.push_update(Update::new(Batch { keys, bags }, grads))
    }
}

/// The phases of a step, for calls that span tables or processes.
#[doc(hidden)]
impl Table {
    /// All phases of a push.
    pub fn push_update(&mut self, update: Update) -> Result<Pushed> {
        let mut checked = match self.check_push(update) {
            Err(error) if self.skips(&error) => return Ok(self.count_skipped()),
            checked => checked?,
        };
        self.plan_push(update, &mut checked)?;
        self.commit_push(update, checked)?;
        Ok(Pushed::Applied)
    }

    /// Several pulls as one batch: none evicts the rows of another.
    pub fn pull_together(&mut self, pulls: &mut [(Batch, &mut [f32])]) -> Result {
        pulls.iter().try_for_each(|(batch, out)| batch.check("out", out.len(), self.width()))?;
        if self.trains_on_gpus() && !pulls.is_empty() {
            return self.pull_from_gpus(pulls);
        }
        let (_span, started) = (span!("pull", self.name()), Instant::now());
        let joined: Vec<u64>;
        let keys = match pulls {
            [(batch, _)] => batch.keys,
            _ => {
                joined = pulls.iter().flat_map(|(batch, _)| batch.keys).copied().collect();
                check_size(joined.len())?;
                &joined
            }
        };
        let (pull, frozen) = (self.begin_pull(keys)?, self.config.options.frozen);
        let (Pulling { unknown, now, .. }, rows_before) = (pull, self.len());
        let store = self.training_store();
        if frozen {
            pulls.iter_mut().try_for_each(|(batch, out)| store.lookup(*batch, out))?;
        } else {
            store.pull(keys, pulls, unknown, now)?;
        }
        self.counters.pulled_bytes +=
            pulls.iter().map(|(_, out)| size_of_val(*out) as u64).sum::<u64>();
        self.counters.inserts += (self.len() - rows_before) as u64;
        self.end_pull(pull, keys.len(), started);
        Ok(())
    }

    /// Checks a push, and reserves what it needs. It involves no peers, and changes no row.
    pub fn check_push(&mut self, update: Update) -> Result<CheckedPush> {
        let (_span, started) = (span!("check", self.name()), Instant::now());
        let keys = update.batch.keys;
        update.check(self.width())?;
        if self.accepts_push(update.slots.is_some())? {
            self.training_store().prepare(update)?;
            if self.in_pass() || self.placement.passes_only {
                self.unknown_to_training("push", keys)?;
            }
        }
        Ok(CheckedPush::since(started))
    }

    /// Whether the options say to skip a push that failed its check with `error`.
    pub fn skips(&self, error: &Error) -> bool {
        self.config.options.skip_bad_pushes && error.is_bad_gradient()
    }

    /// Notes that a push was skipped.
    pub fn count_skipped(&mut self) -> Pushed {
        self.counters.skipped_pushes += 1;
        Pushed::Skipped
    }

    /// Decides on admission and eviction, with the peers, and reloads the optimizer's state. It
    /// follows once every check of the push has passed, and changes no row.
    pub fn plan_push(&mut self, update: Update, checked: &mut CheckedPush) -> Result {
        if self.config.options.frozen {
            return Ok(());
        }
        let started = Instant::now();
        if self.is_selective() && !self.in_pass() {
            checked.room = Some(self.plan_room(update.batch.keys, Entry::Counted(update.counts))?);
        }
        if self.is_offloaded() {
            self.training_store().reload()?;
        }
        checked.took += started.elapsed();
        Ok(())
    }

    /// Applies a push that is checked and planned. Only a device or a peer can make it fail.
    pub fn commit_push(&mut self, update: Update, checked: CheckedPush) -> Result {
        if self.config.options.frozen {
            return Ok(());
        }
        let (_span, started) = (span!("update", self.name()), Instant::now());
        let now = Clock { step: self.clock.step.saturating_add(1), ..self.next_tick() };
        if let Some(room) = &checked.room {
            self.make_room(update.batch.keys, room, now)?;
        }
        let creates = checked.room.is_none() && !self.in_pass();
        let (unknown, rows_before) =
            (if creates { Unknown::Create } else { Unknown::Skip }, self.len());
        self.training_store().commit(update, unknown, now)?;
        self.clock = now;
        self.counters.inserts += (self.len() - rows_before) as u64;
        self.counters.pushes += 1;
        self.counters.pushed_keys += update.batch.keys.len() as u64;
        self.counters.pushed_bytes += size_of_val(update.grads) as u64;
        self.counters.check_time += checked.took;
        self.counters.update_time += started.elapsed();
        Ok(())
    }
}

impl Table {
    /// Whether a pull creates its unknown keys without asking any policy.
    pub(super) fn pulls_freely(&self) -> bool {
        let confined = self.config.options.frozen || self.in_pass() || self.placement.passes_only;
        !confined && !self.is_selective()
    }

    /// Does what policy has to do about the unknown `keys` of a pull.
    pub(super) fn begin_pull(&mut self, keys: &[u64]) -> Result<Pulling> {
        let (now, inserts_before) = (self.next_tick(), self.counters.inserts);
        let options = &self.config.options;
        let creates = !options.frozen && options.admit_after.is_none() && !self.in_pass();
        let unanswered = if creates && !self.placement.passes_only {
            0
        } else {
            self.unknown_to_training("pull", keys)?
        };
        if creates && self.bound.is_some() {
            let room = self.plan_room(keys, Entry::Free)?;
            self.make_room(keys, &room, now)?;
        }
        let unknown = if self.pulls_freely() { Unknown::Create } else { Unknown::Skip };
        Ok(Pulling { now, unknown, unanswered, inserts_before })
    }

    /// Counts a pull of this many `keys`, whose new rows are counted already.
    pub(super) fn end_pull(&mut self, pull: Pulling, keys: usize, started: Instant) {
        self.clock = pull.now;
        let misses = self.counters.inserts - pull.inserts_before + pull.unanswered as u64;
        self.counters.pulled_keys += keys as u64;
        self.counters.hits += keys as u64 - misses;
        self.counters.pull_time += started.elapsed();
    }

    /// Checks that the table takes a push, with or without `slots`. Returns whether it would apply it.
    pub(super) fn accepts_push(&self, slots: bool) -> Result<bool> {
        let options = &self.config.options;
        if slots && self.layout.ctr.is_none() {
            return Err(Error::NotCtr { call: "a push with slots" });
        }
        if !options.frozen && options.refuse_push_if_offloaded && self.is_offloaded() {
            return Err(Error::Offloaded);
        }
        Ok(!options.frozen)
    }

    /// How many of `keys` training finds no row for. In a pass, each must be one of its keys.
    pub(super) fn unknown_to_training(&self, call: &'static str, keys: &[u64]) -> Result<usize> {
        let store: &dyn Store = match &self.tier {
            Some(tier) => &*tier.store,
            None if self.placement.passes_only => return Err(Error::NoPass { call }),
            None => &*self.home,
        };
        let missing = store.missing(keys)?;
        let mut unknown = missing.iter().map(|&at| keys[at as usize]);
        match self.tier.as_ref().and_then(|tier| unknown.find(|key| !tier.waiting.contains(key))) {
            Some(key) => Err(Error::OutsidePass { key }),
            None => Ok(missing.len()),
        }
    }
}
