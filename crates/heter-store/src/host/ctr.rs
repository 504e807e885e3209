//! The counts of CTR rows, and their vectors, which have row numbers of their own.

use heter_table::internal::{BLOCK_ROWS, Overflows, Part, RowNumbers, RowSource, RowSums};
use heter_table::internal::{Weights, Workers};
use heter_table::{Column, MAX_GRADIENT, Records, Row};
use parking_lot::Mutex;

use super::packed::{self, Member, member};
use super::vectors::{Vectors, clip_to, with_changed};
use crate::Ctr;
use crate::clock::Clock;
use crate::ctr::CTR_HEAD;
use crate::engine::Effect;
use crate::error::Result;
use crate::layout::field;
use crate::rows::Memory;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Counts {
    show: f32,
    click: f32,
    delta_score: f32,
    slot: i32,
    vector: Row,
}

impl Counts {
    #[inline(always)]
    fn add(&mut self, settings: &Ctr, show: f32, click: f32, slot: Option<i32>) {
        self.slot = slot.unwrap_or(self.slot);
        (self.show, self.click) = (self.show + show, self.click + click);
        // Shows and clicks are too small to overflow a sum, but their weights need not be.
        let gained = self.delta_score + settings.score(show, click);
        if gained.is_finite() {
            self.delta_score = gained;
        }
    }
}

const NEW: Counts = Counts { show: 0.0, click: 0.0, delta_score: 0.0, slot: -1, vector: Row::NONE };

const MEMBERS: &[Member] = &[
    member!(field::SHOW, Counts, show: f32),
    member!(field::CLICK, Counts, click: f32),
    member!(field::DELTA_SCORE, Counts, delta_score: f32),
    member!(field::SLOT, Counts, slot: i32),
];

pub(super) struct CtrRows {
    settings: Ctr,
    counts: Column<Counts>,
    numbers: RowNumbers,
    pub(super) vectors: Vectors,
}

impl CtrRows {
    pub(super) fn new(settings: Ctr, vectors: Vectors) -> Self {
        Self { settings, counts: Column::new(1), numbers: RowNumbers::default(), vectors }
    }

    pub(super) fn reserve(&mut self, rows: usize) -> Result {
        Ok(self.counts.reserve(rows)?)
    }

    /// Makes room for `additional` vectors. Room that stays unused costs no memory.
    pub(super) fn reserve_vectors(&mut self, additional: usize) -> Result {
        self.vectors.reserve(self.numbers.end_after(additional)?)
    }

    pub(super) fn create(&mut self, rows: &[Row]) {
        self.counts.visit_mut(rows, |_, counts| counts[0] = NEW);
    }

    pub(super) fn drop_vector(&mut self, row: Row) {
        let vector = std::mem::replace(&mut self.counts.get_mut(row)[0].vector, Row::NONE);
        if vector != Row::NONE {
            self.numbers.give_back(vector);
        }
    }

    /// Whether `row` has a vector whose number is `end` or more.
    pub(super) fn has_vector_beyond(&self, row: Row, end: usize) -> bool {
        (end..Row::NONE.index()).contains(&self.counts.get(row)[0].vector.index())
    }

    pub(super) fn truncate(&mut self, end: usize) {
        self.counts.truncate(end);
        self.numbers.truncate(end);
        self.vectors.truncate(end);
    }

    /// Gives a vector to each of the rows, with their keys, that has none.
    fn add_vectors(&mut self, workers: &Workers, owners: impl Iterator<Item = (Row, u64)>) {
        let (mut keys, mut vectors) = (Vec::new(), Vec::new());
        for (row, key) in owners {
            let vector = &mut self.counts.get_mut(row)[0].vector;
            if *vector == Row::NONE {
                *vector = self.numbers.take();
                keys.push(key);
                vectors.push(*vector);
            }
        }
        // SAFETY: each of the numbers was just taken, and none was given back meanwhile.
        unsafe { self.vectors.create(workers, &keys, &vectors, None) };
    }

    #[inline]
    pub(super) fn score(&self, row: Row) -> f32 {
        let counts = self.counts.get(row)[0];
        self.settings.score(counts.show, counts.click)
    }

    /// The rows as a pull gives them.
    pub(super) fn source<'a>(&'a self, scalars: &'a Vectors) -> impl RowSource + 'a {
        Assembled { counts: &self.counts, scalars: &scalars.column, vectors: &self.vectors.column }
    }

    /// Steps the scalars and the vectors, counts the shows and clicks, and adds the vectors earned.
    pub(super) fn update(
        &mut self,
        workers: &Workers,
        scalars: &mut Vectors,
        (sums, slots): (RowSums, Option<&[i32]>),
        (effect, clip, now): (Effect, Option<f32>, Clock),
        overflows: &Overflows,
    ) {
        let divides = [&*scalars, &self.vectors].map(|of| of.state.optimizer().divides_by_show());
        let (settings, all_counts) = (self.settings, self.counts.share());
        let (scalars, vectors) = (scalars.updater(now), self.vectors.updater(now));
        let (earned, key) = (Mutex::new(Vec::new()), |position| sums.key(position));
        sums.for_each(workers, &|block| {
            // A vector is found through its counts, so those are loaded a block before it is.
            let (rows, later) = block.ids.split_at(block.sums.len());
            let (next, after) = later.split_at(rows.len().min(later.len()));
            after.iter().take(rows.len()).for_each(|&row| all_counts.prefetch(row));
            let apply = |sums: &[&[f32]]| {
                let [mut scalar_sums, mut vector_sums] = [[&[][..]; BLOCK_ROWS]; 2];
                let (mut vector_rows, mut with_vector) = ([Row::NONE; 2 * BLOCK_ROWS], 0);
                let mut owners = [0; BLOCK_ROWS];
                for (at, (&row, sum)) in rows.iter().zip(sums).enumerate() {
                    let first = block.firsts[at];
                    // SAFETY: a row is in one group, and a group in one block.
                    let counts = &mut unsafe { all_counts.get_mut(row) }[0];
                    if effect.counts() {
                        counts.add(&settings, sum[0], sum[1], slots.map(|all| all[first as usize]));
                    }
                    scalar_sums[at] = &sum[2..CTR_HEAD];
                    if counts.vector != Row::NONE {
                        (vector_rows[with_vector], owners[with_vector]) = (counts.vector, first);
                        vector_sums[with_vector] = &sum[CTR_HEAD..];
                        with_vector += 1;
                    } else if effect.counts()
                        && settings.score(counts.show, counts.click) >= settings.vector_threshold
                    {
                        earned.lock().push((row, key(first)));
                    }
                }
                if !effect.trains() {
                    return;
                }
                for (vector, &row) in vector_rows[with_vector..].iter_mut().zip(next) {
                    // SAFETY: the next block is this thread's too.
                    *vector = unsafe { all_counts.get_mut(row) }[0].vector;
                }
                // SAFETY: as above, and a vector belongs to one row.
                unsafe {
                    let scalar_sums = &scalar_sums[..rows.len()];
                    scalars.apply(block.ids, scalar_sums, &|at| key(block.firsts[at]), overflows);
                    let vector_sums = &vector_sums[..with_vector];
                    vectors.apply(&vector_rows, vector_sums, &|at| key(owners[at]), overflows);
                }
            };
            if clip.is_some() || divides.contains(&true) {
                with_changed(block.sums, |sum| scale_gradient(sum, clip, divides), apply);
            } else {
                apply(block.sums);
            }
        });
        drop(vectors);
        self.add_vectors(workers, earned.into_inner().into_iter());
    }

    fn vectors_of(&self, rows: &[Row]) -> Vec<Row> {
        let mut vectors = vec![Row::NONE; rows.len()];
        self.counts.visit(rows, |at, counts| vectors[at] = counts[0].vector);
        vectors
    }

    pub(super) fn read(&self, rows: &[Row], records: &mut Records) -> Result {
        packed::read(&self.counts, MEMBERS, rows, records);
        let vectors = self.vectors_of(rows);
        let known = (0..rows.len()).filter(|&at| rows[at] != Row::NONE);
        for (field, words) in records.columns_mut() {
            if field.name == field::HAS_VECTOR {
                known.clone().for_each(|at| words[at] = u32::from(vectors[at] != Row::NONE));
            } else if field.name == field::WEIGHTS || field.name.starts_with("state.") {
                known.clone().for_each(|at| words[at * field.width..][..field.width].fill(0));
            }
        }
        self.vectors.read(&vectors, records)
    }

    pub(super) fn write(&mut self, workers: &Workers, rows: &[Row], records: &Records) -> Result {
        packed::write(&mut self.counts, MEMBERS, rows, records);
        if let Some(has_vector) = records.words(field::HAS_VECTOR) {
            // Of a repeated key the last record decides, so the others leave the vector alone.
            let groups = Part::of(rows)?;
            let mut lasts = vec![0; groups.ids().len()];
            groups.members().for_each(|(at, group)| lasts[group] = at);
            let (with, without): (Vec<_>, Vec<_>) =
                lasts.into_iter().partition(|&at| has_vector[at] != 0);
            without.iter().for_each(|&at| self.drop_vector(rows[at]));
            self.add_vectors(workers, with.iter().map(|&at| (rows[at], records.keys()[at])));
        }
        self.vectors.write(workers, &self.vectors_of(rows), records)
    }

    pub(super) fn memory(&self) -> Memory {
        let mut memory = self.vectors.memory();
        // Room for vectors that nobody earned was never touched.
        let (used, reserved) = (self.numbers.end(), self.vectors.column.capacity().max(1));
        memory.host_bytes = memory.host_bytes / reserved * used + self.counts.bytes();
        memory
    }
}

/// Clips the gradients of a summed push, then divides by its shows those whose rule `divides`.
fn scale_gradient(sum: &mut [f32], clip: Option<f32>, divides: [bool; 2]) {
    let (show, gradients) = (sum[0], &mut sum[2..]);
    if let Some(norm) = clip {
        clip_to(norm, gradients);
    }
    let (scalar, vector) = gradients.split_at_mut(1);
    for (gradient, divides) in [scalar, vector].into_iter().zip(divides) {
        if divides && show > 0.0 {
            // A tiny share of a show must not lift a gradient out of the range that was checked.
            gradient.iter_mut().for_each(|g| *g = (*g / show).clamp(-MAX_GRADIENT, MAX_GRADIENT));
        }
    }
}

struct Assembled<'a> {
    counts: &'a Column<Counts>,
    scalars: &'a Weights,
    vectors: &'a Weights,
}

impl RowSource for Assembled<'_> {
    fn width(&self) -> usize {
        CTR_HEAD + self.vectors.width()
    }

    #[inline(always)]
    fn prefetch(&self, row: Row, _: usize) {
        self.counts.prefetch(row);
        self.scalars.prefetch(row, 1);
    }

    #[inline(always)]
    fn follow(&self, row: Row) {
        if row != Row::NONE {
            self.vectors.prefetch(self.counts.get(row)[0].vector, self.vectors.width());
        }
    }

    #[inline(always)]
    fn row<'a>(&'a self, row: Row, spare: &'a mut [f32]) -> &'a [f32] {
        let counts = self.counts.get(row)[0];
        spare[..2].copy_from_slice(&[counts.show, counts.click]);
        self.scalars.copy(row, &mut spare[2..CTR_HEAD], &mut []);
        match counts.vector {
            Row::NONE => spare[CTR_HEAD..].fill(0.0),
            vector => self.vectors.copy(vector, &mut spare[CTR_HEAD..], &mut []),
        }
        spare
    }
}
