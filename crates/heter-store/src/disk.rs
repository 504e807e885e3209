//! Whole rows in a spill file. A record is a row's fields, one after another.

use std::path::Path;

use bytemuck::{cast_slice, cast_slice_mut};
use heter_spill::{Request, SpillFile};
use heter_table::internal::{KeyBatch, MAX_WIDTH, Packed, Workers, filled};
use heter_table::{Field, Precision, Records};

use crate::RowLayout;
use crate::clock::Clock;
use crate::ctr::{CTR_HEAD, HEAD_FIELDS};
use crate::error::Result;
use crate::layout::field;
use crate::ranking::{Ranking, Victim, keep_lowest};
use crate::rows::{Extra, Listed, Memory, Place, Rows};

/// The lowest tier. It is written only whole rows, as a higher tier has read them.
pub(crate) struct DiskRows {
    file: SpillFile,
    layout: RowLayout,
}

/// Where a field lies in a record.
#[derive(Clone, Copy)]
struct Span {
    start: usize,
    words: usize,
    precision: Precision,
}

impl Span {
    fn decode(self, record: &[u8], to: &mut [u32]) {
        let from = &record[self.start..][..self.words * self.precision.bytes()];
        if self.precision == Precision::F32 {
            return cast_slice_mut(to).copy_from_slice(from);
        }
        let halves = &mut [0; MAX_WIDTH][..self.words];
        cast_slice_mut(halves).copy_from_slice(from);
        self.precision.load(halves, cast_slice_mut(to));
    }

    fn encode(self, from: &[u32], record: &mut [u8]) {
        let to = &mut record[self.start..][..self.words * self.precision.bytes()];
        if self.precision == Precision::F32 {
            return to.copy_from_slice(cast_slice(from));
        }
        let halves = &mut [0; MAX_WIDTH][..self.words];
        self.precision.store(cast_slice(from), halves);
        to.copy_from_slice(cast_slice(halves));
    }
}

/// A column of records that several threads fill, each at positions of its own.
struct SharedWords(*mut u32);

// SAFETY: it stands for an exclusive borrow, whose holder hands each position to one thread.
unsafe impl Sync for SharedWords {}

impl DiskRows {
    pub(crate) fn new(layout: &RowLayout, dir: &Path, workers: &Workers) -> Result<Self> {
        let bytes = layout.stored_bytes() - size_of::<u64>();
        Ok(Self { file: SpillFile::new(dir, bytes, workers.threads())?, layout: layout.clone() })
    }

    fn span(&self, of: &Field) -> Span {
        let before = self.layout.fields.iter().take_while(|own| own.name != of.name);
        let start = before.map(|own| own.words() * self.layout.precision_of(own).bytes()).sum();
        Span { start, words: of.words(), precision: self.layout.precision_of(of) }
    }
}

impl Rows for DiskRows {
    fn count(&self) -> usize {
        self.file.len()
    }

    fn places(&self, keys: &[u64]) -> Result<Vec<Place>> {
        Ok(self.file.find(keys)?.into_iter().map(|slot| Place::of(slot, 0, 1)).collect())
    }

    fn parts(&self) -> usize {
        self.file.runs_in_file()
    }

    fn keys(&self, part: usize) -> Result<Vec<u64>> {
        Ok(self.file.keys_in_run(part)?)
    }

    fn index_parts(&self) -> usize {
        self.file.parts()
    }

    fn listed(&self, part: usize) -> Result<Listed> {
        let mut all = Listed::default();
        self.file.scan(part, |keys, slots| all.extend(keys, slots, |slot| Place::of(slot, 0, 1)));
        Ok(all)
    }

    fn read(&self, records: &mut Records) -> Result {
        let keys = records.keys().to_vec();
        let columns =
            records.columns_mut().map(|(of, all)| (self.span(of), SharedWords(all.as_mut_ptr())));
        let columns = Vec::from_iter(columns);
        Ok(self.file.read(&keys, |at, record| {
            for (span, column) in &columns {
                // SAFETY: the column has these words for each key, and a position is handed out once.
                let to = unsafe {
                    std::slice::from_raw_parts_mut(column.0.add(at * span.words), span.words)
                };
                span.decode(record, to);
            }
        })?)
    }

    fn lookup(&self, batch: KeyBatch, out: &mut [f32]) -> Result {
        let (width, keys) = (self.layout.width(), batch.keys);
        self.layout.check_room_for(keys.len())?;
        let mut records =
            self.layout.records(&[&HEAD_FIELDS[..], &[field::WEIGHTS]].concat(), keys);
        self.read(&mut records)?;
        let mut values = filled(0.0, keys.len() * width)?;
        for (of, words) in records.columns() {
            let head = if self.layout.ctr.is_some() { CTR_HEAD } else { 0 };
            let start = HEAD_FIELDS.iter().position(|name| *name == of.name).unwrap_or(head);
            for (row, own) in values.chunks_exact_mut(width).zip(words.chunks_exact(of.width)) {
                row[start..][..of.width].copy_from_slice(cast_slice(own));
            }
        }
        Packed { values: &values, width }.gather_all(batch.bags, out);
        Ok(())
    }

    fn reserve(&mut self, keys: &[u64], _: Extra) -> Result {
        Ok(self.file.reserve(keys)?)
    }

    fn write(&mut self, records: &Records, _: Clock) -> Result {
        assert_eq!(records.fields().len(), self.layout.fields.len(), "a disk takes whole rows");
        let columns = Vec::from_iter(records.columns().map(|(of, words)| (self.span(of), words)));
        Ok(self.file.write(records.keys(), |at, record| {
            for (span, words) in &columns {
                span.encode(&words[at * span.words..][..span.words], record);
            }
        })?)
    }

    fn erase(&mut self, keys: &[u64]) -> Result<Vec<u64>> {
        Ok(self.file.erase(keys))
    }

    fn lowest(&self, ranking: Ranking, count: usize) -> Result<Vec<Victim>> {
        let mut all = Vec::new();
        for part in 0..self.parts() {
            let names = [field::TICK, field::STEP, field::COUNT, field::SHOW, field::CLICK];
            let mut records = self.layout.records(&names, &self.keys(part)?);
            self.read(&mut records)?;
            let [shows, clicks] =
                [field::SHOW, field::CLICK].map(|n| records.floats(n).unwrap_or_default());
            let pushes =
                records.wide(field::STEP).zip(records.words(field::COUNT).unwrap_or_default());
            for (at, (tick, (step, &pushes))) in records.wide(field::TICK).zip(pushes).enumerate() {
                let score = || {
                    self.layout
                        .ctr
                        .as_ref()
                        .map_or(0.0, |(ctr, _)| ctr.score(shows[at], clicks[at]))
                };
                all.push((ranking.value(tick, step, pushes, score), records.keys()[at]));
            }
            if all.len() / 2 > count {
                keep_lowest(&mut all, count);
            }
        }
        keep_lowest(&mut all, count);
        Ok(all)
    }

    fn request(&self, keys: &[u64]) -> Option<Request> {
        // The read that follows reports whatever stands in the way.
        self.file.request(keys).ok()
    }

    fn memory(&self) -> Memory {
        let (index_bytes, file_bytes) = (self.file.index_bytes(), self.file.file_bytes());
        Memory { host_bytes: index_bytes, index_bytes, file_bytes, ..Memory::default() }
    }
}
