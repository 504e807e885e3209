use super::*;
use crate::cluster::status::Memory;

/// Three ranks that started at 0 and last wrote at 100, changed by `story`.
fn job(story: impl FnOnce(&mut Vec<Record>)) -> Vec<Record> {
    let status = |rank| Status {
        rank,
        ranks: 3,
        written: 100.0,
        period: 0.5,
        attempt: Some(0.0),
        waiting: true,
        ..Status::default()
    };
    let mut records =
        (0..3).map(|rank| Record { status: status(rank), ..Record::default() }).collect();
    story(&mut records);
    records
}

#[track_caller]
fn check(cause: Cause, rank: Option<usize>, story: impl FnOnce(&mut Vec<Record>)) {
    let found = Diagnosis::of(job(story), 1000.0);
    assert_eq!((found.cause, found.rank), (cause, rank), "{found:?}");
}

fn others_give_up(records: &mut [Record]) {
    for rank in [0, 2] {
        records[rank].status.end = Some(End::GaveUp { rank: 1, message: "late".into() });
    }
}

fn others_are_reset(records: &mut [Record]) {
    for rank in [0, 2] {
        records[rank].status.written -= 0.5;
        records[rank].system_output =
            format!("readv failed: Connection reset by peer (104)\n{LAST_LINE}");
    }
}

#[test]
fn a_cause_is_told_from_its_echoes_even_if_they_were_recorded_first() {
    for (cause, text) in [
        (Cause::DiskFull, "posix_fallocate failed: No space left on device"),
        (Cause::Error, "thread 'main' panicked at a.rs:1:1:"),
        (Cause::NoMemory, "memory allocation of 8589934592 bytes failed"),
        (Cause::AddressInUse, "bind() failed: Address already in use (98)"),
    ] {
        check(cause, Some(1), |records| {
            others_are_reset(records);
            records[1].system_output = format!("a warning\n{text}\nnote: more\n");
        });
        check(cause, Some(1), |records| {
            others_give_up(records);
            records[1].status.end =
                Some(End::Failed { cause: Some(cause), message: "out of memory".into() });
        });
        check(Cause::Error, Some(1), |records| {
            records[0].status.end = Some(End::Told { rank: 1, message: text.into() });
        });
    }
    let found = Diagnosis::of(job(|records| others_are_reset(records)), 1000.0);
    assert_eq!((found.cause, found.rank, found.echoes.len()), (Cause::Killed, Some(1), 2));
    assert!(found.echoes.iter().all(|echo| echo.contains("Connection reset")));
}

#[test]
fn a_rank_without_an_error_is_judged_by_its_record() {
    check(Cause::Killed, Some(1), |records| records[1].system_output = LAST_LINE.into());
    check(Cause::Killed, Some(1), |records| records[1].status.written = 90.0);
    check(Cause::NoMemory, Some(1), |records| {
        records[1].system_output = LAST_LINE.into();
        records[1].status.memory = Some(Memory { resident_bytes: 8 << 30, free_bytes: 1 << 20 });
    });
    check(Cause::Slow, Some(1), |records| others_give_up(records));
    check(Cause::Silent, Some(1), |records| {
        others_give_up(records);
        (records[1].status.written, records[1].system_output) = (90.0, LAST_LINE.into());
    });
}

#[test]
fn a_stopped_rank_that_is_woken_only_to_be_ended_was_silent() {
    for (cause, woken) in [(Cause::Silent, 99), (Cause::Slow, 90)] {
        check(cause, Some(1), |records| {
            others_give_up(records);
            records[1].status.written = 80.0;
            (woken..=100).for_each(|second| records[1].status.renew(second.into()));
        });
    }
}

#[test]
fn no_rank_is_blamed_without_evidence() {
    check(Cause::Ended, None, |_| {});
    check(Cause::Ended, None, |all| {
        all.iter_mut().for_each(|own| own.system_output = LAST_LINE.into())
    });
    check(Cause::Running, None, |all| all.iter_mut().for_each(|own| own.status.written = 999.9));
    check(Cause::Finished, None, |records| {
        records.iter_mut().for_each(|own| own.status.end = Some(End::Finished));
    });
}

fn have_not_met(records: &mut [Record], written: f64) {
    for Record { status, .. } in records {
        (status.started, status.written, status.attempt) = (written, written, None);
    }
}

#[test]
fn a_job_that_waits_for_its_last_rank_is_running() {
    check(Cause::Running, None, |records| {
        have_not_met(records, 999.9);
        records.remove(1);
    });
    // The record of rank 1 is that of an attempt which gave up a moment ago.
    check(Cause::Running, None, |records| {
        have_not_met(records, 999.9);
        records[1].status.written = 999.5;
        records[1].status.end = Some(End::GaveUp { rank: 2, message: "late".into() });
    });
    check(Cause::NeverStarted, Some(1), |records| {
        have_not_met(records, 100.0);
        records.remove(1);
    });
}

#[test]
fn a_failure_of_mpi_counts_unless_another_rank_died_first() {
    let fatal = format!("Fatal error in internal_Init\nDestination is unreachable\n{LAST_LINE}");
    check(Cause::Unreachable, None, |records| records[2].system_output = fatal.clone());
    check(Cause::Error, Some(2), |records| records[2].system_output = "Fatal error in MPI".into());
    check(Cause::Unreachable, None, |records| have_not_met(records, 100.0));
    check(Cause::Killed, Some(1), |records| {
        (records[1].system_output, records[2].system_output) = (LAST_LINE.into(), fatal.clone());
    });
    check(Cause::Running, None, |records| {
        records.iter_mut().for_each(|own| own.status.written = 999.9);
        records[0].system_output = "warning: Address already in use, trying the next".into();
    });
}

#[test]
fn a_rank_that_cannot_keep_a_record_has_still_started() {
    let without_second = |change: fn(&mut Status)| {
        move |records: &mut Vec<Record>| {
            records.remove(1);
            records.iter_mut().for_each(|own| change(&mut own.status));
        }
    };
    check(Cause::Running, None, without_second(|own| own.written = 999.9));
    check(Cause::Finished, None, without_second(|own| own.end = Some(End::Finished)));
}

#[test]
fn files_of_an_earlier_attempt_count_as_missing() {
    let late = |story: fn(&mut Vec<Record>)| {
        let all = latest_attempt(job(story).into_iter().map(|record| record.status).collect());
        laggard(&all, all[0].ranks)
    };
    fn restart(records: &mut [Record], ranks: usize, attempt: Option<f64>) {
        for Record { status, .. } in records {
            (status.started, status.written, status.attempt, status.ranks) =
                (100.1, 100.2, attempt, ranks);
        }
    }
    assert_eq!(late(|_| {}), None);
    assert_eq!(late(|records| restart(&mut records[..2], 3, None)), Some(2));
    assert_eq!(late(|records| restart(&mut records[1..], 3, Some(100.1))), Some(0));
    assert_eq!(late(|records| restart(&mut records[..2], 2, Some(100.1))), None);
    assert_eq!(late(|records| records[1].status.written = 50.0), Some(1));
    assert_eq!(late(|records| records[2].status.waiting = false), Some(2));
}
