//! The optimizer state of the rows on one GPU.

use heter_table::internal::Noise;
use heter_table::internal::cuda::args::UpdateRows;
use heter_table::internal::cuda::{Column, Place, Queue};

use super::rule::{DeviceRule, Step, arguments};
use crate::{Error, Optimizer};

/// An optimizer with a column for each piece of its state.
pub struct DeviceState {
    optimizer: Optimizer,
    rule: DeviceRule,
    /// The per-element pieces, then the per-row pieces, each with the value that it starts from.
    pieces: Vec<(Column, f32)>,
    /// Where the state lies while it is not offloaded.
    home: Place,
}

impl DeviceState {
    /// The state of no rows, for a table of width `dim`.
    ///
    /// # Errors
    /// As [`Optimizer::validate`] and [`DeviceRule::new`].
    pub fn new(
        queue: &Queue,
        optimizer: Optimizer,
        dim: usize,
        home: Place,
    ) -> Result<Self, Error> {
        optimizer.validate()?;
        let rule = DeviceRule::new(queue.device(), &optimizer)?;
        let fields = optimizer.state_fields("", dim).into_iter().zip(first_values(&optimizer));
        let pieces =
            fields.map(|(field, first)| Ok((Column::new(queue, field.width, home)?, first)));
        Ok(Self { pieces: pieces.collect::<Result<_, Error>>()?, optimizer, rule, home })
    }

    /// The rule and its current hyperparameters.
    pub fn optimizer(&self) -> &Optimizer {
        &self.optimizer
    }

    /// Changes a hyperparameter. State that starts from it changes only for rows reset later.
    ///
    /// # Errors
    /// As [`Optimizer::set`].
    pub fn set_hyperparameter(&mut self, name: &str, value: f32) -> Result<(), Error> {
        self.optimizer.set(name, value)?;
        let pieces = self.pieces.iter_mut().zip(first_values(&self.optimizer));
        pieces.for_each(|((_, first), value)| *first = value);
        Ok(())
    }

    /// The column of each piece, in the order of the optimizer's fields.
    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.pieces.iter().map(|(column, _)| column)
    }

    /// The same columns, to be grown with the weights.
    pub fn columns_mut(&mut self) -> impl Iterator<Item = &mut Column> {
        self.pieces.iter_mut().map(|(column, _)| column)
    }

    /// Each column, and what a new row holds in it.
    pub fn first_values(&self) -> impl Iterator<Item = (&Column, f32)> {
        self.pieces.iter().map(|(column, first)| (column, *first))
    }

    /// Records a step of `weights` and their state. If they have 16 bits, `noise` rounds them.
    pub fn update(&self, queue: &mut Queue, weights: &Column, step: Step, noise: Noise) {
        let (weights, state) =
            ((weights.rows(), weights.words()), self.columns().map(Column::rows));
        let args =
            UpdateRows { noise: noise.0, ..arguments(&self.optimizer, weights, state, step) };
        // SAFETY: the step's rows are those of `weights`, for which the state has reserved room.
        unsafe { queue.run_loaded(self.rule.0, args.shape.threads(step.len.at_most()), args) };
    }

    /// Moves the state to pinned host memory, and frees its device memory.
    ///
    /// # Errors
    /// If memory runs out. Each piece is then whole, in one place or the other.
    pub fn offload(&mut self, queue: &mut Queue) -> Result<(), heter_table::Error> {
        self.move_to(queue, Place::Pinned)
    }

    /// Brings offloaded state back.
    ///
    /// # Errors
    /// As [`Self::offload`].
    pub fn reload(&mut self, queue: &mut Queue) -> Result<(), heter_table::Error> {
        self.move_to(queue, self.home)
    }

    fn move_to(&mut self, queue: &mut Queue, place: Place) -> Result<(), heter_table::Error> {
        self.pieces.iter_mut().try_for_each(|(column, _)| column.move_to(queue, place))
    }
}

fn first_values(optimizer: &Optimizer) -> impl Iterator<Item = f32> + use<> {
    let initial = optimizer.initial();
    initial.per_element.into_iter().chain(initial.per_row)
}
