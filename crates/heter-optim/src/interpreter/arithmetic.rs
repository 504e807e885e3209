//! The slots of a block, and the loop of each instruction.

use std::array::from_fn;

use heter_table::internal::Floats;

use super::code::{Action, Instruction, Slot};
use crate::program::Level;
use crate::view::{ANY_DIM, LANES, add_lanes};

/// The floats in one turn of a loop. Every slot holds whole runs, whose spare ends mean nothing.
pub(super) const RUN: usize = 32;

pub(super) struct Slots<'a> {
    values: &'a mut [f32],
    /// For each level, where its slots start and how long each is.
    levels: [(usize, usize); 3],
    dim: usize,
}

impl<'a> Slots<'a> {
    /// Room for `counts` slots of each level, for `rows` rows of `dim`.
    #[inline(always)]
    pub(super) fn new(
        scratch: &'a mut Floats,
        counts: [usize; 3],
        rows: usize,
        dim: usize,
    ) -> Self {
        let (lengths, mut end) = ([1, rows, rows * dim].map(|len| len.next_multiple_of(RUN)), 0);
        let levels = from_fn(|level| {
            end += counts[level] * lengths[level];
            (end - counts[level] * lengths[level], lengths[level])
        });
        Self { values: scratch.open(end), levels, dim }
    }

    #[inline(always)]
    fn span(&self, slot: Slot) -> std::ops::Range<usize> {
        let (start, len) = self.levels[slot.level as usize];
        start + slot.number * len..start + (slot.number + 1) * len
    }

    #[inline(always)]
    pub(super) fn get(&self, slot: Slot) -> &[f32] {
        &self.values[self.span(slot)]
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, slot: Slot) -> &mut [f32] {
        let span = self.span(slot);
        &mut self.values[span]
    }

    /// What a slot of rows or elements holds for the row at `position`.
    pub(super) fn of_row(&self, slot: Slot, position: usize) -> &[f32] {
        let width = if slot.level == Level::Element { self.dim } else { 1 };
        &self.get(slot)[position * width..][..width]
    }

    /// Runs `instruction` on the first `rows` rows. `DIM` is their width, or [`ANY_DIM`].
    #[inline(always)]
    pub(super) fn run<const DIM: usize>(&mut self, instruction: &Instruction, rows: usize) {
        let dim = if DIM == ANY_DIM { self.dim } else { DIM };
        let Instruction { action, to, from } = *instruction;
        let at = (to, from, [1, rows, rows * dim][to.level as usize]);
        match action {
            Action::Spread if from[0].level == Level::Step => self.map(at, |[a]| a),
            Action::Spread => {
                let spans = [self.span(to), self.span(from[0])];
                let Ok([to, from]) = self.values.get_disjoint_mut(spans) else {
                    unreachable!("two levels")
                };
                to.chunks_exact_mut(dim).zip(&from[..rows]).for_each(|(to, &value)| to.fill(value));
            }
            Action::Sum => {
                let spans = [self.span(to), self.span(from[0])];
                let Ok([to, from]) = self.values.get_disjoint_mut(spans) else {
                    unreachable!("two levels")
                };
                for (to, terms) in to[..rows].iter_mut().zip(from.chunks_exact(dim)) {
                    *to = sum(terms);
                }
            }
            Action::Neg => self.map(at, |[a]| -a),
            Action::Sqrt => self.map(at, |[a]| a.sqrt()),
            Action::Abs => self.map(at, |[a]| a.abs()),
            Action::Add => self.map(at, |[a, b]| a + b),
            Action::Sub => self.map(at, |[a, b]| a - b),
            Action::Mul => self.map(at, |[a, b]| a * b),
            Action::Div => self.map(at, |[a, b]| a / b),
            Action::IfLess => self.map(at, |[a, b, x, y]| if a < b { x } else { y }),
            Action::IfAtMost => self.map(at, |[a, b, x, y]| if a <= b { x } else { y }),
            Action::IfEqual => self.map(at, |[a, b, x, y]| if a == b { x } else { y }),
            Action::ProductPlus => self.map(at, |[a, b, c]| a * b + c),
            Action::MinusProduct => self.map(at, |[a, b, c]| c - a * b),
            Action::Products => self.map(at, |[a, b, c, d]| a * b + c * d),
            Action::OverRootPlus => self.map(at, |[a, b, c]| a / (b.sqrt() + c)),
        }
    }

    /// Gives the first `len` values of `to` the result of `op` on those of `from`, of which it may be one.
    #[inline(always)]
    fn map<const N: usize>(
        &mut self,
        (to, from, len): (Slot, [Slot; 4], usize),
        op: impl Fn([f32; N]) -> f32,
    ) {
        let runs = len.div_ceil(RUN);
        // A value for the whole step has one run, which is read again and again.
        let stride = |slot: Slot| if slot.level == Level::Step { 0 } else { RUN };
        let start = |slot: Slot| {
            let span = self.span(slot);
            assert!(span.end <= self.values.len() && stride(slot) * runs <= span.len());
            span.start
        };
        let (first, firsts) = (start(to), from_fn::<_, N, _>(|at| start(from[at])));
        let values = self.values.as_mut_ptr();
        let mut sources = firsts.map(|first| values.wrapping_add(first));
        let mut target = values.wrapping_add(first);
        for _ in 0..runs {
            for at in (0..RUN).step_by(LANES) {
                // SAFETY: each slot has this many runs, and no reference to them lives meanwhile.
                unsafe {
                    let inputs = sources.map(|source| source.add(at).cast::<[f32; LANES]>().read());
                    let results: [f32; LANES] =
                        from_fn(|lane| op(from_fn(|input| inputs[input][lane])));
                    target.add(at).cast::<[f32; LANES]>().write(results);
                }
            }
            sources = from_fn(|at| sources[at].wrapping_add(stride(from[at])));
            target = target.wrapping_add(stride(to));
        }
    }
}

/// The sum of one row's `terms`, in the order of every backend.
#[inline(always)]
fn sum(terms: &[f32]) -> f32 {
    let (mut lanes, (blocks, rest)) = ([0.0; LANES], terms.as_chunks::<LANES>());
    for block in blocks {
        lanes = from_fn(|lane| lanes[lane] + block[lane]);
    }
    lanes.iter_mut().zip(rest).for_each(|(lane, term)| *lane += term);
    add_lanes(lanes)
}
