//! The fixtures are written by pyarrow; see `fixtures/generate.py`.

use heter_data::{Format, Options};

use crate::{assert_says, features, meaning, read, read_by, try_read};

pub(crate) fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn every_codec_gives_the_examples_of_the_csv() {
    let (clean, schema) = try_read(fixture("clicks.csv"), &Options::new()).unwrap();
    assert_eq!(clean.len(), 700);
    for codec in ["snappy", "gzip", "zstd", "lz4"] {
        let content = fixture(&format!("clicks-{codec}.parquet"));
        let (batch, detected) = try_read(&content, &Options::new()).unwrap();
        assert!(batch == clean, "{codec}");
        assert_eq!((detected.format(), meaning(&detected)), (Format::Parquet, meaning(&schema)));
        assert!(features(&read_by(&schema, content).unwrap()) == features(&clean));
    }
}

#[test]
fn every_type_gives_the_keys_of_its_text() {
    assert_eq!(read(fixture("types.parquet")), read(fixture("types.csv")));
}

#[test]
fn lists_pool_and_structs_are_flattened() {
    let slots = "label:1 tags:7 tags:8 tags:7 user.age:30 vector:0.5 vector:0.5
label:0 tags:NaN user.age:NaN vector:0.5 vector:2.5
label:1 tags:NaN user.age:NaN vector:1.5 vector:0.5
label:0 tags:8 user.age:30 vector:0.5 vector:0.5";
    assert_eq!(read(fixture("nested.parquet")), read(slots));
}

#[test]
fn faults_are_named() {
    let content = fixture("clicks-snappy.parquet");
    let with = |options| try_read(&content, &options);
    assert_says(try_read(&content[..2000], &Options::new()), &["data: ", "truncated"]);
    assert_says(with(Options::new().format(Format::Csv)), &["this is Parquet"]);
    assert_says(with(Options::new().numeric(["site"])), &["column 2 (site)", "not a number"]);
}
