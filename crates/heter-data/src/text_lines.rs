//! Inputs as lines of plain text that can be dealt out to several files.

use std::path::{Path, PathBuf};

use crate::input::{self, Input};
use crate::reader::Outcome;
use crate::source::OpenInput;
use crate::{Error, Options};

/// A line in UTF-8, with its ending. A quoted cell may hold further line breaks.
#[derive(Debug)]
pub enum TextLine {
    /// The columns' names, which every file needs first.
    Header(Vec<u8>),
    /// One example.
    Example(Vec<u8>),
    /// What is wrong with a line that [`Options::skip_bad_lines`] passes over.
    Skipped(Error),
}

/// The header and the examples of some inputs, whatever their compression and encoding.
pub struct TextLines {
    inputs: std::vec::IntoIter<Input>,
    options: Options,
    current: Option<OpenInput>,
    outcome: Outcome,
    /// The first input that has examples, and its layout.
    first: Option<(PathBuf, PartLayout)>,
}

/// What all lines of one file must share: the delimiter of a table, and its header.
pub(crate) type PartLayout = (Option<u8>, Option<Vec<u8>>);

impl TextLines {
    /// Opens files, folders or `-`, to be read once.
    pub fn open(paths: &[PathBuf], options: &Options) -> Result<Self, Error> {
        options.check()?;
        let (inputs, options) = (input::list(paths, options)?.into_iter(), options.clone());
        Ok(Self { inputs, options, current: None, outcome: Outcome::default(), first: None })
    }

    fn advance(&mut self) -> Result<Option<TextLine>, Error> {
        loop {
            match self.current.as_mut().map(OpenInput::next_text) {
                Some(Ok(Some(text))) => {
                    self.outcome.found_example = true;
                    return Ok(Some(TextLine::Example(text)));
                }
                Some(Err(bad @ Error::BadLine { .. })) if self.options.skip_bad_lines => {
                    self.outcome.skip(&bad);
                    return Ok(Some(TextLine::Skipped(bad)));
                }
                Some(Err(error)) => return Err(error),
                Some(Ok(None)) | None => self.outcome.finish()?,
            }
            let Some(input) = self.inputs.next() else { return Ok(None) };
            self.current = OpenInput::open(&input, &self.options, None)?;
            input.stop_spooling();
            let Some(current) = &self.current else { continue };
            let layout = current.table().map(|table| table.part_layout()).unwrap_or_default();
            match &self.first {
                Some((first, usual)) if *usual != layout => return Err(unlike(&input.name, first)),
                Some(_) => {}
                None => {
                    let header = self.first.insert((input.name, layout)).1.1.clone();
                    if let Some(header) = header {
                        return Ok(Some(TextLine::Header(header)));
                    }
                }
            }
        }
    }
}

fn unlike(file: &Path, first: &Path) -> Error {
    let first = first.display();
    Error::columns(
        file,
        format!("its header or delimiter is not that of {first}, so they cannot share a part"),
    )
}

impl Iterator for TextLines {
    type Item = Result<TextLine, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}
