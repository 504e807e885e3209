//! Tables that are larger than their budget.

use heter_checkpoint::ExportOptions;
use heter_serve::{Error, ExportDtype, Follower, Model, Options};
use tempfile::TempDir;

use crate::exports::export;
use crate::following::churn;
use crate::run::{DIM, Run, check, scratch};

/// What a budget spends on buffers.
const BUFFERS: usize = 4 << 20;

/// A folder on a disk, and a budget of `bytes` beyond the buffers that spills there.
fn budget(bytes: usize) -> (TempDir, Options) {
    let disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let options = Options::new().memory_bytes(BUFFERS + bytes).spill_dir(disk.path());
    (disk, options)
}

#[test]
fn deltas_give_the_same_rows_with_most_of_them_on_disk() {
    let (folder, (disk, options)) = (scratch(), budget(900_000));
    let model = churn(folder.path(), 26_000, &options).server().current();
    assert!(model.tables()[0].len_on_disk() > model.tables()[0].len() / 2);
    assert_eq!(disk.path().read_dir().unwrap().count(), 0, "the file has no name");
}

#[test]
fn narrow_rows_stay_narrow_in_memory_and_on_disk() {
    let (folder, (_disk, options), keys) =
        (scratch(), budget(1_040_000), Vec::from_iter(0..20_000));
    let on_disk = [ExportDtype::Float32, ExportDtype::Int8, ExportDtype::Float16].map(|dtype| {
        let value = |key, at| (key % 97 + at as u64) as f32 / 7.0;
        export(folder.path(), &keys, &ExportOptions::new().dtype(dtype), value);
        let (path, mut rows) = (folder.path().join("m"), [vec![0.0; 60_000], vec![1.0; 60_000]]);
        let (whole, spilt) =
            (Model::open(&path).unwrap(), Model::open_with(&path, &options).unwrap());
        whole.table("b").unwrap().lookup(&keys, &mut rows[0]).unwrap();
        spilt.table("b").unwrap().lookup(&keys, &mut rows[1]).unwrap();
        assert!(rows[0] == rows[1], "{dtype}");
        spilt.tables().iter().map(|table| table.len_on_disk()).sum::<usize>()
    });
    // 120,000 bytes are left for rows of 12, 7 and 6 bytes.
    assert_eq!(on_disk, [30_000, 22_858, 20_000]);
    export(folder.path(), &[&keys[..], &[19_000]].concat(), &ExportOptions::new(), |_, _| 0.0);
    let repeated = Model::open_with(folder.path().join("m"), &options);
    assert!(matches!(repeated, Err(Error::RepeatedKey { key: 19_000, .. })));
}

#[test]
fn a_budget_too_small_for_the_index_says_what_would_do() {
    let (folder, (_disk, options)) = (scratch(), budget(1000));
    let mut run = Run::new(&folder);
    run.put(0..5000).save(false);
    let Err(Error::Budget { needed, keys: 5000, .. }) = Follower::open_with(&folder, &options)
    else {
        panic!("the budget is not refused");
    };
    assert!(Follower::open_with(&folder, &options.clone().memory_bytes(needed - 1)).is_err());
    let mut follower = Follower::open_with(&folder, &options.memory_bytes(needed)).unwrap();
    let good = run.rows.clone();
    run.put(5000..6000).save(true);
    assert!(follower.poll().unwrap_err().to_string().contains("the index of 6000 rows"));
    check(&follower.server().current(), &good, 0..6000);
}

#[test]
fn a_table_that_outgrows_its_share_is_loaded_anew() {
    let (folder, (_disk, options)) = (scratch(), budget(600_000));
    let mut run = Run::new(&folder);
    run.put(0..1000).save(false);
    let mut follower = Follower::open_with(&folder, &options).unwrap();
    for first in (1000..10_000).step_by(500) {
        run.put(first..first + 500).save(true);
        assert!(follower.poll().unwrap());
        check(&follower.server().current(), &run.rows, 0..10_000);
    }
    follower.poll().unwrap();
    let in_memory = 10_000 - follower.server().current().tables()[0].len_on_disk();
    assert!(23 * 10_000 + 4 * DIM * in_memory < 300_000, "{in_memory}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_folder_in_memory_is_refused_even_while_all_rows_fit() {
    let folder = scratch();
    Run::new(&folder).put([1]).save(false);
    let options = Options::new().memory_bytes(1 << 30).spill_dir("/dev/shm");
    let error = Model::open_with(&folder, &options).unwrap_err().to_string();
    assert!(error.starts_with("/dev/shm is itself in memory"), "{error}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_damaged_file_gives_an_error_until_the_follower_has_loaded_the_rows_anew() {
    let (folder, (disk, options), keys) = (scratch(), budget(300_000), Vec::from_iter(0..5000));
    let mut run = Run::new(&folder);
    run.put(keys.clone()).save(false);
    let mut follower = Follower::open_with(&folder, &options).unwrap();
    let damage = |follower: &Follower| {
        let mut open =
            std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
        let own = disk.path().canonicalize().unwrap();
        let file = open.find(|link| link.read_link().is_ok_and(|to| to.starts_with(&own))).unwrap();
        std::fs::write(&file, Vec::from_iter(std::fs::read(&file).unwrap().iter().map(|x| !x)))
            .unwrap();

        let looked_up =
            follower.server().current().tables()[0].lookup(&keys, &mut [0.0; 5000 * DIM]);
        assert!(looked_up.unwrap_err().to_string().contains("is damaged at byte"));
    };
    damage(&follower);
    assert!(follower.poll().unwrap());
    check(&follower.server().current(), &run.rows, keys.clone());

    // A newer save that is bad does not stand in the way.
    std::fs::write(run.save(true).join("manifest.json"), "{").unwrap();
    damage(&follower);
    assert!(follower.poll().is_err());
    check(&follower.server().current(), &run.rows, keys);
}
