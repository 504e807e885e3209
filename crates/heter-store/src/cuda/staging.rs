//! Records on their way to a GPU.

use heter_device::{Event, PinnedBuffer, Stream};
use heter_table::internal::cuda::args::{Ptr, Rows};
use heter_table::internal::cuda::{Queue, Scratch};
use heter_table::{Field, Records};

use crate::error::Result;
use crate::rows::Extra;

/// Each field starts at a multiple of this many words, so that kernels move it 16 bytes at a time.
const ALIGN_WORDS: usize = 4;

/// The words of a buffer that is kept for a full GPU, and the most records that it takes: as many
/// as the shard's other buffers always have room for.
const SPARE_WORDS: usize = 4096;
const SPARE_RECORDS: usize = super::records::FLOOR_KEYS;

/// A stream that copies beside the one that runs the kernels.
struct CopyStream {
    stream: Stream,
    pinned: PinnedBuffer<u32>,
    /// The end of the last copy, and of the kernels that read what it brought.
    copied: Event,
    read: Event,
}

/// One chunk of records in device memory: the keys, and then field after field.
pub(crate) struct Staged {
    copier: Option<CopyStream>,
    words: Scratch<u32>,
    len: usize,
    fields: Vec<(String, Rows)>,
    vectors: usize,
}

impl Staged {
    /// A buffer that the stream of `queue` fills.
    pub(super) fn new(queue: &Queue) -> Result<Self> {
        Ok(Self {
            copier: None,
            words: Scratch::new(queue)?,
            len: 0,
            fields: Vec::new(),
            vectors: 0,
        })
    }

    /// A small buffer that has its memory already, for at least one record of `fields`.
    pub(super) fn spare(queue: &mut Queue, fields: &[Field]) -> Result<Self> {
        let mut spare = Self::new(queue)?;
        spare
            .words
            .fit(queue, SPARE_WORDS.max(ALIGN_WORDS * fields.len() + record_words(fields)))?;
        Ok(spare)
    }

    /// How many records of `fields` fit a [spare](Self::spare) buffer.
    pub(super) fn spare_records(fields: &[Field]) -> usize {
        let words = SPARE_WORDS.saturating_sub(ALIGN_WORDS * fields.len());
        (words / record_words(fields)).clamp(1, SPARE_RECORDS)
    }

    /// A buffer that a stream of its own fills from pinned memory, while the host goes on.
    pub(super) fn overlapped(queue: &Queue) -> Result<Self> {
        let device = queue.device();
        let (stream, pinned) = (device.stream()?, device.pinned(0)?);
        let copier = CopyStream { stream, pinned, copied: device.event()?, read: device.event()? };
        Ok(Self { copier: Some(copier), ..Self::new(queue)? })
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
        match &mut self.copier {
            None => parts.iter().try_for_each(|&(at, words)| {
                queue.stream()?.upload(self.words.slice(at, words.len()), words)?;
                Ok::<_, crate::Error>(())
            })?,
            Some(CopyStream { stream, pinned, copied, read }) => {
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
        (self.len, self.vectors) = (records.len(), Extra::of(records).vectors);
        Ok(())
    }

    /// Holds the later work of `queue` until the copy is done.
    pub(super) fn arrive(&self, queue: &mut Queue) -> Result {
        let Some(copier) = &self.copier else { return Ok(()) };
        Ok(queue.stream()?.wait(&copier.copied)?)
    }

    /// Lets the next copy begin once the work recorded on `queue` is done.
    pub(super) fn release(&self, queue: &mut Queue) -> Result {
        let stream = queue.stream()?;
        Ok(self.copier.iter().try_for_each(|copier| stream.record(&copier.read))?)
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

fn record_words(fields: &[Field]) -> usize {
    size_of::<u64>() / 4 + fields.iter().map(Field::words).sum::<usize>()
}
