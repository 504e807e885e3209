//! Files of dense tensors, as safetensors or as Paddle's pickles, with one checksum over the whole.
//!
//! Either format is some fixed bytes around the raw values. A [`FilePlan`] lays them out in advance, so
//! the values can be streamed into their places.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crc32fast::Hasher;
use serde::{Deserialize, Serialize};

use crate::disk::{Disk, NewFile};
use crate::header::{self, Notes};
use crate::open_file::OpenFile;
use crate::{Result, Tensor, TensorInfo};

/// What a manifest knows of such a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FileSum {
    pub(crate) name: String,
    pub(crate) bytes: u64,
    pub(crate) crc32: u32,
}

impl FileSum {
    /// Opens the file and reads it through.
    pub(crate) fn open(&self, folder: &Path) -> Result<OpenFile> {
        self.check(OpenFile::open(folder.join(&self.name))?)
    }

    /// The names in the file's header, unchecked.
    pub(crate) fn tensor_names(&self, folder: &Path) -> Result<Vec<String>> {
        let (placed, _) = header::list(&OpenFile::open(folder.join(&self.name))?)?;
        Ok(placed.into_iter().map(|placed| placed.info.name).collect())
    }

    pub(crate) fn check(&self, mut file: OpenFile) -> Result<OpenFile> {
        file.expect_bytes(self.bytes)?;
        if file.checksum()? != self.crc32 {
            return Err(damaged!(&file.path, "the checksum does not match"));
        }
        Ok(file)
    }
}

/// The layout of a file. Its parts tile it.
#[derive(Default)]
pub(crate) struct FilePlan {
    /// The offset and the bytes of everything but the values.
    pub(crate) fixed: Vec<(u64, Vec<u8>)>,
    /// The offset and the size of each tensor's values.
    pub(crate) slots: Vec<(u64, u64)>,
}

impl FilePlan {
    pub(crate) fn safetensors(tensors: &[TensorInfo], notes: &Notes) -> Result<Self> {
        let (header, offsets) = header::encode(tensors, notes)?;
        let slots = offsets.into_iter().zip(tensors.iter().map(TensorInfo::bytes)).collect();
        Ok(Self { fixed: vec![(0, header)], slots })
    }
}

struct Span {
    offset: u64,
    bytes: u64,
    written: u64,
    hasher: Hasher,
}

/// Fills the slots of a [`FilePlan`], each from its start, in any interleaving.
pub(crate) struct PlanWriter {
    file: NewFile,
    /// What a manifest will call it.
    name: String,
    /// The slots, then the fixed parts.
    spans: Vec<Span>,
}

impl PlanWriter {
    pub(crate) fn create(
        disk: &Disk,
        path: PathBuf,
        name: String,
        plan: &FilePlan,
    ) -> Result<Self> {
        let fixed = plan.fixed.iter().map(|(offset, bytes)| (*offset, bytes.len() as u64));
        let span = |(offset, bytes)| Span { offset, bytes, written: 0, hasher: Hasher::new() };
        let spans = plan.slots.iter().copied().chain(fixed).map(span).collect();
        let mut writer = Self { file: disk.create(path)?, name, spans };
        for (at, (_, bytes)) in plan.fixed.iter().enumerate() {
            writer.append(plan.slots.len() + at, bytes)?;
        }
        Ok(writer)
    }

    pub(crate) fn append(&mut self, slot: usize, bytes: &[u8]) -> Result<()> {
        let span = &mut self.spans[slot];
        self.file.write_at(bytes, span.offset + span.written)?;
        span.written += bytes.len() as u64;
        span.hasher.update(bytes);
        Ok(())
    }

    /// Syncs the file.
    pub(crate) fn finish(mut self) -> Result<FileSum> {
        let name = self.name;
        if self.spans.iter().any(|span| span.written != span.bytes) {
            return Err(invalid!("{name}: the values do not fill their tensors"));
        }
        self.file.sync()?;
        self.spans.sort_by_key(|span| span.offset);
        let mut whole = Hasher::new();
        self.spans.iter().for_each(|span| whole.combine(&span.hasher));
        let bytes = self.spans.iter().map(|span| span.bytes).sum();
        Ok(FileSum { name, bytes, crc32: whole.finalize() })
    }

    /// Fills the first slots with `tensors`.
    pub(crate) fn append_all<'a>(
        &mut self,
        tensors: impl IntoIterator<Item = &'a Tensor>,
    ) -> Result<()> {
        (0..).zip(tensors).try_for_each(|(slot, tensor)| self.append(slot, tensor.bytes()))
    }
}

pub(crate) fn infos(tensors: &BTreeMap<String, Tensor>) -> Vec<TensorInfo> {
    tensors.iter().map(|(name, tensor)| TensorInfo::of(name, tensor)).collect()
}
