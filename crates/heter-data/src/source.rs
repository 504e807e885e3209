//! An opened input, and the choice of its parser.

use crate::decode::{self, Content};
use crate::input::Input;
use crate::lines::Lines;
use crate::table::{self, Table};
use crate::{Batch, Error, Format, Options, Schema};

/// The examples of one input.
pub(crate) trait Examples: Send {
    /// Appends the next example, or returns `false` at the end. An error may leave an unfinished
    /// example in `batch`; after [`Error::BadLine`] the next call goes on with the next line.
    fn next(&mut self, batch: &mut Batch) -> Result<bool, Error>;
}

/// An input whose format is known and whose first examples have been looked at.
pub(crate) enum Source {
    Table(Table),
}

impl Source {
    /// Opens `input`, or returns `None` if it has no examples. A schema helps to recognise them.
    pub(crate) fn open(
        input: &Input,
        options: &Options,
        schema: Option<&Schema>,
    ) -> Result<Option<Self>, Error> {
        let text = match decode::open(input)? {
            Content::Text(text) => text,
            Content::Parquet => return Err(Error::unreadable(&input.name, "this is Parquet")),
        };
        let mut lines = Lines::new(&input.name, text);
        let sample = lines.sample(options.skip_bad_lines)?;
        if sample.is_empty() {
            return Ok(None);
        }
        if options.format != Format::Auto && !options.format.is_table() {
            return Err(Error::unreadable(&input.name, "this is not a table"));
        }
        Ok(Table::from_text(lines, &sample, options, schema)?.map(Self::Table))
    }

    /// The examples and the bytes in the sample.
    pub(crate) fn sample_size(&self) -> (usize, usize) {
        match self {
            Self::Table(table) => table.sample_size(),
        }
    }

    /// What was passed over on the way to the first example.
    pub(crate) fn note(&self) -> Option<String> {
        match self {
            Self::Table(table) => table.note(),
        }
    }

    /// Matches the input's columns with those of `schema`.
    pub(crate) fn bind(
        self,
        schema: &Schema,
        options: &Options,
    ) -> Result<Box<dyn Examples>, Error> {
        match self {
            Self::Table(table) => Ok(Box::new(table::bind(table, schema, options)?)),
        }
    }
}

/// Detects a schema from the first source, and those after it that are laid out alike.
pub(crate) fn infer(
    sources: &[Source],
    options: &Options,
    warnings: &mut Vec<String>,
) -> Result<Schema, Error> {
    let tables: Vec<_> = sources.iter().map(|Source::Table(table)| table).collect();
    table::infer(&tables, options, warnings)
}
