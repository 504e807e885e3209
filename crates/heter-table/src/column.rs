//! Row storage that grows by chunks, so that rows never move.

use std::marker::PhantomData;

use bytemuck::Pod;

use crate::pages::{HUGE_BYTES, Pages};
use crate::prefetch::{prefetch_range, rows_ahead};
use crate::{Error, Row};

/// The most bytes in a chunk. Its pages cost nothing until their rows are used.
const CHUNK_BYTES: usize = 32 << 20;

/// `width` values of `T` for each row number, all zero at first.
pub struct Column<T> {
    chunks: Vec<Pages>,
    shape: Shape,
    rows: usize,
    values: PhantomData<T>,
}

/// Where a row lies.
#[derive(Clone, Copy)]
struct Shape {
    width: usize,
    /// A chunk holds `1 << shift` rows.
    shift: u32,
}

impl Shape {
    fn new(width: usize, value_bytes: usize) -> Self {
        Self { width, shift: (CHUNK_BYTES / (width * value_bytes).max(1)).max(1).ilog2() }
    }

    /// The chunk of `row`, and the offset of its first value there.
    #[inline(always)]
    fn place(self, row: Row) -> (usize, usize) {
        (row.index() >> self.shift, (row.index() & ((1 << self.shift) - 1)) * self.width)
    }
}

impl<T: Pod> Column<T> {
    /// A column of no rows.
    pub fn new(width: usize) -> Self {
        let shape = Shape::new(width, size_of::<T>());
        Self { chunks: Vec::new(), shape, rows: 0, values: PhantomData }
    }

    /// Values per row.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.shape.width
    }

    /// The most rows that were reserved.
    pub fn capacity(&self) -> usize {
        self.rows
    }

    /// The size of the reserved rows.
    pub fn bytes(&self) -> usize {
        self.rows * self.width() * size_of::<T>()
    }

    /// Makes every row number below `rows` valid.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`]. The rows reserved before are untouched.
    pub fn reserve(&mut self, rows: usize) -> Result<(), Error> {
        let chunk_bytes = ((self.width() * size_of::<T>()) << self.shape.shift).max(1);
        while self.chunks.len() << self.shape.shift < rows {
            let chunk = Pages::new(chunk_bytes)?;
            if !self.chunks.is_empty() {
                chunk.prefer_huge();
            }
            self.chunks.push(chunk);
        }
        // A small column stays on small pages.
        let was_small = self.bytes() <= HUGE_BYTES;
        self.rows = self.rows.max(rows);
        if was_small && self.bytes() > HUGE_BYTES {
            self.chunks[0].prefer_huge();
            self.chunks[0].collapse_first();
        }
        Ok(())
    }

    /// Returns all memory to the system, leaving no rows.
    pub fn release(&mut self) {
        *self = Self::new(self.width());
    }

    /// The values of `row`, which must be reserved.
    #[inline(always)]
    pub fn get(&self, row: Row) -> &[T] {
        // SAFETY: the row lies in a chunk, any bits are a `T`, and writers need `&mut self`.
        unsafe { std::slice::from_raw_parts(self.view().ptr(row), self.width()) }
    }

    /// The values of `row`, which must be reserved, to be changed.
    #[inline(always)]
    pub fn get_mut(&mut self, row: Row) -> &mut [T] {
        // SAFETY: the row lies in a chunk, any bits are a `T`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.view().ptr(row), self.width()) }
    }

    /// Starts to load `row`. Any number will do, [`Row::NONE`] included.
    #[inline(always)]
    pub fn prefetch(&self, row: Row) {
        self.view().prefetch(row);
    }

    /// Calls `visit` with the position and the values of each of `rows` but [`Row::NONE`].
    #[inline]
    pub fn visit(&self, rows: &[Row], mut visit: impl FnMut(usize, &[T])) {
        let ahead = rows_ahead(self.width() * size_of::<T>());
        for (at, &row) in rows.iter().enumerate() {
            self.prefetch(rows.get(at + ahead).copied().unwrap_or(Row::NONE));
            if row != Row::NONE {
                visit(at, self.get(row));
            }
        }
    }

    /// As [`Self::visit`], to change the values.
    #[inline]
    pub fn visit_mut(&mut self, rows: &[Row], mut visit: impl FnMut(usize, &mut [T])) {
        let ahead = rows_ahead(self.width() * size_of::<T>());
        for (at, &row) in rows.iter().enumerate() {
            self.prefetch(rows.get(at + ahead).copied().unwrap_or(Row::NONE));
            if row != Row::NONE {
                visit(at, self.get_mut(row));
            }
        }
    }

    /// Lends the column to threads that each write rows of their own.
    #[inline(always)]
    pub fn share(&mut self) -> Shared<'_, T> {
        self.view()
    }

    #[inline(always)]
    fn view(&self) -> Shared<'_, T> {
        Shared { chunks: &self.chunks, shape: self.shape, values: PhantomData }
    }
}

/// A column that several threads write at once, each to rows that no other touches.
#[derive(Clone, Copy)]
pub struct Shared<'a, T> {
    chunks: &'a [Pages],
    shape: Shape,
    values: PhantomData<T>,
}

impl<'a, T: Pod> Shared<'a, T> {
    /// Values per row.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.shape.width
    }

    /// The first of the values of `row`, which must be reserved.
    #[inline(always)]
    pub fn ptr(&self, row: Row) -> *mut T {
        let (chunk, offset) = self.shape.place(row);
        self.chunks[chunk].start().cast::<T>().wrapping_add(offset)
    }

    /// The values of `row`, which must be reserved, to be changed.
    ///
    /// # Safety
    /// Nothing else reads or writes this row while the result lives.
    #[inline(always)]
    pub unsafe fn get_mut(&self, row: Row) -> &'a mut [T] {
        // SAFETY: the row lies in a chunk, any bits are a `T`, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.ptr(row), self.width()) }
    }

    /// Starts to load `row`. Any number will do, [`Row::NONE`] included.
    #[inline(always)]
    pub fn prefetch(&self, row: Row) {
        self.prefetch_first(row, self.width());
    }

    /// Starts to load the first `len` values of `row`: a constant `len` unrolls.
    #[inline(always)]
    pub fn prefetch_first(&self, row: Row, len: usize) {
        let (chunk, offset) = self.shape.place(row);
        if let Some(chunk) = self.chunks.get(chunk) {
            prefetch_range(chunk.start().cast::<T>().wrapping_add(offset), len);
        }
    }
}

impl crate::gather::Source for Column<f32> {
    #[inline(always)]
    fn width(&self) -> usize {
        self.shape.width
    }

    #[inline(always)]
    fn prefetch(&self, row: Row, width: usize) {
        self.view().prefetch_first(row, width);
    }

    #[inline(always)]
    fn row<'a>(&'a self, row: Row, _: &'a mut [f32]) -> &'a [f32] {
        self.get(row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_keep_their_place_and_values_as_the_column_grows() {
        let mut column = Column::<u32>::new(1000);
        column.reserve(3).unwrap();
        column.get_mut(Row(2)).fill(7);
        let before = column.get(Row(2)).as_ptr();
        column.reserve(20_000).unwrap();
        column.get_mut(Row(19_999)).fill(9);
        assert_eq!(column.chunks.len(), 3);
        assert_eq!(column.get(Row(2)).as_ptr(), before);
        for (row, value) in [(1, 0), (2, 7), (3, 0), (19_998, 0), (19_999, 9)] {
            assert_eq!(column.get(Row(row)), [value; 1000]);
        }
    }

    #[test]
    fn element_offsets_do_not_wrap_at_32_bits() {
        for width in [1, 7, 64, 1024] {
            let (shape, row) = (Shape::new(width, 4), Row(u32::MAX - 1));
            let (chunk, offset) = shape.place(row);
            assert_eq!((chunk << shape.shift) * width + offset, row.index() * width);
        }
    }

    #[test]
    fn a_row_beyond_2_to_the_32_elements_is_its_own() {
        let mut column = Column::<f32>::new(1024);
        let far = Row((1 << 22) + 1);
        column.reserve(far.index() + 1).unwrap();
        column.get_mut(far).fill(1.0);
        assert_eq!((column.get(far)[1023], column.get(Row(1))[1023]), (1.0, 0.0));
    }
}
