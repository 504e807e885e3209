//! The label, the kinds of the columns, and the options that choose them.

use heter_data::{DecimalMark, Format, Options, Schema};

use crate::{assert_says, features, open, read, read_by, try_read};

const RATINGS: &str = "userId,movieId,rating,timestamp
1,31,2.5,1260759144
1,32,4,1260759179
2,31,4.5,1260759182
";

fn ratings() -> Options {
    Options::new().label("rating").positive_at(4.0).ignore(["timestamp"])
}

fn shown(content: &str, options: &Options) -> String {
    try_read(content, options).unwrap().1.to_string()
}

#[test]
fn the_schema_says_what_was_decided() {
    let content = "user,site,price,age,zip,note,Clicked,\n1,a,2.5,30,1.5,x,1,\n2,b,3,40,2.5,y,0,\n";
    let options = Options::new().numeric(["AGE"]).categorical(["5"]).ignore(["note"]);
    assert_eq!(
        shown(content, &options),
        "format: csv\nlabel: Clicked\nbucketed number: price, age\ncategory (id): user, zip\n\
         category (text): site\nignored: note\nunused: column 8"
    );
}

#[test]
fn the_label_is_the_column_named_so_or_else_the_first() {
    for name in ["label", "Click", "clicked", "TARGET"] {
        assert_eq!(read(format!("a,{name}\n0,1\n1,0\n")).labels(), [1.0, 0.0]);
    }
    assert_eq!(read("a,b\n0,1\n1,0\n").labels(), [0.0, 1.0]);
}

#[test]
fn ratings_become_labels_by_name_or_by_number() {
    let (batch, schema) = try_read(RATINGS, &ratings()).unwrap();
    assert_eq!((batch.labels(), schema.slots()), (&[0.0, 1.0, 1.0][..], 2));
    let numbers = Options::new().label("3").positive_at(4.0).ignore(["4"]);
    assert_eq!(try_read(RATINGS, &numbers).unwrap().0, batch);
    let (headerless, schema) = try_read(RATINGS.split_once('\n').unwrap().1, &numbers).unwrap();
    assert_eq!((headerless.labels(), schema.slots()), (batch.labels(), 2));
}

#[test]
fn whole_numbers_are_categories_unless_named_numeric() {
    let content = "label,n\n1,1000\n0,1001\n0,2000\n";
    let same = |options| {
        let keys = try_read(content, &options).unwrap().0.keys().to_vec();
        [keys[0] == keys[1], keys[0] == keys[2]]
    };
    assert_eq!(same(Options::new()), [false, false]);
    assert_eq!(same(Options::new().numeric(["n"])), [true, false]);
}

#[test]
fn a_key_depends_on_the_column_and_not_on_the_format() {
    let table = read("click,item,price,user\n1,5,0.5,5\n0,x,2.5,6\n");
    assert_ne!(table.keys()[0], table.keys()[2]);
    assert_eq!(read("click:1 item:5 price:0.5 user:5\nclick:0 item:x price:2.5 user:6\n"), table);
    assert_eq!(read("1:click 5:item 0.5:price 5:user\n0:click x:item 2.5:price 6:user\n"), table);
}

/// Saved models hold these keys.
#[test]
fn keys_never_change() {
    let batch = read("label,id,real,text\n1,31,2.5,a longer text\n");
    assert_eq!(batch.keys(), [17799518619582956214, 8457464779134538479, 13799594540372459955]);
    let criteo = read(crate::criteo::text(&crate::criteo::rows(50), "\t"));
    assert_eq!(
        criteo.keys().iter().fold(0u64, |sum, key| sum.rotate_left(1) ^ key),
        11620021270043207426
    );
}

#[test]
fn extreme_and_empty_numbers_are_ordinary_features() {
    let batch = read("label,x\n1,0.5\n0,1e38\n1,\n0,-1e308\n1,inf\n");
    assert_eq!(batch.values(), [1.0; 5]);
}

#[test]
fn a_saved_schema_reads_files_with_or_without_the_label() {
    let (trained, schema) = try_read(RATINGS, &ratings()).unwrap();
    let schema: Schema = serde_json::from_str(&serde_json::to_string(&schema).unwrap()).unwrap();
    for content in [
        RATINGS,
        "movieId,userId\n31,1\n32,1\n31,2\n",
        "extra,USERID,movie_id,rating\nx,1,31,\ny,1,32,?\nz,2,31,unknown\n",
        "1,31,2.5,9\n1,32,4,9\n2,31,4.5,9\n",
        "1,31,9\n1,32,9\n2,31,9\n",
        "1\t31\n1\t32\n2\t31\n",
    ] {
        let batch = read_by(&schema, content).unwrap();
        assert_eq!((features(&batch), batch.labels()), (features(&trained), &[][..]), "{content}");
    }
    assert_says(
        read_by(&schema, "userId,rating\n1,2\n"),
        &["no column 'movieId'", "userId, rating"],
    );
    assert_says(read_by(&schema, "1,2,3,4,5\n"), &["data:1: 5 columns, expected 4"]);
    let test = open("userId,movieId\n1,2\n", Some(&schema), &Options::new());
    assert_says(test, &["no column 'rating', which is the label"]);
}

#[test]
fn text_columns_are_read_without_a_label_too() {
    for (trained, asked) in [
        ("label,site\n1,a b\n0,c\n", ["site\na b\nc\n", "a b\nc\n"]),
        ("label,site,app\n1,a,click\n0,c,d\n", ["app,site\nclick,a\nd,c\n", "a,click\nc,d\n"]),
    ] {
        let (batch, schema) = try_read(trained, &Options::new()).unwrap();
        for asked in asked {
            assert_eq!(features(&read_by(&schema, asked).unwrap()), features(&batch), "{asked}");
        }
    }
}

#[test]
fn a_schema_of_another_version_is_refused() {
    let json = serde_json::to_string(&try_read(RATINGS, &ratings()).unwrap().1).unwrap();
    let newer = serde_json::from_str(&json.replace("\"version\":2", "\"version\":3")).unwrap();
    assert_says(read_by(&newer, RATINGS), &["version 3"]);
}

#[test]
fn a_column_that_is_unique_in_every_row_draws_a_warning() {
    let rows: String = (0..50).map(|i| format!("{},{i},{},{i}.5\n", i % 2, i % 7)).collect();
    let warnings = |options| {
        open(format!("label,row,user,x\n{rows}"), None, &options).unwrap().0.warnings().to_vec()
    };
    assert!(matches!(&warnings(Options::new())[..], [only] if only.ends_with("--ignore row")));
    assert_eq!(warnings(Options::new().ignore(["row"])), [""; 0]);
}

#[test]
fn reals_with_units_draw_a_warning() {
    let content = "label,price,weight,size\n1,$2.5,1.5 kg,XL\n0,$3,2 kg,4.5\n";
    let (data, _folder) = open(content, None, &Options::new()).unwrap();
    let named = |warning: &String| warning.split(' ').nth(1).unwrap().to_owned();
    assert_eq!(data.warnings().iter().map(named).collect::<Vec<_>>(), ["price", "weight"]);
}

#[test]
fn an_unclear_decimal_mark_is_asked_for() {
    for (content, shown) in
        [("label\tx\n1\t7\n0\t1,250\n", "'1,250'"), ("label;x\n1;7\n0;1.250\n", "'1.250'")]
    {
        assert_says(
            try_read(content, &Options::new()),
            &["data:3: column 2 (x): ", shown, "--decimal"],
        );
    }
    let content = "label\tx\n1\t7\n0\t1,250\n";
    let under = |mark| try_read(content, &Options::new().decimal(mark)).unwrap().0;
    assert_eq!(under(DecimalMark::Point), read("label,x\n1,7\n0,1250\n"));
    assert_eq!(under(DecimalMark::Comma), read("label,x\n1,7\n0,1.25\n"));
}

#[test]
fn a_saved_schema_keeps_the_decimal_mark_and_stays_a_table() {
    for (content, options) in [
        ("label\tx\n1\t7\n0\t1,250\n", Options::new().decimal(DecimalMark::Comma)),
        ("1\t10:30\n0\t11:45\n", Options::new().format(Format::Csv)),
    ] {
        let (batch, schema) = try_read(content, &options).unwrap();
        let schema = serde_json::from_str(&serde_json::to_string(&schema).unwrap()).unwrap();
        assert_eq!(features(&read_by(&schema, content).unwrap()), features(&batch));
    }
}

#[test]
fn options_may_repeat_a_saved_schema_but_not_contradict_it() {
    let schema = try_read(RATINGS, &ratings()).unwrap().1;
    open(RATINGS, Some(&schema), &ratings().categorical(["1"])).unwrap();
    for (options, says) in [
        (ratings().positive_at(3.0), ["--positive-at 3 contradicts", "it is 4"]),
        (ratings().label("userId"), ["--label userId contradicts", "userId is 'category (id)'"]),
        (ratings().ignore(["2"]), ["--ignore 2 contradicts", "movieId"]),
        (ratings().numeric(["timestamp"]), ["--numeric timestamp contradicts", "'ignored'"]),
        (ratings().ignore(["age"]), ["--ignore: no column 'age'", "userId, movieId"]),
    ] {
        assert_says(open(RATINGS, Some(&schema), &options), &says);
    }
}

#[test]
fn doubtful_labels_and_kinds_draw_a_warning() {
    let rated = |at| Options::new().label("stars").positive_at(at);
    let (short, long) = ("7,1\n8,5\n8,1\n7,5\n".repeat(5), "7,1,\n7,5,\n".repeat(2048));
    for (content, options, says) in [
        (format!("user,stars\n{short}"), rated(4.0), None),
        (format!("user,stars\n{short}"), rated(6.0), Some("first 20 labels are all negative")),
        (format!("user,stars\n{short}"), Options::new().positive_at(8.0), Some("to column user")),
        (format!("user,stars,unit price\n{long}"), rated(4.0), Some("pass --numeric 3")),
    ] {
        let (data, _folder) = open(content, None, &options).unwrap();
        assert_eq!(data.warnings().len(), usize::from(says.is_some()), "{:?}", data.warnings());
        assert!(says.is_none_or(|says| data.warnings()[0].contains(says)), "{:?}", data.warnings());
    }
}
