//! A saved schema of any version gives the keys that its model was trained with.
//!
//! The digests of version 1 are those of release 0.1.0.

use heter_data::{Batch, Schema};

use crate::{fixture, read_by};

fn digest(schema: &str, data: &str) -> u64 {
    let saved: serde_json::Value = serde_json::from_slice(&fixture(schema)).unwrap();
    let schema: Schema = serde_json::from_value(saved[data].clone()).unwrap();
    assert_eq!(serde_json::to_value(&schema).unwrap(), saved[data]);
    let batch: Batch = read_by(&schema, fixture(data)).unwrap();
    let features = batch.keys().iter().zip(batch.values());
    features.fold(0, |sum: u64, (key, value)| sum.rotate_left(1) ^ key ^ u64::from(value.to_bits()))
}

#[test]
fn text_keeps_its_keys() {
    assert_eq!(digest("schemas-1.json", "saved.csv"), 10816465081618152652);
    assert_eq!(digest("schemas-1.json", "saved.svm"), 8913795764447917167);
    assert_eq!(digest("schemas-2.json", "saved.csv"), 13516375059344024923);
    assert_eq!(digest("schemas-2.json", "saved.svm"), 8913795764259690687);
}

#[cfg(feature = "parquet")]
#[test]
fn typed_files_keep_their_keys() {
    assert_eq!(digest("schemas-1.json", "declared.parquet"), 16115283739476976027);
    assert_eq!(digest("schemas-1.json", "maps.parquet"), 18425603762876442384);
    assert_eq!(digest("schemas-2.json", "declared.parquet"), 10376583752970834783);
    assert_eq!(digest("schemas-2.json", "maps.parquet"), 4602487176352129328);
}
