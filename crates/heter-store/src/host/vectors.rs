//! Weights with their optimizer state, under one set of row numbers.

use std::cell::Cell;

use heter_optim::internal::Updater;
use heter_optim::{Optimizer, State};
use heter_table::internal::{BLOCK_ROWS, Initializer, Noise, RowSource, Weights, Workers};
use heter_table::{Init, Precision, Records, Row};

use crate::RowLayout;
use crate::clock::Clock;
use crate::error::Result;
use crate::layout::field;
use crate::rows::Memory;

pub(super) struct Vectors {
    pub(super) column: Weights,
    pub(super) state: State,
    initializer: Initializer,
    /// The field of the weights, what comes before the fields of the state, and the first of those.
    name: &'static str,
    prefix: &'static str,
    first_state: Option<String>,
}

impl Vectors {
    pub(super) fn of(layout: &RowLayout) -> Result<Self> {
        let column = Weights::new(layout.dim, layout.precision);
        Self::new(&layout.optimizer, column, layout.initializer, field::WEIGHTS, "")
    }

    pub(super) fn scalars(rule: &Optimizer) -> Result<Self> {
        let zeros = Initializer::new(Init::Zeros, 0, "")?;
        Self::new(
            rule,
            Weights::new(1, Precision::F32),
            zeros,
            field::SCALAR_WEIGHTS,
            field::SCALAR,
        )
    }

    fn new(
        rule: &Optimizer,
        column: Weights,
        initializer: Initializer,
        name: &'static str,
        prefix: &'static str,
    ) -> Result<Self> {
        let state = State::new(rule.clone(), column.width())?;
        let first_state = state.fields(prefix).into_iter().next().map(|field| field.name);
        Ok(Self { column, state, initializer, name, prefix, first_state })
    }

    pub(super) fn reserve(&mut self, rows: usize) -> Result {
        self.column.reserve(rows)?;
        Ok(self.state.reserve(rows)?)
    }

    /// Gives first values to new rows, but for what `given` is about to set.
    ///
    /// # Safety
    /// `rows` are distinct.
    pub(super) unsafe fn create(
        &mut self,
        workers: &Workers,
        keys: &[u64],
        rows: &[Row],
        given: Option<&Records>,
    ) {
        if given.is_none_or(|records| records.words(self.name).is_none()) {
            // SAFETY: the contract is this method's own.
            unsafe { self.column.create(workers, &self.initializer, keys, rows) };
        }
        // A write to a file can fail halfway, and must not leave a row without state.
        if self.state.is_offloaded() || !given.is_some_and(|records| self.has_state(records)) {
            // SAFETY: the contract is this method's own.
            unsafe { self.state.reset(workers, rows) };
        }
    }

    fn has_state(&self, records: &Records) -> bool {
        self.first_state.as_ref().is_some_and(|name| records.words(name).is_some())
    }

    pub(super) fn updater(&mut self, now: Clock) -> Updater<'_> {
        self.state.rounding_updater(&mut self.column, Noise::new(self.initializer.stream, now.step))
    }

    pub(super) fn truncate(&mut self, rows: usize) {
        self.column.truncate(rows);
        self.state.truncate(rows);
    }

    pub(super) fn read(&self, rows: &[Row], records: &mut Records) -> Result {
        if let Some(to) = records.floats_mut(self.name) {
            self.column.read(rows, to);
        }
        if self.has_state(records) {
            self.state.read(rows, self.prefix, records)?;
        }
        Ok(())
    }

    pub(super) fn write(&mut self, workers: &Workers, rows: &[Row], records: &Records) -> Result {
        let (weights, has_state) = (records.floats(self.name), self.has_state(records));
        let workers = workers.for_bytes(rows.len() * 8 * self.column.width());
        let tasks = [Ok(&mut self.state), Err(&mut self.column)];
        workers.try_each(tasks.into_iter(), |task| match (task, weights) {
            (Ok(state), _) if has_state => Ok(state.write(rows, self.prefix, records)?),
            (Err(column), Some(from)) => {
                column.write(rows, from);
                Ok(())
            }
            _ => Ok(()),
        })
    }

    pub(super) fn memory(&self) -> Memory {
        Memory {
            host_bytes: self.column.bytes() + self.state.resident_bytes(),
            file_bytes: self.state.offloaded_bytes(),
            ..Memory::default()
        }
    }
}

thread_local! {
    static SCALED: Cell<Vec<f32>> = const { Cell::new(Vec::new()) };
}

/// Calls `apply` on a block of `sums`, clipped if there is a norm to `clip` them to.
#[inline]
pub(super) fn with_clipped(sums: &[&[f32]], clip: Option<f32>, apply: impl FnOnce(&[&[f32]])) {
    match clip {
        Some(norm) => with_changed(sums, |sum| clip_to(norm, sum), apply),
        None => apply(sums),
    }
}

/// Calls `apply` on copies of a block of `sums` that have been through `change`.
pub(super) fn with_changed(
    sums: &[&[f32]],
    change: impl Fn(&mut [f32]),
    apply: impl FnOnce(&[&[f32]]),
) {
    let Some(width) = sums.first().map(|sum| sum.len()) else { return };
    let mut values = SCALED.take();
    values.clear();
    sums.iter().for_each(|sum| values.extend_from_slice(sum));
    values.chunks_exact_mut(width).for_each(change);
    let mut changed = [&[][..]; BLOCK_ROWS];
    changed.iter_mut().zip(values.chunks_exact(width)).for_each(|(to, sum)| *to = sum);
    apply(&changed[..sums.len()]);
    SCALED.set(values);
}

/// Scales `gradient` down to `norm` if it is longer. Its squares add up as a rule's sums do.
pub(super) fn clip_to(norm: f32, gradient: &mut [f32]) {
    let mut lanes = [0.0f32; 8];
    for chunk in gradient.chunks(8) {
        lanes.iter_mut().zip(chunk).for_each(|(lane, g)| *lane += g * g);
    }
    let [a, b, c, d, e, f, g, h] = lanes;
    let length = (((a + e) + (c + g)) + ((b + f) + (d + h))).sqrt();
    if length > norm {
        let scale = norm / length;
        gradient.iter_mut().for_each(|g| *g *= scale);
    }
}
