//! Columns in the names of folders.

use heter_data::{Dataset, Options};

use crate::{all, assert_says, features, folder, read, read_warned, warned};

const LOGS: [(&str, &str); 3] = [
    ("run=1/site=a%2Fb/day=3/0.csv", "label,user,\n1,ann,\n"),
    ("run=1/site=shop/day=04/0.csv", "label,user\n0,bob,\nlabel,user\n"),
    ("run=1/site=zoo/day=__HIVE_DEFAULT_PARTITION__/0.csv", "label,user,site\n0,ann,own\n"),
];
const FLAT: &str = "label,user,site,day\n1,ann,a/b,3\n0,bob,shop,4\n0,ann,own,\n";

#[test]
fn folders_below_the_named_one_or_differing_are_columns() {
    let logs = folder(&LOGS);
    let files = LOGS.map(|(name, _)| logs.path().join(name));
    for paths in [&[logs.path().join("run=1")][..], &files] {
        let data = Dataset::open(paths, &Options::new()).unwrap();
        assert_eq!(all(&data).unwrap(), read(FLAT));
        let one = Dataset::open_with(&files[1..2], data.schema(), &Options::new()).unwrap();
        assert_eq!(all(&one).unwrap().keys(), &read(FLAT).keys()[3..6]);

        let bare = Options::new().labels(false);
        let (flat, said) = read_warned(FLAT, Some(data.schema()), bare.clone());
        assert_eq!((features(&flat), &*said), (features(&read(FLAT)), ""));
        let (lacking, said) = read_warned("user,site\nann,own\n", Some(data.schema()), bare);
        assert_eq!(lacking.keys(), &flat.keys()[6..]);
        assert!(said.contains("gives day, which is read as missing"), "{said}");
    }
}

#[test]
fn a_folder_can_hold_the_label_and_hides_no_short_row() {
    let logs = folder(&[("label=0/0", "a,b\n1,2\n"), ("label=1/0", "a,b\n3,4\n5,6\n7\n")]);
    let open = |options| all(&Dataset::open([logs.path()], &options)?);
    assert_says(open(Options::new()), &["0:4: 1 column, expected 2"]);
    assert_eq!(open(Options::new().skip_bad_lines(true)).unwrap().labels(), [0.0, 1.0, 1.0]);
}

#[test]
fn without_a_header_the_folders_are_named_as_left_out() {
    for content in ["1,5\n0,6\n", "1 5:1\n0 6:1\n"] {
        let logs = folder(&[("day=3/0", content)]);
        let (batch, said) =
            warned(Options::new(), |o| (Dataset::open([logs.path()], o).unwrap(), ()));
        assert!(batch == read(content) && said.ends_with("column day is left out"), "{said}");
    }
}
