//! The file in which a rank says how far it has come, and how it ended.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use heter_comm::Rank;
use serde::{Deserialize, Serialize};

use super::cause::{self, Cause};

/// The file keeps one size and is overwritten in place, so that it can tell of a full disk.
const FILE_BYTES: usize = 4096;
const MESSAGE_CHARS: usize = 500;

/// Open MPI wakes a stopped rank before it ends it, and the rank then writes for up to this long.
const WAKING_SECONDS: f64 = 3.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    pub(super) rank: usize,
    pub(super) ranks: usize,
    pub(super) host: String,
    pub(super) pid: u32,
    /// Whether the process keeps its log locked for as long as it lives.
    pub(super) locks_log: bool,
    /// When the process started, and when it last wrote this, in seconds since 1970.
    pub(super) started: f64,
    pub(super) written: f64,
    /// The seconds between two writes.
    pub(super) period: f64,
    /// The last span in which it missed its writes.
    pub(super) pause: Option<Range<f64>>,
    /// When rank 0 started, once the ranks have met. It tells one attempt's files from another's.
    pub(super) attempt: Option<f64>,
    pub(super) step: u64,
    /// What it does between waits.
    pub(super) activity: String,
    /// The last operation that it has begun with other ranks, and how many it has begun.
    pub(super) operation: String,
    pub(super) rounds: u64,
    pub(super) waiting: bool,
    pub(super) memory: Option<Memory>,
    pub(super) end: Option<End>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Memory {
    pub(super) resident_bytes: u64,
    /// What the machine, or the container's limit, still leaves.
    pub(super) free_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum End {
    Finished,
    /// It has an error of its own.
    Failed {
        /// `None` in the records of release 0.1.
        cause: Option<Cause>,
        message: String,
    },
    /// It heard that `rank` had failed.
    Told {
        rank: usize,
        message: String,
    },
    /// It gave up waiting for `rank`.
    GaveUp {
        rank: usize,
        message: String,
    },
}

impl End {
    pub(super) fn of(outcome: &anyhow::Result<()>, own: Rank) -> Self {
        use heter_comm::Error::{Failed, Left, Timeout};
        let Err(error) = outcome else { return Self::Finished };
        let message = format!("{error:#}").chars().take(MESSAGE_CHARS).collect();
        match cause::layers(error).find_map(|layer| layer.downcast_ref()) {
            Some(Timeout { rank, .. } | Left { rank, .. }) => {
                Self::GaveUp { rank: rank.0, message }
            }
            Some(Failed { rank, .. }) if *rank != own => Self::Told { rank: rank.0, message },
            _ => Self::Failed { cause: Some(Cause::of(error)), message },
        }
    }

    pub(super) fn is_echo(&self) -> bool {
        matches!(self, Self::Told { .. } | Self::GaveUp { .. })
    }
}

/// The name of this machine, or nothing where there is no `/proc`.
pub(super) fn host() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into()
}

/// The seconds since 1970.
pub(super) fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

pub(super) fn file_of(logs: &Path, rank: usize, extension: &str) -> PathBuf {
    logs.join(format!("rank-{rank}.{extension}"))
}

impl Status {
    /// Whether the rank had stopped writing this by the time `at`.
    pub(super) fn is_quiet(&self, at: f64) -> bool {
        at - self.written > 1.0 + 2.0 * self.period
    }

    /// Notes a write at the time `at`.
    pub(super) fn renew(&mut self, at: f64) {
        if self.period > 0.0 && self.is_quiet(at) {
            self.pause = Some(self.written..at);
        }
        self.written = at;
    }

    /// When the rank went silent, if it was so in a job that ended at `end`.
    pub(super) fn silent_since(&self, end: f64) -> Option<f64> {
        let woken = self.pause.as_ref().filter(|pause| self.written - pause.end < WAKING_SECONDS);
        let gone = self.end.is_some() || self.is_quiet(end);
        woken.map(|pause| pause.start).or(gone.then_some(self.written))
    }

    pub(super) fn write(&self, logs: &Path) -> io::Result<()> {
        let mut text = serde_json::to_vec(self)?;
        text.resize(text.len().max(FILE_BYTES - 1), b' ');
        text.push(b'\n');
        // Other machines see a write to a network file once it is closed.
        let path = file_of(logs, self.rank, "status");
        OpenOptions::new().write(true).create(true).truncate(false).open(path)?.write_all(&text)
    }

    pub(super) fn read(path: &Path) -> Option<Self> {
        let read = || serde_json::from_slice(&std::fs::read(path).ok()?).ok();
        // The first try may meet a write.
        read().or_else(read)
    }

    /// Every status in `logs` that can be read, by rank.
    pub(super) fn read_all(logs: &Path) -> io::Result<Vec<Self>> {
        let mut all = Vec::new();
        for entry in std::fs::read_dir(logs)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "status") {
                all.extend(Self::read(&path));
            }
        }
        all.retain(|status| status.rank < status.ranks);
        all.sort_by_key(|status| status.rank);
        Ok(all)
    }
}

impl Memory {
    /// `None` where there is no `/proc`.
    pub(super) fn measure() -> Option<Self> {
        let number = |path: &str, label: &str| {
            let text = std::fs::read_to_string(path).ok()?;
            let line = text.lines().find_map(|line| line.strip_prefix(label))?;
            line.split_whitespace().next()?.parse::<u64>().ok()
        };
        let resident_bytes = number("/proc/self/status", "VmRSS:")? << 10;
        let machine = number("/proc/meminfo", "MemAvailable:")? << 10;
        let container = number("/sys/fs/cgroup/memory.max", "").map(|limit| {
            limit.saturating_sub(number("/sys/fs/cgroup/memory.stat", "anon ").unwrap_or(0))
        });
        Some(Self {
            resident_bytes,
            free_bytes: container.map_or(machine, |left| left.min(machine)),
        })
    }

    /// Whether one more growth of the tables could use it up.
    pub(super) fn is_short(self) -> bool {
        self.free_bytes < self.resident_bytes / 5
    }
}
