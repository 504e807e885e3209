//! Results go to standard output and notes to standard error. Neither panics on a closed pipe.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use serde::Serialize;

static QUIET: AtomicBool = AtomicBool::new(false);

/// The flag of every command that has one result.
#[derive(clap::Args)]
pub(crate) struct Output {
    /// Print the result as one JSON object
    #[arg(long)]
    pub(crate) json: bool,
}

impl Output {
    pub(crate) fn print(&self, result: &(impl Serialize + Display)) -> Result<()> {
        let text = if self.json { serde_json::to_string(result)? } else { result.to_string() };
        writeln!(io::stdout(), "{}", text.trim_end()).context("cannot write the result")
    }
}

/// Tells the user something on the side.
pub(crate) fn note(text: impl Display) {
    if !QUIET.load(Ordering::Relaxed) {
        alert(text);
    }
}

/// Whether notes are dropped, since another rank makes the same.
pub(crate) fn set_quiet(quiet: bool) {
    QUIET.store(quiet, Ordering::Relaxed);
}

/// As [`note`], from any rank.
pub(crate) fn alert(text: impl Display) {
    // One write keeps the lines of several processes apart, and a failure has nowhere to be told.
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// `1,234,567`.
pub(crate) fn count(number: u64) -> impl Display {
    indicatif::HumanCount(number)
}
