//! Reading without labels: no row is dropped or shifted.

use heter_data::{Batch, Options, RowEncoder};

use crate::{assert_says, criteo, features, open, read_by, read_warned, try_read};

#[track_caller]
fn check(trained: &str, options: Options, asked: &str) -> String {
    let (batch, schema) = try_read(trained, &options).unwrap();
    let (found, said) = read_warned(asked, Some(&schema), Options::new().labels(false));
    assert_eq!(features(&found), features(&batch), "{asked}");
    said
}

#[test]
fn a_row_of_missing_values_is_an_example() {
    let trained = "label,a,b\n1,,\n0,5,x\n1,,\n";
    for asked in ["a,b\n,\n5,x\n\n,\n", "\t\n5\tx\n\t\n"] {
        assert_eq!(check(trained, Options::new(), asked), "");
    }
    check("label,a\n1,x\n0,\n", Options::new(), "a\nx\n\"\"\n");
    assert!(check(trained, Options::new(), &format!("{trained},,\n")).contains("data:5: "));
}

#[test]
fn a_first_row_of_words_is_a_header_only_if_it_cannot_be_an_example() {
    check("1,guest,web\n0,101,tv\n1,102,tv\n", Options::new(), "guest,web\n101,tv\n102,tv\n");
    check("1,guest,,\n0,101,5,6\n1,102,5,6\n", Options::new(), "guest,,\n101,5,6\n102,5,6\n");
    let said = check("1,100,web\n0,101,tv\n", Options::new(), "user,device\n100,web\n101,tv\n");
    assert!(said.contains("data:1: ") && said.ends_with("read as a header"), "{said}");
}

#[test]
fn the_label_is_not_taken_for_a_feature() {
    let (trained, options) = ("a,1,x,r1\nb,0,y,r2\n", Options::new().label("2").ignore(["4"]));
    assert!(check(trained, options.clone(), "a,1,x\nb,0,y\n").contains("in two ways"));
    assert_eq!(check(trained, options, "a,x,r1\nb,y,r2\n"), "");
}

#[test]
fn criteo_rows_may_end_in_a_tab() {
    let clean = criteo::text(&criteo::rows(9), "\t");
    let tabs = clean.replace('\n', "\t\n");
    for (trained, asked) in [(&tabs, &tabs), (&tabs, &clean), (&clean, &tabs)] {
        check(trained, Options::new(), asked);
    }
}

#[test]
fn ids_keep_their_text_and_bad_lines_their_place() {
    let schema = try_read("label,price\n1,2.5\n", &Options::new()).unwrap().1;
    let options = Options::new().labels(false).skip_bad_lines(true).id("ROW");
    let content = "row,price\n007,1.5\nr2,x\nr3,2\nr4,3\n";
    let (data, _folder) = open(content, Some(&schema), &options).unwrap();
    let (mut reader, mut batch) = (data.reader(), Batch::default());
    assert_eq!((reader.read_ready(&mut batch, 9).unwrap(), reader.skipped_id()), (Some(1), "r2"));
    assert_eq!(reader.read_ready(&mut batch, 9).unwrap(), Some(2));
    assert_eq!(reader.read_ready(&mut batch, 9).unwrap(), None);
    assert_eq!([0, 1, 2].map(|at| batch.id(at)), ["007", "r3", "r4"]);
    assert_eq!(data.warnings(), [""; 0]);
    assert_says(open(content, Some(&schema), &options.id("rwo")), &["no column 'rwo'"]);
}

#[test]
fn rows_in_memory_have_the_keys_of_files() {
    for (trained, cells) in [
        (
            "label,tags,day,city,price\n1,7|8,2024-03-13,Köln,2.5\n",
            &[" Ko\u{308}ln", "13 Mar 2024", "2.5", "[7, 8]"][..],
        ),
        ("1 3:0.5 10:1\n", &["3:0.5 10:1"]),
        ("click:1 a:7 a:8\nclick:0 b:9\n", &["[7, 8]", ""]),
    ] {
        let lists = trained.contains("tags").then_some("tags");
        let schema = try_read(trained, &Options::new().list(lists)).unwrap().1;
        let (encoder, mut batch) = (RowEncoder::new(&schema).unwrap(), Batch::default());
        assert_says(encoder.push(&["x"; 9], &mut batch), &["9 cells"]);
        if lists.is_some() {
            assert_eq!(encoder.columns(), ["city", "day", "price", "tags"]);
            assert_says(encoder.push(&["a", "", "x", ""], &mut batch), &["column price: 'x'"]);
        }
        encoder.push(cells, &mut batch).unwrap();
        let mut first = Batch::default();
        first.push_from(&read_by(&schema, trained).unwrap(), 0);
        assert_eq!(batch, first);
    }
}
