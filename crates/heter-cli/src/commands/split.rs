//! `heter-ps split`.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufWriter, IntoInnerError, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use heter_data::internal::{TextLine, TextLines};
use heter_ps::checkpoint::internal::Scratch;
use heter_train::internal::{Skipped, count_parts};
use serde::Serialize;

use crate::input::FileFlags;
use crate::output::{Output, count, note};
use crate::usage::up_to;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Click logs: files, folders, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The number of parts: that of the ranks, or a multiple of it
    #[arg(long, value_name = "N", value_parser = up_to(1 << 16))]
    parts: usize,
    /// The folder for the parts 0, 1, 2 and so on: JOB/data, for 'train --job-dir JOB'
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    file: FileFlags,
}

#[derive(Serialize)]
struct Written {
    path: String,
    parts: usize,
    examples: u64,
    skipped_lines: u64,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let (to, folder) = (&args.to, args.to.display().to_string());
    let unwritable = || format!("cannot write the parts in {folder}");
    fs::create_dir_all(to).with_context(unwritable)?;
    Scratch::abandoned(to)
        .iter()
        .try_for_each(|left| take_back(left, to))
        .with_context(unwritable)?;
    check_unused(to)?;
    let staging = Scratch::new(to)?;
    fs::create_dir(staging.path()).with_context(unwritable)?;
    let files =
        (0..args.parts).map(|at| File::create(part(staging.path(), at)).map(BufWriter::new));
    let mut files = files.collect::<Result<Vec<_>, _>>().with_context(unwritable)?;

    let (mut examples, mut skipped) = (0, Skipped::default());
    for line in TextLines::open(&args.files, &args.file.options())? {
        match line? {
            TextLine::Header(text) => files.iter_mut().try_for_each(|file| file.write_all(&text)),
            TextLine::Skipped(error) => {
                skipped.add(&error);
                continue;
            }
            TextLine::Example(text) => {
                examples += 1;
                files[((examples - 1) % args.parts as u64) as usize].write_all(&text)
            }
        }
        .with_context(unwritable)?;
    }
    skipped.note().into_iter().for_each(note);
    ensure!(examples > 0, "there is no example to split");
    for file in files {
        let file = file.into_inner().map_err(IntoInnerError::into_error);
        file.and_then(|file| file.sync_all()).with_context(unwritable)?;
    }
    // Another split may have finished meanwhile.
    check_unused(to)?;
    // Part 0 comes last, so that a split that is cut short leaves a gap, which 'train' refuses.
    for at in (0..args.parts).rev() {
        let moved = fs::rename(part(staging.path(), at), part(to, at));
        moved.inspect_err(|_| _ = take_back(&staging, to)).with_context(unwritable)?;
    }
    args.output.print(&Written {
        path: folder,
        parts: args.parts,
        examples,
        skipped_lines: skipped.lines(),
    })
}

fn part(folder: &Path, number: usize) -> PathBuf {
    folder.join(number.to_string())
}

fn check_unused(to: &Path) -> Result<()> {
    let folder = to.display();
    ensure!(
        count_parts(to)? == 0,
        "{folder} already holds parts; remove them, or choose another --to"
    );
    Ok(())
}

/// Moves back to `staging` the last parts, if a split had moved those to `to` and not the first.
fn take_back(staging: &Scratch, to: &Path) -> io::Result<()> {
    let unmoved = (0..).take_while(|&at| part(staging.path(), at).exists()).count();
    if unmoved == 0 || part(to, 0).exists() {
        return Ok(());
    }
    let mut moved = (unmoved..).take_while(|&at| part(to, at).exists());
    moved.try_for_each(|at| fs::rename(part(to, at), part(staging.path(), at)))
}

impl fmt::Display for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "dealt {} examples to {} parts in {}",
            count(self.examples),
            self.parts,
            self.path
        )
    }
}
