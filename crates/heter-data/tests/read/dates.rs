//! A date has one key, however it is spelled.

use heter_data::{DateOrder, Options, Schema};

use crate::{assert_says, distinct_keys, features, open, read, read_by, read_warned, try_read};

fn log(cells: &[&str]) -> String {
    cells.iter().fold("label\tday\n".into(), |text, cell| text + "1\t" + cell + "\n")
}

fn model(cells: &[&str]) -> Schema {
    try_read(log(cells), &Options::new()).unwrap().1
}

#[test]
fn common_spellings_share_a_key() {
    #[rustfmt::skip]
    let kinds: [&[&str]; 4] = [
        &[
            "2024-03-13", "2024/3/13", "3/13/2024", "13/03/2024", "13.03.2024", "13.03.24",
            "13-03-2024", "3/13/24", "13-Mar-24", "13 March 2024", "Mar 13, 2024", "2024年3月13日",
            "Wednesday, March 13, 2024", "2024-03-13 00:00:00", "2024-03-13T00:00:00.000Z",
        ],
        &[
            "2024-03-13 21:30:00", "2024-03-13T21:30", "3/13/2024 9:30 PM", "13.03.2024 21:30",
            "2024-03-13T22:30:00+01:00", "2024-03-14 06:30:00+09", "2024-03-13 21:30:00 UTC",
            "13/Mar/2024:14:30:00 -0700", "Wed, 13 Mar 2024 21:30:00 GMT",
        ],
        &["2024-03-13 21:30:00.25", "2024-03-13T21:30:00.250000Z"],
        &["09:30:00", "9:30", "9:30 AM"],
    ];
    for spellings in kinds {
        let (clean, schema) = try_read(log(&spellings[..1]), &Options::new()).unwrap();
        for spelling in spellings {
            assert_eq!(read(log(&[spelling])), clean, "{spelling}");
            assert_eq!(
                read_by(&schema, log(&[spelling])).unwrap().keys(),
                clean.keys(),
                "{spelling}"
            );
        }
    }
    assert_eq!(distinct_keys(&read(log(&kinds.map(|spellings| spellings[0])))), 4);
    let compact = read_by(&model(&["2024-03-13"]), log(&["20240313", "2024-03-13", "NaT", ""]));
    assert_eq!(distinct_keys(&compact.unwrap()), 2);
}

#[test]
fn versions_and_scores_are_no_dates() {
    for cell in ["1.2.10", "4.4.2", "3:1", "1-2-3", "2024-13-45"] {
        assert!(model(&[cell]).to_string().ends_with("category (text): day"), "{cell}");
    }
}

#[test]
fn the_order_of_day_and_month_is_never_guessed() {
    let (february, iso) = (read(log(&["2024-02-01"])), model(&["2024-02-01"]));
    let unclear = log(&["01/02/2024"]);
    assert_says(read_by(&iso, &unclear), &["data:2: column 2 (day)", "--dates dmy"]);
    let (_, said) = read_warned(&unclear, None, Options::new());
    assert!(said.contains("column day is read as text") && said.contains("--dates dmy"), "{said}");

    let dmy = Options::new().dates(DateOrder::Dmy);
    assert_eq!(try_read(&unclear, &dmy).unwrap().0, february);
    assert_eq!(read_warned(&unclear, Some(&iso), dmy.clone()).0, february);
    assert_eq!(features(&read_by(&model(&["13/02/2024"]), &unclear).unwrap()), features(&february));
    let shown = read_by(&model(&["13/02/2024"]), log(&["02/01/2024", "02/13/2024"])).unwrap();
    assert_eq!(shown.keys()[0], february.keys()[0]);
    let against = open(log(&["02/13/2024"]), None, &dmy).and_then(|(data, _folder)| data.count());
    assert_says(against, &["data:2: ", "another order"]);
}
