//! Gradients in: one sum for each distinct id, added in the order of the batch.
//!
//! Gradients are read front to back. Only ids that repeat get a sum in memory; the gradient of any
//! other is used where it lies.

use std::ops::Range;

use multiversion::multiversion;

use crate::Error;
use crate::dedup::{Id, Part};
use crate::floats::Floats;
use crate::gather::add_scaled;
use crate::gradients::Gradients;
use crate::prefetch::{prefetch_range, rows_ahead};
use crate::width::{Width, with_width};
use crate::workers::{Workers, task_rows};

/// The most sums in a block.
pub const BLOCK_ROWS: usize = 128;

/// The most floats in a block's sums, which stay in the first cache.
const BLOCK_FLOATS: usize = 4096;

/// Positions of the batch whose lone groups make one task.
const TASK_POSITIONS: usize = 4096;

/// The sums of some consecutive groups. Each run of blocks starts with one that has none, so that
/// its first rows can be requested.
pub struct Block<'a, K> {
    /// The ids of the groups, and after them those that this thread takes next.
    pub ids: &'a [K],
    /// The position at which each first occurs.
    pub firsts: &'a [u32],
    /// The sum of each group.
    pub sums: &'a [&'a [f32]],
}

/// The summed gradient of each distinct id of a batch.
#[derive(Clone, Copy)]
pub(crate) struct Sums<'a, K> {
    pub(crate) parts: &'a [Part<K>],
    /// For each part, the sums of its repeated groups.
    pub(crate) repeated: &'a [Floats],
    pub(crate) gradients: Gradients<'a>,
}

enum Task {
    /// The repeated groups of a part.
    Repeated(usize),
    /// The lone groups of all parts at these positions.
    Lone(Range<usize>),
}

impl<'a, K: Id> Sums<'a, K> {
    /// Calls `apply` on blocks that together hold every group once.
    ///
    /// A repeated group goes to the thread that summed it. Lone ones are dealt out by position, as
    /// in a pull, so that a thread meets the rows that it gathered, and its gradients in a run.
    pub(crate) fn for_each(&self, workers: &Workers, apply: &(dyn Fn(Block<K>) + Sync)) {
        let (parts, positions) = (self.parts.len(), self.gradients.positions());
        let runs = positions.div_ceil(parts * TASK_POSITIONS);
        let start = move |run: usize| run * positions / (parts * runs);
        let tasks = (0..parts).flat_map(|part| {
            let lone = (part * runs..(part + 1) * runs).map(move |run| start(run)..start(run + 1));
            std::iter::once(Task::Repeated(part)).chain(lone.map(Task::Lone))
        });
        let workers = if parts > 1 { workers } else { &Workers::default() };
        workers.each(tasks, |task| match task {
            Task::Repeated(part) => self.apply_repeated(part, apply),
            Task::Lone(positions) => self.apply_lone(positions, apply),
        });
    }

    fn apply_repeated(&self, part: usize, apply: &dyn Fn(Block<K>)) {
        let mut all = self.repeated[part].chunks_exact(self.gradients.width);
        let (part, mut sums) = (&self.parts[part], [&[][..]; BLOCK_ROWS]);
        apply(Block { ids: &part.ids()[..part.repeated()], firsts: &[], sums: &[] });
        for first in (0..part.repeated()).step_by(BLOCK_ROWS) {
            let len = sums.iter_mut().zip(&mut all).map(|(to, sum)| *to = sum).count();
            let ids = &part.ids()[first..part.repeated()];
            apply(Block { ids, firsts: &part.firsts()[first..], sums: &sums[..len] });
        }
    }

    fn apply_lone(&self, positions: Range<usize>, apply: &dyn Fn(Block<K>)) {
        // Only the keys of bags have shares of a gradient, which need room.
        let (gradients, mut room) = (self.gradients, None);
        let spare = match gradients.spread {
            Some(_) => &mut room.insert(Spare([0.0; BLOCK_FLOATS])).0[..],
            None => &mut [],
        };
        let block_rows = (BLOCK_FLOATS / gradients.width).min(BLOCK_ROWS);
        for part in self.parts {
            let lone = &part.firsts()[part.repeated()..];
            let [start, end] = [positions.start, positions.end]
                .map(|bound| part.repeated() + lone.partition_point(|&at| (at as usize) < bound));
            apply(Block { ids: &part.ids()[start..end], firsts: &[], sums: &[] });
            for first in (start..end).step_by(block_rows) {
                let mut sums = [&[][..]; BLOCK_ROWS];
                let sums = &mut sums[..block_rows.min(end - first)];
                let firsts = &part.firsts()[first..];
                with_width!(gradients.width, |width| {
                    point_at_terms(width, gradients, firsts, spare, sums);
                });
                apply(Block { ids: &part.ids()[first..end], firsts, sums });
            }
        }
    }
}

/// Writes the sum of each repeated group of `part` to `sums`.
pub(crate) fn sum_repeated<K: Id>(
    part: &Part<K>,
    gradients: Gradients,
    sums: &mut Floats,
) -> Result<(), Error> {
    let sums = sums.try_open(part.repeated() * gradients.width)?;
    with_width!(gradients.width, |width| {
        copy_terms(width, gradients, &part.firsts()[..part.repeated()], sums);
        add_terms(width, gradients, part.repeats(), sums);
    });
    Ok(())
}

/// Writes the sum of each group of `part` to `out`.
pub fn write_sums<K: Id>(workers: &Workers, part: &Part<K>, gradients: Gradients, out: &mut [f32]) {
    let (width, step) = (gradients.width, task_rows(gradients.width));
    let tasks = part.firsts().chunks(step).zip(out.chunks_mut(step * width));
    workers.for_bytes(8 * width * part.ids().len()).each(tasks, |(firsts, out)| {
        with_width!(width, |width| copy_terms(width, gradients, firsts, out));
    });
    with_width!(width, |width| add_terms(width, gradients, part.repeats(), out));
}

#[repr(align(64))]
struct Spare([f32; BLOCK_FLOATS]);

/// Starts each of `sums` with the term of one of `positions`.
#[multiversion(targets("x86_64+avx2"))]
fn copy_terms<W: Width>(width: W, gradients: Gradients, positions: &[u32], sums: &mut [f32]) {
    let (width, ahead) = (width.get(), rows_ahead(4 * width.get()));
    for (turn, (&at, sum)) in positions.iter().zip(sums.chunks_exact_mut(width)).enumerate() {
        if let Some(&later) = positions.get(turn + ahead) {
            gradients.prefetch(width, later);
        }
        let (share, row) = gradients.term(width, at);
        set_scaled(sum, share, row);
    }
}

/// Adds the term of each position to the sum of its group.
#[multiversion(targets("x86_64+avx2"))]
fn add_terms<W: Width>(width: W, gradients: Gradients, repeats: &[[u32; 2]], sums: &mut [f32]) {
    let (width, ahead) = (width.get(), rows_ahead(4 * width.get()));
    for (turn, &[at, group]) in repeats.iter().enumerate() {
        if let Some(&[later, group]) = repeats.get(turn + ahead) {
            gradients.prefetch(width, later);
            prefetch_range(sums.as_ptr().wrapping_add(group as usize * width), width);
        }
        let (share, row) = gradients.term(width, at);
        add_scaled(&mut sums[group as usize * width..][..width], share, row);
    }
}

/// Points each of `sums` at the gradient of one of `positions`, or at its share of it in `spare`.
#[multiversion(targets("x86_64+avx2"))]
fn point_at_terms<'a, W: Width>(
    width: W,
    gradients: Gradients<'a>,
    positions: &[u32],
    spare: &'a mut [f32],
    sums: &mut [&'a [f32]],
) {
    let (width, ahead) = (width.get(), sums.len());
    let mut spares = spare.chunks_exact_mut(width);
    for (turn, (sum, &at)) in sums.iter_mut().zip(positions).enumerate() {
        if let Some(&later) = positions.get(turn + ahead) {
            gradients.prefetch(width, later);
        }
        let share;
        (share, *sum) = gradients.term(width, at);
        if share != 1.0 {
            let spare = spares.next().expect("there is room for a block of shares");
            set_scaled(spare, share, sum);
            *sum = spare;
        }
    }
}

#[inline(always)]
fn set_scaled(sum: &mut [f32], scale: f32, row: &[f32]) {
    sum.iter_mut().zip(row).for_each(|(sum, value)| *sum = scale * value);
}
