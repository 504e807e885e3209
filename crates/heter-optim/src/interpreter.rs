//! Runs a program on the CPU, one instruction at a time over a block of rows.
//!
//! A block's values lie end to end in slots that fit the first-level cache together, so each
//! instruction is a plain vector loop, and its dispatch is paid once for all rows. The rows of later
//! blocks are requested between the instructions, so memory works while the arithmetic runs.

mod arithmetic;
mod code;

use std::cell::Cell;

use heter_table::Row;
use heter_table::internal::Floats;

use self::arithmetic::{RUN, Slots};
use self::code::{Code, Instruction, Slot};
use crate::cpu::{Columns, Kernel};
use crate::piece::Piece;
use crate::program::{Level, Program};
use crate::view::{ANY_DIM, Slices};

/// The floats of one slot of elements, unless a single row has more.
const BLOCK_FLOATS: usize = 512;

/// More scratch than this, which only dense parameters need, is not kept between calls.
const KEPT_FLOATS: usize = 1 << 20;

thread_local! {
    static SCRATCH: Cell<Floats> = Cell::default();
}

pub(crate) struct Interpreter(Code);

impl Interpreter {
    pub(crate) fn new(program: &Program) -> Self {
        Self(Code::new(program))
    }

    /// Calls `work` with slots for `rows` rows, of which those that no row changes are filled.
    #[inline(always)]
    fn with_slots(&self, hyper: &[f32], rows: usize, dim: usize, work: impl FnOnce(&mut Slots)) {
        let mut scratch = SCRATCH.take();
        let mut slots = Slots::new(&mut scratch, self.0.slots, rows, dim);
        for &(slot, input) in &self.0.uniforms {
            slots.get_mut(slot).fill(input.value(hyper, dim));
        }
        self.0.prologue.iter().for_each(|instruction| slots.run::<ANY_DIM>(instruction, 1));
        work(&mut slots);
        if scratch.len() <= KEPT_FLOATS {
            SCRATCH.set(scratch);
        }
    }

    /// # Safety
    /// As [`Kernel::update_rows`].
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi2")]
    unsafe fn update_avx2(&self, columns: &Columns<'_>, rows: &[Row], grads: &[&[f32]]) {
        // SAFETY: the contract is this method's own.
        unsafe { self.update_by_width(columns, rows, grads) }
    }

    /// # Safety
    /// As [`Kernel::update_rows`].
    #[inline(always)]
    unsafe fn update_by_width(&self, columns: &Columns<'_>, rows: &[Row], grads: &[&[f32]]) {
        // SAFETY: the contract is this method's own, and each `DIM` is the columns' width.
        unsafe {
            match columns.weights.width() {
                1 => self.update::<1>(columns, rows, grads),
                8 => self.update::<8>(columns, rows, grads),
                16 => self.update::<16>(columns, rows, grads),
                32 => self.update::<32>(columns, rows, grads),
                64 => self.update::<64>(columns, rows, grads),
                _ => self.update::<ANY_DIM>(columns, rows, grads),
            }
        }
    }

    /// # Safety
    /// As [`Kernel::update_rows`], and `DIM` is [`ANY_DIM`] or the columns' width.
    #[inline(always)]
    unsafe fn update<const DIM: usize>(
        &self,
        shared: &Columns<'_>,
        rows: &[Row],
        grads: &[&[f32]],
    ) {
        let dim = if DIM == ANY_DIM { shared.weights.width() } else { DIM };
        let columns = Columns { weights: shared.weights.of_width(dim), ..*shared };
        let block = (BLOCK_FLOATS / dim).clamp(1, 2 * RUN);
        let distance = columns.rows_ahead().max(block);
        if grads.is_empty() {
            return columns.claim(&rows[..distance.min(rows.len())]);
        }
        let code = &self.0;
        let burst = block.div_ceil(code.element_instructions.max(1));
        self.with_slots(
            columns.hyper,
            block,
            dim,
            #[inline(always)]
            |slots| {
                for (first, grads) in (0..).step_by(block).zip(grads.chunks(block)) {
                    let own = &rows[first..][..grads.len()];
                    let ahead = rows.get(first + distance..).unwrap_or_default();
                    let mut ahead = ahead[..own.len().min(ahead.len())].chunks(burst);
                    // SAFETY: the rows are within the columns, and are this thread's.
                    unsafe { self.load(&columns, (first, own), grads, slots, dim) };
                    for instruction in &code.body {
                        if instruction.to.level == Level::Element {
                            columns.claim(ahead.next().unwrap_or_default());
                        }
                        slots.run::<DIM>(instruction, own.len());
                    }
                    ahead.for_each(|rows| columns.claim(rows));
                    // SAFETY: as above.
                    unsafe {
                        if !Self::store(&columns, (first, own), slots, &code.results, dim) {
                            self.undo(shared, first, own, slots);
                        }
                    }
                }
            },
        );
    }

    /// # Safety
    /// `rows`, from the position `first` on, are within the columns, which are `dim` wide, and nothing
    /// else touches them.
    #[inline(always)]
    unsafe fn load(
        &self,
        columns: &Columns<'_>,
        (first, rows): (usize, &[Row]),
        grads: &[&[f32]],
        slots: &mut Slots,
        dim: usize,
    ) {
        for (to, grad) in slots.get_mut(self.0.grad).chunks_exact_mut(dim).zip(grads) {
            to.copy_from_slice(&grad[..dim]);
        }
        let (elements, per_row) = self.0.inputs.split_at(1 + columns.per_element.len());
        for (column, &slot) in columns.elements().zip(elements) {
            let column = column.of_width(dim);
            for (at, (to, &row)) in slots.get_mut(slot).chunks_exact_mut(dim).zip(rows).enumerate()
            {
                // SAFETY: the contract is this method's own.
                to.copy_from_slice(unsafe { column.get_mut(row, first + at) });
            }
        }
        let Some(column) = columns.per_row else { return };
        for (piece, &slot) in per_row.iter().enumerate() {
            for (to, &row) in slots.get_mut(slot).iter_mut().zip(rows) {
                // SAFETY: as above.
                *to = unsafe { column.get_mut(row)[piece] };
            }
        }
    }

    /// Writes the values in the slots `from` to `rows`, and says whether none has overflowed.
    ///
    /// # Safety
    /// As [`Self::load`].
    #[inline(always)]
    unsafe fn store(
        columns: &Columns<'_>,
        (first, rows): (usize, &[Row]),
        slots: &Slots,
        from: &[Slot],
        dim: usize,
    ) -> bool {
        let (elements, per_row) = from.split_at(1 + columns.per_element.len());
        let mut is_well = true;
        for (column, &slot) in columns.elements().zip(elements) {
            let (column, values) = (column.of_width(dim), &slots.get(slot)[..rows.len() * dim]);
            for (at, (&row, values)) in rows.iter().zip(values.chunks_exact(dim)).enumerate() {
                // SAFETY: the contract is this function's own.
                unsafe { column.get_mut(row, first + at) }.copy_from_slice(values);
            }
            is_well &= column.can_hold(values);
        }
        let Some(column) = columns.per_row else { return is_well };
        for (piece, &slot) in per_row.iter().enumerate() {
            let values = &slots.get(slot)[..rows.len()];
            for (&row, &value) in rows.iter().zip(values) {
                // SAFETY: as above.
                unsafe { column.get_mut(row)[piece] = value };
            }
            is_well &= Piece::Column(column).can_hold(values);
        }
        is_well
    }

    /// Gives those of `rows` that have overflowed the values that they were loaded with.
    ///
    /// # Safety
    /// As [`Self::load`].
    #[cold]
    unsafe fn undo<'a>(&self, columns: &Columns<'a>, first: usize, rows: &[Row], slots: &Slots) {
        for (at, &row) in rows.iter().enumerate() {
            let old = self.0.inputs.iter().flat_map(|&slot| slots.of_row(slot, at));
            let pieces = columns.elements().chain(columns.per_row.map(Piece::Column));
            // SAFETY: the caller has the row alone, and one of its slices lives at a time.
            let now = |piece: Piece<'a>| unsafe { piece.get_mut(row, first + at) };
            if pieces.clone().any(|piece| !piece.can_hold(now(piece))) {
                pieces.flat_map(now).zip(old).for_each(|(now, old)| *now = *old);
                (columns.undone)(first + at);
            }
        }
    }
}

impl Kernel for Interpreter {
    unsafe fn update_rows(&self, columns: &Columns<'_>, rows: &[Row], grads: &[&[f32]]) {
        // SAFETY: the contract is this method's own, and AVX2 is used only where it is found.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            match crate::cpu::has_avx2() {
                true => self.update_avx2(columns, rows, grads),
                false => self.update::<ANY_DIM>(columns, rows, grads),
            }
            #[cfg(not(target_arch = "x86_64"))]
            self.update_by_width(columns, rows, grads);
        }
    }

    fn update_slices(&self, row: Slices<'_, '_>) {
        let (code, dim) = (&self.0, row.weights.len());
        let elements =
            [row.weights].into_iter().chain(row.per_element.iter_mut().map(|p| &mut **p));
        let mut pieces = Vec::from_iter(elements.chain(row.per_row.chunks_mut(1)));
        self.with_slots(row.hyper, 1, dim, |slots| {
            slots.get_mut(code.grad)[..dim].copy_from_slice(row.grads);
            for (piece, &slot) in pieces.iter().zip(&code.inputs) {
                slots.get_mut(slot)[..piece.len()].copy_from_slice(piece);
            }
            code.body
                .iter()
                .for_each(|instruction: &Instruction| slots.run::<ANY_DIM>(instruction, 1));
            for (piece, &slot) in pieces.iter_mut().zip(&code.results) {
                piece.copy_from_slice(slots.of_row(slot, 0));
            }
        });
    }
}
