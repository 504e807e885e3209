//! A save that holds one moment while steps go on.
//!
//! At that moment each row to save is marked. Whoever comes to a marked row first takes its mark and
//! its values: the save, which writes them, or a call that is about to change, move or erase the row,
//! which leaves them in a backlog for the save. So every row is handed over once, as it was.

use std::collections::VecDeque;
use std::sync::Arc;

use heter_table::Records;
use heter_table::internal::Workers;
use parking_lot::{Condvar, Mutex};

use super::Stack;
use crate::error::{Error, Result};
use crate::rows::{Place, Rows};

/// The bytes of rows in one piece, which then stays in a core's cache.
const PIECE_BYTES: usize = 512 << 10;

/// The rows that calls have left for one save, of any number of tables.
pub struct Backlog {
    most_bytes: usize,
    state: Mutex<Waiting>,
    has_room: Condvar,
}

#[derive(Default)]
struct Waiting {
    /// Each with the number of its table.
    pieces: VecDeque<(usize, Records)>,
    bytes: usize,
    is_closed: bool,
    /// Why some rows of a table could not be read before they changed.
    failure: Option<(usize, Error)>,
}

fn bytes_of(records: &Records) -> usize {
    size_of_val(records.keys())
        + records.columns().map(|(_, words)| size_of_val(words)).sum::<usize>()
}

impl Backlog {
    /// A backlog beyond whose `most_bytes` calls wait.
    pub fn new(most_bytes: usize) -> Self {
        Self { most_bytes, state: Mutex::default(), has_room: Condvar::new() }
    }

    /// The oldest piece and the number of its table. It takes no table's lock, so a save that waits
    /// for one must go on calling it.
    pub fn take(&self) -> Result<Option<(usize, Records)>, (usize, Error)> {
        let mut state = self.state.lock();
        state.failure.take().map_or(Ok(()), Err)?;
        let piece = state.pieces.pop_front();
        state.bytes -= piece.as_ref().map_or(0, |(_, records)| bytes_of(records));
        self.has_room.notify_all();
        Ok(piece)
    }

    /// Ends the save: no call leaves rows or waits any more.
    pub fn close(&self) {
        *self.state.lock() = Waiting { is_closed: true, ..Waiting::default() };
        self.has_room.notify_all();
    }

    fn put(&self, table: usize, records: Records) {
        let mut state = self.state.lock();
        self.has_room.wait_while(&mut state, |state| state.bytes > self.most_bytes);
        if !state.is_closed {
            state.bytes += bytes_of(&records);
            state.pieces.push_back((table, records));
        }
    }
}

/// The rows of one table that its save has yet to be handed.
pub(super) struct Unsaved {
    marks: Mutex<Marks>,
    backlog: Arc<Backlog>,
    table: usize,
}

/// A bit for each place.
#[derive(Default)]
struct Marks {
    bits: Vec<u64>,
    count: usize,
}

impl Marks {
    fn set(&mut self, place: Place) {
        if place.0 / 64 >= self.bits.len() {
            self.bits.resize(place.0 / 64 + 1, 0);
        }
        self.bits[place.0 / 64] |= 1 << (place.0 % 64);
        self.count += 1;
    }

    fn take(&mut self, place: Place) -> bool {
        let Some(word) = self.bits.get_mut(place.0 / 64) else { return false };
        let was_set = *word >> (place.0 % 64) & 1 == 1;
        *word &= !(1 << (place.0 % 64));
        self.count -= usize::from(was_set);
        was_set
    }
}

impl Stack {
    /// Marks all rows, or `only` those of some distinct keys, and tells `marked` their keys. They are
    /// those of the table with this number in the save of `backlog`.
    pub(crate) fn mark_unsaved(
        &mut self,
        (backlog, table): (&Arc<Backlog>, usize),
        only: Option<&[u64]>,
        workers: &Workers,
        marked: impl Fn(&[u64]) + Sync,
    ) -> Result {
        let marks = Mutex::new(Marks::default());
        let mark = |keys: &[u64], places: Vec<Place>| {
            marked(keys);
            let mut marks = marks.lock();
            places.into_iter().for_each(|place| marks.set(place));
        };
        match only {
            Some(keys) => mark(keys, self.places(keys)?),
            None => workers.try_each(0..self.index_parts(), |part| {
                self.listed(part).map(|own| mark(&own.keys, own.places))
            })?,
        }
        self.unsaved = Some(Unsaved { marks, backlog: backlog.clone(), table });
        Ok(())
    }

    pub(crate) fn forget_unsaved(&mut self) {
        self.unsaved = None;
    }

    /// The rows that a save has yet to be handed.
    pub(crate) fn unsaved_rows(&self) -> usize {
        self.unsaved.as_ref().map_or(0, |unsaved| unsaved.marks.lock().count)
    }

    /// The rows in one piece.
    pub(crate) fn piece_rows(&self) -> usize {
        PIECE_BYTES.div_ceil(self.layout.row_bytes())
    }

    /// Those of `keys` whose rows are marked, and then are no longer.
    fn take_marks(&self, keys: &[u64]) -> Result<Vec<u64>> {
        let Some(unsaved) = &self.unsaved else { return Ok(Vec::new()) };
        let (places, mut marks) = (self.places(keys)?, unsaved.marks.lock());
        Ok(keys
            .iter()
            .zip(places)
            .filter(|&(_, place)| marks.take(place))
            .map(|(&key, _)| key)
            .collect())
    }

    /// Replaces `rows` with those of `keys` that the save has yet to be handed.
    pub(crate) fn take_unsaved(&self, keys: &[u64], rows: &mut Records) -> Result {
        let keys = self.take_marks(keys)?;
        rows.resize(keys.len());
        rows.keys_mut().copy_from_slice(&keys);
        self.read(rows)
    }

    /// Leaves those rows of `keys` in the backlog that the save has yet to be handed. It waits while
    /// the backlog is full. A failure is the save's, and not the caller's.
    pub(crate) fn preserve(&self, keys: &[u64]) {
        let Some(Unsaved { backlog, table, .. }) =
            self.unsaved.as_ref().filter(|_| self.unsaved_rows() > 0)
        else {
            return;
        };
        let left = self.take_marks(keys).and_then(|keys| {
            keys.chunks(self.piece_rows()).try_for_each(|keys| {
                self.layout.check_room_for(keys.len())?;
                let mut rows = Records::zeroed(self.layout.fields.clone(), keys);
                self.read(&mut rows).map(|()| backlog.put(*table, rows))
            })
        });
        if let Err(error) = left {
            backlog.state.lock().failure.get_or_insert((*table, error));
        }
    }
}
