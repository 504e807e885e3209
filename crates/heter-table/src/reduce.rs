//! Gradients in: one sum for each distinct id, added in the order of the batch.
//!
//! Gradients are read front to back. Only ids that repeat get a sum in memory; the gradient of any
//! other is used where it lies.

use std::hint::select_unpredictable;

use multiversion::multiversion;

use crate::bags::Batch;
use crate::dedup::{Id, LONE, Part};
use crate::gather::add_scaled;
use crate::prefetch::{LINE_BYTES, prefetch_line, prefetch_range, rows_ahead};
use crate::width::{Width, with_width};
use crate::workers::{Workers, task_rows};

/// The most sums in a block.
pub const BLOCK_ROWS: usize = 128;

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
    workers.each(parts.iter(), |part| {
        let (width, places) = (gradients.width, part.places());
        let mut buffer = part.sums.lock();
        let repeated = buffer.open(part.repeated().len() * width);
        with_width!(width, |width| {
            copy_terms(width, gradients, part.repeated(), repeated);
            add_terms(width, gradients, part.repeats(), Some(places), repeated);
        });
        let mut spare = Spare([0.0; BLOCK_FLOATS]);
        let block_rows = (BLOCK_FLOATS / width).min(BLOCK_ROWS);
        for first in (0..places.len()).step_by(block_rows) {
            let mut sums = [&[][..]; BLOCK_ROWS];
            let sums = &mut sums[..block_rows.min(places.len() - first)];
            let (firsts, places) = (&part.firsts()[first..], &places[first..]);
            with_width!(width, |width| {
                point_at_sums(width, gradients, firsts, places, repeated, &mut spare.0, sums);
            });
            apply(Block { part, first, ids: &part.ids()[first..], sums });
        }
    });
}

/// Writes the sum of each group of `part` to `out`.
pub fn write_sums<K: Id>(workers: &Workers, part: &Part<K>, gradients: Gradients, out: &mut [f32]) {
    let (width, step) = (gradients.width, task_rows(gradients.width));
    let tasks = part.firsts().chunks(step).zip(out.chunks_mut(step * width));
    workers.for_bytes(8 * width * part.ids().len()).each(tasks, |(firsts, out)| {
        with_width!(width, |width| copy_terms(width, gradients, firsts, out));
    });
    with_width!(width, |width| add_terms(width, gradients, part.repeats(), None, out));
}

/// A reusable buffer that starts on a cache line.
#[derive(Default)]
pub(crate) struct Floats(Vec<f32>);

impl Floats {
    /// `len` floats of any value.
    fn open(&mut self, len: usize) -> &mut [f32] {
        let slack = LINE_BYTES / size_of::<f32>();
        self.0.resize(self.0.len().max(len + slack), 0.0);
        let skip = self.0.as_ptr().align_offset(LINE_BYTES).min(slack);
        &mut self.0[skip..][..len]
    }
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

/// Adds the term of each position to the sum of its group, which lies at the group's place.
#[multiversion(targets("x86_64+avx2"))]
fn add_terms<W: Width>(
    width: W,
    gradients: Gradients,
    repeats: &[[u32; 2]],
    places: Option<&[u32]>,
    sums: &mut [f32],
) {
    let (width, ahead) = (width.get(), rows_ahead(4 * width.get()));
    for (turn, &[at, group]) in repeats.iter().enumerate() {
        if let Some(&[later, group]) = repeats.get(turn + ahead) {
            gradients.prefetch(width, later);
            prefetch_range(sums.as_ptr().wrapping_add(place(places, group) * width), width);
        }
        let (share, row) = gradients.term(width, at);
        add_scaled(&mut sums[place(places, group) * width..][..width], share, row);
    }
}

#[inline(always)]
fn place(places: Option<&[u32]>, group: u32) -> usize {
    match places {
        Some(places) => places[group as usize] as usize,
        None => group as usize,
    }
}

/// Points each of `sums` into `repeated`, at a lone gradient, or at its share of one in `spare`.
#[multiversion(targets("x86_64+avx2"))]
fn point_at_sums<'a, W: Width>(
    width: W,
    gradients: Gradients<'a>,
    firsts: &[u32],
    places: &[u32],
    repeated: &'a [f32],
    spare: &'a mut [f32],
    sums: &mut [&'a [f32]],
) {
    let width = width.get();
    let ahead = sums.len();
    let groups = firsts.iter().zip(places).zip(spare.chunks_exact_mut(width));
    for (turn, (sum, ((&at, &place), spare))) in sums.iter_mut().zip(groups).enumerate() {
        if let Some(&later) = firsts.get(turn + ahead) {
            gradients.prefetch(width, later);
        }
        let (share, mut lone) = gradients.term(width, at);
        if share != 1.0 {
            set_scaled(spare, share, lone);
            lone = spare;
        }
        let (all, start) =
            select_unpredictable(place == LONE, (lone, 0), (repeated, place as usize * width));
        *sum = &all[start..][..width];
    }
}

#[inline(always)]
fn set_scaled(sum: &mut [f32], scale: f32, row: &[f32]) {
    sum.iter_mut().zip(row).for_each(|(sum, value)| *sum = scale * value);
}

impl<'a> Gradients<'a> {
    /// The factor and the row that the position `at` adds.
    #[inline(always)]
    fn term(self, width: usize, at: u32) -> (f32, &'a [f32]) {
        let share = self.spread.map_or(1.0, |spread| spread.shares[at as usize]);
        (share, &self.values[self.row(at) * width..][..width])
    }

    #[inline(always)]
    fn prefetch(self, width: usize, at: u32) {
        let start = self.values.as_ptr().wrapping_add(self.row(at) * width);
        prefetch_range(start, width);
        // A caller's buffer seldom starts on a cache line, and each row then ends in one more.
        prefetch_line(start.wrapping_add(width - 1));
    }

    #[inline(always)]
    fn row(self, at: u32) -> usize {
        match self.spread {
            Some(spread) => spread.bags[at as usize] as usize,
            None => at as usize,
        }
    }
}
