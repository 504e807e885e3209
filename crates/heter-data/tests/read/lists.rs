//! Lists that are written in one cell.

use heter_data::Options;

use crate::{assert_says, distinct_keys, open, read, read_warned, try_read};

fn log(cells: &[&str]) -> String {
    cells.iter().fold("label\ttags\n".into(), |text, cell| text + "1\t" + cell + "\n")
}

fn split(cells: &[&str]) -> heter_data::Batch {
    try_read(log(cells), &Options::new().list(["tags"])).unwrap().0
}

#[test]
fn every_spelling_gives_the_items() {
    let ids = read("label:1 tags:123 tags:456\nlabel:1 tags:456\nlabel:1 tags:NaN\n");
    for cells in [
        ["123|456", "456", ""],
        ["123,456", "456", ""],
        ["123; 456", "456.0", ""],
        ["123  456", "456", ""],
        ["[123, 456]", "[456]", "[]"],
        ["[123 456]", "[ 456]", "[]"],
        ["{123,456}", "{456}", "{}"],
        ["(123, 456)", "(456,)", "[None]"],
        ["[[123], [456]]", "[[456]]", "[[]]"],
    ] {
        assert_eq!(split(&cells), ids, "{cells:?}");
    }
    let texts = split(&["a, b|é's", "(no genres listed)"]);
    assert_eq!(texts.keys(), read(log(&["a, b", "é's", "(no genres listed)"])).keys());
    for cell in [r#"["a, b", "\u00e9's"]"#, r#"['a, b', "é's"]"#, r#"['a, b' 'é\'s']"#] {
        assert_eq!(split(&[cell]).keys(), &texts.keys()[..2], "{cell}");
    }
}

#[test]
fn unsplit_lists_are_one_text_and_draw_a_warning() {
    for cells in [&["a|b", "a", "b"][..], &["[1, 2]", "[2]", "[]"]] {
        let (batch, said) = read_warned(log(cells), None, Options::new());
        assert!(distinct_keys(&batch) == 3 && said.ends_with("--list tags"), "{said}");
    }
    assert_eq!(read_warned(log(&["Doe, Jane", "Roe, Jo"]), None, Options::new()).1, "");
}

#[test]
fn lists_that_differ_are_not_called_unique() {
    let rows = (0..50).map(|row| format!("{},{}|{}\n", row % 2, row % 7, row / 7));
    let content = format!("label,tags\n{}", String::from_iter(rows));
    assert_eq!(read_warned(&content, None, Options::new().list(["tags"])).1, "");
    let unsplit = try_read(&content, &Options::new()).unwrap().1;
    assert_says(open(content, Some(&unsplit), &Options::new().list(["tags"])), &["contradicts"]);
}
