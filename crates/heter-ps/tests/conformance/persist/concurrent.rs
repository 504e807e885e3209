//! Saves beside other threads.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use heter_ps::{Init, Push, Sgd, field};

use super::*;

fn counting(resource: &Resource) -> HeterPs {
    let table = |name| TableConfig::new(name, 8).init(Init::Zeros).optimizer(Sgd::new(1.0));
    server(resource, &tracked(vec![table("a"), table("b")]))
}

/// Adds 1 to every value of both tables, as one step.
fn count(ps: &HeterPs) {
    let (keys, grads) = (Vec::from_iter(0..200), [-1.0; 1600]);
    ps.push_many(&["a", "b"].map(|table| Push::new(table, &keys, &grads))).unwrap();
}

/// The steps that the checkpoint in `dir` has seen, on which all its values must agree.
fn saved_count(dir: &TempDir) -> u64 {
    let state = state(&builder(&Resource::cpu(1), &[]).load(dir).unwrap());
    let steps = state[0].step;
    for table in state {
        assert_eq!(table.rows.floats(field::WEIGHTS).unwrap(), [steps as f32; 1600]);
    }
    steps
}

#[test]
fn a_save_beside_pushes_has_all_tables_at_one_step() {
    let place = resource(2);
    let (dir, ps) = (scratch(), counting(&place));
    let mut writer = Writer::lock(&dir).unwrap().file_bytes(4000);
    count(&ps);
    thread::scope(|scope| {
        let saver = scope.spawn(|| {
            let mut seen = Vec::new();
            while seen.len() < 6 {
                ps.save_with(&mut writer, &Save::new().delta(seen.len() % 3 != 0)).unwrap();
                seen.push(saved_count(&dir));
                seen.dedup();
            }
        });
        while !saver.is_finished() {
            count(&ps);
            thread::yield_now();
        }
    });
}

#[test]
fn during_a_save_lookups_go_on_and_pushes_wait() {
    let (dir, ps) = (scratch(), counting(&Resource::cpu(1)));
    count(&ps);
    let ((stalled, has_stalled), (resume, resumed)) = (mpsc::channel(), mpsc::channel::<()>());
    let (is_first, resumed) = (AtomicBool::new(true), std::sync::Mutex::new(resumed));
    let mut writer = Writer::lock(&dir).unwrap().intercept(Arc::new(move |_, _| {
        if is_first.swap(false, SeqCst) {
            stalled.send(()).unwrap();
            resumed.lock().unwrap().recv().unwrap_err();
        }
        Ok(())
    }));
    thread::scope(|scope| {
        scope.spawn(|| ps.save_with(&mut writer, &Save::new()).unwrap());
        has_stalled.recv().unwrap();
        let pusher = scope.spawn(|| count(&ps));
        // Time for the push to queue up, which must not hold the lookup back.
        thread::sleep(Duration::from_millis(50));
        let mut row = [0.0; 8];
        ps.lookup("a", &[3], &mut row).unwrap();
        assert!(row == [1.0; 8] && !pusher.is_finished());
        drop(resume);
    });
    assert_eq!((saved_count(&dir), ps.counters("a").unwrap().pushes), (1, 2));
}

#[test]
fn a_folder_has_one_writer() {
    let (dir, ps) = (scratch(), counting(&Resource::cpu(1)));
    let _writer = Writer::lock(&dir).unwrap();
    assert_fails(ps.save(&dir), "another writer is using this folder");
}
