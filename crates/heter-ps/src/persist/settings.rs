//! What a checkpoint keeps of a table beside its rows.

use std::collections::BTreeMap;

use heter_checkpoint::SavedTable;
use heter_optim::Optimizer;
use heter_store::internal::{Clock, Options};
use heter_store::{Table, TableConfig, field};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::server::on;

/// The name under which a table's metadata has them.
pub(super) const NAME: &str = "settings";

#[derive(Serialize, Deserialize)]
pub(super) struct TableSettings {
    pub(super) dim: usize,
    pub(super) seed: u64,
    pub(super) clock: Clock,
    optimizer: SavedRule,
    scalar_optimizer: Option<SavedRule>,
    options: Options,
}

#[derive(Serialize, Deserialize)]
struct SavedRule {
    name: String,
    hyperparameters: BTreeMap<String, f64>,
}

impl SavedRule {
    fn of(optimizer: &Optimizer) -> Self {
        // The shortest decimal that gives the same float reads better than the float's exact value.
        let widen = |value: f32| {
            let short = value.to_string().parse().ok().filter(|&short: &f64| short as f32 == value);
            short.unwrap_or(value.into())
        };
        let hyperparameters =
            optimizer.hyperparameters().map(|(name, value)| (name.into(), widen(value)));
        Self { name: optimizer.name().into(), hyperparameters: hyperparameters.collect() }
    }

    fn values(&self) -> impl Iterator<Item = (&str, f32)> {
        // Format version 1 may hold a divisor so small that a rule now refuses it.
        let usable = |value: f32| {
            if value.is_subnormal() { f32::MIN_POSITIVE.copysign(value) } else { value }
        };
        self.hyperparameters.iter().map(move |(name, &value)| (&**name, usable(value as f32)))
    }

    fn build(&self, table: &str) -> Result<Optimizer> {
        if !Optimizer::BUILT_IN.contains(&&*self.name) {
            let reason = format!("its optimizer '{}' is not built in", self.name);
            return Err(Error::mismatch(
                table,
                reason + "; give the builder this table with that rule",
            ));
        }
        let optimizer = Optimizer::by_name(&self.name)?;
        Ok(self.values().try_fold(optimizer, |all, (name, value)| all.with(name, value))?)
    }
}

impl TableSettings {
    pub(super) fn of(table: &Table) -> Self {
        let config = table.config();
        Self {
            dim: config.dim,
            seed: table.seed(),
            clock: table.clock(),
            optimizer: SavedRule::of(&config.optimizer),
            scalar_optimizer: config.scalar_optimizer.as_ref().map(SavedRule::of),
            options: config.options.clone(),
        }
    }

    pub(super) fn read(saved: SavedTable<'_>) -> Result<Self> {
        let missing = || Error::mismatch(saved.name(), "it was saved without its settings");
        saved.metadata(NAME)?.ok_or_else(missing)
    }

    /// The options that the table had.
    pub(super) fn config(&self, name: &str) -> Result<TableConfig> {
        let mut config = TableConfig::new(name, self.dim).optimizer(self.optimizer.build(name)?);
        config.scalar_optimizer =
            self.scalar_optimizer.as_ref().map(|rule| rule.build(name)).transpose()?;
        config.options = self.options.clone();
        Ok(config)
    }

    /// Checks that the saved numbers mean to `table` what they meant to the one that was saved.
    pub(super) fn check(&self, table: &Table) -> Result {
        let describe = |settings: &Self| {
            let kind = if settings.options.ctr.is_some() { "CTR rows" } else { "plain rows" };
            [
                format!("dim {}", settings.dim),
                kind.into(),
                format!("the optimizer {}", settings.optimizer.name),
                format!("the scalar optimizer {}", settings.scalar_rule().name),
            ]
        };
        let mut pairs = describe(self).into_iter().zip(describe(&Self::of(table)));
        let Some((saved, own)) = pairs.find(|(saved, own)| saved != own) else { return Ok(()) };
        Err(Error::mismatch(table.name(), format!("it was saved with {saved}, but has {own}")))
    }

    /// Takes over the rule of `table`, if these are plain rows of another. Says whether it has.
    pub(super) fn take_other_rule_of(&mut self, table: &Table) -> bool {
        let own = Self::of(table).optimizer;
        let is_other = self.options.ctr.is_none() && own.name != self.optimizer.name;
        if is_other {
            self.optimizer = own;
        }
        is_other
    }

    /// Gives `table` the hyperparameters that were in force at the save.
    pub(super) fn restore_hyperparameters(&self, table: &mut Table) -> Result {
        let own_scalar = table.config().scalar_optimizer.is_some();
        let scalar = own_scalar.then(|| (field::SCALAR, self.scalar_rule()));
        for (prefix, rule) in [("", &self.optimizer)].into_iter().chain(scalar) {
            for (name, value) in rule.values() {
                on(table, |table| table.set_hyperparameter(&format!("{prefix}{name}"), value))?;
            }
        }
        Ok(())
    }

    fn scalar_rule(&self) -> &SavedRule {
        self.scalar_optimizer.as_ref().unwrap_or(&self.optimizer)
    }
}
