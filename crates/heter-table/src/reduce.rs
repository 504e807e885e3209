//! Gradients in: one sum for each distinct id, added in the order of the batch.

use multiversion::multiversion;

use crate::bags::Batch;
use crate::dedup::{Id, Part};
use crate::gather::add_scaled;
use crate::prefetch::{prefetch_range, rows_ahead};
use crate::width::{Width, with_width};
use crate::workers::{Workers, task_rows};

/// The most sums in a block.
pub const BLOCK_ROWS: usize = 64;

/// The most floats in a block's sums, which stay in the first cache.
const BLOCK_FLOATS: usize = 4096;

/// The gradient of each position of a batch.
#[derive(Clone, Copy)]
pub struct Gradients<'a> {
    pub(crate) values: &'a [f32],
    pub(crate) width: usize,
    /// If the batch was pooled, how the gradient of each bag reaches its keys.
    pub(crate) spread: Option<&'a Spread>,
}

/// For each position of a pooled batch, its bag and its share of that bag's gradient.
#[derive(Default)]
pub struct Spread {
    pooled: bool,
    bags: Vec<u32>,
    pub(crate) shares: Vec<f32>,
}

impl Spread {
    /// Lays out a checked batch.
    pub fn plan(&mut self, batch: Batch) {
        self.pooled = batch.bags.is_some();
        let Some(bags) = batch.bags else { return };
        self.shares.clear();
        bags.append_shares(&mut self.shares);
        self.bags.clear();
        for (&end, bag) in bags.offsets[1..].iter().zip(0..) {
            self.bags.resize(end, bag);
        }
    }

    /// The gradients of the planned batch, which `values` holds for each of its rows.
    pub fn gradients<'a>(&'a self, values: &'a [f32], width: usize) -> Gradients<'a> {
        Gradients { values, width, spread: self.pooled.then_some(self) }
    }
}

/// The sums of some consecutive groups of a part.
pub struct Block<'a, K> {
    /// The part.
    pub part: &'a Part<K>,
    /// The number of the first group.
    pub first: usize,
    /// The ids of the groups, and after them those that this thread takes next.
    pub ids: &'a [K],
    /// The sum of each group.
    pub sums: &'a [&'a [f32]],
}

/// Calls `apply` on blocks that together hold every group of `parts` once.
pub fn for_each_sum<K: Id>(
    workers: &Workers,
    parts: &[Part<K>],
    gradients: Gradients,
    apply: &(dyn Fn(Block<K>) + Sync),
) {
    let positions = parts.iter().map(|part| part.runs().0.len()).sum::<usize>();
    let workers = workers.for_bytes(positions * (8 * gradients.width).max(256));
    let step = task_rows(gradients.width);
    let tasks = parts.iter().flat_map(|part| {
        let starts = (0..part.ids().len()).step_by(step);
        starts.map(move |start| (part, start..part.ids().len().min(start + step)))
    });
    workers.each(tasks, |(part, groups)| sum_groups(part, groups, gradients, &mut { apply }));
}

/// Writes the sum of each group of `part` to `out`.
pub fn write_sums<K: Id>(workers: &Workers, part: &Part<K>, gradients: Gradients, out: &mut [f32]) {
    let (width, step) = (gradients.width, task_rows(gradients.width));
    let workers = workers.for_bytes(part.runs().0.len() * (8 * width).max(256));
    workers.each(out.chunks_mut(step * width).enumerate(), |(task, out)| {
        let groups = task * step..task * step + out.len() / width;
        let mut out = out.chunks_exact_mut(width);
        sum_groups(part, groups, gradients, &mut |block| {
            block.sums.iter().zip(&mut out).for_each(|(sum, out)| out.copy_from_slice(sum));
        });
    });
}

fn sum_groups<K: Id>(
    part: &Part<K>,
    groups: std::ops::Range<usize>,
    gradients: Gradients,
    apply: &mut dyn FnMut(Block<K>),
) {
    let (positions, starts) = part.runs();
    let mut spare = Spare([0.0; BLOCK_FLOATS]);
    let block_rows = (BLOCK_FLOATS / gradients.width).min(BLOCK_ROWS);
    for first in groups.clone().step_by(block_rows) {
        let starts = &starts[first..=groups.end.min(first + block_rows)];
        let mut sums = [&[][..]; BLOCK_ROWS];
        let sums = &mut sums[..starts.len() - 1];
        with_width!(gradients.width, |width| {
            sum_block(width, gradients, positions, starts, &mut spare.0, sums);
        });
        apply(Block { part, first, ids: &part.ids()[first..groups.end], sums });
    }
}

#[repr(align(64))]
struct Spare([f32; BLOCK_FLOATS]);

/// Points each of `sums` at its group's sum: into `spare`, or at a lone gradient where it lies.
#[multiversion(targets("x86_64+avx2"))]
fn sum_block<'a, W: Width>(
    width: W,
    gradients: Gradients<'a>,
    positions: &[u32],
    starts: &[u32],
    spare: &'a mut [f32],
    sums: &mut [&'a [f32]],
) {
    let width = width.get();
    for ((run, sum), spare) in starts.windows(2).zip(sums).zip(spare.chunks_exact_mut(width)) {
        let (start, end) = (run[0] as usize, run[1] as usize);
        let (share, row) = gradients.term(width, positions, start);
        if end == start + 1 && share == 1.0 {
            *sum = row;
            continue;
        }
        spare.iter_mut().zip(row).for_each(|(sum, value)| *sum = share * value);
        for turn in start + 1..end {
            let (share, row) = gradients.term(width, positions, turn);
            add_scaled(spare, share, row);
        }
        *sum = spare;
    }
}

impl<'a> Gradients<'a> {
    /// The factor and the row that `positions[turn]` adds. It starts to load a later one.
    #[inline(always)]
    fn term(self, width: usize, positions: &[u32], turn: usize) -> (f32, &'a [f32]) {
        let at = positions[turn] as usize;
        let next = positions.get(turn + rows_ahead(4 * width)).map_or(at, |&next| next as usize);
        let (share, row, next) = match self.spread {
            Some(Spread { bags, shares, .. }) => {
                (shares[at], bags[at] as usize, bags[next] as usize)
            }
            None => (1.0, at, next),
        };
        prefetch_range(self.values.as_ptr().wrapping_add(next * width), width);
        (share, &self.values[row * width..][..width])
    }
}
