//! What a checkpoint keeps of a table beside its rows.

use heter_checkpoint::SavedTable;
use heter_optim::Optimizer;
use heter_optim::internal::SavedRule;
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

fn build(rule: &SavedRule, table: &str) -> Result<Optimizer> {
    rule.build()?.ok_or_else(|| {
        let name = rule.name.escape_debug();
        let reason = format!(
            "its optimizer '{name}' is not built in, and was saved without its program; give the \
             builder this table with that rule"
        );
        Error::mismatch(table, reason)
    })
}

/// Whether the state that `saved` has left is that of `own`. A user may change a rule's code and keep
/// its name, but a rule that is built in has only its own state.
fn is_same_rule(saved: &SavedRule, own: &SavedRule) -> bool {
    saved.name == own.name && (saved.is_built_in() || !own.is_built_in())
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

    pub(super) fn dtype(&self) -> heter_table::Precision {
        self.options.dtype
    }

    /// The options that the table had.
    pub(super) fn config(&self, name: &str) -> Result<TableConfig> {
        let mut config = TableConfig::new(name, self.dim).optimizer(build(&self.optimizer, name)?);
        config.scalar_optimizer =
            self.scalar_optimizer.as_ref().map(|rule| build(rule, name)).transpose()?;
        config.options = self.options.clone();
        Ok(config)
    }

    /// Checks that the saved numbers mean to `table` what they meant to the one that was saved.
    pub(super) fn check(&self, table: &Table) -> Result {
        let own = Self::of(table);
        let differs = |saved: &str, own: &str| {
            Err(Error::mismatch(table.name(), format!("it was saved with {saved}, but has {own}")))
        };
        let shape = |settings: &Self| {
            let kind = if settings.options.ctr.is_some() { "CTR rows" } else { "plain rows" };
            [format!("dim {}", settings.dim), kind.into()]
        };
        if let Some((saved, own)) = shape(self).iter().zip(&shape(&own)).find(|(a, b)| a != b) {
            return differs(saved, own);
        }
        let rules = [
            ("optimizer", &self.optimizer, &own.optimizer),
            ("scalar optimizer", self.scalar_rule(), own.scalar_rule()),
        ];
        match rules.into_iter().find(|(_, saved, own)| !is_same_rule(saved, own)) {
            Some((role, SavedRule { name, .. }, own)) if *name == own.name => {
                differs(&format!("a user's {role} {name}"), "the built-in one of that name")
            }
            Some((role, saved, own)) => {
                differs(&format!("the {role} {}", saved.name), &format!("the {role} {}", own.name))
            }
            None => Ok(()),
        }
    }

    /// Takes over the rule of `table`, if these are plain rows of another. Says whether it has.
    pub(super) fn take_other_rule_of(&mut self, table: &Table) -> bool {
        let own = Self::of(table).optimizer;
        let is_other = self.options.ctr.is_none() && !is_same_rule(&self.optimizer, &own);
        if is_other {
            self.optimizer = own;
        }
        is_other
    }

    /// Gives `table` the hyperparameters that were in force at the save.
    pub(super) fn restore_hyperparameters(&self, table: &mut Table) -> Result {
        let own_scalar = table.config().scalar_optimizer.is_some();
        if !own_scalar && self.scalar_rule().hyperparameters != self.optimizer.hyperparameters {
            let reason = "it was saved with a scalar optimizer of other settings, but has none; \
                          give it one, or keep its hyperparameters";
            return Err(Error::mismatch(table.name(), reason));
        }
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
