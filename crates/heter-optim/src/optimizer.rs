//! A rule with its type erased and its current hyperparameters.

use std::fmt;
use std::sync::Arc;

use heter_table::{Dtype, Field};

use crate::cpu::Kernel;
use crate::error::check_length;
use crate::interpreter::Interpreter;
use crate::program::Program;
use crate::spec::InitialState;
use crate::view::RowParts;
use crate::{Error, Rule, Spec, rules, trace};

/// Any [`Rule`], with the current values of its hyperparameters.
///
/// A clone shares the code and has its own hyperparameters.
#[derive(Clone)]
pub struct Optimizer {
    pub(crate) spec: Spec,
    pub(crate) kernel: Arc<dyn Kernel>,
    /// The traced `update`, or why the rule is malformed.
    program: Result<Arc<Program>, String>,
}

impl<R: Rule> From<R> for Optimizer {
    fn from(rule: R) -> Self {
        let spec = rule.spec();
        let program = trace::trace(&rule, &spec);
        Self { spec, kernel: Arc::new(rule), program: program.map(Arc::new) }
    }
}

impl Optimizer {
    /// The names that [`by_name`](Self::by_name) knows.
    pub const BUILT_IN: &[&str] = rules::NAMES;

    /// The built-in rule called `name`, with its default hyperparameters.
    ///
    /// # Errors
    /// [`Error::UnknownOptimizer`] if `name` is not in [`BUILT_IN`](Self::BUILT_IN).
    pub fn by_name(name: &str) -> Result<Self, Error> {
        rules::by_name(name).ok_or_else(|| Error::UnknownOptimizer { name: name.to_owned() })
    }

    /// The rule that `program` stands for, with a value for each of its `hyperparameters`.
    ///
    /// # Errors
    /// If a hyperparameter is unknown, missing or out of range.
    pub fn from_program<'a>(
        program: Program,
        hyperparameters: impl IntoIterator<Item = (&'a str, f32)>,
    ) -> Result<Self, Error> {
        let values = vec![f32::NAN; program.spec.hyperparameters.len()];
        let spec = Spec { values, ..program.spec.clone() };
        let kernel = Arc::new(Interpreter::new(&program));
        let mut optimizer = Self { spec, kernel, program: Ok(Arc::new(program)) };
        hyperparameters.into_iter().try_for_each(|(name, value)| optimizer.set(name, value))?;
        if let Some((name, _)) = optimizer.hyperparameters().find(|(_, value)| value.is_nan()) {
            let reason = format!("its hyperparameter '{name}' was given no value");
            return Err(Error::MalformedRule { rule: optimizer.name().into(), reason });
        }
        Ok(optimizer)
    }

    /// What the rule declares and computes, as data.
    ///
    /// # Errors
    /// [`Error::MalformedRule`] if its `update` disagrees with its `spec`.
    pub fn program(&self) -> Result<&Program, Error> {
        self.program.as_deref().map_err(|reason| Error::MalformedRule {
            rule: self.spec.name.clone(),
            reason: reason.clone(),
        })
    }

    /// Whether this is the built-in rule of its name, and no other that is called the same.
    pub fn is_built_in(&self) -> bool {
        rules::by_name(self.name()).is_some_and(|built_in| built_in.program == self.program)
    }

    /// The rule's name.
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// Each hyperparameter's name and value, in the order that the rule declares.
    pub fn hyperparameters(&self) -> impl ExactSizeIterator<Item = (&str, f32)> {
        let names = self.spec.hyperparameters.iter().map(|hyper| hyper.name.as_str());
        names.zip(self.spec.values.iter().copied())
    }

    /// The value of the hyperparameter called `name`.
    ///
    /// # Errors
    /// [`Error::UnknownHyperparameter`] if the rule has none of that name.
    pub fn hyperparameter(&self, name: &str) -> Result<f32, Error> {
        Ok(self.spec.values[self.spec.position(name)?])
    }

    /// Changes one hyperparameter. Nothing is recompiled.
    ///
    /// # Errors
    /// [`Error::UnknownHyperparameter`] or [`Error::OutOfRange`]. The optimizer is then unchanged.
    pub fn set(&mut self, name: &str, value: f32) -> Result<(), Error> {
        let position = self.spec.position(name)?;
        self.spec.check_value(position, value)?;
        self.spec.values[position] = value;
        Ok(())
    }

    /// The optimizer with one hyperparameter changed.
    ///
    /// # Errors
    /// As [`set`](Self::set).
    pub fn with(mut self, name: &str, value: f32) -> Result<Self, Error> {
        self.set(name, value)?;
        Ok(self)
    }

    /// Checks the rule and its hyperparameters. A table does this when it is built.
    ///
    /// # Errors
    /// [`Error::MalformedRule`] or [`Error::OutOfRange`].
    pub fn validate(&self) -> Result<(), Error> {
        self.program()?;
        let mut values = self.spec.values.iter().enumerate();
        values.try_for_each(|(position, &value)| self.spec.check_value(position, value))
    }

    /// Fresh state for [`step`](Self::step) on `len` weights: a vector for each piece of state,
    /// first those kept per element and then those kept per row.
    pub fn initial_state(&self, len: usize) -> Vec<Vec<f32>> {
        let InitialState { per_element, per_row } = self.initial();
        let per_element = per_element.into_iter().map(|value| vec![value; len]);
        per_element.chain(per_row.into_iter().map(|value| vec![value])).collect()
    }

    /// Steps weights that live outside any table, as one row of any length.
    ///
    /// # Errors
    /// As [`validate`](Self::validate), or [`Error::Length`] if `grads` or `state` does not fit
    /// `weights`. Nothing is then changed.
    pub fn step(
        &self,
        weights: &mut [f32],
        grads: &[f32],
        state: &mut [impl AsMut<[f32]>],
    ) -> Result<(), Error> {
        self.validate()?;
        let Spec { per_element, per_row, values, .. } = &self.spec;
        check_length("gradients", grads.len(), weights.len())?;
        check_length("the list of state pieces", state.len(), per_element.len() + per_row.len())?;
        let mut state: Vec<&mut [f32]> = state.iter_mut().map(AsMut::as_mut).collect();
        for (piece, field) in state.iter().zip(self.state_fields("", weights.len())) {
            check_length(&field.name, piece.len(), field.width)?;
        }
        if weights.is_empty() {
            return Ok(());
        }
        let (per_element, per_row) = state.split_at_mut(per_element.len());
        let mut packed: Vec<f32> = per_row.iter().map(|piece| piece[0]).collect();
        let row = RowParts { hyper: values, weights, grads, per_element, per_row: &mut packed };
        self.kernel.update_slices(row);
        per_row.iter_mut().zip(packed).for_each(|(piece, value)| piece[0] = value);
        Ok(())
    }

    /// Steps consecutive rows of `dim` weights. Each piece of `state` holds all rows.
    ///
    /// # Panics
    /// If `grads` or `state` is too short.
    #[doc(hidden)]
    pub fn step_rows(
        &self,
        dim: usize,
        weights: &mut [f32],
        grads: &[f32],
        state: &mut [&mut [f32]],
    ) {
        let (elements, rows) = state.split_at_mut(self.spec.per_element.len());
        let mut elements: Vec<_> = elements.iter_mut().map(|p| p.chunks_exact_mut(dim)).collect();
        let (mut per_element, mut per_row) = (Vec::new(), vec![0.0; rows.len()]);
        for (row, weights) in weights.chunks_exact_mut(dim).enumerate() {
            per_element.clear();
            per_element.extend(elements.iter_mut().map(|p| p.next().expect("state for each row")));
            per_row.iter_mut().zip(&*rows).for_each(|(value, piece)| *value = piece[row]);
            self.kernel.update_slices(RowParts {
                hyper: &self.spec.values,
                weights,
                grads: &grads[row * dim..][..dim],
                per_element: &mut per_element,
                per_row: &mut per_row,
            });
            rows.iter_mut().zip(&per_row).for_each(|(piece, value)| piece[row] = *value);
        }
    }

    /// Whether a CTR table divides the gradient by the push's show count for this rule.
    #[doc(hidden)]
    pub fn divides_by_show(&self) -> bool {
        self.spec.divides_by_show
    }

    /// The optimizer with [`divides_by_show`](Self::divides_by_show) replaced, if `divides` is given.
    #[doc(hidden)]
    pub fn dividing_by_show(&self, divides: Option<bool>) -> Self {
        let mut optimizer = self.clone();
        optimizer.spec.divides_by_show = divides.unwrap_or(self.spec.divides_by_show);
        optimizer
    }

    /// The state of a row of `dim` elements: per-element pieces, then per-row pieces.
    #[doc(hidden)]
    pub fn state_fields(&self, prefix: &str, dim: usize) -> Vec<Field> {
        let per_element = self.spec.per_element.iter().map(|(name, _)| (name, dim));
        let per_row = self.spec.per_row.iter().map(|(name, _)| (name, 1));
        let field = |(name, width)| Field::new(format!("{prefix}state.{name}"), Dtype::F32, width);
        per_element.chain(per_row).map(field).collect()
    }

    /// The state that a row created now starts with.
    pub(crate) fn initial(&self) -> InitialState {
        self.spec.initial()
    }
}

impl fmt::Debug for Optimizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut list = f.debug_struct(self.name());
        for (name, value) in self.hyperparameters() {
            list.field(name, &value);
        }
        list.finish()
    }
}
