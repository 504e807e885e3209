//! `heter-ps split`.

use std::fmt;
use std::fs::{self, File};
use std::io::{BufWriter, IntoInnerError, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use heter_data::internal::{TextLine, TextLines};
use serde::Serialize;

use super::up_to;
use crate::input::{FileFlags, Skipped};
use crate::output::{Output, count};
use crate::train::count_parts;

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
    ensure!(
        count_parts(to)? == 0,
        "{folder} already holds parts; remove them, or choose another --to"
    );
    let staging =
        tempfile::Builder::new().prefix(".split").tempdir_in(to).with_context(unwritable)?;
    let part = |folder: &Path, part: usize| folder.join(part.to_string());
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
    skipped.report();
    ensure!(examples > 0, "there is no example to split");
    for file in files {
        let file = file.into_inner().map_err(IntoInnerError::into_error);
        file.and_then(|file| file.sync_all()).with_context(unwritable)?;
    }
    // Part 0 comes last, so that a split that is cut short leaves a gap, which 'train' refuses.
    for at in (0..args.parts).rev() {
        fs::rename(part(staging.path(), at), part(to, at)).with_context(unwritable)?;
    }
    args.output.print(&Written {
        path: folder,
        parts: args.parts,
        examples,
        skipped_lines: skipped.lines,
    })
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
