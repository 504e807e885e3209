//! Results go to standard output and notes to standard error. Neither panics on a closed pipe.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};
use serde::Serialize;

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
    // One write keeps the lines of several processes apart, and a failure has nowhere to be told.
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// `1,234,567`.
pub(crate) fn count(number: u64) -> impl Display {
    indicatif::HumanCount(number)
}
