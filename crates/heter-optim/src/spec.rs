//! What a rule declares: its name, hyperparameters and state.

use std::ops::RangeBounds;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::interval::Interval;

/// A rule's name, hyperparameters and state.
///
/// Names are written to checkpoints. They consist of ASCII letters, digits, `_` and `-`.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Spec {
    pub(crate) name: String,
    pub(crate) hyperparameters: Vec<Hyperparameter>,
    /// The value of each hyperparameter, packed for the kernels.
    pub(crate) values: Vec<f32>,
    pub(crate) per_element: Vec<(String, Initial)>,
    pub(crate) per_row: Vec<(String, Initial)>,
    pub(crate) divides_by_show: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Hyperparameter {
    pub(crate) name: String,
    range: Interval,
}

/// The first value of a piece of state. A float converts to it, and so does a name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Initial {
    /// A constant.
    Value(f32),
    /// The value that this hyperparameter has when the row is created.
    Hyperparameter(String),
}

impl From<f32> for Initial {
    fn from(value: f32) -> Self {
        Self::Value(value)
    }
}

impl From<&str> for Initial {
    fn from(name: &str) -> Self {
        Self::Hyperparameter(name.to_owned())
    }
}

/// The first value of each piece of state, in the order of the spec.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct InitialState {
    /// Pieces that have a value for each element.
    pub(crate) per_element: Vec<f32>,
    /// Pieces that have one value for the row.
    pub(crate) per_row: Vec<f32>,
}

impl Spec {
    /// A rule with no hyperparameters and no state.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            hyperparameters: Vec::new(),
            values: Vec::new(),
            per_element: Vec::new(),
            per_row: Vec::new(),
            divides_by_show: false,
        }
    }

    /// Adds a number that can be changed during training. It must be finite and within `range`.
    /// Where that excludes 0, it also excludes the numbers below `f32::MIN_POSITIVE` in size.
    pub fn hyperparameter(
        mut self,
        name: impl Into<String>,
        value: f32,
        range: impl RangeBounds<f32>,
    ) -> Self {
        self.hyperparameters.push(Hyperparameter { name: name.into(), range: Interval::of(range) });
        self.values.push(value);
        self
    }

    /// Adds state with one value for each element of a row.
    pub fn per_element(mut self, name: impl Into<String>, initial: impl Into<Initial>) -> Self {
        self.per_element.push((name.into(), initial.into()));
        self
    }

    /// Adds state with one value for a whole row.
    pub fn per_row(mut self, name: impl Into<String>, initial: impl Into<Initial>) -> Self {
        self.per_row.push((name.into(), initial.into()));
        self
    }

    /// Makes a CTR table divide the gradient by the push's show count before the rule sees it.
    /// Other tables have no such count and leave the gradient as it is.
    pub fn divide_by_show(mut self) -> Self {
        self.divides_by_show = true;
        self
    }

    pub(crate) fn position(&self, name: &str) -> Result<usize, Error> {
        self.hyperparameters.iter().position(|hyper| hyper.name == name).ok_or_else(|| {
            Error::UnknownHyperparameter {
                rule: self.name.clone(),
                name: name.to_owned(),
                known: self.hyperparameters.iter().map(|hyper| hyper.name.clone()).collect(),
            }
        })
    }

    /// Checks that the hyperparameter at `position` may take `value`.
    pub(crate) fn check_value(&self, position: usize, value: f32) -> Result<(), Error> {
        let Hyperparameter { name, range } = &self.hyperparameters[position];
        // A divisor this small gives an infinity, or becomes zero in the first product.
        let counts_as = if value.is_subnormal() { 0.0 } else { value };
        if value.is_finite() && range.contains(value) && range.contains(counts_as) {
            return Ok(());
        }
        Err(Error::OutOfRange {
            rule: self.name.clone(),
            name: name.clone(),
            value: if range.contains(value) { counts_as } else { value },
            range: range.to_string(),
        })
    }

    /// Says what is wrong with the declarations, if anything. Values are checked apart.
    pub(crate) fn check_declarations(&self) -> Result<(), String> {
        check_names([&self.name].into_iter())?;
        check_names(self.hyperparameters.iter().map(|hyper| &hyper.name))?;
        let state = self.per_element.iter().chain(&self.per_row);
        check_names(state.clone().map(|(name, _)| name))?;
        for (name, initial) in state {
            match initial {
                Initial::Value(value) if !value.is_finite() => {
                    return Err(format!("the state '{name}' starts at {value}"));
                }
                Initial::Hyperparameter(hyper) if self.position(hyper).is_err() => {
                    let hyper = hyper.escape_debug();
                    return Err(format!("'{name}' starts at '{hyper}', which is not declared"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(crate) fn initial(&self) -> InitialState {
        let first = |(_, initial): &(String, Initial)| match initial {
            Initial::Value(value) => *value,
            // An undeclared name fails validation, so no row ever gets this NaN.
            Initial::Hyperparameter(name) => {
                self.position(name).map_or(f32::NAN, |at| self.values[at])
            }
        };
        InitialState {
            per_element: self.per_element.iter().map(first).collect(),
            per_row: self.per_row.iter().map(first).collect(),
        }
    }
}

fn check_names<'a>(names: impl Iterator<Item = &'a String> + Clone) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    for (at, name) in names.clone().enumerate() {
        if name.is_empty() || !name.chars().all(allowed) {
            return Err(format!(
                "the name '{}' must be ASCII letters, digits, '_' or '-'",
                name.escape_debug()
            ));
        }
        if names.clone().take(at).any(|earlier| earlier == name) {
            return Err(format!("the name '{name}' is declared twice"));
        }
    }
    Ok(())
}
