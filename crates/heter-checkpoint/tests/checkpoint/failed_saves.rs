//! Whatever happens to a save, a load gives the whole old checkpoint or the whole new one.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use heter_checkpoint::internal::{Change, Interceptor};
use heter_checkpoint::paddle::Layout;
use heter_checkpoint::{
    ALL_HASHES, Checkpoint, Error, Export, ExportOptions, Format, Lineage, SaveOptions, StateDict,
    Writer,
};
use heter_comm::{Group, Topology, run_threads};
use heter_table::owned_hashes;
use parking_lot::Mutex;

use crate::sample::*;

/// Fails the change numbered `nth`; after a `crash`, all later ones too. It counts the changes.
fn fail(nth: usize, crash: bool) -> (Interceptor, Arc<AtomicUsize>) {
    let count = Arc::new(AtomicUsize::new(0));
    let seen = count.clone();
    let interceptor = move |_: Change, _: &Path| match count.fetch_add(1, SeqCst) {
        at if at == nth || crash && at > nth => Err(io::Error::other("injected")),
        _ => Ok(()),
    };
    (Arc::new(interceptor), seen)
}

/// Fails each change of rank `victim` in turn, in a save that replaces a base and a delta.
fn check_each_failure(ranks: usize, victim: usize, crash: bool, as_delta: bool) {
    let (first, old, new) = (rows(0..9, 1), rows(2..12, 2), rows(4..20, 3));
    let mut outcomes = Vec::new();
    for nth in 0.. {
        let (folder, (interceptor, changes)) = (scratch(), fail(nth, crash));
        let mut writer = Writer::lock(&folder).unwrap();
        let base = save(&mut writer, &first);
        let last = save_share(&mut writer, ALL_HASHES, &old, Some((&base.id, &first))).unwrap();
        drop(writer);
        let lineage = Lineage::of(&Checkpoint::open(&folder).unwrap());
        let saved = run_threads(Topology::new(1, ranks).unwrap(), |group| {
            let writer = Writer::lock_among(&folder, &group).unwrap().threads(1).file_bytes(300);
            let mut writer = if group.position() == victim {
                writer.intercept(interceptor.clone())
            } else {
                writer
            };
            let hashes = owned_hashes(group.position(), ranks).unwrap();
            save_as(&mut writer, Some(&lineage), hashes, &new, as_delta.then_some((&last.id, &old)))
        });
        let loaded = load(folder.path()).unwrap();
        assert!(loaded == new || loaded == old && saved[0].is_err(), "change {nth}");
        assert!(Checkpoint::verify(&folder).is_empty(), "change {nth}");
        for (rank, outcome) in saved.iter().enumerate() {
            assert_eq!(outcome.is_ok(), saved[0].is_ok());
            if let Err(error) = outcome {
                let message = error.to_string();
                assert!(
                    message.contains("injected")
                        && (rank == victim || message.contains(&format!("rank {victim}")))
                );
            }
        }
        outcomes.push(loaded == new);

        assert!(saved[0].iter().all(|saved| saved.is_delta == as_delta));
        let healed = save(&mut Writer::lock(&folder).unwrap().overwrite(true), &first);
        assert_eq!(names(folder.path()), [healed.path.file_name().unwrap().to_str().unwrap()]);
        if changes.load(SeqCst) <= nth {
            break;
        }
    }
    assert!(
        outcomes.len() > 6 && !outcomes[0] && outcomes.is_sorted() && outcomes[outcomes.len() - 1]
    );
}

#[test]
fn each_failure_or_crash_of_a_lone_writer() {
    for (crash, as_delta) in [(false, false), (false, true), (true, false), (true, true)] {
        check_each_failure(1, 0, crash, as_delta);
    }
}

#[test]
fn each_failure_or_crash_on_each_of_three_ranks() {
    for victim in 0..3 {
        check_each_failure(3, victim, false, true);
        check_each_failure(3, victim, true, false);
    }
}

#[test]
fn a_full_disk_keeps_the_last_checkpoint_and_gets_its_space_back() {
    for room in [0, 500, 4000] {
        let (folder, used) = (scratch(), AtomicUsize::new(0));
        let mut writer = Writer::lock(&folder).unwrap();
        save(&mut writer, &rows(0..9, 1));
        let mut writer = writer.intercept(Arc::new(move |change, _| match change {
            Change::Write(bytes) if used.fetch_add(bytes, SeqCst) + bytes > room => {
                Err(ErrorKind::StorageFull.into())
            }
            _ => Ok(()),
        }));
        let error = save_share(&mut writer, ALL_HASHES, &rows(0..100, 2), None).unwrap_err();
        assert!(matches!(error, Error::Io { cause, .. } if cause.kind() == ErrorKind::StorageFull));
        assert_eq!(load(folder.path()).unwrap(), rows(0..9, 1));
        assert_eq!(names(folder.path()), ["checkpoint-00000001"]);
    }
}

/// A power cut keeps only what was synced, so the order of the changes is the whole guarantee.
#[test]
fn nothing_is_renamed_or_removed_while_anything_before_it_is_unsynced() {
    let (folder, log) = (scratch(), Arc::new(Mutex::new(Vec::<(Change, PathBuf)>::new())));
    let record = log.clone();
    let mut writer =
        Writer::lock(&folder).unwrap().file_bytes(300).intercept(Arc::new(move |change, path| {
            record.lock().push((change, path.into()));
            Ok(())
        }));
    for version in [1, 2] {
        save(&mut writer, &rows(0..30, version));
    }
    let (mut unsynced, mut renames) = (Vec::<PathBuf>::new(), 0);
    for (change, path) in log.lock().drain(..) {
        match change {
            Change::Create => unsynced.push(path.parent().unwrap().into()),
            Change::Write(_) => unsynced.push(path),
            Change::Sync => unsynced.retain(|other| *other != path),
            Change::Remove => assert_eq!(unsynced, [] as [PathBuf; 0]),
            Change::Rename => {
                assert_eq!(unsynced, [] as [PathBuf; 0]);
                unsynced.push(folder.path().into());
                renames += 1;
            }
        }
    }
    assert_eq!((unsynced.len(), renames), (0, 3));
}

#[test]
fn an_old_checkpoint_that_cannot_be_removed_is_reported_and_keeps_its_name_and_base() {
    let (folder, old) = (scratch(), rows(0..9, 1));
    let mut writer = Writer::lock(&folder).unwrap().intercept(Arc::new(|change, path| {
        match change == Change::Remove && path.to_str().unwrap().contains("checkpoint-00000002") {
            true => Err(ErrorKind::PermissionDenied.into()),
            false => Ok(()),
        }
    }));
    let base = save(&mut writer, &old);
    let protected = save_share(&mut writer, ALL_HASHES, &old, Some((&base.id, &old))).unwrap();
    for version in [2, 3] {
        let [warning] = &save(&mut writer, &rows(0..9, version)).warnings[..] else { panic!() };
        assert!(warning.contains("/checkpoint-00000002: cannot remove: permission"), "{warning}");
    }
    assert_eq!(names(folder.path()), [1, 2, 4].map(|number| format!("checkpoint-0000000{number}")));
    assert_eq!(load(&protected.path).unwrap(), old);
}

#[test]
fn the_next_writer_removes_what_a_dead_one_left_even_if_it_saves_nothing() {
    let folder = scratch();
    let mut writer = Writer::lock(&folder).unwrap().intercept(fail(3, true).0);
    assert_fails(save_share(&mut writer, ALL_HASHES, &rows(0..9, 1), None), "injected");
    drop(writer);
    assert_eq!(names(folder.path()).len(), 1);
    Writer::lock(&folder).unwrap();
    assert_eq!(names(folder.path()), [""; 0]);
}

#[test]
fn a_second_writer_is_refused_until_the_first_is_gone() {
    let folder = scratch();
    let first = Writer::lock(&folder).unwrap();
    assert!(matches!(Writer::lock(&folder), Err(Error::Locked { .. })));
    drop(first);
    assert!(Writer::lock(&folder).is_ok());
}

#[test]
fn a_reader_beside_racing_writers_sees_only_whole_checkpoints() {
    let folder = scratch();
    save(&mut Writer::lock(&folder).unwrap(), &rows(0..60, 0));
    let write = |version| {
        for _ in 0..40 {
            let writer = std::iter::repeat_with(|| Writer::lock(&folder)).find_map(|writer| {
                std::thread::yield_now();
                writer.ok()
            });
            save(&mut writer.unwrap().overwrite(true).file_bytes(500), &rows(0..60, version));
        }
    };
    std::thread::scope(|scope| {
        let writers = [1, 2].map(|version| scope.spawn(move || write(version)));
        while !writers.iter().all(|writer| writer.is_finished()) {
            let loaded = load(folder.path()).unwrap();
            assert_eq!(loaded, rows(0..60, loaded[&0]));
        }
    });
    assert_eq!(Checkpoint::open(&folder).unwrap().id().number, 81);
}

#[test]
fn a_checkpoint_that_is_being_removed_does_not_open() {
    let (folder, reader) = (scratch(), Arc::new(Mutex::new(None)));
    let mut writer = Writer::lock(&folder).unwrap();
    let old = save(&mut writer, &rows(0..9, 1)).path;
    let started = reader.clone();
    let mut writer = writer.intercept(Arc::new(move |change, path| {
        if change == Change::Rename && path == old {
            let old = old.clone();
            *started.lock() = Some(std::thread::spawn(|| Checkpoint::open(old)));
            // Time for the reader to find the manifest still in its place.
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }));
    save(&mut writer, &rows(0..9, 2));
    assert!(reader.lock().take().unwrap().join().unwrap().is_err());
}

#[test]
fn each_failure_or_crash_of_an_export_leaves_the_old_or_the_new_one() {
    let folder = scratch();
    let mut writer = Writer::lock(&folder).unwrap().keep(2);
    let [old, new] = [(5, 1), (8, 2)].map(|(len, version)| {
        Checkpoint::open(save(&mut writer, &rows(0..len, version)).path).unwrap()
    });
    for (format, crash) in
        [(Format::Safetensors, true), (Format::Paddle, true), (Format::Paddle, false)]
    {
        let options = ExportOptions::new().format(format);
        for nth in 0.. {
            let (out, (interceptor, changes)) = (scratch(), fail(nth, crash));
            let prefix = out.path().join("m");
            old.export(&prefix, &options.clone().ranks(3)).unwrap();
            let exported = new.export(&prefix, &options.clone().ranks(2).intercept(interceptor));
            let weights = Export::open(&prefix)
                .unwrap()
                .tensor("t.weights")
                .unwrap()
                .to_vec::<f32>()
                .unwrap();
            let versions: Vec<_> = weights.into_iter().step_by(3).collect();
            assert!(
                versions == [2.0; 8] || versions == [1.0; 5] && exported.is_err(),
                "change {nth}"
            );

            let healed = old.export(&prefix, &options).unwrap();
            assert_eq!(names(out.path()).len(), healed.files.len() + 1);
            if changes.load(SeqCst) <= nth {
                assert!(nth > 10);
                break;
            }
        }
    }
}

#[test]
fn the_next_export_to_any_prefix_in_the_folder_removes_what_a_dead_one_left() {
    let (folder, out) = (scratch(), scratch());
    let saved =
        Checkpoint::open(save(&mut Writer::lock(&folder).unwrap(), &rows(0..9, 1)).path).unwrap();
    let dying = ExportOptions::new().format(Format::Paddle).intercept(fail(5, true).0);
    assert_fails(saved.export(out.path().join("monday"), &dying), "injected");
    assert!(!names(out.path()).is_empty());
    saved.export(out.path().join("tuesday"), &ExportOptions::new()).unwrap();
    assert_eq!(names(out.path()), ["tuesday.safetensors.json", "tuesday_dist0.safetensors"]);
}

#[test]
fn text_tables_and_state_dicts_remove_what_dead_writers_left_and_spare_the_living() {
    let (folder, format) = (scratch(), crate::paddle_text::adagrad(Layout::Common));
    let path = |name: &str| folder.path().join(name);
    let living = format.create(path("000"), 2).unwrap();
    std::fs::write(path(".partial-notes"), "").unwrap();
    let writers: [&dyn Fn() -> Result<(), Error>; 2] =
        [&|| format.create(path("001"), 1)?.finish(), &|| {
            heter_checkpoint::save(
                &StateDict::new(),
                path("m"),
                &SaveOptions::new(),
                &Group::alone(),
            )
        }];
    for write in writers {
        let [left, lock] = ["", ".lock"].map(|end| path(&format!(".partial-{:032}{end}", 7)));
        std::fs::create_dir_all(left.join("part-000-00000")).unwrap();
        std::fs::write(&lock, "").unwrap();
        write().unwrap();
        assert!(!left.exists() && !lock.exists());
    }
    living.finish().unwrap();
    assert_eq!(names(folder.path()), [".partial-notes", "000", "001", "m"]);
    assert_eq!(folder.path().read_dir().unwrap().count(), 4);
}
