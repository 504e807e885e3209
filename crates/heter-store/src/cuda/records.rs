//! What a shard on a GPU does with keys and records from the host, outside a step.

use std::ops::Range;

use heter_table::internal::cuda::args::{Count, NONE, Pick, Ptr, Rows};
use heter_table::internal::cuda::{Picked, Queue, Scratch, check_size, copy_rows};
use heter_table::{MAX_DIM, Records};

use super::columns::Columns;
use super::plan::{Missing, Plan};
use super::shard::GpuShard;
use super::staging::Staged;
use super::usage::{ERASED, Use};
use crate::clock::Clock;
use crate::error::Result;
use crate::layout::field;
use crate::rows::Unknown;

/// The most keys that go to the device at a time, so that a long list needs no large buffers.
const CHUNK_KEYS: usize = 1 << 18;

/// The keys that always have room, so that the rows on a full GPU can be read, saved and erased.
pub(super) const FLOOR_KEYS: usize = 512;

/// The words that erasing needs for each key: the key again, and its place.
const ERASE_WORDS: usize = 3;
const _: () = assert!(FLOOR_KEYS * ERASE_WORDS >= MAX_DIM, "the widest field has room too");

/// The most words that come from the device at a time.
const CHUNK_WORDS: usize = 2 << 20;

/// The buffers of calls that may come between a push's check and its commit.
pub(super) struct ListBuffers {
    keys: Scratch<u64>,
    plan: Plan,
    pub(super) words: Scratch<u32>,
    /// The keys that they all have room for.
    fitted: usize,
}

impl ListBuffers {
    pub(super) fn new(queue: &mut Queue, columns: &mut Columns) -> Result<Self> {
        let (keys, words) = (Scratch::new(queue)?, Scratch::new(queue)?);
        let mut lists = Self { keys, plan: Plan::new(queue)?, words, fitted: 0 };
        lists.fit(queue, columns, FLOOR_KEYS).map(|()| lists)
    }

    fn fit(&mut self, queue: &mut Queue, columns: &mut Columns, len: usize) -> Result {
        self.plan.fit(queue, len, true)?;
        self.keys.fit(queue, len)?;
        self.words.fit(queue, ERASE_WORDS * len)?;
        columns.ctr.as_mut().map_or(Ok(()), |ctr| ctr.fit(queue, len))?;
        self.fitted = len;
        Ok(())
    }

    /// How many of `len` keys to take at a time. Without the memory for more, it is as many as before.
    fn chunk(&mut self, queue: &mut Queue, columns: &mut Columns, len: usize) -> usize {
        if len.min(CHUNK_KEYS) > self.fitted {
            _ = self.fit(queue, columns, len.min(CHUNK_KEYS));
        }
        self.fitted
    }

    fn take(&mut self, queue: &mut Queue, keys: &[u64], grouped: bool) -> Result {
        let on_device = self.keys.upload(queue, keys)?;
        self.plan.take(queue, on_device, keys.len(), grouped)
    }

    pub(super) fn bytes(&self) -> usize {
        self.keys.bytes() + self.plan.bytes() + self.words.bytes()
    }
}

impl GpuShard {
    /// The positions of `keys` that have no row, in rising order.
    pub(super) fn missing(&mut self, keys: &[u64]) -> Result<Vec<u32>> {
        let (Self { queue, columns, lists, .. }, mut all) = (self, Vec::new());
        let chunk = lists.chunk(queue, columns, keys.len());
        for (keys, first) in keys.chunks(chunk).zip((0..).step_by(chunk)) {
            lists.take(queue, keys, false)?;
            lists.plan.find(queue, &columns.index);
            let own = lists.plan.selection.to_vec(queue)?;
            all.extend(own.iter().map(|&at| (first + at as usize) as u32));
        }
        Ok(all)
    }

    /// The row number of each of `keys`, or `NONE`.
    pub(super) fn rows_of(&mut self, keys: &[u64]) -> Result<Vec<u32>> {
        let (Self { queue, columns, lists, .. }, mut all) = (self, Vec::new());
        for keys in keys.chunks(lists.chunk(queue, columns, keys.len())) {
            lists.take(queue, keys, false)?;
            columns.index.find(queue, lists.plan.keys, lists.plan.rows.ptr());
            all.extend(lists.plan.rows.to_vec(queue, keys.len())?);
        }
        Ok(all)
    }

    /// The keys of those of `rows` that are in use, in the order of their rows.
    pub(super) fn keys_of(&mut self, rows: Range<usize>) -> Result<Vec<u64>> {
        let (Self { queue, columns, lists, .. }, mut all) = (self, Vec::new());
        let rows: Vec<u32> = rows.map(|row| row as u32).collect();
        for rows in rows.chunks(lists.chunk(queue, columns, rows.len())) {
            let pick = Pick::rows(lists.words.upload(queue, rows)?);
            lists.plan.take(queue, lists.keys.ptr(), rows.len(), false)?;
            let (to, keys) = (Picked::each(Rows::packed(lists.keys.ptr(), 2)), lists.plan.keys);
            copy_rows(queue, to, Picked { rows: columns.index.row_keys(), pick }, 2, keys.len);
            // A freed row's key is absent, or has come back under another number.
            columns.index.find(queue, keys, lists.plan.rows.ptr());
            let found = lists.plan.rows.to_vec(queue, rows.len())?;
            let keys = lists.keys.to_vec(queue, rows.len())?.into_iter().zip(found).zip(rows);
            all.extend(keys.filter_map(|((key, found), &row)| (found == row).then_some(key)));
        }
        Ok(all)
    }

    /// Makes room, so that [`Self::touch_keys`] and [`Self::write`] cannot fail on `keys`, of which
    /// this many gain `vectors`.
    pub(super) fn reserve_keys(&mut self, keys: &[u64], vectors: usize) -> Result {
        let (Self { queue, columns, lists, .. }, mut missing) = (self, 0);
        for keys in keys.chunks(lists.chunk(queue, columns, keys.len())) {
            lists.take(queue, keys, true)?;
            missing += lists.plan.count_missing(queue, &columns.index)?;
        }
        columns.reserve(queue, missing)?;
        let ctr = columns.ctr.as_mut().filter(|_| vectors > 0);
        ctr.map_or(Ok(()), |ctr| ctr.reserve_vectors(queue, vectors.min(keys.len())))
    }

    pub(super) fn touch_keys(&mut self, keys: &[u64], unknown: Unknown, now: Clock) -> Result {
        for keys in keys.chunks(self.lists.chunk(&mut self.queue, &mut self.columns, keys.len())) {
            self.lists.take(&mut self.queue, keys, true)?;
            if unknown == Unknown::Create {
                self.create_listed(now)?;
            }
            self.lists.plan.find(&mut self.queue, &self.columns.index);
            self.columns.note(&mut self.queue, &self.lists.plan, Use::Touched, now);
        }
        Ok(self.queue.flush()?)
    }

    /// Removes rows, and appends the keys that had one to `erased`.
    pub(super) fn erase(&mut self, keys: &[u64], erased: &mut Vec<u64>) -> Result {
        let Self { queue, columns, lists, step, .. } = self;
        for keys in keys.chunks(lists.chunk(queue, columns, keys.len())) {
            lists.take(queue, keys, true)?;
            let listed = lists.words.ptr();
            let (plan, places) = (&mut lists.plan, listed.skip(2 * keys.len()));
            let (keys, rows) = (plan.keys, plan.rows.ptr());
            columns.index.locate(queue, keys, rows, places);
            plan.selection.select(queue, rows, keys.len, true);
            let present = plan.selection.receive(queue)?;
            columns.index.numbers.settle(queue)?;

            step.missing = Missing::Stale;
            if let Some(ctr) = &mut columns.ctr {
                ctr.detach(queue, (rows, keys.len), Ptr::NULL)?;
            }
            columns.note(queue, plan, Use::Touched, Clock { tick: ERASED, ..Clock::default() });
            columns.index.erase(queue, keys.keys, (rows, places), present, listed.cast());
            let first = erased.len();
            erased.resize(first + present.len.at_most(), 0);
            lists.words.download(queue, bytemuck::cast_slice_mut(&mut erased[first..]))?;
        }
        Ok(())
    }

    /// Fills whichever fields `records` has, for those of its keys at `positions` that have a row.
    pub(super) fn read(&mut self, records: &mut Records, positions: &[usize]) -> Result {
        let Self { queue, columns, lists, .. } = self;
        let widest = records.fields().iter().map(|field| field.words()).max().unwrap_or(1);
        let chunk = lists.chunk(queue, columns, positions.len());
        _ = lists.words.fit(queue, CHUNK_WORDS.min(chunk.min(positions.len()) * widest));
        let (to, mut fetched) = (lists.words.ptr(), Vec::new());
        for positions in positions.chunks(chunk.min(lists.words.capacity() / widest)) {
            let keys: Vec<u64> = positions.iter().map(|&at| records.keys()[at]).collect();
            lists.take(queue, &keys, false)?;
            let (rows, len) = (lists.plan.rows.ptr(), Count::known(keys.len()));
            columns.index.find(queue, lists.plan.keys, rows);
            let vectors = columns.ctr.as_ref().map_or(Ptr::NULL, |ctr| ctr.find(queue, rows, len));
            let found = lists.plan.rows.to_vec(queue, keys.len())?;

            let own = columns.fields().map(|field| (field, rows));
            for ((name, column), rows) in own.chain(columns.vector_fields().map(|f| (f, vectors))) {
                let (Some(all), words) = (records.words_mut(name), column.words()) else {
                    continue;
                };
                let from = Picked { rows: column.rows(), pick: Pick::rows(rows) };
                copy_rows(queue, Picked::each(Rows::packed(to, words)), from, words, len);
                fetched.resize(keys.len() * words, 0);
                lists.words.download(queue, &mut fetched)?;
                if name == field::HAS_VECTOR {
                    fetched.iter_mut().for_each(|link| *link = u32::from(*link != NONE));
                }
                for ((at, row), value) in positions.iter().zip(&found).zip(fetched.chunks(words)) {
                    if *row != NONE {
                        all[at * words..][..words].copy_from_slice(value);
                    }
                }
            }
        }
        Ok(())
    }

    /// Makes the buffers for writing `len` records.
    pub(super) fn fit_write(&mut self, len: usize) -> Result {
        let Self { queue, columns, lists, .. } = self;
        check_size(len)?;
        lists.plan.fit(queue, len, true)?;
        let Some(ctr) = &mut columns.ctr else { return Ok(()) };
        lists.words.fit(queue, len)?;
        ctr.fit(queue, len)
    }

    /// Makes room for `staged`, so that [`Self::write`] cannot fail on it.
    pub(super) fn plan_write(&mut self, staged: &Staged) -> Result {
        self.fit_write(staged.len())?;
        let (Self { queue, columns, lists, .. }, len) = (self, staged.len());
        staged.arrive(queue)?;
        lists.plan.take(queue, staged.keys(), len, true)?;
        let missing = lists.plan.count_missing(queue, &columns.index)?;
        if let Some(ctr) = &mut columns.ctr {
            ctr.reserve_vectors(queue, staged.vectors())?;
        }
        columns.reserve(queue, missing)
    }

    /// Creates the unknown keys of the planned `staged`, and sets whichever fields it has.
    pub(super) fn write(&mut self, staged: &Staged, now: Clock) -> Result {
        self.create_listed(now)?;
        let Self { queue, columns, lists, .. } = self;
        let (keys, rows) = (lists.plan.keys, lists.plan.rows.ptr());
        let lasts = lists.plan.groups.lasts(queue);
        let given = |name: &str| staged.field(name).map(|rows| Picked { rows, pick: lasts });
        let mut vectors = Ptr::NULL;
        if let Some(ctr) = &mut columns.ctr {
            if let Some(from) = given(field::HAS_VECTOR) {
                let wanted = lists.words.ptr();
                copy_rows(queue, Picked::each(Rows::packed(wanted, 1)), from, 1, keys.len);
                ctr.detach(queue, (rows, keys.len), wanted)?;
                ctr.attach(queue, keys, rows, wanted);
            }
            vectors = ctr.find(queue, rows, keys.len);
        }
        let own = columns.fields().filter(|(name, _)| *name != field::HAS_VECTOR);
        let own = own.map(|field| (field, rows));
        for ((name, column), rows) in own.chain(columns.vector_fields().map(|f| (f, vectors))) {
            let to = Picked { rows: column.rows(), pick: Pick::rows(rows) };
            given(name)
                .into_iter()
                .for_each(|from| copy_rows(queue, to, from, column.words(), keys.len));
        }
        staged.release(queue)?;
        // A long list of records leaves no large buffers behind, if there is room for new ones.
        if let Some(Ok(small)) =
            (staged.len() > CHUNK_KEYS).then(|| ListBuffers::new(queue, columns))
        {
            queue.wait()?;
            *lists = small;
        }
        Ok(())
    }

    fn create_listed(&mut self, now: Clock) -> Result {
        self.lists.plan.count_missing(&mut self.queue, &self.columns.index)?;
        if self.columns.create(&mut self.queue, &mut self.lists.plan, now)? {
            self.step.missing = Missing::Stale;
        }
        Ok(())
    }
}
