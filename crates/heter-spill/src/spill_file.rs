//! Records under keys. A slot of the file holds a key, its record, and the checksum of both.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use heter_table::Row;
use heter_table::internal::{KeyMap, Part, Workers, check_size};
use parking_lot::Mutex;

use crate::disk::{Disk, Request};
use crate::error::Result;
use crate::space::Space;

const KEY_BYTES: usize = 8;
const SUM_BYTES: usize = 4;

/// About the size of a block, and the most that one call of the system reads.
const BLOCK_BYTES: usize = 128 << 10;

/// A read goes on through unwanted slots up to this size, which costs less than another call.
const GAP_BYTES: usize = 4 << 10;

/// The records that one task reads.
const TASK_RECORDS: usize = 256;

/// The blocks in one run of [`SpillFile::keys_in_run`].
const RUN_BLOCKS: usize = 16;

/// The file may grow to this many percent of its keys and records, before blocks that are not nearly
/// empty are refilled. More means fewer old records to write again with the new.
const SPREAD_PERCENT: usize = 170;

/// Records of one size under 64-bit keys, in a nameless file.
pub struct SpillFile {
    disk: Arc<Disk>,
    slots: KeyMap,
    space: Space,
    slot_bytes: usize,
    workers: Workers,
}

/// A slot that is to be read, and the position of its key among those that were asked for.
type Wanted = (Row, u32);

impl SpillFile {
    /// An empty file in `dir` for records of `record_bytes`. Large calls use so many `threads`.
    ///
    /// # Errors
    /// If `dir` takes no file or is itself memory, or `threads` is out of range.
    pub fn new(dir: impl AsRef<Path>, record_bytes: usize, threads: usize) -> Result<Self> {
        let (workers, slot_bytes) = (Workers::new(threads)?, KEY_BYTES + record_bytes + SUM_BYTES);
        Ok(Self {
            disk: Disk::new(dir.as_ref())?.into(),
            slots: KeyMap::new(workers.clone())?,
            space: Space::new((BLOCK_BYTES / slot_bytes).max(1).next_multiple_of(64)),
            slot_bytes,
            workers,
        })
    }

    /// The number of records.
    pub fn len(&self) -> usize {
        self.space.used()
    }

    /// Whether there are no records.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The size of the index, which is all that stays in memory between calls.
    pub fn index_bytes(&self) -> usize {
        self.slots.bytes() + self.space.bytes()
    }

    /// The size of the file.
    pub fn file_bytes(&self) -> usize {
        self.space.slots() * self.slot_bytes
    }

    /// The slot of each key, or [`Row::NONE`]. It holds until the key is written or erased.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn find(&self, keys: &[u64]) -> Result<Vec<Row>> {
        check_size(keys.len())?;
        Ok(self.slots.find(keys)?)
    }

    /// Calls `take` once with the position and the record of each of `keys` that has one, from
    /// several threads.
    ///
    /// # Errors
    /// If the file cannot be read or is damaged. Some whole records may have been handed out by then.
    pub fn read(&self, keys: &[u64], take: impl Fn(usize, &[u8]) + Sync) -> Result {
        let (wanted, late) = (self.in_file_order(keys)?, Mutex::new(Vec::new()));
        let hand_out = |run: &[Wanted], bytes: &[u8]| {
            run.iter().try_for_each(|&(slot, at)| -> Result {
                let own = &bytes[(slot.index() - run[0].0.index()) * self.slot_bytes..];
                match self.checked(slot, &own[..self.slot_bytes])? {
                    (key, record) if key == keys[at as usize] => take(at as usize, record),
                    _ => return Err(self.disk.damaged(self.offset(slot.index()))),
                }
                Ok(())
            })
        };
        // No thread waits for the device before all that is not cached has been asked of it.
        self.workers.try_each(wanted.chunks(TASK_RECORDS), |own| {
            let mut bytes = Vec::new();
            self.runs(own).try_for_each(|run| {
                let (offset, bytes) = self.room_for(run, &mut bytes);
                if self.disk.read_or_request(offset, bytes) {
                    return hand_out(run, bytes);
                }
                late.lock().push(run);
                Ok(())
            })
        })?;
        self.workers.try_each(late.into_inner().chunks(TASK_RECORDS), |runs| {
            let mut bytes = Vec::new();
            runs.iter().try_for_each(|run| {
                let (offset, bytes) = self.room_for(run, &mut bytes);
                self.disk.read(offset, bytes).and_then(|()| hand_out(run, bytes))
            })
        })
    }

    /// Stores what `fill` writes for each position of `keys`, which it is given from several threads.
    /// Of a repeated key the last stays.
    ///
    /// # Errors
    /// If the disk is full or fails, or memory runs out. No record has then changed.
    pub fn write(&mut self, keys: &[u64], fill: impl Fn(usize, &mut [u8]) + Sync) -> Result {
        check_size(keys.len())?;
        let groups = Part::of(keys)?;
        let (keys, mut positions) = (groups.ids(), vec![0; groups.ids().len()]);
        groups.members().for_each(|(at, group)| positions[group] = at);
        let (mut new, mut replaced) = (Vec::new(), Vec::new());
        for (&key, slot) in keys.iter().zip(self.find(keys)?) {
            if slot == Row::NONE { new.push(key) } else { replaced.push(key) }
        }
        self.slots.reserve(&new)?;
        self.reserve_slots(keys.len())?;
        let slots = self.space.take(keys.len());
        let block = |slot: &Row| slot.index() / self.space.block_slots;
        let blocks = slots
            .chunk_by(|a, b| block(a) == block(b))
            .scan(0, |end, own| Some((std::mem::replace(end, *end + own.len()), own)));
        let written = self.workers.for_bytes(4 * keys.len() * self.slot_bytes).try_each(
            blocks,
            |(first, own)| {
                self.write_block(own, |at, record| {
                    fill(positions[first + at], record);
                    keys[first + at]
                })
            },
        );
        if written.is_err() {
            slots.into_iter().for_each(|slot| self.space.release(slot));
            return written;
        }
        self.erase(&replaced);
        self.slots.insert(keys, &slots);
        Ok(())
    }

    /// Takes the memory and the disk space that a write of `keys` needs.
    ///
    /// # Errors
    /// If there is too little of either.
    pub fn reserve(&mut self, keys: &[u64]) -> Result {
        self.slots.reserve(keys)?;
        self.reserve_slots(keys.len())
    }

    fn reserve_slots(&mut self, count: usize) -> Result {
        self.disk.check_own()?;
        let (slots, needed) = (self.space.slots(), self.len() + count);
        let share = (self.slot_bytes - SUM_BYTES) * SPREAD_PERCENT;
        let most = (needed as u128 * share as u128 / (self.slot_bytes as u128 * 100)) as usize;
        let wanted = most.min(slots + count.saturating_sub(self.space.roomy_slots(count)));
        // A disk that is nearly full may still have room for what is needed.
        self.grow_to(wanted.max(needed)).or_else(|_| self.grow_to(needed))
    }

    /// Removes the records of `keys`, and returns the keys that had one. Their slots are used again.
    pub fn erase(&mut self, keys: &[u64]) -> Vec<u64> {
        let mut erased = Vec::new();
        self.slots.remove(keys, |key, slot| {
            self.space.release(slot);
            erased.push(key);
        });
        erased
    }

    /// The work of bringing the records of `keys` into the page cache, which needs no borrow of the
    /// file. There is none while reads find all there.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn request(&self, keys: &[u64]) -> Result<Request> {
        let wanted = self.in_file_order(if self.disk.is_cold() { keys } else { &[] })?;
        let span =
            |run| (self.offset(self.span(run).start), self.span(run).len() * self.slot_bytes);
        Ok(Request { disk: self.disk.clone(), spans: self.runs(&wanted).map(span).collect() })
    }

    /// The number of parts for [`Self::scan`].
    pub fn parts(&self) -> usize {
        self.slots.parts()
    }

    /// Hands the keys of one part of the index and their slots to `visit`, in no order.
    pub fn scan(&self, part: usize, visit: impl FnMut(&[u64], &[Row])) {
        self.slots.scan(part, visit);
    }

    /// The number of runs for [`Self::keys_in_run`].
    pub fn runs_in_file(&self) -> usize {
        self.space.slots().div_ceil(RUN_BLOCKS * self.space.block_slots)
    }

    /// The keys in a few MiB of the file, which is the fastest order in which to read all records.
    ///
    /// # Errors
    /// If the file cannot be read or is damaged.
    pub fn keys_in_run(&self, run: usize) -> Result<Vec<u64>> {
        self.disk.check_own()?;
        let (block, mut keys) = (self.space.block_slots, Vec::new());
        let first = run.saturating_mul(RUN_BLOCKS * block).min(self.space.slots());
        let mut bytes = vec![0; block * self.slot_bytes];
        // The next run is asked for too, so that the device works while this one is used.
        self.disk.request(self.offset(first), 2 * RUN_BLOCKS * bytes.len());
        for first in (first..self.space.slots()).step_by(block).take(RUN_BLOCKS) {
            self.disk.read(self.offset(first), &mut bytes)?;
            for (slot, own) in (first..).zip(bytes.chunks_exact(self.slot_bytes)) {
                if self.space.is_used(slot) {
                    keys.push(self.checked(Row(slot as u32), own)?.0);
                }
            }
        }
        Ok(keys)
    }

    fn offset(&self, slot: usize) -> u64 {
        slot as u64 * self.slot_bytes as u64
    }

    fn grow_to(&mut self, slots: usize) -> Result {
        let blocks = slots.saturating_sub(self.space.slots()).div_ceil(self.space.block_slots);
        let added = blocks * self.space.block_slots;
        if self.space.slots() + added >= Row::NONE.index() {
            return Err(heter_table::Error::TooManyRows.into());
        }
        if blocks > 0 {
            self.disk.grow(self.offset(self.space.slots()), self.offset(added))?;
            self.space.add_blocks(blocks);
        }
        Ok(())
    }

    fn in_file_order(&self, keys: &[u64]) -> Result<Vec<Wanted>> {
        let found = self.find(keys)?.into_iter().zip(0..).filter(|&(slot, _)| slot != Row::NONE);
        let mut wanted = Vec::from_iter(found);
        wanted.sort_unstable_by_key(|&(slot, _)| slot);
        if wanted.is_empty() { Ok(wanted) } else { self.disk.check_own().map(|()| wanted) }
    }

    /// Splits `wanted` into runs that are each worth one read.
    fn runs<'a>(&self, wanted: &'a [Wanted]) -> impl Iterator<Item = &'a [Wanted]> {
        let (gap, block) = (GAP_BYTES / self.slot_bytes + 1, self.space.block_slots);
        wanted.chunk_by(move |(a, _), (b, _)| {
            b.index() - a.index() <= gap && a.index() / block == b.index() / block
        })
    }

    fn span(&self, run: &[Wanted]) -> Range<usize> {
        run[0].0.index()..run[run.len() - 1].0.index() + 1
    }

    /// Where `run` starts in the file, and room for its bytes.
    fn room_for<'a>(&self, run: &[Wanted], bytes: &'a mut Vec<u8>) -> (u64, &'a mut [u8]) {
        let (span, len) = (self.span(run), self.span(run).len() * self.slot_bytes);
        bytes.resize(len.max(bytes.len()), 0);
        (self.offset(span.start), &mut bytes[..len])
    }

    /// The key and the record in the `bytes` of `slot`.
    fn checked<'a>(&self, slot: Row, bytes: &'a [u8]) -> Result<(u64, &'a [u8])> {
        let (content, sum) = bytes.split_at(bytes.len() - SUM_BYTES);
        match content.split_first_chunk() {
            Some((key, record)) if sum == checksum(slot, content) => {
                Ok((u64::from_le_bytes(*key), record))
            }
            _ => Err(self.disk.damaged(self.offset(slot.index()))),
        }
    }

    /// Fills `slots`, which rise within one block, in one write. The records between them are written
    /// again as they are, so a write that fails halfway harms none. `fill` gives each record's key.
    fn write_block(&self, slots: &[Row], fill: impl Fn(usize, &mut [u8]) -> u64) -> Result {
        let span = slots[0].index()..slots[slots.len() - 1].index() + 1;
        let mut bytes = vec![0; span.len() * self.slot_bytes];
        if span.len() > slots.len() {
            self.disk.read(self.offset(span.start), &mut bytes)?;
        }
        for (at, &slot) in slots.iter().enumerate() {
            let own =
                &mut bytes[(slot.index() - span.start) * self.slot_bytes..][..self.slot_bytes];
            let (content, sum) = own.split_at_mut(self.slot_bytes - SUM_BYTES);
            let key = fill(at, &mut content[KEY_BYTES..]);
            content[..KEY_BYTES].copy_from_slice(&key.to_le_bytes());
            sum.copy_from_slice(&checksum(slot, content));
        }
        self.disk.write(self.offset(span.start), &bytes)
    }
}

/// It covers the slot's number, so a record in the wrong place fails it, and so do zeros.
fn checksum(slot: Row, content: &[u8]) -> [u8; SUM_BYTES] {
    let mut hasher = crc32fast::Hasher::new_with_initial(slot.0);
    hasher.update(content);
    hasher.finalize().to_le_bytes()
}

impl std::fmt::Debug for SpillFile {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("SpillFile").field("len", &self.len()).finish_non_exhaustive()
    }
}
