//! An Arrow stream or file, a record batch at a time.

use std::fs::File;
use std::io::Read;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatchReader};
use arrow_data::ArrayData;
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{DataType, Field, TimeUnit};

use super::guard::Fault;
use super::spelling::{Spell, Spelling, decimal};
use super::{Decoder, Leaf, MapKeys};
use crate::MAX_LINE_BYTES;

/// Appends the values of one leaf that an array has at an index.
type Writer = Box<dyn Fn(usize, &mut Vec<u8>) + Send>;

struct Arrow {
    batches: Box<dyn RecordBatchReader + Send>,
    /// For each leaf, its column and then the child to take in each struct.
    routes: Vec<Vec<usize>>,
    writers: Vec<Writer>,
    rows: Range<usize>,
    row: usize,
}

type Opened = Result<(Box<dyn Decoder>, Vec<Leaf>), Fault>;

pub(super) fn open_file(file: File) -> Opened {
    open(Box::new(FileReader::try_new_buffered(file, None)?))
}

pub(super) fn open_stream(bytes: Box<dyn Read + Send>) -> Opened {
    open(Box::new(StreamReader::try_new_buffered(bytes, None)?))
}

fn open(batches: Box<dyn RecordBatchReader + Send>) -> Opened {
    let mut found = Vec::new();
    for (at, field) in batches.schema().fields().iter().enumerate() {
        let place = Place::default().child(at, field.name());
        place.find_leaves(field, field.data_type(), &mut found)?;
    }
    let (leaves, routes) = found.into_iter().unzip();
    Ok((Box::new(Arrow { batches, routes, writers: Vec::new(), rows: 0..0, row: 0 }), leaves))
}

/// Where a field is in the schema.
#[derive(Clone, Default)]
struct Place {
    path: Vec<String>,
    route: Vec<usize>,
    depth: i16,
    map: Option<MapKeys>,
}

impl Place {
    fn child(&self, at: usize, name: &str) -> Self {
        let mut child = self.clone();
        child.path.push(name.into());
        child.route.push(at);
        child
    }

    fn find_leaves(
        mut self,
        field: &Field,
        data_type: &DataType,
        found: &mut Vec<(Leaf, Vec<usize>)>,
    ) -> Result<(), Fault> {
        use DataType::*;
        let digits = |unit: &TimeUnit| match unit {
            TimeUnit::Second => 0,
            TimeUnit::Millisecond => 3,
            TimeUnit::Microsecond => 6,
            TimeUnit::Nanosecond => 9,
        };
        let spelling = match data_type {
            Dictionary(_, values) => return self.find_leaves(field, values, found),
            List(item) | LargeList(item) | FixedSizeList(item, _) => {
                self.depth += 1;
                return self.find_leaves(item, item.data_type(), found);
            }
            Struct(fields) => {
                return fields.iter().enumerate().try_for_each(|(at, field)| {
                    self.child(at, field.name()).find_leaves(field, field.data_type(), found)
                });
            }
            Map(entries, _)
                if let Struct(pair) = entries.data_type()
                    && let [key, value] = &pair[..] =>
            {
                self.depth += 1;
                let keys = MapKeys { leaf: found.len(), part: self.path.len(), depth: self.depth };
                self.map = None;
                self.child(0, "key").find_leaves(key, key.data_type(), found)?;
                self.map = (found.len() == keys.leaf + 1).then_some(keys);
                return self.child(1, "value").find_leaves(value, value.data_type(), found);
            }
            Utf8 | LargeUtf8 | Utf8View => Spelling::Text,
            FixedSizeBinary(16) if field.extension_type_name() == Some("arrow.uuid") => {
                Spelling::Uuid
            }
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Spelling::Bytes,
            UInt32 | UInt64 => Spelling::Unsigned,
            Date32 => Spelling::Date,
            Date64 => Spelling::Timestamp { digits: 3 },
            Timestamp(unit, _) => Spelling::Timestamp { digits: digits(unit) },
            Time32(unit) | Time64(unit) => Spelling::Time { digits: digits(unit) },
            &Decimal32(_, scale) | &Decimal64(_, scale) | &Decimal128(_, scale) => {
                Spelling::Decimal { scale: scale.into() }
            }
            Null | Boolean | Duration(_) => Spelling::Plain,
            number if number.is_integer() || number.is_floating() => Spelling::Plain,
            other => {
                let name = self.path.join(".");
                let problem = format!("column {name} has the type {other}, which is not read");
                return Err(Fault::Refused(format!("{problem}; cast it or drop it")));
            }
        };
        let is_real =
            data_type.is_floating() || matches!(spelling, Spelling::Decimal { scale: 1.. });
        let Self { path, route, depth, map } = self;
        found.push((Leaf { path, spelling, is_real, is_list: depth > 0, map }, route));
        Ok(())
    }
}

/// The writer of `leaf`, which is at `route` from an `array` that is inside `depth` lists.
fn writer(array: &dyn Array, route: &[usize], leaf: &Leaf, depth: i16) -> Writer {
    let list = |items: &dyn Array, bounds: Box<dyn Fn(usize) -> usize + Send>| -> Writer {
        let (item, separator) = (writer(items, route, leaf, depth + 1), leaf.separator(depth + 1));
        Box::new(move |at, out| {
            for (count, index) in (bounds(at)..bounds(at + 1)).enumerate() {
                // A row over the limit is refused, so its text need not grow further.
                if out.len() > MAX_LINE_BYTES {
                    return;
                }
                out.extend((count > 0).then_some(separator));
                item(index, out);
            }
        })
    };
    let data = array.to_data();
    let narrow = |data: ArrayData| Box::new(move |at| data.buffer::<i32>(0)[at] as usize);
    let value = match *array.data_type() {
        DataType::List(_) => list(array.as_list::<i32>().values(), narrow(data)),
        DataType::Map(..) => list(array.as_map().entries(), narrow(data)),
        DataType::LargeList(_) => {
            let bounds = Box::new(move |at| data.buffer::<i64>(0)[at] as usize);
            list(array.as_list::<i64>().values(), bounds)
        }
        DataType::FixedSizeList(_, len) => {
            list(array.as_fixed_size_list().values(), Box::new(move |at| at * len as usize))
        }
        DataType::Struct(_) => writer(array.as_struct().column(route[0]), &route[1..], leaf, depth),
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            let entry = writer(dictionary.values(), route, leaf, depth);
            // Only nulls can refer to an empty dictionary.
            let keys = (!dictionary.values().is_empty()).then(|| dictionary.normalized_keys());
            let keys = keys.unwrap_or_default();
            Box::new(move |at, out: &mut Vec<u8>| entry(keys[at], out))
        }
        _ => plain_writer(array, data, leaf.spelling),
    };
    match array.nulls().cloned() {
        Some(nulls) => Box::new(move |at, out| {
            if nulls.is_valid(at) {
                value(at, out);
            }
        }),
        None => value,
    }
}

fn plain_writer(array: &dyn Array, data: ArrayData, spelling: Spelling) -> Writer {
    use DataType::*;
    macro_rules! number {
        ($stored:ty => $spelled:ty) => {
            Box::new(move |at, out| {
                <$spelled>::from(data.buffer::<$stored>(0)[at]).spell(spelling, out)
            })
        };
    }
    macro_rules! value_of {
        ($array:expr) => {{
            let array = $array.clone();
            Box::new(move |at, out| array.value(at).spell(spelling, out))
        }};
    }
    match *array.data_type() {
        Int8 => number!(i8 => i32),
        Int16 => number!(i16 => i32),
        UInt8 => number!(u8 => i32),
        UInt16 => number!(u16 => i32),
        Int32 | UInt32 | Date32 | Time32(_) | Decimal32(..) => number!(i32 => i32),
        Int64 | UInt64 | Date64 | Time64(_) | Timestamp(..) | Duration(_) | Decimal64(..) => {
            number!(i64 => i64)
        }
        Float16 => number!(half::f16 => f32),
        Float32 => number!(f32 => f32),
        Float64 => number!(f64 => f64),
        Decimal128(_, scale) => {
            Box::new(move |at, out| decimal(data.buffer::<i128>(0)[at], scale.into(), out))
        }
        Boolean => value_of!(array.as_boolean()),
        Utf8 => value_of!(array.as_string::<i32>()),
        LargeUtf8 => value_of!(array.as_string::<i64>()),
        Utf8View => value_of!(array.as_string_view()),
        Binary => value_of!(array.as_binary::<i32>()),
        LargeBinary => value_of!(array.as_binary::<i64>()),
        BinaryView => value_of!(array.as_binary_view()),
        FixedSizeBinary(_) => value_of!(array.as_fixed_size_binary()),
        // Opening has refused every other type but that of nulls alone.
        _ => Box::new(|_, _| {}),
    }
}

impl Decoder for Arrow {
    fn advance(&mut self, leaves: &[Leaf]) -> Result<bool, Fault> {
        loop {
            if let Some(row) = self.rows.next() {
                self.row = row;
                return Ok(true);
            }
            self.writers.clear();
            let Some(batch) = self.batches.next().transpose()? else { return Ok(false) };
            let of = |(leaf, route): (&Leaf, &Vec<usize>)| {
                writer(batch.column(route[0]), &route[1..], leaf, 0)
            };
            self.writers.extend(leaves.iter().zip(&self.routes).map(of));
            self.rows = 0..batch.num_rows();
        }
    }

    fn write(&mut self, index: usize, _: &Leaf, out: &mut Vec<u8>) -> Result<(), Fault> {
        self.writers[index](self.row, out);
        Ok(())
    }
}
