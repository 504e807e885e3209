//! Parquet and Arrow. The fixtures are written by pyarrow; see `fixtures/generate.py`.

use heter_data::{Format, Options};

use crate::{
    assert_says, distinct_keys, features, fixture, gzip, meaning, read, read_by, try_read,
};

/// The same table in each format that is built.
fn typed(name: &str) -> impl Iterator<Item = Vec<u8>> {
    let endings = ["parquet"].into_iter().chain(cfg!(feature = "arrow").then_some("arrows"));
    endings.map(move |ending| fixture(&format!("{name}.{ending}")))
}

#[test]
fn every_codec_gives_the_examples_of_the_csv() {
    let (clean, schema) = try_read(fixture("clicks.csv"), &Options::new()).unwrap();
    assert_eq!(clean.len(), 700);
    for codec in ["snappy", "gzip", "zstd", "lz4", "brotli"] {
        let content = fixture(&format!("clicks-{codec}.parquet"));
        let (batch, detected) = try_read(&content, &Options::new()).unwrap();
        assert!(batch == clean, "{codec}");
        assert_eq!((detected.format(), meaning(&detected)), (Format::Parquet, meaning(&schema)));
        assert!(features(&read_by(&schema, content).unwrap()) == features(&clean));
    }
}

#[test]
fn every_type_gives_the_keys_of_its_text() {
    typed("types").for_each(|content| assert_eq!(read(content), read(fixture("types.csv"))));
}

#[test]
fn lists_pool_and_structs_are_flattened() {
    let slots = "label:1 tags:7 tags:8 tags:7 user.age:30 vector:0.5 vector:0.5
label:0 tags:NaN user.age:NaN vector:0.5 vector:2.5
label:1 tags:NaN user.age:NaN vector:1.5 vector:0.5
label:0 tags:8 user.age:30 vector:0.5 vector:0.5";
    typed("nested").for_each(|content| assert_eq!(read(content), read(slots)));
}

#[test]
fn faults_are_named() {
    let content = fixture("clicks-snappy.parquet");
    let with = |options| try_read(&content, &options);
    assert_says(try_read(&content[..2000], &Options::new()), &["data: ", "truncated"]);
    assert_says(with(Options::new().format(Format::Csv)), &["this is Parquet"]);
    assert_says(with(Options::new().numeric(["site"])), &["column 2 (site)", "not a number"]);
}

#[cfg(feature = "arrow")]
#[test]
fn feather_gives_the_examples_of_the_csv() {
    for name in ["clicks-lz4.feather", "clicks-zstd.feather"] {
        let (batch, schema) = try_read(fixture(name), &Options::new()).unwrap();
        assert!(batch == read(fixture("clicks.csv")) && schema.format() == Format::Arrow, "{name}");
        assert_says(try_read(&fixture(name)[..2000], &Options::new()), &["truncated"]);
    }
}

#[test]
fn a_typed_file_may_be_packed() {
    typed("types").for_each(|content| assert_eq!(read(gzip(&content)), read(content)));
}

#[test]
fn declared_types_are_believed() {
    for content in typed("declared") {
        let (batch, schema) = try_read(content, &Options::new()).unwrap();
        assert_eq!(distinct_keys(&batch), 16);
        let shown = schema.to_string();
        assert!(
            shown.ends_with("(text): a_zip, b_version, c_id\ncategory (date): d_time"),
            "{shown}"
        );
        let asked =
            read_by(&schema, "a_zip,b_version,c_id,d_time\n7.0,4.3,éab,11:30 PM\n").unwrap();
        assert_eq!(asked.keys(), &batch.keys()[12..]);
    }
}

#[test]
fn a_map_pairs_its_keys_and_values() {
    for content in typed("maps") {
        let (batch, schema) = try_read(content, &Options::new()).unwrap();
        assert_eq!(schema.slot_names(), ["likes", "seen"]);
        assert_eq!(batch.offsets(), [0, 5, 7, 8]);
        assert_eq!(batch.values(), [0.75, 0.25, 1.0, 1.0, 1.0, 0.75, 1.0, 1.0]);
        let text = "likes,seen\nsport:0.75|news:0.25,x:1|x:2|y:3\nnews:0.75,y:1\n,\n";
        assert_eq!(features(&read_by(&schema, text).unwrap()), features(&batch));
    }
}

#[test]
fn a_list_saved_as_text_has_the_same_keys() {
    let (batch, schema) = try_read(fixture("nested.parquet"), &Options::new()).unwrap();
    let text = "tags,user.age,vector\n\"[7, 8, 7]\",30.0,[0.5 0.5]\n[],,[0.5 2.5]\n,,[1.5 0.5]\n[8],30,[0.5 0.5]\n";
    assert_eq!(features(&read_by(&schema, text).unwrap()), features(&batch));
}

#[test]
fn a_list_beyond_the_limit_is_refused_before_it_is_decoded() {
    for name in ["long-1.parquet", "long-2.parquet"] {
        assert_says(
            try_read(fixture(name), &Options::new()),
            &["column zeros has a list", "4 MiB"],
        );
    }
}
