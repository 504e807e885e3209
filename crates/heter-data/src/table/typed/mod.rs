//! Rows from files whose columns have types. Each value is spelled as a CSV file would have it.

#[cfg(feature = "arrow")]
mod arrow;
pub(super) mod guard;
mod parquet;
mod spelling;

use std::path::{Path, PathBuf};

use self::guard::{Fault, guarded};
use self::spelling::Spelling;
use super::row::{LIST_SEPARATOR, Row};
use super::{Declared, Field, RowReader, header};
use crate::decode::Typed;
use crate::error::too_many_values;
use crate::{Error, MAX_LINE_BYTES, MAX_VALUES};

/// Stands between the items of a list that is one value of a map.
const INNER_SEPARATOR: u8 = 0xfe;

/// A column of plain values, which may lie inside structs, lists and maps.
struct Leaf {
    /// The names that lead to it. `key` or `value` follows a map's.
    path: Vec<String>,
    spelling: Spelling,
    is_real: bool,
    is_list: bool,
    /// If it is a value of a map, where that has its keys.
    map: Option<MapKeys>,
}

#[derive(Clone, Copy)]
struct MapKeys {
    leaf: usize,
    /// The place of `value` in the path.
    part: usize,
    /// How many lists a key is in, counting the map as one.
    depth: i16,
}

impl Leaf {
    /// What stands between two items of the list at `depth`, the outermost being 1.
    fn separator(&self, depth: i16) -> u8 {
        if self.map.is_some_and(|keys| depth > keys.depth) {
            INNER_SEPARATOR
        } else {
            LIST_SEPARATOR
        }
    }

    /// A struct's fields are columns like `user.age`.
    fn column(&self) -> (String, Field) {
        let is_named = |&(at, _): &(usize, _)| self.map.is_none_or(|keys| keys.part != at);
        let parts: Vec<_> =
            self.path.iter().enumerate().filter(is_named).map(|(_, p)| &**p).collect();
        let declared = match (self.map, self.spelling) {
            (Some(_), _) if self.is_real => Declared::Weighted,
            (Some(_), _) | (_, Spelling::Text) => Declared::Text,
            (_, Spelling::Bytes) => Declared::Bytes,
            _ if self.is_real => Declared::Real,
            _ => Declared::Nothing,
        };
        let name = header::name(parts.join(".").trim().as_bytes());
        (name, Field { declared, is_list: self.is_list })
    }
}

/// The decoder of one format.
trait Decoder: Send {
    /// Moves to the next row, or returns `false` at the end.
    fn advance(&mut self, leaves: &[Leaf]) -> Result<bool, Fault>;

    /// Appends the row's values in the leaf at `index`. It is called once for each, in order.
    fn write(&mut self, index: usize, leaf: &Leaf, out: &mut Vec<u8>) -> Result<(), Fault>;
}

pub(super) struct TypedRows {
    file: PathBuf,
    decoder: Box<dyn Decoder>,
    leaves: Vec<Leaf>,
    /// The row's text for each leaf that holds a map's keys, and so is no column of its own.
    keys: Vec<Option<Vec<u8>>>,
    has_lists: bool,
    number: u64,
}

impl TypedRows {
    pub(super) fn open(file: &Path, typed: Typed, first_rules: bool) -> Result<Self, Error> {
        let (decoder, mut leaves) = guarded(file, || match typed {
            Typed::Parquet(file) => parquet::open(file),
            #[cfg(feature = "arrow")]
            Typed::ArrowFile(file) => arrow::open_file(file),
            #[cfg(feature = "arrow")]
            Typed::ArrowStream(bytes) => arrow::open_stream(bytes),
            #[cfg(not(feature = "arrow"))]
            _ => Err(Fault::Refused("this is Arrow; build with the feature 'arrow'".into())),
        })?;
        if leaves.len() > MAX_VALUES {
            return Err(Error::unreadable(file, too_many_values()));
        }
        for leaf in leaves.iter_mut().filter(|_| first_rules) {
            (leaf.spelling, leaf.map) = (leaf.spelling.by_first_rules(), None);
        }
        let mut keys = vec![None; leaves.len()];
        leaves.iter().filter_map(|leaf| leaf.map).for_each(|map| keys[map.leaf] = Some(Vec::new()));
        let has_lists = leaves.iter().any(|leaf| leaf.is_list);
        Ok(Self { file: file.into(), decoder, leaves, keys, has_lists, number: 0 })
    }

    pub(super) fn columns(&self) -> (Vec<String>, Vec<Field>) {
        let leaves = self.leaves.iter().zip(&self.keys).filter(|(_, keys)| keys.is_none());
        leaves.map(|(leaf, _)| leaf.column()).unzip()
    }
}

/// Appends `key:value` for each entry of a map, and for each item of a value that is a list.
fn pair(keys: &[u8], values: &[u8], out: &mut Vec<u8>) {
    let [keys, values] = [keys, values].map(|text| text.split(|&byte| byte == LIST_SEPARATOR));
    let pairs = keys.zip(values).flat_map(|(key, value)| {
        value.split(|&byte| byte == INNER_SEPARATOR).map(move |item| (key, item))
    });
    for (at, (key, item)) in pairs.enumerate() {
        out.extend((at > 0).then_some(LIST_SEPARATOR));
        if out.len() <= MAX_LINE_BYTES && key.len() + item.len() > 0 {
            out.extend([key, b":", item].into_iter().flatten());
        }
    }
}

impl RowReader for TypedRows {
    fn next(&mut self, row: &mut Row) -> Result<bool, Error> {
        let Self { file, decoder, leaves, keys, .. } = self;
        let mut is_cut = false;
        let found = guarded(file, || {
            if leaves.is_empty() || !decoder.advance(leaves)? {
                return Ok(false);
            }
            row.clear();
            for (index, leaf) in leaves.iter().enumerate() {
                if let Some(keys) = &mut keys[index] {
                    keys.clear();
                    decoder.write(index, leaf, keys)?;
                    is_cut |= keys.len() > MAX_LINE_BYTES;
                    continue;
                }
                let (start, out) = (row.line.text.len(), &mut row.line.text);
                decoder.write(index, leaf, out)?;
                if let Some(keys) = leaf.map.and_then(|map| keys[map.leaf].as_ref()) {
                    is_cut |= out.len() > MAX_LINE_BYTES;
                    pair(keys, &out.split_off(start), out);
                }
                row.end_cell();
            }
            Ok(true)
        })?;
        self.number += 1;
        (row.line.number, row.has_lists) = (self.number, self.has_lists);
        if found && (is_cut || row.line.text.len() > MAX_LINE_BYTES) {
            row.clear();
            return Err(Error::bad_line(&self.file, self.number, too_large()));
        }
        Ok(found)
    }
}

fn too_large() -> String {
    format!("the row is larger than the limit of {} MiB", MAX_LINE_BYTES >> 20)
}
