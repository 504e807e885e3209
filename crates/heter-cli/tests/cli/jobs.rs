//! `split`, `--job-dir` and `doctor` in one process.

use heter_data::{Batch, Dataset, Options};
use serde_json::json;

use crate::scratch::{Scratch, clicks};

fn examples(data: &Dataset) -> Batch {
    let mut batch = Batch::default();
    data.reader().read(&mut batch, usize::MAX).unwrap();
    batch
}

#[test]
fn parts_hold_each_example_once_however_the_file_is_written() {
    let quoted = "A title\nclick,\"page, or app\",price\n1,\"a \"\"b\"\"\nc\",1.5\n0,,2.25\n";
    let utf16 = "\u{feff}click;ville;prix\r\n1;Orléans;1,5\r\n0;Nîmes;2,25\r\n1;Sète;1,250\r\n";
    for content in [
        clicks(0..100).into_bytes(),
        (quoted.to_owned() + "1,\"x,y\",3.5\n0,z,0.5").into_bytes(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        b"# a comment\n1 3:0.5 9:1\n\n0 4:2\n1 3:1\n0 7:1 8:1\n".to_vec(),
        b"1\t7\ta\n0\t8\tb\n1\t9\tc\n0\t7\ta\n".to_vec(),
    ] {
        let scratch = Scratch::with_clicks(1);
        scratch.write("log", &content);
        let data = Dataset::open([scratch.path("log")], &Options::new()).unwrap();
        let whole = examples(&data);
        assert_eq!(scratch.json("split log --parts 3 --to data")["examples"], whole.len());
        assert_eq!(std::fs::read_dir(scratch.path("data")).unwrap().count(), 3);
        for part in 0..3 {
            let mut expected = Batch::default();
            (part..whole.len()).step_by(3).for_each(|at| expected.push_from(&whole, at));
            let path = scratch.path(&format!("data/{part}"));
            let found =
                examples(&Dataset::open_with([path], data.schema(), &Options::new()).unwrap());
            assert_eq!(found, expected, "{}", String::from_utf8_lossy(&content));
        }
    }
}

#[test]
fn a_split_that_fails_leaves_no_part() {
    let scratch = Scratch::with_clicks(10);
    scratch.write("other.csv", "click,user\n1,2\n0,3\n");
    scratch.write("empty.csv", "");
    scratch.fails("split clicks.csv other.csv --parts 2 --to data", 1, &["other.csv", "header"]);
    scratch.fails("split empty.csv --parts 2 --to data", 1, &["no example"]);
    scratch.fails("split clicks.csv --parts 0 --to data", 2, &["--parts"]);
    assert_eq!(std::fs::read_dir(scratch.path("data")).unwrap().count(), 0);
    assert_eq!(scratch.json("split clicks.csv clicks.csv --parts 2 --to data")["examples"], 20);
    scratch.fails("split clicks.csv --parts 1 --to data", 1, &["already holds parts"]);
}

#[test]
fn a_split_tells_of_the_lines_that_it_skips() {
    let scratch = Scratch::with_clicks(0);
    scratch.write("torn.csv", clicks(0..9) + "1,2,3,\"sun,4\n0,2,3,rain,4\n");
    scratch.fails("split torn.csv --parts 2 --to a", 1, &["torn.csv:11", "--skip-bad-lines"]);
    let split = "split torn.csv --parts 2 --skip-bad-lines --to";
    let expected = json!({"path": "a", "parts": 2, "examples": 10, "skipped_lines": 1});
    assert_eq!(scratch.json(&format!("{split} a")), expected);
    let notes = scratch.notes(&format!("{split} b"));
    assert!(notes.contains("bad lines skipped: 1; the first is torn.csv:11"), "{notes}");
}

#[test]
fn a_job_resumes_each_part_where_it_stopped() {
    let scratch = Scratch::with_clicks(300);
    let train = "train --job-dir job --model lr --epochs 1 --batch 30001 --save-every 1 --resume";
    scratch.stdout("split clicks.csv --parts 3 --to job/data");
    scratch.write("job/data/1", clicks(0..70_000) + "1,2\n");
    scratch.fails(train, 1, &["data/1:70002"]);
    let doctor = scratch.json("doctor job");
    assert_eq!((&doctor["cause"], &doctor["rank"]), (&"error".into(), &0.into()));
    let newest = "job/output/checkpoint-00000006";
    assert_eq!((&doctor["checkpoint"], &doctor["checkpoint_step"]), (&newest.into(), &6.into()));
    assert!(scratch.stdout("doctor job").contains(&format!("{newest}, of step 6\n")));

    scratch.write("job/data/1", clicks(1..70_000));
    scratch.fails(train, 1, &["part 1", "the data differs"]);
    scratch.write("job/data/1", clicks(0..70_000));
    scratch.write("job/data/3", clicks(0..5));
    scratch.fails(train, 1, &["was in 3 parts, and is now in 4 parts"]);
    std::fs::remove_file(scratch.path("job/data/3")).unwrap();
    assert_eq!(scratch.json(train)["train_examples"], 70_200);
    assert_eq!(scratch.json("doctor job")["cause"], "finished");

    std::fs::rename(scratch.path("job/output"), scratch.path("resumed")).unwrap();
    scratch.stdout(train);
    let predict = |model| scratch.stdout(&format!("predict {model} clicks.csv"));
    assert!(predict("resumed") == predict("job/output"));

    let saved = scratch.json("doctor job")["checkpoint"].as_str().unwrap().to_owned();
    scratch.write(&format!("{saved}/manifest.json"), "{");
    let doctor = scratch.json("doctor job");
    assert!(doctor["checkpoint"].is_null() && doctor["checkpoint_error"].is_string(), "{doctor}");
}

#[test]
fn a_part_without_one_good_line_is_an_error_even_when_bad_lines_are_skipped() {
    let scratch = Scratch::with_clicks(30);
    scratch.stdout("split clicks.csv --parts 2 --to job/data");
    for part in ["1,2,3,sun,4;".repeat(400_000), clicks(0..0) + "1,2\n3\n"] {
        scratch.write("job/data/1", part);
        scratch.fails("train --job-dir job --skip-bad-lines", 1, &["data/1"]);
    }
}

#[test]
fn a_job_folder_that_is_not_whole_is_refused() {
    let scratch = Scratch::with_clicks(30);
    scratch.fails("doctor job", 1, &["no rank has left a record"]);
    scratch.fails("train --job-dir job", 1, &["job/data"]);
    scratch.stdout("split clicks.csv --parts 3 --to job/data");
    scratch.fails("train clicks.csv --job-dir job", 2, &["--job-dir"]);
    scratch.fails("train --job-dir job --out model", 2, &["--out"]);
    scratch.fails("train --job-dir job --timeout 0", 2, &["--timeout"]);
    scratch.fails("train --job-dir job --sharding zero3", 2, &["grad-op"]);
    std::fs::rename(scratch.path("job/data/1"), scratch.path("job/data/one")).unwrap();
    scratch.fails("train --job-dir job", 1, &["'one' is not a part"]);
    std::fs::remove_file(scratch.path("job/data/one")).unwrap();
    scratch.fails("train --job-dir job", 1, &["part 1 is missing"]);
}

#[cfg(not(any(feature = "mpi", feature = "cuda")))]
#[test]
fn a_build_without_mpi_says_so_and_refuses_to_be_one_of_several_ranks() {
    let scratch = Scratch::with_clicks(30);
    assert_eq!(scratch.json("doctor")["mpi"], json!({"state": "not_built", "detail": null}));
    let train = |variables: [(&str, &str); 2]| {
        scratch.command("train clicks.csv").envs(variables).output().unwrap()
    };
    for (rank, size) in [("PMI_RANK", "PMI_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")] {
        let output = train([(rank, "1"), (size, "3")]);
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains("--features mpi"));
    }
    // A batch script is one process, whatever its allocation.
    assert!(train([("SLURM_PROCID", "0"), ("SLURM_NTASKS", "3")]).status.success());
}
