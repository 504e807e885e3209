//! An opened input, and the choice of its parser.

use crate::decode::{self, Content};
use crate::input::Input;
use crate::lines::Lines;
use crate::table::{self, TableFile, TextLayout};
use crate::tokens::{self, TokenFile};
use crate::{Batch, Error, Format, Options, Schema};

/// The examples of one input.
pub(crate) trait Examples: Send {
    /// Appends the next example, or returns `false` at the end. An error may leave an unfinished
    /// example in `batch`; after [`Error::BadLine`] the next call goes on with the next line.
    fn next(&mut self, batch: &mut Batch) -> Result<bool, Error>;
}

/// An input whose format is known and whose first examples have been looked at.
pub(crate) enum OpenInput {
    Table(TableFile),
    Tokens(TokenFile),
}

impl OpenInput {
    /// Opens `input`, or returns `None` if it has no examples. A schema helps to recognise them.
    pub(crate) fn open(
        input: &Input,
        options: &Options,
        schema: Option<&Schema>,
    ) -> Result<Option<Self>, Error> {
        let file = &input.name;
        let refuse =
            |what| Err(Error::unreadable(file, format!("this is {what}; leave --format out")));
        let mut lines = match (decode::open(input, options.encoding)?, options.format) {
            (Content::Parquet, Format::Auto | Format::Parquet | Format::Criteo) => {
                return Ok(TableFile::from_parquet(input)?.map(Self::Table));
            }
            (Content::Parquet, format) => return refuse(format!("Parquet, not {format}")),
            (Content::Text(_), Format::Parquet) => return refuse("not Parquet".into()),
            (Content::Text(text), _) => Lines::new(file, text, options.encoding),
        };
        let sample = lines.sample(options.skip_bad_lines)?;
        if sample.is_empty() {
            return Ok(None);
        }
        let format = match options.format {
            Format::Auto => tokens::detect(file, &sample, schema)?,
            format => Some(format).filter(|format| !format.is_table()),
        };
        if let Some(format) = format {
            let sample = sample.into_iter().cloned().collect();
            return Ok(TokenFile::new(format, lines, sample).map(Self::Tokens));
        }
        let layout = TextLayout::of(file, &sample, schema)?;
        Ok(TableFile::from_text(lines, layout, options, schema)?.map(Self::Table))
    }

    /// The examples and the bytes in the sample.
    pub(crate) fn sample_size(&self) -> (usize, usize) {
        match self {
            Self::Table(table) => table.sample_size(),
            Self::Tokens(tokens) => tokens.sample_size(),
        }
    }

    /// The next example as a line of text.
    pub(crate) fn next_text(&mut self) -> Result<Option<Vec<u8>>, Error> {
        match self {
            Self::Table(table) => table.next_text(),
            Self::Tokens(tokens) => tokens.next_text(),
        }
    }

    /// Matches the input's columns with those of `schema`.
    pub(crate) fn bind(
        self,
        schema: &Schema,
        options: &Options,
    ) -> Result<Box<dyn Examples>, Error> {
        match self {
            Self::Table(table) => {
                schema.check_format(&table.file, Format::Csv)?;
                Ok(Box::new(table::bind(table, schema, options)?))
            }
            Self::Tokens(tokens) => {
                schema.check_format(&tokens.lines.file, tokens.format)?;
                Ok(Box::new(tokens::bind(tokens, schema, options)))
            }
        }
    }

    pub(crate) fn table(&self) -> Option<&TableFile> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }

    pub(crate) fn tokens(&self) -> Option<&TokenFile> {
        if let Self::Tokens(tokens) = self { Some(tokens) } else { None }
    }
}
