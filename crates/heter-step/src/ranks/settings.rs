//! What the ranks must have in common: in words for an error, and as a hash for every step.

use std::fmt::Write;

use heter_store::Table;
use heter_table::owner_hash;

/// One line for each setting.
pub(crate) fn describe<'a>(tables: impl Iterator<Item = &'a Table> + Clone) -> String {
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
            let program = optimizer.program().ok().and_then(|own| serde_json::to_vec(own).ok());
            let mix = |hash, &byte| owner_hash(hash ^ u64::from(byte));
            line("the hash of its program", &program.iter().flatten().fold(0, mix));
            optimizer.hyperparameters().for_each(|(name, value)| line(name, &value));
        }
        if let Ok(serde_json::Value::Object(options)) = serde_json::to_value(&config.options) {
            options.iter().for_each(|(name, value)| line(name, value));
        }
    }
    text
}

/// The tables that a call names, as far as its messages depend on them.
#[derive(Default)]
pub(super) struct CallShape {
    pub(super) tables: Vec<TableShape>,
    pub(super) fingerprint: u64,
}

#[derive(Clone, Copy)]
pub(super) struct TableShape {
    pub(super) number: usize,
    pub(super) width: usize,
    /// Whether the table counts occurrences for admission.
    pub(super) counted: bool,
}

impl CallShape {
    pub(super) fn of<'a>(tables: impl Iterator<Item = (usize, &'a Table)> + Clone) -> Self {
        let shape = |(number, table): (usize, &Table)| {
            let counted = table.config().options.admit_after.is_some();
            TableShape { number, width: table.width(), counted }
        };
        Self { tables: tables.clone().map(shape).collect(), fingerprint: fingerprint(tables) }
    }
}

/// A hash of which tables a call names, and of those settings that can change between calls.
fn fingerprint<'a>(tables: impl Iterator<Item = (usize, &'a Table)>) -> u64 {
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
