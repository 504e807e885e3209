//! The optimizer state of one table's rows, under the table's row numbers.

use std::path::Path;

use heter_table::internal::{Noise, Weights, Workers, check_dim};
use heter_table::{Column, Field, Records, Row, Step, Update};

use crate::error::check_length;
use crate::half::Halves;
use crate::offload::Offloaded;
use crate::updater::{SharedWeights, Updater};
use crate::{Error, Optimizer};

/// An optimizer with the state of every row, in memory or offloaded to a file.
///
/// It is the [`Update`] of one [`heter_table::Table`]: hand it to that table's `push_with`, which
/// reloads it if need be.
pub struct State {
    optimizer: Optimizer,
    dim: usize,
    /// One for each per-element piece, then one for all per-row pieces if there are any.
    columns: Vec<Column<f32>>,
    /// The *record* of a new row: each per-element piece in turn, then the per-row pieces.
    initial: Vec<f32>,
    reserved_rows: usize,
    /// No row from this number on has been given state.
    used_rows: usize,
    offloaded: Option<Offloaded>,
}

impl State {
    /// The state of no rows, for a table of width `dim`.
    ///
    /// # Errors
    /// As [`Optimizer::validate`], and if `dim` is out of range.
    pub fn new(optimizer: impl Into<Optimizer>, dim: usize) -> Result<Self, Error> {
        let optimizer = optimizer.into();
        check_dim(dim)?;
        optimizer.validate()?;
        let per_element = optimizer.spec.per_element.iter().map(|_| dim);
        let per_row = Some(optimizer.spec.per_row.len()).filter(|&width| width > 0);
        let columns = per_element.chain(per_row).map(Column::new).collect();
        let initial = optimizer.initial_state(dim).concat();
        Ok(Self {
            optimizer,
            dim,
            columns,
            initial,
            reserved_rows: 0,
            used_rows: 0,
            offloaded: None,
        })
    }

    /// The rule and its current hyperparameters.
    pub fn optimizer(&self) -> &Optimizer {
        &self.optimizer
    }

    /// Changes a hyperparameter. State that starts from it changes only for rows reset later.
    ///
    /// # Errors
    /// As [`Optimizer::set`]. Nothing is then changed.
    pub fn set_hyperparameter(&mut self, name: &str, value: f32) -> Result<(), Error> {
        self.optimizer.set(name, value)?;
        self.initial = self.optimizer.initial_state(self.dim).concat();
        Ok(())
    }

    /// Moves the state to a nameless file in `dir`, or in the system's temporary folder, and
    /// returns its memory to the system. It does nothing if the state is offloaded already.
    ///
    /// # Errors
    /// [`Error::Offload`]. The state is then still in memory, whole.
    pub fn offload(&mut self, dir: Option<&Path>) -> Result<(), Error> {
        if self.offloaded.is_none() {
            self.offloaded = Some(Offloaded::create(dir, &self.columns, self.used_rows)?);
            self.columns.iter_mut().for_each(Column::release);
        }
        Ok(())
    }

    /// Brings offloaded state back and deletes its file. It does nothing if the state is in memory.
    ///
    /// # Errors
    /// [`Error::Storage`] or [`Error::Offload`]. The state is then still offloaded, whole.
    pub fn reload(&mut self) -> Result<(), Error> {
        let Some(offloaded) = &self.offloaded else { return Ok(()) };
        let mut columns: Vec<_> = self.columns.iter().map(|old| Column::new(old.width())).collect();
        columns.iter_mut().try_for_each(|column| column.reserve(self.reserved_rows))?;
        offloaded.restore(&mut columns, self.used_rows)?;
        (self.columns, self.offloaded) = (columns, None);
        Ok(())
    }

    /// Whether the state is in a file.
    pub fn is_offloaded(&self) -> bool {
        self.offloaded.is_some()
    }

    /// The size of the reserved rows in memory.
    pub fn resident_bytes(&self) -> usize {
        self.columns.iter().map(Column::bytes).sum()
    }

    /// The size of the rows that are offloaded.
    pub fn offloaded_bytes(&self) -> usize {
        if self.is_offloaded() { self.used_rows * size_of_val(&self.initial[..]) } else { 0 }
    }
}

/// What the other heter-ps crates need. A row is reset or written before it is updated or read.
#[doc(hidden)]
impl State {
    /// The fields that [`read`](Self::read) fills and [`write`](Self::write) takes.
    pub fn fields(&self, prefix: &str) -> Vec<Field> {
        self.optimizer.state_fields(prefix, self.dim)
    }

    /// Makes every row number below `rows` valid.
    ///
    /// # Errors
    /// [`Error::Storage`]. The rows reserved before are untouched.
    pub fn reserve(&mut self, rows: usize) -> Result<(), Error> {
        if self.offloaded.is_none() {
            self.columns.iter_mut().try_for_each(|column| column.reserve(rows))?;
        }
        self.reserved_rows = self.reserved_rows.max(rows);
        Ok(())
    }

    /// Makes sure that a [`write`](Self::write) to the reserved rows will find room on the disk.
    pub fn reserve_writes(&mut self) -> Result<(), Error> {
        self.offloaded.as_mut().map_or(Ok(()), |offloaded| offloaded.reserve(self.reserved_rows))
    }

    /// Gives each of `rows` but [`Row::NONE`] the state of a new row. They must be reserved.
    ///
    /// # Safety
    /// But for [`Row::NONE`], `rows` are distinct.
    pub unsafe fn reset(&mut self, workers: &Workers, rows: &[Row]) {
        self.mark_used(rows);
        if let Some(offloaded) = &mut self.offloaded {
            return offloaded.mark_fresh(rows, &self.initial);
        }
        let mut rest = &self.initial[..];
        for column in &mut self.columns {
            let initial;
            (initial, rest) = rest.split_at(column.width());
            column.create(workers, rows, |column, _, rows| {
                for &row in rows.iter().filter(|&&row| row != Row::NONE) {
                    // SAFETY: rows are distinct, so no other task has this one.
                    match (unsafe { column.get_mut(row) }, initial) {
                        ([value], &[first]) => *value = first,
                        (values, _) => values.copy_from_slice(initial),
                    }
                }
            });
        }
    }

    /// Copies the state of `rows[i]` to row `i` of `records`, skipping [`Row::NONE`].
    ///
    /// # Errors
    /// [`Error::Length`] if `records` lacks a field or has too few rows, or [`Error::Offload`].
    pub fn read(&self, rows: &[Row], prefix: &str, records: &mut Records) -> Result<(), Error> {
        let pieces = self.pieces(prefix, records, rows.len())?;
        if let Some(offloaded) = &self.offloaded {
            return offloaded.read(rows, |at, record| {
                for piece in &pieces {
                    let to = records.floats_mut(&piece.name).unwrap_or_default();
                    piece.copy(record, piece.in_record, to, at * piece.width);
                }
            });
        }
        for piece in &pieces {
            let to = records.floats_mut(&piece.name).unwrap_or_default();
            self.columns[piece.column]
                .visit(rows, |at, from| piece.copy(from, piece.in_column, to, at * piece.width));
        }
        Ok(())
    }

    /// Copies row `i` of `records` to the state of `rows[i]`, skipping [`Row::NONE`]. If a row is
    /// named twice, the later wins. The rows must be reserved.
    ///
    /// # Errors
    /// [`Error::Length`] if `records` lacks a field or has too few rows; nothing is then changed.
    /// [`Error::Offload`] follows [`reserve_writes`](Self::reserve_writes) only if the disk fails.
    pub fn write(&mut self, rows: &[Row], prefix: &str, records: &Records) -> Result<(), Error> {
        let pieces = self.pieces(prefix, records, rows.len())?;
        let values = |piece: &Offsets| records.floats(&piece.name).unwrap_or_default();
        let pieces: Vec<_> = pieces.iter().map(|piece| (piece, values(piece))).collect();
        self.mark_used(rows);
        if let Some(offloaded) = &mut self.offloaded {
            return offloaded.write(rows, |at, record| {
                for (piece, from) in &pieces {
                    piece.copy(from, at * piece.width, record, piece.in_record);
                }
            });
        }
        for (piece, from) in pieces {
            self.columns[piece.column]
                .visit_mut(rows, |at, to| piece.copy(from, at * piece.width, to, piece.in_column));
        }
        Ok(())
    }

    /// Lends the state and `weights` to the threads of one step.
    ///
    /// # Panics
    /// If the state is offloaded, or `weights` has another width.
    pub fn updater<'a>(&'a mut self, weights: &'a mut Column<f32>) -> Updater<'a> {
        self.lend(weights.width(), SharedWeights::Full(weights.share()))
    }

    /// As [`updater`](Self::updater), for weights of any type. The step rounds them by `noise`.
    pub fn rounding_updater<'a>(
        &'a mut self,
        weights: &'a mut Weights,
        noise: Noise,
    ) -> Updater<'a> {
        match weights {
            Weights::Full(column) => self.updater(column),
            Weights::Half(halves) => {
                let (column, precision) = (halves.column.share(), halves.precision);
                self.lend(column.width(), SharedWeights::Half(Halves { column, precision, noise }))
            }
        }
    }

    fn lend<'a>(&'a mut self, dim: usize, weights: SharedWeights<'a>) -> Updater<'a> {
        assert!(self.offloaded.is_none(), "offloaded state must be reloaded before a step");
        assert_eq!(dim, self.dim, "weights of another table");
        let state = self.columns.iter_mut().map(Column::share).collect();
        Updater { optimizer: &self.optimizer, dim, weights, state }
    }

    /// Gives back the memory of the rows from number `rows` on, of which none is in use.
    pub fn truncate(&mut self, rows: usize) {
        self.columns.iter_mut().for_each(|column| column.truncate(rows));
        (self.reserved_rows, self.used_rows) =
            (self.reserved_rows.min(rows), self.used_rows.min(rows));
    }

    fn mark_used(&mut self, rows: &[Row]) {
        let ends = rows.iter().filter(|&&row| row != Row::NONE).map(|row| row.index() + 1);
        self.used_rows = ends.fold(self.used_rows, usize::max);
        assert!(self.used_rows <= self.reserved_rows, "a row is used before it is reserved");
    }

    /// Where each field lies, after checking that `records` holds it for `rows` rows.
    fn pieces(&self, prefix: &str, records: &Records, rows: usize) -> Result<Vec<Offsets>, Error> {
        let per_element = self.optimizer.spec.per_element.len();
        let piece = |(at, Field { name, width, .. }): (usize, Field)| {
            let found = records.floats(&name).map_or(0, <[f32]>::len);
            let expected = rows.max(records.len()) * width;
            if found != expected {
                return Err(Error::Length { what: name, found, expected });
            }
            let column = at.min(per_element);
            let in_column = at - column;
            Ok(Offsets { name, width, column, in_column, in_record: column * self.dim + in_column })
        };
        self.fields(prefix).into_iter().enumerate().map(piece).collect()
    }
}

impl Update for State {
    type Error = Error;

    fn reserve(&mut self, rows: usize, dim: usize) -> Result<(), Error> {
        check_length("a row of the table", dim, self.dim)?;
        self.reserve(rows)?;
        self.reload()
    }

    fn apply(&mut self, step: Step<'_>) {
        // SAFETY: the rows of a step are distinct.
        unsafe { self.reset(step.workers, step.new_rows()) };
        let Step { workers, weights, sums, overflows, .. } = step;
        let updater = self.updater(weights);
        sums.for_each(workers, &|block| {
            let key = |at: usize| sums.key(block.firsts[at]);
            // SAFETY: a row is in one block, and there once.
            unsafe { updater.apply(block.ids, block.sums, &key, overflows) };
        });
    }
}

impl std::fmt::Debug for State {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let mut fields = f.debug_struct("State");
        fields.field("optimizer", &self.optimizer).field("offloaded", &self.is_offloaded()).finish()
    }
}

/// One named piece of a row's state, and its offsets in a column's row and in a record.
struct Offsets {
    name: String,
    width: usize,
    column: usize,
    in_column: usize,
    in_record: usize,
}

impl Offsets {
    #[inline]
    fn copy(&self, from: &[f32], from_offset: usize, to: &mut [f32], to_offset: usize) {
        to[to_offset..][..self.width].copy_from_slice(&from[from_offset..][..self.width]);
    }
}
