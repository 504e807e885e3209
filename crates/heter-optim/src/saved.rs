//! An optimizer as checkpoints and pickles keep it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Error, Optimizer, Program};

/// The built-in rules of format version 1, which does not say whether a rule is one.
const FIRST_BUILT_IN: [&str; 11] = [
    "sgd",
    "adagrad",
    "rowwise-adagrad",
    "adam",
    "adamw",
    "ftrl",
    "paddle-naive",
    "paddle-adagrad",
    "paddle-std-adagrad",
    "paddle-adam",
    "paddle-shared-adam",
];

/// A rule with its hyperparameters.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedRule {
    /// Its name.
    pub name: String,
    /// Their values.
    pub hyperparameters: BTreeMap<String, f64>,
    /// Whether it is the built-in rule of that name.
    #[serde(default)]
    pub built_in: Option<bool>,
    /// What any other rule computes, if that is within the limits of a stored program.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<Program>,
}

impl SavedRule {
    /// The rule and the current hyperparameters of `optimizer`.
    pub fn of(optimizer: &Optimizer) -> Self {
        // The shortest decimal that gives the same float reads better than the float's exact value.
        let widen = |value: f32| {
            let short = value.to_string().parse().ok().filter(|&short: &f64| short as f32 == value);
            short.unwrap_or(value.into())
        };
        let values = optimizer.hyperparameters().map(|(name, value)| (name.into(), widen(value)));
        let built_in = optimizer.is_built_in();
        let program = optimizer.program().ok().filter(|own| !built_in && own.can_be_stored());
        Self {
            name: optimizer.name().into(),
            hyperparameters: values.collect(),
            built_in: Some(built_in),
            program: program.cloned(),
        }
    }

    /// Whether its name stands for a built-in rule, and not for a user's.
    pub fn is_built_in(&self) -> bool {
        self.built_in.unwrap_or_else(|| FIRST_BUILT_IN.contains(&&*self.name))
    }

    /// The hyperparameters, as a rule takes them.
    pub fn values(&self) -> impl Iterator<Item = (&str, f32)> {
        // Format version 1 may hold a divisor so small that a rule now refuses it.
        let usable = |value: f32| {
            if value.is_subnormal() { f32::MIN_POSITIVE.copysign(value) } else { value }
        };
        self.hyperparameters.iter().map(move |(name, &value)| (&**name, usable(value as f32)))
    }

    /// The optimizer that was saved. `None` if it is a user's, saved without its program.
    pub fn build(&self) -> Result<Option<Optimizer>, Error> {
        match &self.program {
            Some(program) => Optimizer::from_program(program.clone(), self.values()).map(Some),
            None if self.is_built_in() => {
                let set = |optimizer: Optimizer, (name, value)| optimizer.with(name, value);
                self.values().try_fold(Optimizer::by_name(&self.name)?, set).map(Some)
            }
            None => Ok(None),
        }
    }
}
