//! One table's whole state in memory, for frameworks that keep checkpoints of their own.

use heter_store::Table;
use heter_store::internal::{Aging, Clock, admission_fields};
use heter_table::{Records, owner_hash};

use super::load::{add_rows, check_fields, check_limit};
use crate::HeterPs;
use crate::error::{Error, Result};
use crate::server::on;

/// All that a table's future depends on, but for its options.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// The rows with all their fields, by rising key.
    pub rows: Records,
    /// The keys that wait for admission, by rising key: their `count`, and the `tick`, `step` and
    /// `day` at which they were last seen. The last two may be missing.
    pub admission: Records,
    /// The calls that have used rows: pulls, pushes, assignments and passes.
    pub tick: u64,
    /// The pushes that were applied.
    pub step: u64,
    /// The days that [`HeterPs::advance_days`] has let pass.
    pub day: u32,
    /// What else decides the order of eviction: the tick of the last push, the rows created since
    /// counts of pushes were last halved, and the steps of the latest halvings. Zeros are a fresh start.
    pub eviction: [u64; 18],
    /// The seed of new rows' first values.
    pub seed: u64,
    /// Whether the rows may be those of another rule. They give their weights, and the optimizer's
    /// state starts afresh.
    pub fresh_state: bool,
}

impl Snapshot {
    /// A snapshot of `rows` with nothing else; the other fields can then be set.
    pub fn new(rows: Records) -> Self {
        let admission = Records::new(admission_fields());
        Self {
            rows,
            admission,
            tick: 0,
            step: 0,
            day: 0,
            eviction: [0; 18],
            seed: 0,
            fresh_state: false,
        }
    }
}

impl HeterPs {
    /// A copy of what this process holds of a table, as of one moment.
    pub fn snapshot(&self, table: &str) -> Result<Snapshot> {
        self.read(table, |table| {
            let mut rows = Records::zeroed(table.layout().fields.clone(), &table.keys()?);
            table.fill(&mut rows)?;
            let Clock { tick, step, day, pushed, aging } = table.clock();
            let mut eviction = [pushed; 18];
            eviction[1] = aging.inserts;
            eviction[2..].copy_from_slice(&aging.halvings);
            let (admission, seed) = (table.admission_counts()?, table.seed());
            Ok(Snapshot { rows, admission, tick, step, day, eviction, seed, fresh_state: false })
        })
    }

    /// Replaces what this process holds of a table with `snapshot`. The ranks of a job call it
    /// together, each with its own.
    ///
    /// # Errors
    /// If its rows have another dim or another optimizer's state, a key repeats or is another
    /// rank's, or a pass is open. The table is then untouched.
    pub fn restore(&self, table: &str, snapshot: &Snapshot) -> Result {
        Self::replace(&[self], self.restored(table, snapshot).map(|table| vec![vec![table]]), None)
    }

    fn restored(&self, name: &str, snapshot: &Snapshot) -> Result<Table> {
        let Snapshot { ref rows, ref admission, tick, step, day, eviction, seed, .. } = *snapshot;
        let mut table = self.replacement(name, seed)?;
        if !snapshot.fresh_state {
            check_fields(&table, rows.fields())?;
        }
        check_limit(&table, rows.len() as u64)?;
        let (held, mut keys) = (self.share().held, rows.keys().iter().chain(admission.keys()));
        if let Some(key) = keys.find(|&&key| !held.contains(&owner_hash(key))) {
            let reason = format!(
                "key {key} belongs to another rank; only a checkpoint loads on another number of ranks"
            );
            return Err(Error::mismatch(name, reason));
        }
        let [pushed, inserts, halvings @ ..] = eviction;
        table.set_clock(Clock { tick, step, day, pushed, aging: Aging { inserts, halvings } });
        add_rows(&mut table, rows, snapshot.fresh_state)?;
        on(&mut table, |table| table.restore_admission_counts(admission))?;
        Ok(table)
    }
}
