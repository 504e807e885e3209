//! A daily job under a limit, admission and expiry.

use heter_comm::{Topology, run_threads};
use heter_ps::{HeterPs, Placement};
use heter_train::{Kind, Options, Ranks, Settings};

use crate::folder::{Folder, id};

/// Trains on 400 examples with users that are new on `day`, and returns the keys that are left.
fn train_day(folder: &Folder, day: u64, set: impl FnOnce(&mut Settings)) -> Vec<u64> {
    folder.write("log", "click,user,site", 400, |at| {
        format!("{},u{day}-{},s{}", at % 2, id(at, 1, 300.0), at % 3)
    });
    let mut options = folder.options(&format!("day{day}"));
    options.init = day.checked_sub(1).map(|before| folder.path(&format!("day{before}")));
    options.settings.batch = Some(20);
    set(&mut options.settings);
    let report = folder.train("log", &options);
    let saved = HeterPs::builder().load(options.out.unwrap()).unwrap();
    let keys = saved.keys("linear").unwrap();
    assert!(keys == saved.keys("vectors").unwrap() && keys.len() as u64 == report.keys);
    keys
}

#[test]
fn thirty_days_under_a_limit_keep_the_checkpoint_flat() {
    let folder = Folder::new();
    let bytes = Vec::from_iter((0..30).map(|day| {
        let keys = train_day(&folder, day, |settings| {
            if day == 0 {
                (settings.max_rows, settings.admit_after) = (Some(150), Some(2));
            }
        });
        assert!(keys.len() <= 150);
        let saved = heter_ps::checkpoint::Checkpoint::open(folder.path(&format!("day{day}")));
        saved.unwrap().files().map(|(_, bytes)| bytes).sum::<u64>()
    }));
    assert!(bytes[5..].iter().all(|size| size.abs_diff(bytes[5]) < bytes[5] / 20), "{bytes:?}");
}

#[test]
fn a_limit_below_the_saved_rows_evicts() {
    let folder = Folder::new();
    assert!(train_day(&folder, 0, |_| {}).len() > 100);
    assert!(train_day(&folder, 1, |settings| settings.max_rows = Some(90)).len() <= 90);
    assert!(train_day(&folder, 2, |settings| settings.max_rows = Some(40)).len() <= 40);
}

#[test]
fn rows_expire_by_days_also_where_expiry_comes_later() {
    let folder = Folder::new();
    let users = train_day(&folder, 0, |_| {}).len() - 3;
    let mut days_held = Vec::new();
    for day in 1..8 {
        let keys =
            train_day(&folder, day, |settings| settings.expire_days = (day == 3).then_some(1));
        days_held.push((keys.len() - 3) / users);
    }
    // Rows that were saved without their age count as trained on the last day before.
    assert_eq!(days_held, [2, 3, 4, 2, 2, 2, 2]);
}

#[test]
fn admission_counts_examples_whatever_the_batch_and_the_ranks() {
    let folder = Folder::new();
    // User n occurs n times, from 1 to 9.
    let users = Vec::from_iter((1..10).flat_map(|user| std::iter::repeat_n(user, user)));
    folder.write("log", "click,user", 45, |at| format!("{},u{}", at % 2, users[at as usize]));
    for (batch, ranks) in [(1, 1), (45, 1), (45, 3)] {
        let keys = run_threads(Topology::new(1, ranks).unwrap(), |world| {
            let mut options = Options::default();
            (options.settings.model, options.ranks) =
                (Some(Kind::Lr), Ranks::new(world, Placement::Sharded));
            (options.settings.batch, options.settings.admit_after) = (Some(batch), Some(4));
            folder.train("log", &options).keys
        });
        assert_eq!(keys[0], 6, "batch {batch} on {ranks} ranks");
    }
}
