use heter_data::internal::{TextLine, TextLines};
use heter_data::{Format, Options};

use crate::{assert_says, distinct_keys, features, folder, read, read_by, read_warned, try_read};

pub(crate) const LINES: &str = r#"{"label": true, "user": {"id": 18446744073709551615}, "city": "K\u00f6ln", "tags": [7, 8]}

{"tags": [], "user": null, "label": 0, "price": 2.5}
{"label": 1, "user": {"id": 18446744073709551614}, "city": "Köln", "tags": [8], "price": "NaN"}
"#;

#[test]
fn objects_give_the_examples_of_the_csv() {
    let csv = "label,user.id,city,tags,price
1,18446744073709551615,Köln,7|8,
0,,,,2.5
1,18446744073709551614,Köln,8,
";
    let (clean, csv_schema) = try_read(csv, &Options::new().list(["tags"])).unwrap();
    let (batch, schema) = try_read(LINES, &Options::new()).unwrap();
    assert_eq!((&batch, schema.format()), (&clean, Format::Jsonl));
    assert_eq!(features(&read_by(&schema, csv).unwrap()), features(&clean));
    assert_eq!(features(&read_by(&csv_schema, LINES).unwrap()), features(&clean));
    assert_eq!(read_by(&schema, r#"{"price": 2.5}"#).unwrap().keys(), &clean.keys()[5..9]);
}

#[test]
fn strings_stay_texts() {
    let lines = ["4.1", "4.10", "4.2"].map(|v| format!("{{\"label\":1,\"v\":\"{v}\"}}\n"));
    assert_eq!(distinct_keys(&read(lines.concat())), 3);
}

#[test]
fn a_late_member_and_a_bad_line_are_named() {
    let lines = "{\"label\":1,\"a\":2}\n{\"label\":0,\"a\":2}\n".repeat(2100);
    let (_, said) = read_warned(format!("{lines}{{\"label\":1,\"b\":2}}"), None, Options::new());
    assert!(said.contains("data:4201: 'b' is not among the first columns"), "{said}");
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(99), "]".repeat(99));
    for bad in ["{\"label\":1,", "[1]", "{\"label\":1}{\"label\":0}", &deep] {
        assert_says(try_read(format!("{LINES}{bad}\n"), &Options::new()), &["data:5: ", "JSON"]);
    }
    assert_says(try_read("{\n \"label\": 1\n}\n", &Options::new()), &["data:1: ", "JSON"]);
}

#[test]
fn splitting_keeps_the_lines_and_their_folders() {
    let logs = folder(&[("site=shop/0", LINES)]);
    let lines = TextLines::open(&[logs.path().into()], &Options::new()).unwrap();
    let text = lines.flat_map(|line| match line.unwrap() {
        TextLine::Example(text) => text,
        other => panic!("{other:?}"),
    });
    assert_eq!(read(text.collect::<Vec<_>>()), read(LINES.replace("}\n", ",\"site\":\"shop\"}\n")));
}
