//! The readers, through the public interface.

mod columns;
mod criteo;
mod dates;
mod errors;
mod fuzz;
mod inputs;
mod json;
mod lists;
mod partitions;
#[cfg(unix)]
mod pipes;
mod predicting;
mod properties;
mod saved;
mod tokens;
#[cfg(feature = "parquet")]
mod typed;
mod values;
mod variations;

use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::sync::{Arc, Mutex};

use heter_data::{Batch, Dataset, Error, Options, Schema};
use serde_json::Value;
use tempfile::TempDir;

/// A dataset of one file named `data`, which lives as long as the folder.
fn open(
    content: impl AsRef<[u8]>,
    schema: Option<&Schema>,
    options: &Options,
) -> Result<(Dataset, TempDir), Error> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    std::fs::write(&path, content).unwrap();
    let data = match schema {
        Some(schema) => Dataset::open_with([path], schema, options),
        None => Dataset::open([path], options),
    };
    Ok((data?, folder))
}

fn all(data: &Dataset) -> Result<Batch, Error> {
    let mut batch = Batch::default();
    data.reader().read(&mut batch, usize::MAX)?;
    Ok(batch)
}

fn try_read(content: impl AsRef<[u8]>, options: &Options) -> Result<(Batch, Schema), Error> {
    let (data, _folder) = open(content, None, options)?;
    Ok((all(&data)?, data.schema().clone()))
}

#[track_caller]
fn read(content: impl AsRef<[u8]>) -> Batch {
    try_read(content, &Options::new()).unwrap().0
}

/// Reads as for a prediction.
fn read_by(schema: &Schema, content: impl AsRef<[u8]>) -> Result<Batch, Error> {
    let (data, _folder) = open(content, Some(schema), &Options::new().labels(false))?;
    all(&data)
}

/// The examples of two passes over what `open` opens, and every warning on the way.
#[track_caller]
fn warned<T>(options: Options, open: impl FnOnce(&Options) -> (Dataset, T)) -> (Batch, String) {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let listener = Arc::clone(&heard);
    let (data, _kept) =
        open(&options.on_warning(move |text| listener.lock().unwrap().push(text.to_owned())));
    let batch = all(&data).unwrap();
    assert!(all(&data).unwrap() == batch);
    (batch, [data.warnings(), &heard.lock().unwrap()].concat().join("\n"))
}

#[track_caller]
fn read_warned(
    content: impl AsRef<[u8]>,
    schema: Option<&Schema>,
    options: Options,
) -> (Batch, String) {
    warned(options, |options| open(content, schema, options).unwrap())
}

fn distinct_keys(batch: &Batch) -> usize {
    batch.keys().iter().collect::<HashSet<_>>().len()
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    folder
}

/// What decides a schema's examples: the threshold, and the kind of each column that is used.
fn meaning(schema: &Schema) -> (Value, BTreeMap<String, Value>) {
    let saved = serde_json::to_value(schema).unwrap();
    let columns = saved["columns"].as_array().unwrap().iter();
    let used = columns.filter(|column| column["kind"] != "ignored" && column["kind"] != "blank");
    let kinds = used.map(|column| (column["key_name"].to_string(), column["kind"].clone()));
    (saved["positive_at"].clone(), kinds.collect())
}

/// Everything but the labels.
fn features(batch: &Batch) -> (&[usize], &[u64], &[u32], &[f32]) {
    (batch.offsets(), batch.keys(), batch.slots(), batch.values())
}

#[track_caller]
fn assert_says<T>(result: Result<T, Error>, parts: &[&str]) {
    let Err(error) = result else { panic!("no error that says {parts:?}") };
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn zstd(content: impl AsRef<[u8]>) -> Vec<u8> {
    ::zstd::encode_all(content.as_ref(), 1).unwrap()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

/// Repeatable numbers, by xorshift.
struct Dice(u64);

impl Dice {
    fn below(&mut self, end: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 16) as usize % end
    }
}
