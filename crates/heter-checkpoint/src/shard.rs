//! A shard file: a safetensors file of records, one tensor per field, checksummed block by block.
//!
//! The manifest vouches for the header and the header for each block, so a reader needs one block
//! of memory and still hands on no byte unchecked.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use heter_table::{Dtype, Field, Records, owner_hash};

use crate::disk::{Disk, NewFile};
use crate::header::{self, Notes};
use crate::manifest::{ShardEntry, row_bytes};
use crate::open_file::OpenFile;
use crate::{ElementType, Error, Result, Source, TensorInfo};

/// A block stays in a core's cache from the copy that fills it to the one that drains it.
const BLOCK_BYTES: usize = 512 << 10;
/// The device starts on a file after every so many bytes, and so works while the next are gathered.
const HELD_BYTES: usize = 4 << 20;
/// Blocks grow in a huge file, so that its header stays small.
const MAX_BLOCKS: usize = 1 << 20;
const BLOCK_ROWS: &str = "block_rows";
const SUMS: &str = "block_crc32";

/// The tensors of a file of so many rows: the keys, then each field.
fn tensors(fields: &[Field], rows: usize) -> Vec<TensorInfo> {
    let field = |field: &Field| {
        let element = match field.dtype {
            Dtype::F32 => ElementType::F32,
            Dtype::I32 => ElementType::I32,
            Dtype::U64 => ElementType::U64,
            _ => ElementType::U32,
        };
        TensorInfo::new(&field.name, element, &[rows, field.width])
    };
    let keys = TensorInfo::new("keys", ElementType::U64, &[rows]);
    std::iter::once(keys).chain(fields.iter().map(field)).collect()
}

fn columns(block: &Records) -> impl Iterator<Item = &[u8]> {
    std::iter::once(cast_slice(block.keys()))
        .chain(block.columns().map(|(_, words)| cast_slice(words)))
}

fn checksum(block: &Records) -> String {
    let mut hasher = crc32fast::Hasher::new();
    columns(block).for_each(|bytes| hasher.update(bytes));
    format!("{:08x}", hasher.finalize())
}

/// A file that takes a known number of records, in any order. It is created with its first block.
pub(crate) struct ShardWriter {
    disk: Disk,
    path: PathBuf,
    entry: ShardEntry,
    tensors: Vec<TensorInfo>,
    file: Option<NewFile>,
    /// The records that are not yet written, and how many make a block.
    block: Records,
    block_rows: usize,
    written_rows: usize,
    /// The checksum of each block, and where the next goes in each tensor.
    sums: Vec<String>,
    offsets: Vec<u64>,
    held_bytes: usize,
}

impl ShardWriter {
    /// A file of so many `rows`, at least one, whose keys have an owner hash in `hashes`.
    pub(crate) fn new(
        disk: &Disk,
        (folder, name): (&Path, String),
        fields: Arc<[Field]>,
        hashes: &RangeInclusive<u64>,
        rows: usize,
    ) -> Result<Self> {
        let block_rows = (BLOCK_BYTES / row_bytes(&fields)).max(rows.div_ceil(MAX_BLOCKS));
        let (first_hash, last_hash) = (*hashes.start(), *hashes.end());
        let mut writer = Self {
            disk: disk.clone(),
            path: folder.join(&name),
            entry: ShardEntry {
                name,
                first_hash,
                last_hash,
                rows: rows as u64,
                bytes: 0,
                header_crc32: 0,
            },
            tensors: tensors(&fields, rows),
            file: None,
            block: Records::new(fields),
            block_rows,
            written_rows: 0,
            // Checksums have a fixed width, so the header's length is known before they are.
            sums: vec!["0".repeat(8); rows.div_ceil(block_rows)],
            offsets: Vec::new(),
            held_bytes: 0,
        };
        writer.offsets = writer.header()?.1;
        Ok(writer)
    }

    fn header(&self) -> Result<(Vec<u8>, Vec<u64>)> {
        let notes =
            [(BLOCK_ROWS.into(), self.block_rows.to_string()), (SUMS.into(), self.sums.join(" "))];
        header::encode(&self.tensors, &notes.into())
    }

    /// Adds the records at `positions`.
    pub(crate) fn append(&mut self, records: &Records, mut positions: &[usize]) -> Result<()> {
        if (self.written_rows + self.block.len() + positions.len()) as u64 > self.entry.rows {
            return Err(self.miscounted());
        }
        while !positions.is_empty() {
            let own;
            (own, positions) =
                positions.split_at(positions.len().min(self.block_rows - self.block.len()));
            self.block.extend_from(records, own.iter().copied());
            if self.block.len() == self.block_rows
                || (self.written_rows + self.block.len()) as u64 == self.entry.rows
            {
                self.write_block()?;
            }
        }
        Ok(())
    }

    fn write_block(&mut self) -> Result<()> {
        let hashes = self.entry.first_hash..=self.entry.last_hash;
        if !self.block.keys().iter().all(|&key| hashes.contains(&owner_hash(key))) {
            return Err(self.miscounted());
        }
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(self.disk.create(self.path.clone())?),
        };
        if self.held_bytes >= HELD_BYTES {
            file.start_sync();
            self.held_bytes = 0;
        }
        self.sums[self.written_rows / self.block_rows] = checksum(&self.block);
        for (bytes, offset) in columns(&self.block).zip(&mut self.offsets) {
            file.write_at(bytes, *offset)?;
            self.held_bytes += bytes.len();
            *offset += bytes.len() as u64;
        }
        self.written_rows += self.block.len();
        self.block.resize(0);
        Ok(())
    }

    fn miscounted(&self) -> Error {
        invalid!("{}: the source gave other records than it selected", self.entry.name)
    }

    /// The whole file, which the caller must sync.
    pub(crate) fn finish(mut self) -> Result<(ShardEntry, NewFile)> {
        let is_whole = self.written_rows as u64 == self.entry.rows;
        let file = self.file.take().filter(|_| is_whole).ok_or_else(|| self.miscounted())?;
        let (header, _) = self.header()?;
        file.write_at(&header, 0)?;
        file.backdate();
        file.start_sync();
        let bytes = header.len() as u64 + self.tensors.iter().map(TensorInfo::bytes).sum::<u64>();
        Ok((ShardEntry { bytes, header_crc32: crc32fast::hash(&header), ..self.entry }, file))
    }
}

/// Writes the records of `source` in `hashes` to a file that the caller must sync. No file is made
/// for none.
pub(crate) fn write(
    disk: &Disk,
    folder: &Path,
    name: String,
    source: &dyn Source,
    hashes: &RangeInclusive<u64>,
) -> Result<Option<(ShardEntry, NewFile)>> {
    let (selected, fields) = (source.select(hashes)?, source.fields());
    if selected.is_empty() {
        return Ok(None);
    }
    let mut file = ShardWriter::new(disk, (folder, name), fields.clone(), hashes, selected.len())?;
    for handles in selected.chunks(file.block_rows) {
        source.read(handles, &mut file.block)?;
        if file.block.len() != handles.len() || *file.block.fields() != fields {
            return Err(file.miscounted());
        }
        file.write_block()?;
    }
    file.finish().map(Some)
}

/// Reads a file block by block, and hands `take` each one that has passed its checksum.
pub(crate) fn read<E: From<Error>>(
    folder: &Path,
    entry: &ShardEntry,
    fields: &Arc<[Field]>,
    mut take: impl FnMut(&Records) -> Result<(), E>,
) -> Result<(), E> {
    let file = OpenFile::open(folder.join(&entry.name))?;
    let (mut offsets, notes) = read_header(&file, entry, fields)?;
    let rows = entry.rows as usize;
    let sums: Vec<_> = notes.get(SUMS).map_or(Vec::new(), |sums| sums.split(' ').collect());
    let block_rows = notes.get(BLOCK_ROWS).and_then(|rows| rows.parse().ok());
    let block_rows = block_rows
        .filter(|&block_rows| block_rows > 0 && rows.div_ceil(block_rows) == sums.len())
        .ok_or_else(|| malformed!(&file.path, "the block checksums do not cover the rows"))?;

    let mut block = Records::new(fields.clone());
    for (first, sum) in (0..rows).step_by(block_rows).zip(sums) {
        block.resize(block_rows.min(rows - first));
        let mut fill = |column: usize, bytes: &mut [u8]| {
            let offset = offsets[column];
            offsets[column] += bytes.len() as u64;
            file.read_at(bytes, offset)
        };
        fill(0, cast_slice_mut(block.keys_mut()))?;
        for (field, (_, words)) in block.columns_mut().enumerate() {
            fill(field + 1, cast_slice_mut(words))?;
        }
        if checksum(&block) != sum {
            let (path, last) = (&file.path, first + block.len() - 1);
            return Err(
                damaged!(path, "the checksum of rows {first} to {last} does not match").into()
            );
        }
        let hashes = entry.first_hash..=entry.last_hash;
        if let Some(key) = block.keys().iter().find(|&&key| !hashes.contains(&owner_hash(key))) {
            return Err(malformed!(&file.path, "key {key} is outside the file's range").into());
        }
        take(&block)?;
    }
    Ok(())
}

/// Where the keys and each field start, once the file has proved to be the manifest's.
fn read_header(file: &OpenFile, entry: &ShardEntry, fields: &[Field]) -> Result<(Vec<u64>, Notes)> {
    file.expect_bytes(entry.bytes)?;
    let header = header::read(file)?;
    if crc32fast::hash(&header) != entry.header_crc32 {
        return Err(damaged!(
            &file.path,
            "the header's checksum does not match: the file was changed, or swapped with another"
        ));
    }
    let (placed, notes) = header::decode(&header, file)?;
    let offset = |wanted: TensorInfo| match placed.iter().find(|placed| placed.info == wanted) {
        Some(placed) => Ok(placed.offset),
        None => Err(malformed!(&file.path, "tensor '{}' is not as the manifest says", wanted.name)),
    };
    let offsets = tensors(fields, entry.rows as usize).into_iter().map(offset);
    Ok((offsets.collect::<Result<_>>()?, notes))
}
