//! Weights with their optimizer state on a GPU, under one set of row numbers.

use std::iter::once;

use heter_optim::Optimizer;
use heter_optim::internal::{DeviceState, DeviceStep};
use heter_table::Init;
use heter_table::internal::cuda::args::Ptr;
use heter_table::internal::cuda::{Chosen, Column, Place, Queue};
use heter_table::internal::{Initializer, Noise};

use crate::RowLayout;
use crate::clock::Clock;
use crate::error::Result;
use crate::layout::field;

pub(super) struct Vectors {
    pub(super) column: Column,
    pub(super) state: DeviceState,
    initializer: Initializer,
    /// The field of each column.
    names: Vec<String>,
}

impl Vectors {
    pub(super) fn of(queue: &Queue, layout: &RowLayout, state: Place) -> Result<Self> {
        let column = Column::of_weights(queue, layout.dim, layout.precision)?;
        Self::new(queue, (&layout.optimizer, state), column, layout.initializer, "")
    }

    pub(super) fn scalars(queue: &Queue, rule: &Optimizer, state: Place) -> Result<Self> {
        let column = Column::new(queue, 1, Place::Device)?;
        Self::new(
            queue,
            (rule, state),
            column,
            Initializer::new(Init::Zeros, 0, "")?,
            field::SCALAR,
        )
    }

    fn new(
        queue: &Queue,
        (rule, place): (&Optimizer, Place),
        column: Column,
        initializer: Initializer,
        prefix: &str,
    ) -> Result<Self> {
        let dim = column.words();
        let state = rule.state_fields(prefix, dim).into_iter().map(|field| field.name);
        Ok(Self {
            column,
            state: DeviceState::new(queue, rule.clone(), dim, place)?,
            initializer,
            names: once(format!("{prefix}{}", field::WEIGHTS)).chain(state).collect(),
        })
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = (&str, &Column)> {
        self.names.iter().map(String::as_str).zip(once(&self.column).chain(self.state.columns()))
    }

    pub(super) fn columns_mut(&mut self) -> impl Iterator<Item = &mut Column> {
        once(&mut self.column).chain(self.state.columns_mut())
    }

    /// Records giving first values to the `chosen` of `rows`, which belong to `keys`.
    pub(super) fn create(&self, queue: &mut Queue, keys: Ptr<u64>, rows: Ptr<u32>, chosen: Chosen) {
        let state = self.state.first_values();
        self.column.initialise(queue, &self.initializer, (keys, rows, chosen), state);
    }

    /// Records a step.
    pub(super) fn update(&self, queue: &mut Queue, step: DeviceStep, now: Clock) {
        self.state.update(queue, &self.column, step, Noise::new(self.initializer.stream, now.step));
    }
}

/// The rows that have been promised room in a set of columns.
#[derive(Default)]
pub(super) struct Reserved(usize);

impl Reserved {
    /// Makes every one of `columns` hold `rows`. If one cannot, the others give their growth back.
    pub(super) fn grow<'a>(
        &mut self,
        queue: &mut Queue,
        columns: impl Iterator<Item = &'a mut Column>,
        rows: usize,
    ) -> Result {
        if rows <= self.0 {
            return Ok(());
        }
        let mut columns: Vec<_> = columns.collect();
        if let Err(error) = columns.iter_mut().try_for_each(|column| column.reserve(queue, rows)) {
            columns.iter_mut().try_for_each(|column| column.trim(queue, self.0))?;
            return Err(error.into());
        }
        self.0 = rows;
        Ok(())
    }
}
