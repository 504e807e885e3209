//! What the ranks must have in common: in words for an error, and as a hash for every step.

use std::fmt::Write;

use heter_comm::Group;
use heter_store::Table;
use heter_table::owner_hash;

use crate::HeterPs;
use crate::error::Result;
use crate::verdict::{Outcome, Verdict};

/// One line for each setting.
pub(super) fn of_server(server: &HeterPs, job: &Group) -> String {
    let mut text = format!("{}\nplacement = {:?}\n", job.topology(), server.placement);
    let tables: Vec<_> = server.tables.iter().map(|table| table.read()).collect();
    text += &of_tables(tables.iter().map(|table| &**table));
    text
}

fn of_tables<'a>(tables: impl Iterator<Item = &'a Table> + Clone) -> String {
    let mut text = format!("tables = {:?}", Vec::from_iter(tables.clone().map(Table::name)));
    for table in tables {
        let mut line = |setting: &str, value: &dyn std::fmt::Display| {
            _ = write!(text, "\n{setting} = {value} in table '{}'", table.name());
        };
        let config = table.config();
        line("dim", &config.dim);
        line("seed", &table.seed());
        line("day", &table.clock().day);
        line("in a pass", &table.in_pass());
        for optimizer in std::iter::once(&config.optimizer).chain(&config.scalar_optimizer) {
            line("optimizer", &optimizer.name());
            optimizer.hyperparameters().for_each(|(name, value)| line(name, &value));
        }
        if let Ok(serde_json::Value::Object(options)) = serde_json::to_value(&config.options) {
            options.iter().for_each(|(name, value)| line(name, value));
        }
    }
    text
}

/// A hash of which tables a call names, and of those settings that can change between calls.
pub(super) fn fingerprint<'a>(tables: impl Iterator<Item = (usize, &'a Table)>) -> u64 {
    let words = tables.flat_map(|(number, table)| {
        let config = table.config();
        let optimizers = std::iter::once(&config.optimizer).chain(&config.scalar_optimizer);
        let values = optimizers.flat_map(|optimizer| optimizer.hyperparameters());
        let flags = u64::from(config.options.frozen) | u64::from(table.in_pass()) << 1;
        let state = [number as u64, table.seed(), table.clock().day.into(), flags];
        state.into_iter().chain(values.map(|(_, value)| value.to_bits().into()))
    });
    words.fold(0, |hash, word| owner_hash(hash ^ word))
}

/// The result of a step whose verdict all of `group` share. If their fingerprints differ, they
/// compare `tables` in words, so that the error names the setting.
pub(super) fn conclude<'a>(
    group: &Group,
    outcome: &mut Outcome,
    tables: impl Iterator<Item = &'a Table> + Clone,
) -> Result {
    if outcome.verdict == Verdict::Differs {
        group.check_same(outcome.operation, &of_tables(tables))?;
    }
    outcome.result()
}
