//! Bad input gets a message with its place and remedy, or is skipped and counted.

use heter_data::{Batch, Error, Format, MAX_LINE_BYTES, MAX_VALUES, Options};

use crate::{assert_says, gzip, open, read, try_read, zstd};

#[test]
fn each_fault_is_named() {
    let cases: &[(&[u8], &[&str])] = &[
        (b"", &["data: no examples"]),
        (b"\n \n", &["data: no examples"]),
        (b"label,a\n", &["data: no examples", "only a header"]),
        (b"just some words\nand more\n", &["data:1: ", "not recognised"]),
        (b"label,a,b\n1,2,3\n0,2\n1,2,3\n", &["data:3: 2 columns, expected 3"]),
        (b"label,a\n1,2\n\n0,2,3\n1,2\n", &["data:4: 3 columns, expected 2", "quotes"]),
        (
            b"label,a\r\n1,2\r\n0,3\r\n2,2\r\n",
            &["data:4: column 1 (label): label '2'", "--positive-at"],
        ),
        (b"label,a\n1,2\n,3\n", &["data:3: column 1 (label): the label is empty"]),
        (b"user,a\nann,2\nbob,3\n", &["data:2: column 1 (user): label 'ann'", "--label"]),
        (b"label,a\n1,2\n0,3\n-1,4\n", &["data:4: ", "both -1 and 0", "--positive-at"]),
        (
            b"label,a\n1,2.5\n0,3.5\n1,#DIV/0!\n",
            &["data:4: column 2 (a): '#DIV/0!'", "--categorical"],
        ),
        (b"label,a\n1,x\n0,\"y\n1,z\n", &["data:3: column 2: the quote is never closed"]),
        (b"label,a\n1,\"x\ny\"\n7,z\n1,z\n", &["data:4: column 1"]),
        (b"label,a,a\n1,2,3\n", &["column 2 (a) and column 3 (a)", "--ignore 3"]),
        (b"label,\n1,\n", &["no feature"]),
        (b"user,label\n1,0\n2,1\nTotal,1\n", &["data:4: column 1 (user): 'Total'", "remove it"]),
        (b"PK\x03\x04....", &["Excel"]),
        (b"[\n {\n  \"label\": 1,\n", &["JSON"]),
        (b"[\r\n {\r\n  \"label\": 1,\r\n", &["JSON"]),
        (b"// clicks\n{\"label\": 1, \"a\": 2}\n", &["data:1: ", "JSON object"]),
        (b"\n<!DOCTYPE html>\n<html>\n", &["web page"]),
        (b"version https://git-lfs.github.com/spec/v1\nsize 12\n", &["git lfs pull"]),
        (b"user,is click\nann,1\nbob,0\n", &["data:2: column 1 (user)", "with --label 2"]),
        (b"user,bought\n7,1\n8,0\n", &["--positive-at, or", "with --label bought"]),
        (b"user,stars\nann,2\nbob,3\n", &["true/false; choose", "--label from stars"]),
        (b"a:7 y:1\na:8 y:0\n", &["data:1: slot a", "with --label y"]),
        (b"label a\n\"1\" 0 3\n\"2\" 1 3\n", &["data:2: 3 columns under a header of 2"]),
        (&[0; 600], &["binary"]),
    ];
    for (content, says) in cases {
        assert_says(try_read(content, &Options::new()), says);
    }
}

#[test]
fn each_wrong_option_is_named() {
    let new = Options::new;
    for (options, says) in [
        (new().label("clik"), "--label: no column 'clik'; the columns are click, a, b"),
        (new().ignore(["0"]), "--ignore: no column '0'"),
        (new().numeric(["4"]), "--numeric: no column '4'"),
        (new().numeric(["b"]), "data:2: column 3 (b): 'x' is not a number"),
        (new().label("a").ignore(["2"]), "in both --label and --ignore"),
        (new().ignore(["a", "b"]), "no feature"),
        (new().positive_at(f64::NAN), "--positive-at must be a finite number"),
        (new().format(Format::Parquet), "not Parquet"),
        (new().format(Format::Libffm), "data:1: token 1: 'click,a,b' is not field:index:value"),
    ] {
        assert_says(try_read("click,a,b\n1,2,x\n", &options), &[says]);
    }
    assert_says("cvs".parse::<Format>(), &["'cvs'", "criteo, csv"]);
}

#[test]
fn truncated_files_are_errors_even_when_bad_lines_are_skipped() {
    let text: String = (0..6000).map(|i| format!("{},{i}\n", i % 2)).collect();
    for (whole, says) in [(gzip(&text), "gzip"), (zstd(&text), "zstd")] {
        for lost in [1, 5, (whole.len() / 2) | 1] {
            let result =
                try_read(&whole[..whole.len() - lost], &Options::new().skip_bad_lines(true));
            assert_says(result, &["data: ", says, "truncated"]);
        }
    }
}

#[test]
fn bad_lines_are_skipped_and_counted_on_request() {
    let long = "9".repeat(MAX_LINE_BYTES + 1);
    let table = ["1,2", "7,2,x", "1,\"2,x", "1,2,x,y", &long];
    let tokens = ["1 2", "7 2:1", "1 2:x", "1 2:1 3:nan", &long];
    for (good, bad) in [("1,5,a\n0,6,b\n", table), ("1 5:1\n0 6:1 7:2\n", tokens)] {
        let content: String = bad.iter().map(|bad| format!("{good}{bad}\n{good}")).collect();
        let (data, _folder) = open(content, None, &Options::new().skip_bad_lines(true)).unwrap();
        let (mut reader, mut batch) = (data.reader(), Batch::default());
        reader.read(&mut batch, usize::MAX).unwrap();
        assert_eq!(batch, read(good.repeat(10)));
        assert_eq!((reader.skipped_lines(), data.count().unwrap()), (5, 20));
        assert!(matches!(reader.first_skipped(), Some(Error::BadLine { line: 3, .. })));
    }
}

#[test]
fn skipping_does_not_hide_a_wrong_label_or_a_wholly_bad_file() {
    let skip = Options::new().skip_bad_lines(true);
    assert_says(try_read("rating,a\n1,1\n4,2\n5,3\n", &skip), &["data:3: ", "--positive-at"]);
    assert_says(try_read("label,a\n,1\n,2\n", &skip), &["every line is bad", "data:2: "]);
    assert_says(try_read("9".repeat(MAX_LINE_BYTES + 1), &skip), &["every line is bad", "4 MiB"]);
}

#[test]
fn a_bad_line_leaves_the_examples_before_it() {
    let (data, _folder) = open("1 1:1\n0 2:1\n1 3:1 4:x\n", None, &Options::new()).unwrap();
    let mut batch = Batch::default();
    assert_says(data.reader().read(&mut batch, 9), &["data:3: token 3: '4:x'"]);
    assert_eq!(batch, read("1 1:1\n0 2:1\n"));
}

#[test]
fn the_limits_are_exact() {
    let line = |bytes: usize| format!("label,a\n1,{}\n", "x".repeat(bytes - 2));
    assert_eq!(read(line(MAX_LINE_BYTES)).len(), 1);
    assert_says(try_read(line(MAX_LINE_BYTES + 1), &Options::new()), &["data:2: ", "4 MiB"]);

    let tokens = |values: usize| format!("0 1:1\n0 1:1\n1{}\n", " 1:1".repeat(values - 1));
    assert_eq!(read(tokens(MAX_VALUES)).len(), 3);
    let cells = format!("0,1\n0,1\n1{}\n", ",1".repeat(MAX_VALUES));
    for content in [tokens(MAX_VALUES + 1), cells] {
        assert_says(try_read(content, &Options::new()), &["data:3: ", "more than 65536 values"]);
    }
}
