//! What was run and how it went, as JSON and as a summary.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use crate::machine::Machine;
use crate::process::Tool;

const STAND_IN: &str = "STAND-IN DRIVER, NOT A GPU: an interpreter ran the kernels, \
                        and its timings say nothing about any GPU";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Passed,
    Failed,
    NotRun,
}

/// One test or benchmark.
#[derive(Serialize)]
pub(crate) struct Entry {
    name: String,
    outcome: Outcome,
    seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Value::is_null")]
    figures: Value,
}

impl Entry {
    /// Runs `work`, which gives its figures or null, or `{"not_run": REASON}`.
    pub(crate) fn run(name: String, work: impl FnOnce() -> Result<Value>) -> Self {
        let start = Instant::now();
        let (outcome, reason, figures) = match work() {
            Ok(figures) => match figures["not_run"].as_str() {
                Some(reason) => return Self::not_run(name, reason),
                None => (Outcome::Passed, None, figures),
            },
            Err(error) => (Outcome::Failed, Some(format!("{error:#}")), Value::Null),
        };
        let seconds = start.elapsed().as_millis() as f64 / 1e3;
        eprintln!("{} {seconds:6.1} s  {name}", if reason.is_none() { "ok    " } else { "FAILED" });
        Self { name, outcome, seconds, reason, figures }
    }

    pub(crate) fn not_run(name: String, reason: &str) -> Self {
        let (outcome, reason) = (Outcome::NotRun, Some(reason.to_owned()));
        Self { name, outcome, seconds: 0.0, reason, figures: Value::Null }
    }
}

#[derive(Serialize)]
pub(crate) struct Report {
    #[serde(skip_serializing_if = "Option::is_none")]
    notice: Option<&'static str>,
    revision: String,
    machine: Machine,
    sanitizer: Option<Tool>,
    seconds: u64,
    passed: usize,
    pub(crate) failed: usize,
    not_run: usize,
    entries: Vec<Entry>,
}

impl Report {
    pub(crate) fn new(
        revision: String,
        machine: Machine,
        sanitizer: Option<Tool>,
        took: Duration,
        entries: Vec<Entry>,
    ) -> Self {
        let count = |outcome| entries.iter().filter(|entry| entry.outcome == outcome).count();
        Self {
            notice: machine.stand_in.then_some(STAND_IN),
            revision,
            machine,
            sanitizer,
            seconds: took.as_secs(),
            passed: count(Outcome::Passed),
            failed: count(Outcome::Failed),
            not_run: count(Outcome::NotRun),
            entries,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Entry { name, outcome, reason, figures, .. } in &self.entries {
            match (outcome, reason) {
                (Outcome::Failed, Some(reason)) => writeln!(f, "FAILED {name}: {reason}")?,
                (_, Some(reason)) => writeln!(f, "not run: {name}: {reason}")?,
                (_, None) if figures.is_null() => {}
                (_, None) => writeln!(f, "{name}: {figures}")?,
            }
        }
        let Self { passed, failed, not_run, seconds, machine, .. } = self;
        writeln!(
            f,
            "{passed} passed, {failed} failed, {not_run} not run in {seconds} s on {machine}"
        )?;
        self.notice.map_or(Ok(()), |notice| writeln!(f, "{notice}."))
    }
}
