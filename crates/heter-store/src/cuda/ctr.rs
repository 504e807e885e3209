//! The counts of CTR rows on a GPU, and their vectors, which have row numbers of their own.

use heter_optim::internal::DeviceStep;
use heter_table::MAX_GRADIENT;
use heter_table::internal::cuda::args::{Count, Counts, Pick, Ptr, Rows, Shape};
use heter_table::internal::cuda::args::{CtrAttach, CtrCount, CtrCreate, CtrDetach, CtrDivide};
use heter_table::internal::cuda::args::{CtrFind, CtrMark};
use heter_table::internal::cuda::{Column, Keys, Numbers, Picked, Place, Queue, Scratch};
use heter_table::internal::cuda::{Selection, copy_rows};

use super::vectors::{Reserved, Vectors};
use crate::Ctr;
use crate::clock::Clock;
use crate::ctr::CTR_HEAD;
use crate::engine::Effect;
use crate::error::Result;
use crate::layout::field;

/// Where the scalar lies in a pulled row, and its gradient in a pushed one.
pub(super) const SCALAR_AT: usize = CTR_HEAD - 1;

pub(super) struct CtrRows {
    settings: Ctr,
    shows: Column,
    clicks: Column,
    delta_scores: Column,
    slots: Column,
    /// The number of each row's vector, or `NONE`.
    links: Column,
    pub(super) numbers: Numbers,
    pub(super) vectors: Vectors,
    reserved: Reserved,
    /// For each key of a call: the number of its vector, and whether it gains or loses one.
    pub(super) found: Scratch<u32>,
    marks: Scratch<u32>,
    selection: Selection,
}

impl CtrRows {
    pub(super) fn new(queue: &mut Queue, settings: Ctr, vectors: Vectors) -> Result<Self> {
        let selection = Selection::new(queue)?;
        let column = || Column::new(queue, 1, Place::Device);
        Ok(Self {
            settings,
            shows: column()?,
            clicks: column()?,
            delta_scores: column()?,
            slots: column()?,
            links: column()?,
            numbers: Numbers::new(queue)?,
            vectors,
            reserved: Reserved::default(),
            found: Scratch::new(queue)?,
            marks: Scratch::new(queue)?,
            selection,
        })
    }

    /// The columns under the table's row numbers. That of `ctr.has_vector` holds the links.
    pub(super) fn fields(&self) -> [(&str, &Column); 5] {
        [
            (field::SHOW, &self.shows),
            (field::CLICK, &self.clicks),
            (field::DELTA_SCORE, &self.delta_scores),
            (field::SLOT, &self.slots),
            (field::HAS_VECTOR, &self.links),
        ]
    }

    pub(super) fn columns_mut(&mut self) -> [&mut Column; 5] {
        let Self { shows, clicks, delta_scores, slots, links, .. } = self;
        [shows, clicks, delta_scores, slots, links]
    }

    pub(super) fn counts(&self) -> Counts {
        let Ctr { nonclick_weight, click_weight, .. } = self.settings;
        Counts {
            shows: self.shows.rows(),
            clicks: self.clicks.rows(),
            nonclick_weight,
            click_weight,
        }
    }

    /// Makes room for a call on `len` keys.
    pub(super) fn fit(&mut self, queue: &mut Queue, len: usize) -> Result {
        self.found.fit(queue, len)?;
        self.marks.fit(queue, len)?;
        Ok(self.selection.fit(queue, len)?)
    }

    pub(super) fn reserve_vectors(&mut self, queue: &mut Queue, additional: usize) -> Result {
        let rows = self.numbers.reserve(queue, additional)?;
        self.reserved.grow(queue, self.vectors.columns_mut(), rows)
    }

    /// Records giving new rows no counts, no slot and no vector.
    pub(super) fn create(&self, queue: &mut Queue, pick: Pick, len: Count) {
        let (counts, [_, _, delta_scores, slots, vectors]) =
            (self.counts(), self.fields().map(|(_, column)| column.rows()));
        // SAFETY: the columns have room for the picked rows.
        unsafe {
            queue.run(len.at_most(), CtrCreate { counts, delta_scores, slots, vectors, pick, len })
        };
    }

    /// Records finding the vector of each of `rows`.
    pub(super) fn find(&self, queue: &mut Queue, rows: Ptr<u32>, len: Count) -> Ptr<u32> {
        let found = self.found.ptr();
        // SAFETY: `found` was fitted to the batch, and `rows` are row numbers of this shard.
        unsafe {
            queue.run(len.at_most(), CtrFind { vectors: self.links.rows(), rows, found, len })
        };
        found
    }

    /// Records writing each of `rows` to `to`, as a pull gives it.
    pub(super) fn assemble(
        &self,
        queue: &mut Queue,
        scalars: &Vectors,
        (rows, len): (Ptr<u32>, Count),
        to: Rows,
    ) {
        let head = [&self.shows, &self.clicks, &scalars.column].map(|column| (column, rows));
        let vector = (&self.vectors.column, self.find(queue, rows, len));
        for (at, (column, rows)) in head.into_iter().chain([vector]).enumerate() {
            let from = Picked { rows: column.rows(), pick: Pick::rows(rows) };
            copy_rows(queue, Picked::each(to.skip_words(at)), from, column.words(), len);
        }
    }

    /// Records counting the shows and clicks, stepping the scalars and the vectors, and adding the
    /// vectors earned, for which room is reserved.
    pub(super) fn update(
        &mut self,
        queue: &mut Queue,
        scalars: &Vectors,
        (effect, new_slots, now): (Effect, Ptr<u32>, Clock),
        step: DeviceStep,
    ) {
        let DeviceStep { rows, sums, len, undone, .. } = step;
        let (found, marks) = (self.find(queue, rows, len), self.marks.ptr());
        let count = CtrCount {
            counts: self.counts(),
            delta_scores: self.delta_scores.rows(),
            slots: self.slots.rows(),
            sums,
            rows,
            found,
            new_slots,
            marks,
            len,
            threshold: self.settings.vector_threshold,
        };
        if effect.counts() {
            // SAFETY: `found` and `marks` were fitted to the step, which has a whole sum for each row.
            unsafe { queue.run(len.at_most(), count) };
        }
        let trained = [(scalars, rows, SCALAR_AT), (&self.vectors, found, CTR_HEAD)];
        for (weights, rows, at) in trained.into_iter().filter(|_| effect.trains()) {
            if weights.state.optimizer().divides_by_show() {
                let shape = Shape::narrow(weights.column.words());
                let divide = CtrDivide { sums, len, shape, first: at as u32, limit: MAX_GRADIENT };
                // SAFETY: `found` and `marks` were fitted to the step, which has a whole sum for each row.
                unsafe { queue.run(shape.threads(len.at_most()), divide) };
            }
            weights.update(queue, DeviceStep { rows, sums: sums.skip_words(at), ..step }, now);
        }
        if effect.counts() {
            self.attach_marked(queue, Keys { keys: undone.keys, len }, rows);
        }
    }

    /// Records giving a vector to each of the distinct `rows` that is `wanted` to have one.
    pub(super) fn attach(
        &mut self,
        queue: &mut Queue,
        keys: Keys,
        rows: Ptr<u32>,
        wanted: Ptr<u32>,
    ) {
        self.mark(queue, (rows, keys.len), wanted, true);
        self.attach_marked(queue, keys, rows);
    }

    /// Frees the vector of each of the distinct `rows` that is not `wanted` to have one.
    pub(super) fn detach(
        &mut self,
        queue: &mut Queue,
        (rows, len): (Ptr<u32>, Count),
        wanted: Ptr<u32>,
    ) -> Result {
        self.mark(queue, (rows, len), wanted, false);
        self.selection.select(queue, self.marks.ptr(), len, true);
        let losing = self.selection.receive(queue)?;
        self.numbers.settle(queue)?;
        let (vectors, numbers) = (self.links.rows(), self.numbers.args());
        let (chosen, len) = (losing.positions, losing.len);
        // SAFETY: the chosen positions are below `len`, and their rows have vectors.
        unsafe { queue.run(len.at_most(), CtrDetach { vectors, rows, chosen, numbers, len }) };
        self.numbers.give_back(len.at_most());
        Ok(())
    }

    fn mark(
        &self,
        queue: &mut Queue,
        (rows, len): (Ptr<u32>, Count),
        wanted: Ptr<u32>,
        gaining: bool,
    ) {
        let (vectors, marks) = (self.links.rows(), self.marks.ptr());
        // SAFETY: `marks` was fitted to the batch, and `rows` are row numbers of this shard.
        unsafe { queue.run(len.at_most(), CtrMark { vectors, rows, wanted, marks, len, gaining }) };
    }

    fn attach_marked(&mut self, queue: &mut Queue, keys: Keys, rows: Ptr<u32>) {
        let gaining = self.selection.select(queue, self.marks.ptr(), keys.len, true);
        let (vectors, found, numbers) = (self.links.rows(), self.found.ptr(), self.numbers.args());
        let (chosen, len) = (gaining.positions, gaining.len);
        // SAFETY: numbers were reserved for as many vectors as the batch has rows.
        unsafe {
            queue.run(len.at_most(), CtrAttach { vectors, rows, chosen, found, numbers, len })
        };
        self.vectors.create(queue, keys.keys, found, gaining);
        self.numbers.take(len);
    }

    /// The size of all but the columns of the fields.
    pub(super) fn bytes(&self) -> usize {
        self.numbers.bytes() + self.found.bytes() + self.marks.bytes() + self.selection.bytes()
    }
}
