//! The reasons for which a job ends, how each shows in a log, and what to do about it.

use serde::Serialize;

use crate::cluster::Stopped;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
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

/// What the system or a library prints for a cause, in lower case.
const CRASHES: [(Cause, &[&str]); 4] = [
    (
        Cause::NoMemory,
        &["out of host memory", "out of memory", "memory allocation of", "cannot allocate memory"],
    ),
    (Cause::DiskFull, &["no space left on device", "disk quota exceeded", "file too large"]),
    (Cause::AddressInUse, &["address already in use"]),
    (Cause::Error, &["panicked at"]),
];

/// What only this program's own errors say.
const ERRORS: [(Cause, &[&str]); 4] = [
    (Cause::Signal, &[Stopped::PREFIX]),
    (Cause::NonFinite, &["not finite", "must be finite", "non-finite"]),
    (Cause::Disagreement, &["the ranks disagree", "the same calls in the same order"]),
    (Cause::Unreachable, &["can reach each other"]),
];

/// What a rank sees when another has gone.
const ECHOES: [&str; 5] = [
    "connection reset",
    "broken pipe",
    "connection closed",
    "socket closed",
    "remote process exited",
];

fn find(patterns: &[(Cause, &[&str])], text: &str) -> Option<Cause> {
    let text = text.to_lowercase();
    patterns.iter().find(|(_, any)| any.iter().any(|own| text.contains(own))).map(|found| found.0)
}

pub(super) fn is_echo(text: &str) -> bool {
    find(&[(Cause::Error, &ECHOES)], text).is_some()
}

impl Cause {
    /// The cause that a line in the log of a rank that crashed shows.
    pub(super) fn of_crash(line: &str) -> Option<Self> {
        find(&CRASHES, line)
    }

    /// The cause behind an error's message.
    pub(super) fn of(message: &str) -> Self {
        Self::of_crash(message).or_else(|| find(&ERRORS, message)).unwrap_or(Self::Error)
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
