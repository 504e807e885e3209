//! A Parquet file, a few rows at a time whatever the size of its row groups.

mod chunk;
mod pages;

use std::fs::File;

use parquet::basic::{ConvertedType as Old, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::column::reader::get_column_reader;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::{ColumnDescriptor, Type};

use self::chunk::Chunk;
use self::pages::BoundedPages;
use super::guard::Fault;
use super::spelling::Spelling;
use super::{Decoder, Leaf, MapKeys};
use crate::MAX_LINE_BYTES;

/// How many rows of each column are decoded at once, unless they hold long lists.
const STEP_ROWS: usize = 256;

struct Parquet {
    reader: SerializedFileReader<File>,
    next_group: usize,
    chunks: Vec<Chunk>,
    /// Rows that the chunks have decoded and not yet given out.
    decoded_rows: usize,
    /// Rows of the row group that are not yet decoded.
    group_rows: usize,
    step_rows: usize,
}

pub(super) fn open(file: File) -> Result<(Box<dyn Decoder>, Vec<Leaf>), Fault> {
    let reader = SerializedFileReader::new(file)?;
    let schema = reader.metadata().file_metadata().schema_descr();
    let mut maps = Vec::new();
    for field in schema.root_schema().get_fields() {
        find_maps(field, false, [0, 0], None, &mut maps);
    }
    let leaves = schema.columns().iter().zip(maps).map(|(column, map)| leaf(column, map)).collect();
    let (chunks, step_rows) = (Vec::new(), STEP_ROWS);
    let decoder =
        Parquet { reader, next_group: 0, chunks, decoded_rows: 0, group_rows: 0, step_rows };
    Ok((Box::new(decoder), leaves))
}

/// Appends for each leaf of `node` the map that it is a value of. `node` is `part` names from the
/// root, and in `depth` lists.
fn find_maps(
    node: &Type,
    in_map: bool,
    [part, depth]: [i16; 2],
    map: Option<MapKeys>,
    maps: &mut Vec<Option<MapKeys>>,
) {
    if node.is_primitive() {
        return maps.push(map);
    }
    let info = node.get_basic_info();
    let repeats = info.has_repetition() && info.repetition() == Repetition::REPEATED;
    let is_map = matches!(info.converted_type(), Old::MAP | Old::MAP_KEY_VALUE);
    let place @ [part, depth] = [part + 1, depth + i16::from(repeats)];
    match node.get_fields() {
        [key, value] if repeats && (in_map || is_map) && key.is_primitive() => {
            let keys = MapKeys { leaf: maps.len(), part: part as usize, depth };
            maps.push(None);
            find_maps(value, false, place, Some(keys), maps);
        }
        fields => fields.iter().for_each(|field| find_maps(field, is_map, place, map, maps)),
    }
}

/// A list is named without its inner levels.
fn leaf(column: &ColumnDescriptor, map: Option<MapKeys>) -> Leaf {
    const INNER: [&str; 7] =
        ["list", "element", "item", "array", "bag", "array_element", "key_value"];
    let is_list = column.max_rep_level() > 0;
    let named = |parts: &[String]| -> Vec<String> {
        let is_named =
            |&(at, part): &(usize, &String)| !(at > 0 && is_list && INNER.contains(&&**part));
        parts.iter().enumerate().filter(is_named).map(|(_, part)| part.clone()).collect()
    };
    let parts = column.path().parts();
    let map = map.map(|keys| MapKeys { part: named(&parts[..keys.part]).len(), ..keys });
    let spelling = spelling(column);
    let is_real = matches!(column.physical_type(), Physical::FLOAT | Physical::DOUBLE)
        || matches!(spelling, Spelling::Float16 | Spelling::Decimal { scale: 1.. });
    Leaf { path: named(parts), spelling, is_real, is_list, map }
}

fn spelling(column: &ColumnDescriptor) -> Spelling {
    let digits = |unit: &TimeUnit| match unit {
        TimeUnit::MILLIS => 3,
        TimeUnit::MICROS => 6,
        TimeUnit::NANOS => 9,
    };
    let is_bytes =
        matches!(column.physical_type(), Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY);
    match (column.logical_type_ref(), column.converted_type()) {
        (Some(LogicalType::Timestamp(at)), _) => Spelling::Timestamp { digits: digits(&at.unit) },
        (_, Old::TIMESTAMP_MILLIS) => Spelling::Timestamp { digits: 3 },
        (_, Old::TIMESTAMP_MICROS) => Spelling::Timestamp { digits: 6 },
        (Some(LogicalType::Time(time)), _) => Spelling::Time { digits: digits(&time.unit) },
        (_, Old::TIME_MILLIS) => Spelling::Time { digits: 3 },
        (_, Old::TIME_MICROS) => Spelling::Time { digits: 6 },
        (Some(LogicalType::Float16), _) => Spelling::Float16,
        (Some(LogicalType::Uuid), _) => Spelling::Uuid,
        (_, Old::UINT_32 | Old::UINT_64) => Spelling::Unsigned,
        (_, Old::DECIMAL) => Spelling::Decimal { scale: column.type_scale() },
        (_, Old::DATE) => Spelling::Date,
        (_, Old::UTF8 | Old::ENUM | Old::JSON) => Spelling::Text,
        _ if is_bytes => Spelling::Bytes,
        _ => Spelling::Plain,
    }
}

impl Parquet {
    fn open_group(&mut self) -> Result<(), Fault> {
        let group = self.reader.get_row_group(self.next_group)?;
        self.group_rows = usize::try_from(group.metadata().num_rows())?;
        self.step_rows = STEP_ROWS;
        self.chunks.clear();
        for (at, metadata) in group.metadata().columns().iter().enumerate() {
            let (column, mut pages) = (metadata.column_descr(), group.get_column_page_reader(at)?);
            if column.max_rep_level() > 0 {
                let per_row = usize::try_from(metadata.num_values())? / self.group_rows.max(1);
                self.step_rows = (MAX_LINE_BYTES / 4 / per_row.max(1)).clamp(1, self.step_rows);
                pages = Box::new(BoundedPages::new(pages, column));
            }
            self.chunks
                .push(Chunk::new(get_column_reader(metadata.column_descr_ptr(), pages), column));
        }
        self.next_group += 1;
        Ok(())
    }
}

impl Decoder for Parquet {
    fn advance(&mut self, _: &[Leaf]) -> Result<bool, Fault> {
        while self.decoded_rows == 0 {
            if self.group_rows == 0 {
                if self.next_group == self.reader.num_row_groups() {
                    return Ok(false);
                }
                self.open_group()?;
                continue;
            }
            let rows = self.group_rows.min(self.step_rows);
            self.chunks
                .iter_mut()
                .try_for_each(|chunk| chunk.decode(rows))
                .map_err(pages::fault)?;
            (self.decoded_rows, self.group_rows) = (rows, self.group_rows - rows);
        }
        self.decoded_rows -= 1;
        Ok(true)
    }

    fn write(&mut self, index: usize, leaf: &Leaf, out: &mut Vec<u8>) -> Result<(), Fault> {
        Ok(self.chunks[index].write_cell(leaf, out)?)
    }
}
