//! Row storage that grows by chunks. The first doubles until it is whole, so that a small table maps
//! little; from then on rows never move.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;

use crate::pages::{HUGE_BYTES, Pages};
use crate::prefetch::{claim_range, prefetch_range, rows_ahead};
use crate::workers::{Workers, task_rows};
use crate::{Error, Row};

/// The most bytes in a chunk. Its pages cost nothing until their rows are used.
const CHUNK_BYTES: usize = 32 << 20;

/// The fewest bytes in the first chunk: one small page.
const MIN_BYTES: usize = 4 << 10;

/// `width` values of `T` for each [`Row`], all zero at first.
pub struct Column<T> {
    chunks: Vec<Pages>,
    /// The rows that the chunks have room for.
    mapped: usize,
    origins: Vec<Origin>,
    shape: Shape,
    rows: usize,
    /// The rows below this have been created, so their pages are there.
    populated: usize,
    values: PhantomData<T>,
}

/// Where row 0 would lie if a chunk reached back that far, which saves masking a row's number.
#[derive(Clone, Copy)]
struct Origin(*mut u8);

// SAFETY: it only stands for an address in the column's own pages.
unsafe impl Send for Origin {}
// SAFETY: as above.
unsafe impl Sync for Origin {}

/// Where a row lies.
#[derive(Clone, Copy)]
struct Shape {
    width: usize,
    /// A chunk holds `1 << shift` rows.
    shift: u32,
}

impl Shape {
    #[inline(always)]
    fn new(width: usize, value_bytes: usize) -> Self {
        Self {
            width,
            shift: (CHUNK_BYTES / width.saturating_mul(value_bytes).max(1)).max(1).ilog2(),
        }
    }

    /// The chunk of `row`, and the offset of its first value from that chunk's origin.
    #[inline(always)]
    fn place(self, row: Row) -> (usize, usize) {
        (row.index() >> self.shift, row.index().wrapping_mul(self.width))
    }
}

impl<T: Pod> Column<T> {
    /// A column of no rows.
    pub fn new(width: usize) -> Self {
        const { assert!(align_of::<T>() <= MIN_BYTES) };
        let shape = Shape::new(width, size_of::<T>());
        let (chunks, origins) = Default::default();
        Self { chunks, mapped: 0, origins, shape, rows: 0, populated: 0, values: PhantomData }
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
        if rows >= Row::NONE.index() {
            return Err(Error::TooManyRows);
        }
        let (row_bytes, chunk_rows) =
            (self.width().saturating_mul(size_of::<T>()).max(1), 1 << self.shape.shift);
        // Each round adds a chunk, or doubles the first.
        while self.mapped < rows {
            let is_first = self.mapped < chunk_rows;
            let wanted = if is_first { rows.max(MIN_BYTES / row_bytes) } else { chunk_rows };
            let held = wanted.next_power_of_two().min(chunk_rows);
            let chunk = Pages::new(held * row_bytes)?;
            if held * row_bytes > HUGE_BYTES {
                chunk.prefer_huge();
            }
            if let Some(old) = self.chunks.pop_if(|_| is_first) {
                // SAFETY: the two mappings are distinct, and both hold the reserved rows.
                unsafe { chunk.start().copy_from_nonoverlapping(old.start(), self.bytes()) };
                (self.mapped, _) = (0, self.origins.pop());
            }
            let before = self.mapped * self.width() * size_of::<T>();
            self.origins.push(Origin(chunk.start().wrapping_sub(before)));
            self.chunks.push(chunk);
            self.mapped += held;
        }
        self.rows = self.rows.max(rows);
        Ok(())
    }

    /// Returns the memory of the rows from number `rows` on to the system. If they are reserved
    /// again, they may hold anything.
    #[doc(hidden)]
    pub fn truncate(&mut self, rows: usize) {
        let row_bytes = self.width() * size_of::<T>();
        for (number, chunk) in self.chunks.iter_mut().enumerate().skip(rows >> self.shape.shift) {
            chunk.discard_from(rows.saturating_sub(number << self.shape.shift) * row_bytes);
        }
        (self.rows, self.populated) = (self.rows.min(rows), self.populated.min(rows));
    }

    /// Returns all memory to the system, leaving no rows.
    pub fn release(&mut self) {
        *self = Self::new(self.width());
    }

    /// The values of `row`.
    ///
    /// # Panics
    /// If it is not reserved.
    #[inline(always)]
    pub fn get(&self, row: Row) -> &[T] {
        // SAFETY: the row lies in a chunk, any bits are a `T`, and writers need `&mut self`.
        unsafe { std::slice::from_raw_parts(self.view().ptr(row), self.width()) }
    }

    /// As [`Self::get`], in fewer steps where the `width` is a constant.
    #[inline(always)]
    pub(crate) fn get_of_width(&self, row: Row, width: usize) -> &[T] {
        // SAFETY: as in `get`, and `of_width` checks the width.
        unsafe { std::slice::from_raw_parts(self.view().of_width(width).ptr(row), width) }
    }

    /// The values of `row`, to be changed.
    ///
    /// # Panics
    /// If it is not reserved.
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

    /// Calls `create` on runs of new `rows`, from several threads, each run with its position.
    #[doc(hidden)]
    pub fn create(
        &mut self,
        workers: &Workers,
        rows: &[Row],
        create: impl Fn(Shared<T>, usize, &[Row]) + Sync,
    ) where
        T: Send + Sync,
    {
        let row_bytes = self.width() * size_of::<T>();
        let workers = workers.for_bytes(rows.len() * (2 * row_bytes).max(64));
        let end = rows.iter().map(|row| row.0.wrapping_add(1)).max().unwrap_or(0) as usize;
        if workers.threads() > 1 && end > self.populated && self.bytes() > HUGE_BYTES {
            self.populate(workers, self.populated.max(end.saturating_sub(rows.len()))..end);
        }
        self.populated = self.populated.max(end);
        let (step, column) = (task_rows(row_bytes / 4), self.share());
        workers.each(rows.chunks(step).enumerate(), |(run, rows)| create(column, run * step, rows));
    }

    /// Threads that first touch a huge page together each clear one, so here each takes its own.
    fn populate(&self, workers: &Workers, rows: Range<usize>) {
        let (shift, row_bytes) = (self.shape.shift, self.width() * size_of::<T>());
        let pages = (rows.start >> shift..=(rows.end - 1) >> shift).flat_map(|chunk| {
            let page = |row: usize| {
                (row.saturating_sub(chunk << shift).min(1 << shift) * row_bytes)
                    .div_ceil(HUGE_BYTES)
            };
            (page(rows.start)..page(rows.end)).map(move |page| (chunk, page))
        });
        let chunks = &self.chunks;
        workers.each(pages, |(chunk, page)| chunks[chunk].populate(page));
    }

    /// Lends the column to threads that each write rows of their own.
    #[doc(hidden)]
    #[inline(always)]
    pub fn share(&mut self) -> Shared<'_, T> {
        self.view()
    }

    #[inline(always)]
    pub(crate) fn view(&self) -> Shared<'_, T> {
        Shared { origins: &self.origins, rows: self.rows, shape: self.shape, values: PhantomData }
    }
}

/// A column that several threads write at once, each to rows that no other touches.
#[derive(Clone, Copy)]
pub struct Shared<'a, T> {
    origins: &'a [Origin],
    rows: usize,
    shape: Shape,
    values: PhantomData<T>,
}

impl<'a, T: Pod> Shared<'a, T> {
    /// Values per row.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.shape.width
    }

    /// The same column. Where its `width` is a constant, finding a row then takes fewer steps.
    #[inline(always)]
    pub(crate) fn of_width(self, width: usize) -> Self {
        assert!(width == self.width());
        Self { shape: Shape::new(width, size_of::<T>()), ..self }
    }

    /// The first of the values of `row`, which must be reserved.
    #[inline(always)]
    fn ptr(&self, row: Row) -> *mut T {
        assert!(row.index() < self.rows, "a row is used before it is reserved");
        let (chunk, offset) = self.shape.place(row);
        // SAFETY: every reserved row has a chunk.
        unsafe { self.origins.get_unchecked(chunk) }.0.cast::<T>().wrapping_add(offset)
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

    /// Writes the start of each of `rows` to every `stride`th of `starts`. The first `used` must be
    /// reserved. The others are only to be requested, and any number will do.
    #[inline(always)]
    pub fn locate(&self, rows: &[Row], used: usize, starts: &mut [*mut T], stride: usize) {
        let Some(last) = (self.rows as u32).checked_sub(1) else { return assert!(used == 0) };
        let highest = rows[..used].iter().fold(0, |highest, row| highest.max(row.0));
        assert!(highest <= last, "a row is used before it is reserved");
        assert!(rows.is_empty() || (rows.len() - 1).saturating_mul(stride) < starts.len());
        for (at, row) in rows.iter().enumerate() {
            let (chunk, offset) = self.shape.place(Row(row.0.min(last)));
            // SAFETY: every reserved row has a chunk, and the last start is within the slice.
            unsafe {
                let origin = self.origins.get_unchecked(chunk).0.cast::<T>();
                *starts.get_unchecked_mut(at * stride) = origin.wrapping_add(offset);
            }
        }
    }

    /// Starts to load `row`. Any number will do, [`Row::NONE`] included.
    #[inline(always)]
    pub fn prefetch(&self, row: Row) {
        self.start_of(row).inspect(|&start| prefetch_range(start, self.width()));
    }

    /// Starts to load the first `len` values of `row`, to be changed. A constant `len` unrolls.
    #[inline(always)]
    pub fn claim(&self, row: Row, len: usize) {
        self.start_of(row).inspect(|&start| claim_range(start, len));
    }

    #[inline(always)]
    fn start_of(&self, row: Row) -> Option<*const T> {
        let (chunk, offset) = self.shape.place(row);
        Some(self.origins.get(chunk)?.0.cast::<T>().wrapping_add(offset))
    }
}

impl<T> std::fmt::Debug for Column<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Column")
            .field("width", &self.shape.width)
            .field("rows", &self.rows)
            .finish()
    }
}

impl crate::gather::RowSource for Column<f32> {
    #[inline(always)]
    fn width(&self) -> usize {
        self.shape.width
    }

    #[inline(always)]
    fn prefetch(&self, row: Row, width: usize) {
        self.view().of_width(width).prefetch(row);
    }

    #[inline(always)]
    fn row<'a>(&'a self, row: Row, spare: &'a mut [f32]) -> &'a [f32] {
        self.get_of_width(row, spare.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_keep_their_values_as_the_column_grows_and_their_place_once_it_is_large() {
        let mut column = Column::<u32>::new(1000);
        column.reserve(3).unwrap();
        column.get_mut(Row(2)).fill(7);
        assert_eq!(column.mapped, 4);
        (4..9000).step_by(333).for_each(|rows| column.reserve(rows).unwrap());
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
            assert_eq!(chunk, row.index() >> shape.shift);
            assert_eq!(offset as u64, u64::from(row.0) * width as u64);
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
