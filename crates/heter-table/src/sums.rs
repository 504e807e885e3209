//! One sum of gradients for each distinct row of a batch.
//!
//! Only rows that repeat get a sum in memory; the gradient of any other is used where it lies.

use crate::check::{Largest, bound_on_terms, largest_bits};
use crate::dedup::{Groups, Part};
use crate::floats::Floats;
use crate::gradients::Gradients;
use crate::lone::{Marks, RUN_POSITIONS, Run};
use crate::reduce::{point_at_terms, sum_and_bound, sum_repeated};
use crate::width::with_width;
use crate::workers::Workers;
use crate::{Error, Row};

/// The most sums in a block.
pub const BLOCK_ROWS: usize = 128;

/// The most floats in a block's sums, which stay in the first cache.
const BLOCK_FLOATS: usize = 4096;

/// The sums of some consecutive groups. Each run of blocks starts with one that has none, so that
/// its first rows can be requested.
pub struct Block<'a> {
    /// The rows of the groups, and after them those that this thread takes next.
    pub ids: &'a [Row],
    /// The position at which each first occurs.
    pub firsts: &'a [u32],
    /// The sum of each group.
    pub sums: &'a [&'a [f32]],
}

/// The positions of a batch, grouped by row, and the sums of the groups that repeat.
#[derive(Default)]
pub(crate) struct Reduction {
    groups: Groups<Row>,
    /// For each part of the groups.
    repeated: Vec<(Marks, Floats)>,
    /// The first `used_runs` are the batch's.
    runs: Vec<Run>,
    used_runs: usize,
}

impl Reduction {
    /// Groups `batch`, whose gradients are `width` wide, unless that was done and it is `None`.
    /// Sums the `gradients` if there are any, and returns a magnitude that no sum exceeds.
    pub(crate) fn build(
        &mut self,
        workers: &Workers,
        (batch, width): (Option<&[Row]>, usize),
        gradients: Option<Gradients>,
    ) -> Result<f32, Error> {
        let largest = Largest::default();
        let sum = |part: &Part<Row>, sums: &mut Floats| {
            let Some(gradients) = gradients else { return Ok(()) };
            if is_read_whole(part, gradients) {
                largest.raise(sum_and_bound(part, gradients, sums)?);
            } else {
                sum_repeated(part, gradients, sums)?;
            }
            largest.raise(largest_bits(sums));
            Ok(())
        };
        let Self { groups, repeated, runs, used_runs } = self;
        if let Some(batch) = batch {
            *used_runs = batch.len().div_ceil(RUN_POSITIONS);
            runs.resize_with(runs.len().max(*used_runs), Run::default);
            groups.build_repeated(workers, batch, 8 * width, repeated, |part, (marks, sums)| {
                marks.set(part, batch.len()).and_then(|()| sum(part, sums))
            })?;
        } else {
            let tasks = groups.parts().iter().zip(&mut *repeated);
            workers.try_each(tasks, |(part, (_, sums))| sum(part, sums))?;
        }
        let marks = repeated[..groups.parts().len()].iter().map(|(marks, _)| marks);
        let workers = if marks.len() > 1 { workers } else { &Workers::default() };
        let unread =
            gradients.filter(|&all| !groups.parts().iter().all(|own| is_read_whole(own, all)));
        workers.try_each(runs[..*used_runs].iter_mut().enumerate(), |(number, run)| {
            batch.map_or(Ok(()), |batch| run.list(number, batch, marks.clone()))?;
            unread.inspect(|&all| largest.raise(bound_on_terms(all, &run.positions)));
            Ok::<_, Error>(())
        })?;
        Ok(largest.get())
    }

    /// Gives each group the row that `batch` has at its first position.
    pub(crate) fn relabel(&mut self, workers: &Workers, batch: &[Row]) {
        self.groups.parts_mut().iter_mut().for_each(|part| part.relabel(batch));
        let runs = self.runs[..self.used_runs].iter_mut();
        workers.for_bytes(16 * batch.len()).each(runs, |run| run.relabel(batch));
    }

    /// The sums of the `gradients` with which it was built.
    pub(crate) fn sums<'a>(&'a self, gradients: Gradients<'a>) -> Sums<'a> {
        let (parts, runs) = (self.groups.parts(), &self.runs[..self.used_runs]);
        Sums { parts, repeated: &self.repeated, runs, gradients }
    }
}

/// Whether the sums of `part` read so many of its gradients that they may as well read all.
fn is_read_whole(part: &Part<Row>, gradients: Gradients) -> bool {
    gradients.spread.is_none() && 4 * part.repeats().len() >= part.members().len()
}

/// The summed gradient of each distinct row of a batch.
#[derive(Clone, Copy)]
pub(crate) struct Sums<'a> {
    parts: &'a [Part<Row>],
    repeated: &'a [(Marks, Floats)],
    runs: &'a [Run],
    gradients: Gradients<'a>,
}

enum Task<'a> {
    /// The repeated groups of a part, and their sums.
    Repeated(&'a Part<Row>, &'a [f32]),
    Lone(&'a Run),
}

#[repr(align(64))]
struct Spare([f32; BLOCK_FLOATS]);

impl<'a> Sums<'a> {
    /// Lists that together have each row once.
    pub(crate) fn rows(self) -> impl Iterator<Item = &'a [Row]> + Clone {
        self.parts.iter().map(Part::ids).chain(self.runs.iter().map(|run| &*run.rows))
    }

    /// Calls `apply` on blocks that together hold every group once.
    ///
    /// A repeated group goes to the thread that summed it. Lone ones are dealt out by position, as
    /// in a pull.
    pub(crate) fn for_each(&self, workers: &Workers, apply: &(dyn Fn(Block) + Sync)) {
        let start = |part: usize| part * self.runs.len() / self.parts.len();
        let parts = self.parts.iter().zip(self.repeated).enumerate();
        let tasks = parts.flat_map(|(number, (part, (_, sums)))| {
            let lone = self.runs[start(number)..start(number + 1)].iter().map(Task::Lone);
            std::iter::once(Task::Repeated(part, sums)).chain(lone)
        });
        let workers = if self.parts.len() > 1 { workers } else { &Workers::default() };
        workers.each(tasks, |task| match task {
            Task::Repeated(part, sums) => self.apply_repeated(part, sums, apply),
            Task::Lone(run) => self.apply_lone(run, apply),
        });
    }

    fn apply_repeated(&self, part: &Part<Row>, all: &[f32], apply: &dyn Fn(Block)) {
        let (mut all, mut sums) = (all.chunks_exact(self.gradients.width), [&[][..]; BLOCK_ROWS]);
        apply(Block { ids: part.ids(), firsts: &[], sums: &[] });
        for first in (0..part.ids().len()).step_by(BLOCK_ROWS) {
            let len = sums.iter_mut().zip(&mut all).map(|(to, sum)| *to = sum).count();
            let (ids, firsts) = (&part.ids()[first..], &part.firsts()[first..]);
            apply(Block { ids, firsts, sums: &sums[..len] });
        }
    }

    fn apply_lone(&self, Run { positions, rows }: &Run, apply: &dyn Fn(Block)) {
        // Only the keys of bags have shares of a gradient, which need room.
        let (gradients, mut room) = (self.gradients, None);
        let spare = match gradients.spread {
            Some(_) => &mut room.insert(Spare([0.0; BLOCK_FLOATS])).0[..],
            None => &mut [],
        };
        let block_rows = (BLOCK_FLOATS / gradients.width).min(BLOCK_ROWS);
        apply(Block { ids: rows, firsts: &[], sums: &[] });
        for first in (0..rows.len()).step_by(block_rows) {
            let mut sums = [&[][..]; BLOCK_ROWS];
            let (sums, firsts) =
                (&mut sums[..block_rows.min(rows.len() - first)], &positions[first..]);
            with_width!(gradients.width, |width| {
                point_at_terms(width, gradients, firsts, spare, sums);
            });
            apply(Block { ids: &rows[first..], firsts, sums });
        }
    }
}
