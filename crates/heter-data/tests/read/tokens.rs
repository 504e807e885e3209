//! libsvm, libffm, Vowpal Wabbit and Paddle's three forms.

use heter_data::{Format, Options};

use crate::{assert_says, features, gzip, open, read, read_by, try_read, utf16};

/// Each format's two examples, with and without their labels 1 and 0.
pub(crate) const SAMPLES: [(Format, &str, &str); 7] = [
    (Format::Libsvm, "+1 3:0.5 10:1\n-1 3:2\n", "3:0.5 10:1\n3:2\n"),
    (Format::Libffm, "1 2:7:0.5 0:7:1\n0 2:7:1\n", "2:7:0.5 0:7:1\n2:7:1\n"),
    (
        Format::Slot,
        "click:1 dense:0.5 dense:0.0 1:737395\nclick:0 dense:0.25 dense:0.5 1:8\n",
        "dense:0.5 dense:0.0 1:737395\ndense:0.25 dense:0.5 1:8\n",
    ),
    (Format::Slot, "0:1 1:55 2:66\n0:0 1:77 2:88\n", "1:55 2:66\n1:77 2:88\n"),
    (
        Format::Feasign,
        "1:1 18446744073709551615:3 42:29 43:29\n0:1 42:29\n",
        "18446744073709551615:3 42:29 43:29\n42:29\n",
    ),
    (
        Format::Multislot,
        "1 1 2 11 12 1 18446744073709551614 2 0.5 0\n1 0 3 0 13 13 1 0 2 -1.5 2\n",
        "2 11 12 1 18446744073709551614 2 0.5 0\n3 0 13 13 1 0 2 -1.5 2\n",
    ),
    (Format::Vw, "1 |u a b:0.5 |i 7\n-1 |u a\n", "|u a b:0.5 |i 7\n|u a\n"),
];

#[test]
fn each_format_is_detected_and_read_without_its_label() {
    for (format, labelled, unlabelled) in SAMPLES {
        let (batch, schema) = try_read(labelled, &Options::new()).unwrap();
        assert_eq!((schema.format(), batch.labels()), (format, &[1.0, 0.0][..]));
        assert_eq!(try_read(labelled, &Options::new().format(format)).unwrap().0, batch);
        for content in [labelled, unlabelled] {
            assert_eq!(
                features(&read_by(&schema, content).unwrap()),
                features(&batch),
                "{content}"
            );
        }
        let test = open(unlabelled, Some(&schema), &Options::new())
            .and_then(|(data, _folder)| data.count());
        assert_says(test, &["data:1: "]);
    }
}

#[test]
fn each_format_bears_ordinary_variation() {
    for (format, clean, _) in SAMPLES {
        for variant in [
            format!("\u{feff}{clean}").into_bytes(),
            format!("# written by a tool, version 2\n\n{clean}").into(),
            clean.replace('\n', " \r\n\r\n").into(),
            // Among Vowpal Wabbit's features, # is one.
            clean
                .replace('\n', if format == Format::Vw { "\n# note\n" } else { " # note\n" })
                .into(),
            clean.replace(' ', "  ").into(),
            clean.trim_end().into(),
            utf16(&format!("\u{feff}{clean}"), u16::to_le_bytes),
            gzip(clean),
        ] {
            assert_eq!(read(&variant), read(clean), "{}", String::from_utf8_lossy(&variant));
        }
    }
}

#[test]
fn libsvm_and_libffm_values_weigh_their_feature() {
    let svm = read("1 qid:4 3:0.5 10:-2 11:0\n0\n0 3:1e38\n");
    assert_eq!((svm.offsets(), svm.values()), (&[0, 2, 2, 3][..], &[0.5, -2.0, 1e38][..]));
    assert!(svm.keys()[0] == svm.keys()[2] && svm.keys()[0] != svm.keys()[1]);
    assert_says(try_read("1 1:1\n0 3:1e39\n", &Options::new()), &["data:2: ", "beyond the limit"]);

    let ffm = read(SAMPLES[1].1);
    assert_eq!((ffm.slots(), ffm.values()), (&[1, 0, 1][..], &[0.5, 1.0, 1.0][..]));
    assert!(ffm.keys()[0] == ffm.keys()[2] && ffm.keys()[0] != ffm.keys()[1]);
}

#[test]
fn ids_of_a_slot_pool_and_its_reals_keep_their_position() {
    let batch = read("1 1 3 0 13 13 2 0.5 0.5\n1 0 0 2 0.5 2\n");
    assert_eq!((batch.offsets(), batch.slots()), (&[0, 5, 7][..], &[0, 0, 0, 1, 1, 1, 1][..]));
    let keys = batch.keys();
    assert!(keys[0] != keys[1] && keys[1] == keys[2]);
    assert!(keys[3] != keys[4] && keys[3] == keys[5]);
}

#[test]
fn slots_are_chosen_by_name_and_late_ones_share_the_last() {
    let content = "a:7 y:1 b:8 c:9\na:7 y:0 b:5\n";
    let (batch, schema) = try_read(content, &Options::new().label("y").ignore(["c"])).unwrap();
    assert_eq!(
        (batch.labels(), batch.slots(), schema.slots()),
        (&[1.0, 0.0][..], &[0, 1, 0, 1][..], 3)
    );
    let late = read_by(&schema, "a:7 d:7 e:7 c:7\n").unwrap();
    assert_eq!(late.slots(), [0, 2, 2]);
    assert_eq!(late.keys(), read("label:1 a:7 d:7 e:7\n").keys());
}

#[test]
fn each_fault_is_named() {
    for (good, bad, says) in [
        ("1 1:1\n", "1 2:1 3", "token 3: '3' is not index:value"),
        ("1 1:1\n", "2:1", "no value for the label"),
        ("1 1:1:1\n", "1 1:1:inf", "token 2: '1:1:inf' is not field:index:value"),
        ("click:1 a:2\n", "click:1 a", "token 2: 'a' is not slot:value"),
        ("click:1 a:2\n", "click:1 click:0", "token 2: slot click has a second value"),
        ("1 1 1 5\n", "1 1 3 5", "slot 2: the line ends after 1 of its 3 values"),
        ("1 1 1 5\n", "1 1 99999999999999 5", "slot 2: the line ends"),
        ("1 1 1 5\n", "1 1 -1 5", "slot 2: '-1' is not a count"),
        ("1 1 1 5\n", "1 1 1 5 1 6", "3 slots, expected 2"),
    ] {
        let content = format!("{good}{good}{bad}\n");
        assert_says(try_read(content, &Options::new()), &[&format!("data:3: {says}")]);
    }
    assert_says(try_read("1:1 2:3 3:2\n", &Options::new()), &["data:1: ", "--format feasign"]);
}

#[test]
fn tables_with_colons_or_small_numbers_stay_tables() {
    for content in [
        "1,10:30\n0,11:45\n",
        "1\t1\t1\t5\n0\t1\t1\t5\n",
        "1 7 9\n0 7 8\n1 6 9\n",
        "1|a b|c\n0|d e|f\n",
        "1 | a | b\n0 | c | d\n",
        "1,5,a|b\n0,6,c|d\n",
    ] {
        assert_eq!(
            try_read(content, &Options::new()).unwrap().1.format(),
            Format::Csv,
            "{content}"
        );
    }
}

#[test]
fn vowpal_wabbit_has_importances_tags_and_scaled_namespaces() {
    let content = "1 4 'first |u:2 a b:0.25 | x\n-1 second|u a:0 c:d\n0.5 |i a\n";
    let (batch, schema) = try_read(content, &Options::new().id("tag")).unwrap();
    assert_eq!(schema.slot_names(), ["i", "u", "|", "other slots"]);
    assert_eq!((batch.labels(), batch.weights()), (&[1.0, 0.0, 0.5][..], &[4.0, 1.0, 1.0][..]));
    assert_eq!(
        (batch.slots(), batch.values()),
        (&[1, 1, 2, 1, 0][..], &[2.0, 0.5, 1.0, 1.0, 1.0][..])
    );
    assert_eq!([0, 1, 2].map(|at| batch.id(at)), ["first", "second", ""]);
    assert_eq!(crate::distinct_keys(&batch), 5);
    for (bad, says) in [("1 a b", "no '|'"), ("1 |u a:nan", "'a:nan'"), ("1 1 0.5 |u a", "'0.5'")] {
        assert_says(try_read(format!("{content}{bad}\n"), &Options::new()), &["data:4: ", says]);
    }
}

#[test]
fn a_slot_can_be_the_weight_or_the_id() {
    let options = Options::new().weight("w").id("user");
    let batch = try_read("click:1 w:2.5 user:7\nclick:0 user:8\n", &options).unwrap().0;
    assert_eq!((batch.weights(), batch.id(1), batch.keys().len()), (&[2.5, 1.0][..], "8", 2));
    assert_eq!(try_read("1 qid:4 3:1\n", &Options::new().id("qid")).unwrap().0.id(0), "4");
}
