//! A column of weights in any [`Precision`], which is read and written as `f32`.

use multiversion::multiversion;

use crate::gather::RowSource;
use crate::init::Initializer;
use crate::width::MAX_WIDTH;
use crate::workers::Workers;
use crate::{Column, Error, Precision, Row};

/// The weights of each row.
pub enum Weights {
    /// As they are.
    Full(Column<f32>),
    /// In 16 bits.
    Half(Halves),
}

/// Weights in 16 bits.
pub struct Halves {
    /// Their bits.
    pub column: Column<u16>,
    /// What those mean.
    pub precision: Precision,
}

macro_rules! either {
    ($weights:expr, |$column:ident| $body:expr) => {
        match $weights {
            Weights::Full($column) => $body,
            Weights::Half(Halves { column: $column, .. }) => $body,
        }
    };
}

impl Weights {
    /// A column of no rows.
    pub fn new(dim: usize, precision: Precision) -> Self {
        match precision {
            Precision::F32 => Self::Full(Column::new(dim)),
            _ => Self::Half(Halves { column: Column::new(dim), precision }),
        }
    }

    /// As [`Column::capacity`].
    pub fn capacity(&self) -> usize {
        either!(self, |column| column.capacity())
    }

    /// As [`Column::bytes`].
    pub fn bytes(&self) -> usize {
        either!(self, |column| column.bytes())
    }

    /// As [`Column::reserve`].
    pub fn reserve(&mut self, rows: usize) -> Result<(), Error> {
        either!(self, |column| column.reserve(rows))
    }

    /// As [`Column::truncate`].
    pub fn truncate(&mut self, rows: usize) {
        either!(self, |column| column.truncate(rows));
    }

    /// Gives each of `rows` the first value of its key.
    ///
    /// # Safety
    /// `rows` are distinct.
    pub unsafe fn create(
        &mut self,
        workers: &Workers,
        first: &Initializer,
        keys: &[u64],
        rows: &[Row],
    ) {
        match self {
            // SAFETY: the contract is this method's own.
            Self::Full(column) => unsafe { first.fill_rows(workers, column, keys, rows) },
            Self::Half(Halves { column, precision }) => {
                column.create(workers, rows, |column, at, rows| {
                    // SAFETY: rows are distinct, so no other task has these.
                    let rows = rows.iter().map(|&row| unsafe { column.get_mut(row) });
                    create_halves(first, *precision, keys[at..].iter().copied().zip(rows));
                })
            }
        }
    }

    /// Copies each of `rows` but [`Row::NONE`] to its place in `to`.
    pub fn read(&self, rows: &[Row], to: &mut [f32]) {
        let dim = self.width();
        match self {
            Self::Full(column) => {
                column.visit(rows, |at, row| to[at * dim..][..dim].copy_from_slice(row))
            }
            Self::Half(Halves { column, precision }) => {
                column.visit(rows, |at, row| precision.load(row, &mut to[at * dim..][..dim]));
            }
        }
    }

    /// The reverse of [`Self::read`], to the nearest value.
    pub fn write(&mut self, rows: &[Row], from: &[f32]) {
        let dim = self.width();
        match self {
            Self::Full(column) => {
                column.visit_mut(rows, |at, row| row.copy_from_slice(&from[at * dim..][..dim]))
            }
            Self::Half(Halves { column, precision }) => {
                column.visit_mut(rows, |at, row| precision.store(&from[at * dim..][..dim], row));
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn create_halves<'a, I: Iterator<Item = (u64, &'a mut [u16])>>(
    first: &Initializer,
    precision: Precision,
    rows: I,
) {
    let mut values = [0.0; MAX_WIDTH];
    for (key, row) in rows {
        first.fill(key, &mut values[..row.len()]);
        precision.store(&values[..row.len()], row);
    }
}

impl RowSource for Halves {
    #[inline(always)]
    fn width(&self) -> usize {
        self.column.width()
    }

    #[inline(always)]
    fn prefetch(&self, row: Row, width: usize) {
        self.column.view().of_width(width).prefetch(row);
    }

    #[inline(always)]
    fn row<'a>(&'a self, row: Row, spare: &'a mut [f32]) -> &'a [f32] {
        self.copy(row, spare, &mut []);
        spare
    }

    #[inline(always)]
    fn copy(&self, row: Row, out: &mut [f32], _: &mut [f32]) {
        self.precision.load(self.column.get_of_width(row, out.len()), out);
    }
}

/// It branches for each row, so a gather of nothing else takes a variant itself.
impl RowSource for Weights {
    #[inline(always)]
    fn width(&self) -> usize {
        either!(self, |column| column.width())
    }

    #[inline(always)]
    fn prefetch(&self, row: Row, _: usize) {
        either!(self, |column| column.prefetch(row));
    }

    #[inline(always)]
    fn row<'a>(&'a self, row: Row, spare: &'a mut [f32]) -> &'a [f32] {
        self.copy(row, spare, &mut []);
        spare
    }

    #[inline(always)]
    fn copy(&self, row: Row, out: &mut [f32], _: &mut [f32]) {
        match self {
            Self::Full(column) => out.copy_from_slice(column.get(row)),
            Self::Half(halves) => halves.copy(row, out, &mut []),
        }
    }
}
