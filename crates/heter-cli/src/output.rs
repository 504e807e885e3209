//! Results go to standard output and notes to standard error. Neither panics on a closed pipe.
//!
//! Everything is printed line by line through [`escape`]. So no name or cell of a user's can send
//! commands to a terminal, or add a line of its own.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::fs::File;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use serde::Serialize;

static QUIET: AtomicBool = AtomicBool::new(false);
/// Where notes go instead of standard error, once a job captures that.
static NOTE_FILES: OnceLock<[File; 2]> = OnceLock::new();

/// The flag of every command that has one result.
#[derive(clap::Args)]
pub(crate) struct Output {
    /// Print the result as one JSON object
    #[arg(long)]
    pub(crate) json: bool,
}

/// A result as people read it. One of a single line needs only [`Display`].
pub(crate) trait Lines {
    fn to_lines(&self) -> Vec<String>;
}

impl<T: Display> Lines for T {
    fn to_lines(&self) -> Vec<String> {
        vec![self.to_string()]
    }
}

impl Output {
    pub(crate) fn print(&self, result: &(impl Serialize + Lines)) -> Result<()> {
        let lines =
            if self.json { vec![serde_json::to_string(result)?] } else { result.to_lines() };
        let text: String = lines.iter().map(|line| format!("{}\n", escape(line))).collect();
        io::stdout().write_all(text.as_bytes()).context("cannot write the result")
    }
}

/// `text` with the characters that break a line or control a terminal written as in JSON.
pub(crate) fn escape(text: &str) -> Cow<'_, str> {
    // The ranges hold Unicode's line separators, and the marks that reorder what is shown.
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => escaped.extend(c.escape_default()),
            c if is_unsafe(c) => _ = write!(escaped, "\\u{:04x}", u32::from(c)),
            c => escaped.push(c),
        }
    }
    escaped.into()
}

/// Tells the user one line on the side.
pub(crate) fn note(line: impl Display) {
    if !QUIET.load(Ordering::Relaxed) {
        alert(line);
    }
}

/// Whether notes are dropped, since another rank makes the same.
pub(crate) fn set_quiet(quiet: bool) {
    QUIET.store(quiet, Ordering::Relaxed);
}

/// From now on, writes each note to both `files`.
pub(crate) fn send_notes_to(files: [File; 2]) {
    _ = NOTE_FILES.set(files);
}

/// As [`note`], from any rank.
pub(crate) fn alert(line: impl Display) {
    // One write keeps the lines of several processes apart, and a failure has nowhere to be told.
    let line = format!("{}\n", escape(&line.to_string()));
    match NOTE_FILES.get() {
        Some(files) => files.iter().for_each(|mut file| _ = file.write_all(line.as_bytes())),
        None => _ = io::stderr().write_all(line.as_bytes()),
    }
}

/// `1,234,567`.
pub(crate) fn count(number: u64) -> impl Display {
    indicatif::HumanCount(number)
}
