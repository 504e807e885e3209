//! The reasons for which a job ends, how each is recognised, and what to do about it.
//!
//! A rank's own error is known by its type, never by its message, which quotes users' text.

use std::io::{self, ErrorKind};

use heter_ps::checkpoint;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Cause {
    Finished,
    Running,
    Signal,
    Ended,
    Killed,
    Silent,
    Slow,
    NeverStarted,
    NoMemory,
    DiskFull,
    NonFinite,
    AddressInUse,
    Disagreement,
    Unreachable,
    Error,
}

/// What the runtime or a library prints, in lower case, as a rank dies of a fault of its own.
const CRASHES: [(Cause, &[&str]); 4] = [
    (Cause::Error, &["panicked at", "overflowed its stack", "segmentation fault"]),
    (Cause::NoMemory, &["out of memory", "memory allocation of", "cannot allocate memory"]),
    (Cause::DiskFull, &["no space left on device", "disk quota exceeded", "file too large"]),
    (Cause::AddressInUse, &["address already in use"]),
];

/// What MPI prints as it gives up, which another rank's death can also cause.
const MPI_FAILURES: [(Cause, &[&str]); 2] = [
    (Cause::Unreachable, &["unreachable", "no route to host", "unable to reach each other"]),
    (Cause::Error, &["fatal error", "an error occurred in mpi"]),
];

/// What a rank sees when another has gone.
const ECHOES: [&str; 5] = [
    "connection reset",
    "broken pipe",
    "connection closed",
    "socket closed",
    "remote process exited",
];

/// How the messages of release 0.1 start and end. It recorded no cause beside them.
const FIRST_RELEASE: [(Cause, &str, &str); 8] = [
    (Cause::Signal, "stopped by a signal; ", ""),
    (Cause::NonFinite, "step ", "; lower --lr"),
    (Cause::NonFinite, "step ", " at most 1e15 in size"),
    (Cause::NoMemory, "step ", " more bytes"),
    (Cause::Disagreement, "the ranks disagree on ", "`"),
    (Cause::Unreachable, "a rank did not join ", "can reach each other"),
    (Cause::DiskFull, "cannot save step ", "No space left on device (os error 28)"),
    (Cause::DiskFull, "cannot save step ", "Disk quota exceeded (os error 122)"),
];

/// The first of `causes` that a line of `output` shows, and that line.
fn find<'a>(causes: &[(Cause, &[&str])], output: &'a str) -> Option<(Cause, &'a str)> {
    causes.iter().find_map(|&(cause, phrases)| {
        let shows = |line: &&str| phrases.iter().any(|own| line.to_lowercase().contains(own));
        Some((cause, output.lines().find(shows)?.trim()))
    })
}

/// The crash that a rank's system `output` shows.
pub(super) fn crash(output: &str) -> Option<(Cause, &str)> {
    find(&CRASHES, output)
}

/// The failure of MPI that it shows.
pub(super) fn mpi_failure(output: &str) -> Option<(Cause, &str)> {
    find(&MPI_FAILURES, output)
}

/// Its line that tells of another rank's end.
pub(super) fn echo(output: &str) -> Option<&str> {
    find(&[(Cause::Error, &ECHOES)], output).map(|(_, line)| line)
}

type AnyError = dyn std::error::Error + 'static;

/// The errors in `error`, from the outermost in, with those that are not shown as sources.
pub(super) fn layers(error: &anyhow::Error) -> impl Iterator<Item = &AnyError> {
    fn inner(error: &AnyError) -> Option<&AnyError> {
        use heter_train::Error as Train;
        match error.downcast_ref() {
            Some(Train::At { cause, .. }) => return Some(&**cause),
            Some(Train::Data(inner)) => return Some(inner),
            Some(Train::Tables(inner)) => return Some(inner),
            Some(Train::Checkpoint(inner)) => return Some(inner),
            Some(Train::Comm(inner)) => return Some(inner),
            Some(Train::Io(inner)) => return Some(inner),
            _ => {}
        }
        match (error.downcast_ref(), error.downcast_ref()) {
            (Some(heter_ps::Error::Checkpoint(inner)), ..) => Some(inner),
            (Some(heter_ps::Error::Table { cause, .. }), ..) => Some(cause),
            (Some(heter_ps::Error::Comm(inner)), _) | (_, Some(checkpoint::Error::Comm(inner))) => {
                Some(inner)
            }
            (_, Some(checkpoint::Error::Io { cause, .. })) => Some(cause),
            _ => match error.downcast_ref() {
                Some(heter_data::Error::Io { cause, .. }) => Some(cause),
                _ => error.source(),
            },
        }
    }
    std::iter::successors(Some::<&AnyError>(&**error), |&error| inner(error))
}

impl Cause {
    /// The cause of a rank's own `error`.
    pub(super) fn of(error: &anyhow::Error) -> Self {
        layers(error).find_map(Self::of_layer).unwrap_or(Self::Error)
    }

    fn of_layer(error: &AnyError) -> Option<Self> {
        use heter_comm::Error::{Disagreement, OutOfOrder};
        let table = error.downcast_ref::<heter_ps::TableError>();
        let io = error.downcast_ref::<io::Error>().map(io::Error::kind);
        if matches!(error.downcast_ref(), Some(heter_train::Error::Stopped(_))) {
            Some(Self::Signal)
        } else if matches!(error.downcast_ref(), Some(heter_train::Error::Diverged(_))) {
            Some(Self::NonFinite)
        } else if table.is_some_and(|e| e.is_out_of_memory()) || io == Some(ErrorKind::OutOfMemory)
        {
            Some(Self::NoMemory)
        } else if matches!(error.downcast_ref(), Some(Disagreement { .. } | OutOfOrder { .. })) {
            Some(Self::Disagreement)
        } else {
            use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
            matches!(io?, StorageFull | QuotaExceeded | FileTooLarge).then_some(Self::DiskFull)
        }
    }

    /// The cause behind a `message` that release 0.1 recorded.
    pub(super) fn of_first_release(message: &str) -> Self {
        let fits = |(_, start, end): &&(_, &str, &str)| {
            message.starts_with(start) && message.ends_with(end)
        };
        FIRST_RELEASE.iter().find(fits).map_or(Self::Error, |&(cause, ..)| cause)
    }

    /// Whether the rank that reports it first is the one at fault.
    pub(super) fn has_culprit(self) -> bool {
        !matches!(self, Self::Signal | Self::Disagreement | Self::Unreachable)
    }

    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::Finished => "the job has finished",
            Self::Running => "the job is running",
            Self::Signal => "a signal stopped the job",
            Self::Ended => "the job was ended from outside",
            Self::Killed => "a rank was killed",
            Self::Silent => "a rank went silent",
            Self::Slow => "a rank was too slow",
            Self::NeverStarted => "a rank never started",
            Self::NoMemory => "memory ran out",
            Self::DiskFull => "the disk is full",
            Self::NonFinite => "a value is not finite",
            Self::AddressInUse => "an address is in use",
            Self::Disagreement => "the ranks disagree",
            Self::Unreachable => "the ranks started but did not meet",
            Self::Error => "a rank failed",
        }
    }

    pub(super) fn remedy(self) -> &'static str {
        match self {
            Self::Finished | Self::Running => "",
            Self::Signal => "run it again with --resume",
            Self::Ended => "look for a time limit or a preemption in the scheduler, then --resume",
            Self::Killed => "look in that host's dmesg or the pod's status for why, then --resume",
            Self::Silent => "check whether that host is down, frozen or cut off, then --resume",
            Self::Slow => "check that rank's disk and data, or raise --timeout, then --resume",
            Self::NeverStarted => {
                "see the launcher's output; check that its host has the program and the shared folder"
            }
            Self::NoMemory => "--resume on more ranks, or give each rank more memory",
            Self::DiskFull => "free room for one more checkpoint, or lower --keep, then --resume",
            Self::NonFinite => "start again with a lower --lr; --init takes the last checkpoint",
            Self::AddressInUse => {
                "end the job that still holds the port, or give MPI another range"
            }
            Self::Disagreement => "give every rank the same program, flags and data",
            Self::Unreachable => {
                "open the ports between the hosts, and name MPI's network interface"
            }
            Self::Error => "mend what the message names, then --resume",
        }
    }
}
