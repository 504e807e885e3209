//! Records on their way to a GPU.

use heter_device::{Event, PinnedBuffer, Stream};
use heter_table::internal::cuda::args::{Ptr, Rows};
use heter_table::internal::cuda::{Queue, Scratch};
use heter_table::{Field, Records};

use crate::error::Result;
use crate::layout::field;

/// Each field starts at a multiple of this many words, so that kernels move it 16 bytes at a time.
const ALIGN_WORDS: usize = 4;

/// The words of a buffer that is kept for a full GPU, and the most records that it takes: as many
/// as the shard's other buffers always have room for.
const SPARE_WORDS: usize = 4096;
const SPARE_RECORDS: usize = super::records::FLOOR_KEYS;

/// A stream that copies beside the one that runs the kernels.
struct Lane {
    stream: Stream,
    pinned: PinnedBuffer<u32>,
    /// The end of the last copy, and of the kernels that read what it brought.
    copied: Event,
    read: Event,
}

/// One chunk of records in device memory: the keys, and then field after field.
pub(crate) struct Staged {
    lane: Option<Lane>,
    words: Scratch<u32>,
    len: usize,
    fields: Vec<(String, Rows)>,
    vectors: usize,
}

impl Staged {
    /// A buffer that the stream of `queue` fills.
    pub(super) fn new(queue: &Queue) -> Result<Self> {
        Ok(Self { lane: None, words: Scratch::new(queue)?, len: 0, fields: Vec::new(), vectors: 0 })
    }

    /// A small buffer that has its memory already.
    pub(super) fn spare(queue: &mut Queue) -> Result<Self> {
        let mut spare = Self::new(queue)?;
        spare.words.fit(queue, SPARE_WORDS)?;
        Ok(spare)
    }

    /// How many records of `fields` fit a [spare](Self::spare) buffer.
    pub(super) fn spare_records(fields: &[Field]) -> usize {
        let words = size_of::<u64>() / 4 + fields.iter().map(Field::words).sum::<usize>();
        (SPARE_WORDS.saturating_sub(ALIGN_WORDS * fields.len()) / words).min(SPARE_RECORDS)
    }

    /// A buffer that a stream of its own fills from pinned memory, while the host goes on.
    pub(super) fn overlapped(queue: &Queue) -> Result<Self> {
        let device = queue.device();
        let (stream, pinned) = (device.stream()?, device.pinned(0)?);
        let lane = Lane { stream, pinned, copied: device.event()?, read: device.event()? };
        Ok(Self { lane: Some(lane), ..Self::new(queue)? })
    }

    /// Starts to copy `records`.
    pub(super) fn fill(&mut self, queue: &mut Queue, records: &Records) -> Result {
        let columns = records.columns().map(|(_, words)| words);
        let columns = std::iter::once(bytemuck::cast_slice(records.keys())).chain(columns);
        let (mut parts, mut end) = (Vec::new(), 0usize);
        for words in columns {
            parts.push((end.next_multiple_of(ALIGN_WORDS), words));
            end = end.next_multiple_of(ALIGN_WORDS) + words.len();
        }
        let start = self.words.fit(queue, end)?;
        match &mut self.lane {
            None => parts.iter().try_for_each(|&(at, words)| {
                queue.stream()?.upload(self.words.slice(at, words.len()), words)?;
                Ok::<_, crate::Error>(())
            })?,
            Some(Lane { stream, pinned, copied, read }) => {
                if pinned.len() < end {
                    *pinned = queue.device().pinned(end + end / 8)?;
                }
                let host = pinned.host_mut()?;
                parts
                    .iter()
                    .for_each(|&(at, words)| host[at..][..words.len()].copy_from_slice(words));
                stream.wait(read)?;
                stream.upload_async(self.words.slice(0, end), pinned, 0)?;
                stream.record(copied)?;
            }
        }
        let fields = records.fields().iter().zip(&parts[1..]);
        self.fields = fields
            .map(|(field, &(at, _))| {
                (field.name.clone(), Rows::packed(start.skip(at), field.words()))
            })
            .collect();
        let has_vector = records.words(field::HAS_VECTOR).unwrap_or_default();
        (self.len, self.vectors) =
            (records.len(), has_vector.iter().filter(|&&has| has != 0).count());
        Ok(())
    }

    /// Holds the later work of `queue` until the copy is done.
    pub(super) fn arrive(&self, queue: &mut Queue) -> Result {
        let Some(lane) = &self.lane else { return Ok(()) };
        Ok(queue.stream()?.wait(&lane.copied)?)
    }

    /// Lets the next copy begin once the work recorded on `queue` is done.
    pub(super) fn release(&self, queue: &mut Queue) -> Result {
        let stream = queue.stream()?;
        Ok(self.lane.iter().try_for_each(|lane| stream.record(&lane.read))?)
    }

    pub(super) fn bytes(&self) -> usize {
        self.words.bytes()
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn keys(&self) -> Ptr<u64> {
        self.words.ptr().cast()
    }

    pub(super) fn field(&self, name: &str) -> Option<Rows> {
        self.fields.iter().find(|(own, _)| own == name).map(|&(_, rows)| rows)
    }

    /// How many of the records ask for a CTR row's vector.
    pub(super) fn vectors(&self) -> usize {
        self.vectors
    }
}
