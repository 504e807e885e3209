//! Validation and tuning: what they choose, and that stops and ranks change nothing.

use std::sync::atomic::Ordering;

use heter_comm::{Topology, run_threads};
use heter_ps::Placement;
use heter_train::{Error, Event, Held, Options, Ranks, Split};

use crate::folder::{Folder, draw, id};

/// A weak signal and many rare ids, so that later epochs overfit.
fn with_log() -> Folder {
    let folder = Folder::new();
    folder.write("log", "click,user,page", 800, |at| {
        let user = id(at, 1, 9.0);
        let click = u8::from(draw(at, 0) < 0.25 + 0.4 * (user % 2) as f64);
        format!("{click},{user},{}", id(at, 2, 2000.0))
    });
    folder
}

fn small(folder: &Folder, out: &str, tune: bool) -> Options {
    let mut options = folder.options(out);
    (options.settings.dim, options.settings.batch, options.tune) = (Some(2), Some(150), tune);
    options
}

fn valid(split: Split) -> Split {
    split.valid(Held::Share(0.25))
}

#[test]
fn validation_stops_early_and_keeps_the_best_epoch() {
    let (folder, mut losses) = (with_log(), Vec::new());
    let report = folder.run("log", &small(&folder, "kept", false), valid, |event| {
        if let Event::Epoch { validation: Some(validation), .. } = event {
            losses.push(validation.model);
        }
    });
    let choice = report.unwrap().choice;
    let best = losses.iter().copied().reduce(f64::min);
    assert_eq!((choice.valid_loss, Some(losses[choice.epochs as usize - 1])), (best, best));
    assert!((choice.epochs as usize) < losses.len() && losses.len() < 30, "{losses:?}");

    let mut plain = small(&folder, "plain", false);
    plain.settings.epochs = Some(choice.epochs);
    assert_eq!(folder.test("log", &plain, 0.25).quality.logloss, best);
    assert!(folder.predictions("kept", "log") == folder.predictions("plain", "log"));
}

#[test]
fn a_search_that_is_stopped_again_and_again_ends_with_the_same_bits() {
    let folder = with_log();
    folder.train("log", &small(&folder, "yesterday", false));
    for (name, tune, init, patience) in
        [("valid", false, false, 2), ("tune", true, false, 23), ("init", true, true, 31)]
    {
        let options = |out: &str| {
            let mut options = small(&folder, out, tune);
            (options.resume, options.init) = (true, init.then(|| folder.path("yesterday")));
            options
        };
        let whole = format!("whole-{name}");
        let expected = folder.run("log", &options(&whole), valid, drop).unwrap().choice;
        let finished = (0..500).find_map(|life| {
            let (options, mut left) = (options(name), patience + life % 5);
            let outcome = folder.run("log", &options, valid, |event| {
                if let Event::Activity { name: "training" | "validating", .. } = event {
                    left -= 1;
                    options.stop.store(left <= 0, Ordering::Relaxed);
                }
            });
            match outcome {
                Err(Error::Stopped(_)) => None,
                outcome => Some((life, outcome.unwrap().choice)),
            }
        });
        let (stops, choice) = finished.unwrap();
        assert!(stops > 1, "{name}");
        assert_eq!((choice.flags, choice.valid_loss), (expected.flags, expected.valid_loss));
        assert!(folder.predictions(name, "log") == folder.predictions(&whole, "log"), "{name}");
    }
}

#[test]
fn ranks_choose_what_one_process_does() {
    let folder = with_log();
    let mut options = small(&folder, "alone", true);
    options.settings.epochs = Some(3);
    let alone = folder.run("log", &options, valid, drop).unwrap().choice;
    let reports = run_threads(Topology::new(1, 3).unwrap(), |world| {
        let mut options = options.clone();
        (options.out, options.ranks) =
            (Some(folder.path("job")), Ranks::new(world, Placement::Sharded));
        folder.run("log", &options, valid, drop).unwrap()
    });
    assert!(reports.iter().all(|report| report.choice.flags == alone.flags));
    let [job, alone] = ["job", "alone"].map(|model| folder.predictions(model, "log"));
    assert!(job.iter().zip(alone).all(|(job, alone)| (job - alone).abs() < 1e-4));
}

#[test]
fn a_trial_that_diverges_is_passed_over_on_all_ranks() {
    let folder = with_log();
    let mut yesterday = small(&folder, "yesterday", false);
    (yesterday.settings.optimizer, yesterday.settings.lr) = (Some("sgd".into()), Some(0.1));
    folder.train("log", &yesterday);
    let notes = run_threads(Topology::new(1, 2).unwrap(), |world| {
        let (mut options, mut notes) = (small(&folder, "today", true), String::new());
        (options.init, options.ranks) =
            (Some(folder.path("yesterday")), Ranks::new(world, Placement::Sharded));
        // Such a penalty overshoots at the saved rate, and less so at a lower one.
        (options.settings.l2, options.settings.epochs) = (Some(3000.0), Some(2));
        let report = folder.run("log", &options, valid, |event| {
            if let Event::Note(note) = event {
                notes += &note;
            }
        });
        assert!(report.unwrap().choice.lr < 0.01);
        notes
    });
    assert!(notes.iter().all(|notes| notes.contains("training diverged")), "{notes:?}");
}
