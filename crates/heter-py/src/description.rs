//! A table's settings as plain Python values, which can be pickled.

use std::collections::BTreeMap;

use heter_optim::internal::SavedRule;
use heter_ps::internal::Tiers;
use heter_ps::{Optimizer, Precision, Program, TableConfig};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::{exception, not_json};

/// The name of a built-in rule or the JSON of a program, and the hyperparameters.
pub(crate) type Rule = (String, BTreeMap<String, f64>);

#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Description {
    name: String,
    dim: usize,
    optimizer: Rule,
    scalar_optimizer: Option<Rule>,
    /// The other options, in the JSON in which a checkpoint keeps them.
    options: String,
    /// The budgets, in JSON.
    tiers: String,
}

impl Description {
    pub(crate) fn of(config: TableConfig) -> PyResult<Self> {
        Ok(Self {
            optimizer: rule_of(&config.optimizer)?,
            scalar_optimizer: config.scalar_optimizer.as_ref().map(rule_of).transpose()?,
            options: serde_json::to_string(&config.options).map_err(bad_options)?,
            tiers: serde_json::to_string(&config.tiers).map_err(bad_options)?,
            name: config.name,
            dim: config.dim,
        })
    }

    pub(crate) fn config(self) -> PyResult<TableConfig> {
        let mut config = TableConfig::new(self.name, self.dim);
        config.optimizer = optimizer_of(self.optimizer)?;
        config.scalar_optimizer = self.scalar_optimizer.map(optimizer_of).transpose()?;
        config.options = serde_json::from_str(&self.options).map_err(bad_options)?;
        config.tiers = serde_json::from_str(&self.tiers).map_err(bad_options)?;
        Ok(config)
    }
}

/// What the tables of a load get in place of what was saved: a dtype, and budgets in JSON.
#[derive(FromPyObject)]
pub(crate) struct Storage(Option<String>, String);

impl Storage {
    pub(crate) fn parse(&self) -> PyResult<(Option<Precision>, Tiers)> {
        let dtype = self.0.as_deref().map(str::parse::<Precision>).transpose();
        let dtype = dtype.map_err(|error| PyValueError::new_err(error.to_string()))?;
        Ok((dtype, serde_json::from_str(&self.1).map_err(bad_options)?))
    }
}

/// Raises if a hyperparameter is out of range.
#[pyfunction]
pub(crate) fn check_optimizer(rule: Rule) -> PyResult<()> {
    // A stored value that is too small is raised, and a new one is refused.
    let mut optimizer = optimizer_of(rule.clone())?;
    rule.1
        .iter()
        .try_for_each(|(name, &value)| optimizer.set(name, value as f32))
        .map_err(exception)
}

/// Checks the JSON of a program, and gives it as a checkpoint would.
#[pyfunction]
pub(crate) fn check_program(json: &str) -> PyResult<String> {
    serde_json::to_string(&parse(json)?).map_err(not_json)
}

fn parse(json: &str) -> PyResult<Program> {
    // By way of a value, so that an error names no line of a text that the user has never seen.
    serde_json::from_str(json).and_then(serde_json::from_value).map_err(not_json)
}

fn optimizer_of((kind, hyperparameters): Rule) -> PyResult<Optimizer> {
    let program = kind.starts_with('{').then(|| parse(&kind)).transpose()?;
    let rule =
        SavedRule { name: kind, hyperparameters, built_in: Some(program.is_none()), program };
    rule.build().map_err(exception)?.ok_or_else(|| PyValueError::new_err("the rule has no program"))
}

fn rule_of(optimizer: &Optimizer) -> PyResult<Rule> {
    let SavedRule { name, hyperparameters, program, .. } = SavedRule::of(optimizer);
    let json = program.as_ref().map(serde_json::to_string).transpose().map_err(not_json)?;
    Ok((json.unwrap_or(name), hyperparameters))
}

fn bad_options(error: serde_json::Error) -> PyErr {
    PyValueError::new_err(format!("bad table options: {error}"))
}
