//! The header of a safetensors file, apart from the values, which are streamed.

use std::collections::BTreeMap;

use safetensors::tensor::Metadata;
use serde_json::{Map, json};

use crate::open_file::OpenFile;
use crate::{ElementType, Result, Tensor, TensorInfo};

/// The limit that the reference implementation sets.
const MAX_HEADER_BYTES: u64 = 100_000_000;
/// Values start on a cache line, so that a mapped file is aligned for any type.
const ALIGNMENT: usize = 64;
const NOTES: &str = "__metadata__";

/// The strings under `__metadata__`.
pub(crate) type Notes = BTreeMap<String, String>;

/// A tensor whose values start at `offset` in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PlacedTensor {
    pub(crate) info: TensorInfo,
    pub(crate) offset: u64,
}

impl PlacedTensor {
    /// Reads it from `file`, within which a parser has found it to lie.
    pub(crate) fn read(&self, file: &OpenFile) -> Result<Tensor> {
        let TensorInfo { element_type, shape, .. } = &self.info;
        Tensor::from_bytes(*element_type, shape, file.read_vec(self.offset, self.info.bytes())?)
    }
}

/// The tensors and notes of a safetensors file.
pub(crate) fn list(file: &OpenFile) -> Result<(Vec<PlacedTensor>, Notes)> {
    decode(&read(file)?, file)
}

/// The header of a file of `tensors`, and where the values of each one go.
///
/// Wider types come first, which keeps every tensor aligned.
pub(crate) fn encode(tensors: &[TensorInfo], notes: &Notes) -> Result<(Vec<u8>, Vec<u64>)> {
    let mut order: Vec<_> = (0..tensors.len()).collect();
    order.sort_by_key(|&at| std::cmp::Reverse(tensors[at].element_type.bytes()));
    let mut entries = Map::from_iter([(NOTES.to_owned(), json!(notes))]);
    let (mut offsets, mut end) = (vec![0; tensors.len()], 0);
    for at in order {
        let TensorInfo { name, element_type, shape } = &tensors[at];
        offsets[at] = end;
        end += tensors[at].bytes();
        let entry = json!({
            "dtype": element_type.to_string(),
            "shape": shape,
            "data_offsets": [offsets[at], end],
        });
        if entries.insert(name.clone(), entry).is_some() {
            return Err(invalid!("the tensor name '{name}' is taken"));
        }
    }
    let text = json!(entries).to_string();
    let length = (8 + text.len()).next_multiple_of(ALIGNMENT);
    if length as u64 > MAX_HEADER_BYTES {
        return Err(invalid!("{length} bytes of names and metadata are too many for one file"));
    }
    let mut header = [&(length as u64 - 8).to_le_bytes(), text.as_bytes()].concat();
    header.resize(length, b' ');
    Ok((header, offsets.into_iter().map(|offset| length as u64 + offset).collect()))
}

/// The bytes that precede the values, if the length that they claim is possible.
pub(crate) fn read(file: &OpenFile) -> Result<Vec<u8>> {
    let OpenFile { path, bytes, .. } = file;
    let Some(room) = bytes.checked_sub(8) else {
        return Err(damaged!(path, "{bytes} bytes are too few for a header"));
    };
    let mut length = [0; 8];
    file.read_at(&mut length, 0)?;
    let length = u64::from_le_bytes(length);
    if length > room.min(MAX_HEADER_BYTES) {
        return Err(damaged!(path, "the header claims {length} bytes in a file of {bytes}"));
    }
    file.read_vec(0, 8 + length)
}

/// The tensors that a header from [`read`] describes, in file order. They fill the file exactly.
pub(crate) fn decode(header: &[u8], file: &OpenFile) -> Result<(Vec<PlacedTensor>, Notes)> {
    let (path, start) = (&file.path, header.len() as u64);
    let metadata: Metadata = serde_json::from_slice(&header[8..])
        .map_err(|error| malformed!(path, "not a safetensors header: {error}"))?;
    let (claimed, rest) = (metadata.data_len() as u64, file.bytes - start);
    if claimed != rest {
        return Err(damaged!(
            path,
            "the header claims {claimed} bytes of values, but {rest} follow"
        ));
    }
    let mut placed = Vec::new();
    for (name, entry) in metadata.tensors() {
        let (dtype, shape) = (entry.dtype.to_string(), &entry.shape);
        let element = ElementType::named(&dtype)
            .filter(|element| element.bytes_of(shape).is_some())
            .ok_or_else(|| {
                malformed!(path, "tensor '{name}': {dtype} {shape:?} is not supported")
            })?;
        let info = TensorInfo::new(name, element, shape);
        placed.push(PlacedTensor { info, offset: start + entry.data_offsets.0 as u64 });
    }
    placed.sort_by(|a, b| (a.offset, &a.info.name).cmp(&(b.offset, &b.info.name)));
    Ok((placed, metadata.metadata().clone().into_iter().flatten().collect()))
}
