//! A table's settings as plain Python values, which can be pickled.

use std::collections::BTreeMap;

use heter_ps::{Optimizer, TableConfig};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::exception;

/// A rule's name and hyperparameters.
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
}

impl Description {
    pub(crate) fn of(config: TableConfig) -> PyResult<Self> {
        Ok(Self {
            optimizer: rule_of(&config.optimizer),
            scalar_optimizer: config.scalar_optimizer.as_ref().map(rule_of),
            options: serde_json::to_string(&config.options).map_err(bad_options)?,
            name: config.name,
            dim: config.dim,
        })
    }

    pub(crate) fn config(self) -> PyResult<TableConfig> {
        let mut config = TableConfig::new(self.name, self.dim);
        config.optimizer = optimizer_of(&usable(&self.optimizer))?;
        config.scalar_optimizer =
            self.scalar_optimizer.as_ref().map(|rule| optimizer_of(&usable(rule))).transpose()?;
        config.options = serde_json::from_str(&self.options).map_err(bad_options)?;
        Ok(config)
    }
}

/// Raises if a hyperparameter is out of range.
#[pyfunction]
pub(crate) fn check_optimizer(rule: Rule) -> PyResult<()> {
    optimizer_of(&rule).map(drop)
}

fn optimizer_of((name, hyperparameters): &Rule) -> PyResult<Optimizer> {
    let set =
        |optimizer: Optimizer, (name, &value): (&String, &f64)| optimizer.with(name, value as f32);
    let optimizer = Optimizer::by_name(name);
    optimizer.and_then(|rule| hyperparameters.iter().try_fold(rule, set)).map_err(exception)
}

/// A pickle of format version 1 may hold a divisor so small that its rule now refuses it.
fn usable((name, hyperparameters): &Rule) -> Rule {
    let least = f64::from(f32::MIN_POSITIVE);
    let raise =
        |value: f64| if (value as f32).is_subnormal() { least.copysign(value) } else { value };
    (
        name.clone(),
        hyperparameters.iter().map(|(name, &value)| (name.clone(), raise(value))).collect(),
    )
}

fn rule_of(optimizer: &Optimizer) -> Rule {
    // Through its shortest decimal, 0.05 comes back as 0.05.
    let widen = |value: f32| value.to_string().parse().unwrap_or(value.into());
    let values = optimizer.hyperparameters().map(|(name, value)| (name.into(), widen(value)));
    (optimizer.name().into(), values.collect())
}

fn bad_options(error: serde_json::Error) -> PyErr {
    PyValueError::new_err(format!("bad table options: {error}"))
}
