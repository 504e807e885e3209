//! Chains of deltas, and what keep-last-N may remove.

use std::fs;
use std::path::Path;

use heter_checkpoint::{ALL_HASHES, Checkpoint, Error, Lineage, Saved, Section, Writer};

use crate::sample::*;

/// A base, then updates with removals, then a removed key's return, then no change.
fn history() -> [Rows; 4] {
    let base = rows(0..40, 1);
    let updated: Rows = rows(10..30, 1).into_iter().chain(rows(30..45, 2)).collect();
    let returned: Rows =
        updated.clone().into_iter().filter(|&(key, _)| key != 44).chain(rows([3, 31], 3)).collect();
    [base, updated, returned.clone(), returned]
}

fn save_history(writer: &mut Writer) -> Vec<Saved> {
    let (history, mut saved) = (history(), Vec::<Saved>::new());
    for (step, now) in history.iter().enumerate() {
        let before = saved.last().map(|last| (&last.id, &history[step - 1]));
        saved.push(save_share(writer, ALL_HASHES, now, before).unwrap());
    }
    saved
}

fn numbers(folder: &Path) -> Vec<u32> {
    names(folder)
        .iter()
        .map(|name| name.strip_prefix("checkpoint-").unwrap().parse().unwrap())
        .collect()
}

#[test]
fn each_delta_replays_to_the_full_table_and_holds_only_changes() {
    let folder = scratch();
    let saved = save_history(&mut Writer::lock(&folder).unwrap().file_bytes(500));
    for ((saved, rows), stored) in
        saved.iter().zip(history()).zip([(40, 0), (15, 10), (2, 1), (0, 0)])
    {
        assert_eq!(load(&saved.path).unwrap(), rows);
        let checkpoint = Checkpoint::open(&saved.path).unwrap();
        let table = checkpoint.table("t").unwrap();
        assert_eq!((table.stored(Section::Rows), table.stored(Section::Removed)), stored);
        assert_eq!(table.rows(), rows.len() as u64);
    }
}

#[test]
fn a_skipped_or_foreign_delta_is_refused() {
    let (folder, other) = (scratch(), scratch());
    let saved = save_history(&mut Writer::lock(&folder).unwrap());
    let foreign = save_history(&mut Writer::lock(&other).unwrap());
    fs::remove_dir_all(&saved[1].path).unwrap();
    assert!(
        matches!(load(folder.path()), Err(Error::MissingBase { base, .. }) if base == saved[1].path)
    );
    fs::rename(&foreign[1].path, &saved[1].path).unwrap();
    assert!(
        matches!(load(folder.path()), Err(Error::ForeignBase { base, .. }) if base == saved[1].path)
    );
}

#[test]
fn a_base_that_is_not_whole_in_the_folder_makes_a_full_save() {
    let (folder, other, [before, now, ..]) = (scratch(), scratch(), history());
    let mut writer = Writer::lock(&folder).unwrap().keep(9);
    let (own, foreign) =
        (save(&mut writer, &before), save(&mut Writer::lock(&other).unwrap(), &before));
    assert!(
        !save_share(&mut writer, ALL_HASHES, &now, Some((&foreign.id, &before))).unwrap().is_delta
    );
    assert!(!save_share(&mut writer, ALL_HASHES, &now, Some((&own.id, &before))).unwrap().is_delta);
    assert_eq!(load(folder.path()).unwrap(), now);
}

fn flip_last_bit(file: &Path) {
    let mut bytes = fs::read(file).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(file, bytes).unwrap();
}

#[test]
fn a_change_to_any_file_of_the_chain_makes_a_full_save() {
    let damages: [fn(&Path); 3] =
        [flip_last_bit, |file| fs::remove_file(file).unwrap(), |file| fs::write(file, "").unwrap()];
    let [.., now] = history();
    for (link, name) in [(0, SHARD), (2, SHARD), (0, "manifest.json"), (3, "manifest.json")] {
        for (damage, is_restarted) in damages.iter().flat_map(|d| [(d, false), (d, true)]) {
            let folder = scratch();
            let mut writer = Writer::lock(&folder).unwrap();
            let saved = save_history(&mut writer);
            let lineage = is_restarted.then(|| Lineage::of(&Checkpoint::open(&folder).unwrap()));
            damage(&saved[link].path.join(name));
            let base = Some((&saved[3].id, &now));
            let next = save_as(&mut writer, lineage.as_ref(), ALL_HASHES, &now, base).unwrap();
            assert_eq!((next.is_delta, load(folder.path()).unwrap()), (false, now.clone()));
            assert_eq!(numbers(folder.path()), [5]);
        }
    }
}

#[test]
fn a_base_that_changes_during_the_save_fails_it() {
    let (folder, now) = (scratch(), rows(0..9, 1));
    let mut writer = Writer::lock(&folder).unwrap();
    let base = save(&mut writer, &now);
    let outcome = writer.write(Some(&base.id), |draft| {
        flip_last_bit(&base.path.join(SHARD));
        draft.tensors(&Checkpoint::open(&base.path)?.tensors()?)?;
        draft.metadata("rows", &9)?;
        draft.table("t", ALL_HASHES, 9).write(Section::Rows, &records(&Rows::new()))
    });
    assert_fails(outcome, "it changed during the save");
}

#[test]
fn a_chain_ends_after_64_deltas_and_is_held_by_one_descriptor() {
    let (folder, now) = (scratch(), rows(0..9, 1));
    let mut writer = Writer::lock(&folder).unwrap();
    let mut last = save(&mut writer, &now);
    for deltas in 0..=64 {
        if deltas == 64 {
            let checkpoint = Checkpoint::open(&folder).unwrap();
            let open = fs::read_dir("/dev/fd").unwrap().flat_map(|fd| fd?.path().read_link());
            assert!(
                open.filter(|file| file.starts_with(&folder)).count() <= 2,
                "with the writer's"
            );
            assert_eq!(checkpoint.bases().count(), 64);
        }
        last = save_share(&mut writer, ALL_HASHES, &now, Some((&last.id, &now))).unwrap();
        assert_eq!(last.is_delta, deltas < 64);
    }
    assert_eq!(numbers(folder.path()), [66]);
}

#[test]
fn verify_names_a_damaged_base_once_however_it_is_reached() {
    let folder = scratch();
    let saved = save_history(&mut Writer::lock(&folder).unwrap());
    flip_last_bit(&saved[0].path.join(SHARD));
    for path in [folder.path(), &saved[3].path] {
        let [fault] = &Checkpoint::verify(path)[..] else { panic!() };
        assert!(fault.to_string().contains(&format!("checkpoint-00000001/{SHARD}")));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn verify_reads_each_link_of_a_chain_a_fixed_number_of_times() {
    let bytes_read = || -> u64 {
        let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    let (folder, now) = (scratch(), rows(0..9, 1));
    let mut writer = Writer::lock(&folder).unwrap();
    let (mut last, mut read) = (save(&mut writer, &now), Vec::new());
    for links in 2..=60 {
        last = save_share(&mut writer, ALL_HASHES, &now, Some((&last.id, &now))).unwrap();
        if links == 6 || links == 60 {
            let before = bytes_read();
            assert!(Checkpoint::verify(&folder).is_empty());
            read.push(bytes_read() - before);
        }
    }
    assert!((5 * read[0]..15 * read[0]).contains(&read[1]), "{read:?}");
}

#[test]
fn keep_last_spares_what_a_kept_delta_needs() {
    let folder = scratch();
    let mut writer = Writer::lock(&folder).unwrap().keep(2);
    save(&mut writer, &Rows::new());
    save_history(&mut writer);
    assert_eq!(numbers(folder.path()), [2, 3, 4, 5]);
    save(&mut writer, &Rows::new());
    assert_eq!(numbers(folder.path()), [2, 3, 4, 5, 6]);
    save(&mut writer, &Rows::new());
    assert_eq!(numbers(folder.path()), [6, 7]);
}

#[test]
fn keep_last_spares_what_is_being_read_and_what_is_not_a_checkpoint() {
    let folder = scratch();
    let mut writer = Writer::lock(&folder).unwrap();
    save_history(&mut writer);
    let reader = Checkpoint::open(&folder).unwrap();
    save(&mut writer, &Rows::new());
    assert_eq!(load(reader.path()).unwrap(), history()[3]);
    drop(reader);
    for name in ["20260101", "checkpoint-500"] {
        fs::create_dir(folder.path().join(name)).unwrap();
    }
    save(&mut writer, &Rows::new());
    assert_eq!(names(folder.path()), ["20260101", "checkpoint-00000006", "checkpoint-500"]);
}
