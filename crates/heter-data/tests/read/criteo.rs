use heter_data::{Format, Options};

use crate::{Dice, assert_says, features, read, read_by, try_read};

/// Rows with empty cells, negative counts, and categories that look like numbers.
pub(crate) fn rows(count: usize) -> Vec<Vec<String>> {
    let mut dice = Dice(7);
    let mut cell = |column| match (column, dice.below(8)) {
        (0, roll) => (roll % 2).to_string(),
        (_, 0) => String::new(),
        (..=13, 1) => "-1".into(),
        (..=13, _) => dice.below(5000).to_string(),
        (_, 1) => format!("{:05}e{:02}", dice.below(30), dice.below(3)),
        _ => format!("{:08x}", (dice.below(50) as u32 + 1).wrapping_mul(0x9e37_79b9)),
    };
    (0..count).map(|_| (0..40).map(&mut cell).collect()).collect()
}

pub(crate) fn text(rows: &[Vec<String>], delimiter: &str) -> String {
    rows.iter().map(|row| row.join(delimiter) + "\n").collect()
}

fn with_header(name: impl Fn(usize) -> String, rows: &[Vec<String>]) -> Vec<Vec<String>> {
    [&[(0..40).map(name).collect()], rows].concat()
}

fn customary(column: usize) -> String {
    match column {
        0 => "Label".into(),
        1..=13 => format!("I{column}"),
        _ => format!("C{}", column - 13),
    }
}

fn edited(rows: &[Vec<String>], edit: impl Fn(&mut Vec<String>)) -> Vec<Vec<String>> {
    let mut rows = rows.to_vec();
    rows.iter_mut().for_each(edit);
    rows
}

#[test]
fn every_column_is_a_slot_with_keys_of_its_own() {
    let row = [&["1"][..], &["7"; 13], &["68fd1e64"; 25], &[""]].concat().join("\t");
    let (batch, schema) = try_read(row, &Options::new()).unwrap();
    assert_eq!((schema.format(), schema.slots()), (Format::Criteo, 39));
    assert_eq!((batch.labels(), batch.values()), (&[1.0][..], &[1.0; 39][..]));
    assert!(batch.slots().iter().copied().eq(0..39));
    assert_eq!(batch.keys().iter().collect::<std::collections::HashSet<_>>().len(), 39);
    let shown = schema.to_string();
    assert!(
        shown.starts_with("format: criteo\nlabel: column 1\nbucketed count: I1, I2,"),
        "{shown}"
    );
}

#[test]
fn a_header_a_delimiter_or_another_order_changes_nothing() {
    let rows = rows(60);
    let clean = read(text(&rows, "\t"));
    let named = with_header(customary, &rows);
    let floats = edited(&rows, |row| {
        row[..14].iter_mut().filter(|cell| !cell.is_empty()).for_each(|cell| *cell += ".0");
    });
    for (name, variant) in [
        ("commas", text(&rows, ",")),
        ("header", text(&named, ",")),
        ("other names", text(&with_header(|column| format!("f{column}"), &rows), "\t")),
        ("reversed", text(&edited(&named, |row| row.reverse()), "\t")),
        ("floats", text(&floats, ",")),
        ("trailing tab", text(&edited(&rows, |row| row.push(String::new())), "\t")),
    ] {
        assert!(read(variant) == clean, "{name}");
    }
}

#[test]
fn predictions_need_neither_the_label_nor_the_same_header() {
    let rows = rows(30);
    let forms =
        [rows.clone(), with_header(customary, &rows), with_header(|c| format!("f{c}"), &rows)];
    for trained in &forms {
        let (clean, schema) = try_read(text(trained, "\t"), &Options::new()).unwrap();
        for form in &forms {
            for variant in [form.clone(), edited(form, |row| drop(row.remove(0)))] {
                assert!(
                    features(&read_by(&schema, text(&variant, ",")).unwrap()) == features(&clean)
                );
            }
        }
        let cut = text(&edited(&rows, |row| drop(row.pop())), "\t");
        assert_says(read_by(&schema, cut), &["data:1: 39 columns"]);
    }
}

#[test]
fn a_short_row_or_a_file_without_labels_is_named() {
    let expected = "39 columns, expected 40 (a Criteo file without labels works with 'predict')";
    let unlabelled = text(&edited(&rows(30), |row| drop(row.remove(0))), "\t");
    assert_says(try_read(unlabelled, &Options::new()), &["data:1: ", expected]);
    for line in [1, 12, 30] {
        let mut rows = rows(30);
        rows[line - 1].pop();
        assert_says(
            try_read(text(&rows, "\t"), &Options::new()),
            &[&format!("data:{line}: "), expected],
        );
    }
    let forced = Options::new().format(Format::Criteo);
    assert_says(try_read("1\t2\t3\n", &forced), &["data:1: 3 columns, expected 40"]);
}

#[test]
fn a_word_among_the_counts_or_labels_is_named_even_on_the_first_line() {
    for (line, column, says) in [(1, 3, "not a number"), (9, 3, "not a number"), (1, 1, "not 0/1")]
    {
        let mut rows = rows(30);
        rows[line - 1][column - 1] = "many".into();
        let place = format!("data:{line}: column {column}: ");
        assert_says(try_read(text(&rows, "\t"), &Options::new()), &[&place, "'many'", says]);
    }
}

#[test]
fn rows_that_lost_their_trailing_tabs_are_named() {
    let mut rows = rows(30);
    rows.iter_mut().for_each(|row| row[37] = "68fd1e64".into());
    rows[4..].iter_mut().for_each(|row| row.truncate(38));
    let says = ["data:5: 38 columns, expected 40", "needs its separator"];
    assert_says(try_read(text(&rows, "\t"), &Options::new()), &says);
}
