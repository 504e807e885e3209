//! Runs a program on the CPU, one instruction at a time over a block of rows.
//!
//! A block's values lie end to end in slots that fit the first-level cache together, so each
//! instruction is a plain vector loop, and its dispatch is paid once for all rows. The rows of later
//! blocks are requested between the instructions, so memory works while the arithmetic runs.

mod arithmetic;
mod code;

use std::cell::Cell;
use std::ops::Range;

use heter_table::internal::Floats;

use self::arithmetic::{RUN, Slots};
use self::code::{Code, Instruction};
use crate::cpu::Kernel;
use crate::places::{PER_ROW, Places, Shape};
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
    unsafe fn update_avx2(&self, places: &Places<'_>, grads: &[&[f32]]) {
        // SAFETY: the contract is this method's own.
        unsafe { self.update_by_width(places, grads) }
    }

    /// # Safety
    /// As [`Kernel::update_rows`].
    #[inline(always)]
    unsafe fn update_by_width(&self, places: &Places<'_>, grads: &[&[f32]]) {
        // SAFETY: the contract is this method's own, and each `DIM` is the rows' width.
        unsafe {
            match places.shape.dim {
                1 => self.update::<1>(places, grads),
                8 => self.update::<8>(places, grads),
                16 => self.update::<16>(places, grads),
                32 => self.update::<32>(places, grads),
                64 => self.update::<64>(places, grads),
                _ => self.update::<ANY_DIM>(places, grads),
            }
        }
    }

    /// # Safety
    /// As [`Kernel::update_rows`], and `DIM` is [`ANY_DIM`] or the rows' width.
    #[inline(always)]
    unsafe fn update<const DIM: usize>(&self, shared: &Places<'_>, grads: &[&[f32]]) {
        let dim = if DIM == ANY_DIM { shared.shape.dim } else { DIM };
        let places = Places { shape: Shape { dim, ..shared.shape }, ..*shared };
        let (code, distance, block) = (&self.0, places.ahead, block_rows(dim));
        let burst = block.div_ceil(code.element_instructions.max(1));
        self.with_slots(
            places.hyper,
            block,
            dim,
            #[inline(always)]
            |slots| {
                for (first, grads) in (0..).step_by(block).zip(grads.chunks(block)) {
                    let own = first..first + grads.len();
                    let mut ahead = places.rows(first + distance..own.end + distance);
                    // SAFETY: the rows are ones to update, and are this thread's.
                    unsafe { self.load(&places, own.clone(), grads, slots) };
                    for instruction in &code.body {
                        if instruction.to.level == Level::Element {
                            for row in ahead.by_ref().take(burst) {
                                places.claim(row);
                            }
                        }
                        slots.run::<DIM>(instruction, own.len());
                    }
                    ahead.for_each(|row| places.claim(row));
                    // SAFETY: as above.
                    unsafe {
                        if !self.store(&places, own.clone(), slots) {
                            self.undo(shared, own, slots);
                        }
                    }
                }
            },
        );
    }

    /// # Safety
    /// The rows at `positions` are ones to update, and nothing else touches them.
    #[inline(always)]
    unsafe fn load(
        &self,
        places: &Places<'_>,
        positions: Range<usize>,
        grads: &[&[f32]],
        slots: &mut Slots,
    ) {
        let (dim, rows) = (places.shape.dim, places.rows(positions));
        for (to, grad) in slots.get_mut(self.0.grad).chunks_exact_mut(dim).zip(grads) {
            to.copy_from_slice(&grad[..dim]);
        }
        let (elements, per_row) = self.0.inputs.split_at(1 + places.shape.per_element);
        for (place, &slot) in places.element_places().zip(elements) {
            for (to, row) in slots.get_mut(slot).chunks_exact_mut(dim).zip(rows.clone()) {
                // SAFETY: the contract is this method's own.
                to.copy_from_slice(&unsafe { places.values(row, place) }[..dim]);
            }
        }
        for (piece, &slot) in per_row.iter().enumerate() {
            for (to, row) in slots.get_mut(slot).iter_mut().zip(rows.clone()) {
                // SAFETY: as above.
                *to = unsafe { places.values(row, PER_ROW)[piece] };
            }
        }
    }

    /// Writes the results to the rows at `positions`, and says whether none has overflowed.
    ///
    /// # Safety
    /// As [`Self::load`].
    #[inline(always)]
    unsafe fn store(&self, places: &Places<'_>, positions: Range<usize>, slots: &Slots) -> bool {
        let (elements, per_row) = self.0.results.split_at(1 + places.shape.per_element);
        let (dim, rows, mut is_well) = (places.shape.dim, places.rows(positions), true);
        for (place, &slot) in places.element_places().zip(elements) {
            let values = &slots.get(slot)[..rows.len() * dim];
            for (row, values) in rows.clone().zip(values.chunks_exact(dim)) {
                // SAFETY: the contract is this method's own.
                unsafe { &mut places.values(row, place)[..dim] }.copy_from_slice(values);
            }
            is_well &= places.can_hold(place, values);
        }
        for (piece, &slot) in per_row.iter().enumerate() {
            let values = &slots.get(slot)[..rows.len()];
            for (row, &value) in rows.clone().zip(values) {
                // SAFETY: as above.
                unsafe { places.values(row, PER_ROW)[piece] = value };
            }
            is_well &= places.can_hold(PER_ROW, values);
        }
        is_well
    }

    /// Gives the rows at those of `positions` that have overflowed the values that they were loaded
    /// with.
    ///
    /// # Safety
    /// As [`Self::load`].
    #[cold]
    unsafe fn undo(&self, places: &Places<'_>, positions: Range<usize>, slots: &Slots) {
        for (in_block, at) in positions.enumerate() {
            let old = self.0.inputs.iter().flat_map(|&slot| slots.of_row(slot, in_block));
            // SAFETY: the contract is this method's own.
            unsafe { places.undo(at, places.element_places().chain([PER_ROW]), old.copied()) };
        }
    }
}

#[inline(always)]
fn block_rows(dim: usize) -> usize {
    (BLOCK_FLOATS / dim).clamp(1, 2 * RUN)
}

impl Kernel for Interpreter {
    fn rows_ahead(&self, shape: Shape) -> usize {
        block_rows(shape.dim) + 8
    }

    unsafe fn update_rows(&self, places: &Places<'_>, grads: &[&[f32]]) {
        // SAFETY: the contract is this method's own, and AVX2 is used only where it is found.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            match crate::cpu::has_avx2() {
                true => self.update_avx2(places, grads),
                false => self.update::<ANY_DIM>(places, grads),
            }
            #[cfg(not(target_arch = "x86_64"))]
            self.update_by_width(places, grads);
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
