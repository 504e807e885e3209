//! Several files, folders and streams, and positions in them.

use std::fs;

use heter_data::{Batch, Dataset, Options};

use crate::{all, assert_says, criteo, folder, gzip, open, read, warned};

#[test]
fn a_folder_is_its_data_files_in_natural_order() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("z/.git")).unwrap();
    for (name, content) in [
        ("part-0", Vec::new()),
        ("part-1", "label,a,x\n".into()),
        ("part-2", "label,a,x\n1,p,3\n".into()),
        ("part-10.gz", gzip("label,a,x\n0,q,2.5\n")),
        ("z/part-3", "X;Label;A\n0,5;1;r\n".into()),
        ("z/.git/HEAD", "ref".into()),
        (".DS_Store", vec![0; 99]),
        ("_SUCCESS", "done".into()),
        ("schema.pbtxt", "feature {".into()),
        ("README.txt", "About this data".into()),
    ] {
        fs::write(folder.path().join(name), content).unwrap();
    }
    #[cfg(unix)]
    std::os::unix::fs::symlink(folder.path(), folder.path().join("z/loop")).unwrap();
    let data = Dataset::open([folder.path()], &Options::new()).unwrap();
    assert_eq!(all(&data).unwrap(), read("label,a,x\n1,p,3\n0,q,2.5\n1,r,0.5\n"));
}

#[test]
fn missing_empty_and_unlike_inputs_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let open = |names: &[&'static str]| {
        Dataset::open(names.iter().map(|&name| path(name)), &Options::new())
    };
    assert_says(open(&[""]), &["the folder has no data files"]);
    assert_says(open(&[]), &["no input"]);
    fs::write(path("a.csv"), "label,a\n1,2\n").unwrap();
    fs::write(path("b.csv"), "label,b\n1,2\n").unwrap();
    fs::write(path("c.svm"), "1 2:1\n").unwrap();
    assert_says(open(&["a.csv", "gone.csv"]), &["gone.csv: "]);
    assert_says(open(&["a.csv", "b.csv"]).and_then(|data| data.count()), &["b.csv: no column 'a'"]);
    assert_says(open(&["a.csv", "c.svm"]).and_then(|data| data.count()), &["c.svm: ", "libsvm"]);
}

#[test]
fn any_position_can_be_reached_and_a_last_batch_of_one_counts() {
    const ROWS: usize = 17 * 256 + 1;
    let (data, _folder) =
        open(criteo::text(&criteo::rows(ROWS), "\t"), None, &Options::new()).unwrap();
    let whole = all(&data).unwrap();
    assert_eq!((whole.len(), data.count().unwrap()), (ROWS, ROWS as u64));
    let mut batch = Batch::default();
    for start in [0, 1, 4000, ROWS - 1, ROWS] {
        let mut reader = data.reader();
        assert_eq!(reader.skip(start as u64).unwrap(), start as u64);
        batch.clear();
        assert_eq!(reader.read(&mut batch, 256).unwrap(), 256.min(ROWS - start));
        let mut expected = Batch::default();
        (start..start + batch.len()).for_each(|index| expected.push_from(&whole, index));
        assert!(batch == expected, "from {start}");
    }
}

#[cfg(unix)]
#[test]
fn a_pipe_is_reread_unless_one_pass_was_promised() {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    let text = criteo::text(&criteo::rows(6000), "\t");
    for single_pass in [false, true] {
        let (from, mut to) = std::io::pipe().unwrap();
        let sent = text.clone();
        let writer = std::thread::spawn(move || to.write_all(sent.as_bytes()).unwrap());
        let path = format!("/dev/fd/{}", from.as_raw_fd());
        let data = Dataset::open([path], &Options::new().single_pass(single_pass)).unwrap();
        assert!(all(&data).unwrap() == read(&text));
        writer.join().unwrap();
        match single_pass {
            true => assert_says(data.count(), &["cannot be read again"]),
            false => assert_eq!(data.count().unwrap(), 6000),
        }
    }
}

#[test]
fn an_input_without_one_good_line_is_an_error_among_good_ones() {
    let long = "9".repeat(heter_data::MAX_LINE_BYTES + 1);
    let (table, tokens) = ("label,a,b\n1,2,x\n0,3,y\n", "1 2:1\n0 3:1\n");
    for (good, bad) in [
        (table, long.clone()),
        (table, format!("label,a,b\n{long}\n")),
        (table, "label,a,b\n7,2,x\n8,3,y\n".into()),
        (table, "label,a,b\n1,\"2,x\n".into()),
        (table, "export,failed,today\n".into()),
        (tokens, "7 2:1\n8 3:1\n".into()),
    ] {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in [("0", good), ("1", &bad), ("2", good)] {
            fs::write(folder.path().join(name), content).unwrap();
        }
        let skip = Options::new().skip_bad_lines(true);
        let schema = open(good, None, &skip).unwrap().0.schema().clone();
        let part = folder.path().join("1");
        for result in [
            Dataset::open([folder.path()], &skip).and_then(|data| data.count()),
            Dataset::open_with([&part], &schema, &skip).and_then(|data| data.count()),
        ] {
            assert!(!matches!(result, Err(heter_data::Error::Empty { .. })), "{bad:.40}");
            assert_says(result, &[&part.display().to_string()]);
        }
    }
}

const DAYS: [(&str, &str); 3] = [
    ("1.csv", "label,a\n1,x\n"),
    ("2.csv", "label,a,device\n0,y,tv\n"),
    ("3.csv", "label,device,a\n1,tv,z\n"),
];

#[test]
fn a_column_that_only_later_files_have_is_named_once() {
    let days = folder(&DAYS);
    let (batch, said) = warned(Options::new(), |o| (Dataset::open([days.path()], o).unwrap(), ()));
    assert_eq!(batch, read("label,a\n1,x\n0,y\n1,z\n"));
    assert!(
        said.lines().count() == 1 && said.contains("2.csv: ") && said.ends_with("device"),
        "{said}"
    );
}

#[test]
fn test_files_are_left_out_of_training() {
    let days = folder(&DAYS);
    let without = |held: &[&str]| {
        let options = Options::new().exclude(held.iter().map(|name| days.path().join(name)));
        warned(options, |options| (Dataset::open([days.path()], options).unwrap(), ()))
    };
    let (batch, said) = without(&["./2.csv", "3.csv"]);
    assert!(batch.len() == 1 && said.contains("3.csv: held back"), "{said}");
    assert!(without(&[""]).1.contains("the test data is the training data"));
}

#[test]
fn every_pass_reads_what_the_first_did() {
    use std::io::Write;

    let days = folder(&DAYS);
    let path = days.path().join("1.csv");
    let data = Dataset::open([&path], &Options::new()).unwrap();
    fs::File::options().append(true).open(&path).unwrap().write_all(b"0,y\n").unwrap();
    assert_eq!(data.count().unwrap(), 1);
    fs::rename(days.path().join("2.csv"), &path).unwrap();
    assert_says(data.count(), &["1.csv: the file has been replaced"]);
}
