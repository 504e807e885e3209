//! Labels, weights, and which values share a key.

use heter_data::Options;

use crate::{assert_says, distinct_keys, features, open, read, read_by, read_warned, try_read};

fn column(cells: impl IntoIterator<Item: std::fmt::Display>) -> String {
    let rows = cells.into_iter().enumerate().map(|(at, cell)| format!("{},{cell}\n", at % 2));
    format!("label,x\n{}", String::from_iter(rows))
}

#[test]
fn labels_are_chances_or_on_request_any_numbers() {
    assert_eq!(read("label,a\n0.25,x\n1,y\n").labels(), [0.25, 1.0]);
    let ratings = "label,a\n-1,x\n4.5,y\n0,z\n3,z\n2,z\n";
    assert_says(try_read(ratings, &Options::new()), &["--loss squared", "--positive-at"]);
    let real = Options::new().real_labels(true);
    let (batch, schema) = try_read(ratings, &real).unwrap();
    assert!(batch.labels() == [-1.0, 4.5, 0.0, 3.0, 2.0] && schema.has_real_labels());
    assert_eq!(read_warned(ratings, Some(&schema), Options::new()).0, batch);
    assert_says(try_read(format!("{ratings}1e39,z\n"), &real), &["data:7: ", "finite"]);
    let clicks = try_read("label,a\n1,x\n", &Options::new()).unwrap().1;
    assert_says(open(ratings, Some(&clicks), &real), &["--loss squared contradicts"]);
}

#[test]
fn a_weight_is_no_feature_and_other_files_need_none() {
    let (plain, options) = ("label,a\n1,x\n0,y\n", Options::new().weight("w"));
    let (batch, schema) = try_read("label,w,a\n1,0.5,x\n0,4,y\n", &options).unwrap();
    assert_eq!((batch.weights(), features(&batch)), (&[0.5, 4.0][..], features(&read(plain))));
    let (test, said) = read_warned(plain, Some(&schema), Options::new());
    assert!(test == read(plain) && said.ends_with("every example weighs 1"), "{said}");
    assert_eq!(features(&read_by(&schema, "x\ny\n").unwrap()), features(&batch));
    for bad in ["-1", "", "inf", "x"] {
        let content = format!("label,w,a\n1,1,x\n0,{bad},y\n");
        assert_says(try_read(content, &options), &["data:3: column 2 (w): weight"]);
    }
}

#[test]
fn buckets_follow_narrow_reals_also_beyond_the_sample() {
    for (rows, start, step) in
        [(40, 40.55, 0.008), (400, 1.7e9 + 0.25, 21600.0), (20_000, -73.9, 1e-5)]
    {
        let batch = read(column((0..rows).map(|at| start + f64::from(at) * step)));
        let mut runs = batch.keys().chunk_by(|a, b| a == b);
        assert_eq!(runs.clone().count(), distinct_keys(&batch));
        assert!(
            distinct_keys(&batch) < 64 && runs.all(|run| run.len() * 5 <= batch.len()),
            "{start}"
        );
    }
}

#[test]
fn a_few_fractions_merge_no_ids_and_late_ones_fill_no_table() {
    let stray = column((100_000..100_200).map(f64::from).cycle().take(400).chain([1005.5]));
    let late =
        column([0.0; 4100].into_iter().chain((0..400).map(|at| 50.01 + f64::from(at) / 8.0)));
    for (content, keys) in [(stray, 201), (late, 10)] {
        let (batch, said) = read_warned(content, None, Options::new());
        assert_eq!(distinct_keys(&batch), keys);
        assert!(said.contains("column 2 (x) is read as ids but holds fractions"), "{said}");
    }
}

#[test]
fn ids_that_are_one_number_are_named_and_can_be_kept_apart() {
    let (batch, said) = read_warned(column(["007", "7", "8"]), None, Options::new());
    assert!(distinct_keys(&batch) == 2 && said.ends_with("--categorical x"), "{said}");
    for cells in [["007", "7", "8"], ["1.1", "1.10", "2"]] {
        let batch = try_read(column(cells), &Options::new().categorical(["x"])).unwrap().0;
        assert_eq!(distinct_keys(&batch), 3);
    }
}

#[test]
fn a_long_dash_is_a_missing_number() {
    assert_eq!(read(column(["2.5", "—", "–", "3"])), read(column(["2.5", "", "", "3"])));
}

#[test]
fn names_that_differ_by_an_underscore_are_two_columns() {
    let (batch, schema) = try_read("label,f1_1,f11\n1,a,b\n0,b,a\n", &Options::new()).unwrap();
    assert_eq!(distinct_keys(&batch), 4);
    assert_eq!(features(&read_by(&schema, "f11,f1_1\nb,a\na,b\n").unwrap()), features(&batch));
    assert_says(read_by(&schema, "label,f11\n1,b\n"), &["no column 'f1_1'"]);
}

#[test]
fn a_guessed_label_its_twin_and_a_near_unique_column_are_named() {
    let log = |header: &str, row: fn(usize) -> String| {
        format!("{header}\n{}", String::from_iter((0..200).map(|at| row(at) + "\n")))
    };
    for (content, says) in [
        (
            log("is_mobile,is_click", |at| format!("{},{}", at % 2, at / 2 % 2)),
            "with --label is_click",
        ),
        (log("label,nonclk", |at| format!("{},{}", at % 2, 1 - at % 2)), "with --ignore nonclk"),
        (
            log("label,spent", |at| format!("{},{}", at % 2, at % 2 * (at % 10))),
            "with --ignore spent",
        ),
        (log("label,time", |at| format!("{},{}", at % 2, at.max(1))), "with --ignore time"),
    ] {
        let (_, said) = read_warned(content, None, Options::new());
        assert!(said.lines().count() == 1 && said.ends_with(says), "{said}");
    }
}
