//! An opened input, and the choice of its parser.

use std::path::PathBuf;

use crate::decode::{self, Content};
use crate::input::Input;
use crate::lines::Lines;
use crate::table::{self, Layout, Table};
use crate::text_lines::Form;
use crate::tokens::{self, Tokens};
use crate::{Batch, Error, Format, Options, Schema};

/// The examples of one input.
pub(crate) trait Examples: Send {
    /// Appends the next example, or returns `false` at the end. An error may leave an unfinished
    /// example in `batch`; after [`Error::BadLine`] the next call goes on with the next line.
    fn next(&mut self, batch: &mut Batch) -> Result<bool, Error>;
}

/// An input whose format is known and whose first examples have been looked at.
pub(crate) struct Source {
    file: PathBuf,
    parser: Parser,
}

enum Parser {
    Table(Table),
    Tokens(Tokens),
}

impl Source {
    /// Opens `input`, or returns `None` if it has no examples. A schema helps to recognise them.
    pub(crate) fn open(
        input: &Input,
        options: &Options,
        schema: Option<&Schema>,
    ) -> Result<Option<Self>, Error> {
        let file = &input.name;
        let parser = match (decode::open(input)?, options.format) {
            (Content::Parquet, Format::Auto | Format::Parquet | Format::Criteo) => {
                Table::from_parquet(input)?.map(Parser::Table)
            }
            (Content::Parquet, format) => {
                let problem = format!("this is Parquet, not {format}; leave --format out");
                return Err(Error::unreadable(file, problem));
            }
            (Content::Text(_), Format::Parquet) => {
                return Err(Error::unreadable(file, "this is not Parquet; leave --format out"));
            }
            (Content::Text(text), _) => Parser::for_text(Lines::new(file, text), options, schema)?,
        };
        Ok(parser.map(|parser| Self { file: file.clone(), parser }))
    }

    /// The examples and the bytes in the sample.
    pub(crate) fn sample_size(&self) -> (usize, usize) {
        match &self.parser {
            Parser::Table(table) => table.sample_size(),
            Parser::Tokens(tokens) => tokens.sample_size(),
        }
    }

    /// What was passed over on the way to the first example.
    pub(crate) fn note(&self) -> Option<String> {
        self.table().and_then(Table::note)
    }

    /// What its lines have in common.
    pub(crate) fn form(&self) -> Form {
        self.table().map(Table::form).unwrap_or_default()
    }

    /// The next example as a line of text.
    pub(crate) fn next_text(&mut self) -> Result<Option<Vec<u8>>, Error> {
        match &mut self.parser {
            Parser::Table(table) => table.next_text(),
            Parser::Tokens(tokens) => tokens.next_text(),
        }
    }

    /// Matches the input's columns with those of `schema`.
    pub(crate) fn bind(
        self,
        schema: &Schema,
        options: &Options,
    ) -> Result<Box<dyn Examples>, Error> {
        let format = self.tokens().map_or(Format::Csv, Tokens::format);
        if !format.is_like(schema.format) {
            let found = if format.is_table() { "a table" } else { format.name() };
            let problem = format!(
                "this seems to be {found}, but the training data is {}; all inputs need the same \
                 kind of format, which --format names where it is mistaken",
                schema.format
            );
            return Err(Error::columns(&self.file, problem));
        }
        Ok(match self.parser {
            Parser::Table(table) => Box::new(table::bind(table, schema, options)?),
            Parser::Tokens(tokens) => Box::new(tokens::bind(tokens, schema, options)),
        })
    }

    fn table(&self) -> Option<&Table> {
        match &self.parser {
            Parser::Table(table) => Some(table),
            Parser::Tokens(_) => None,
        }
    }

    fn tokens(&self) -> Option<&Tokens> {
        match &self.parser {
            Parser::Tokens(tokens) => Some(tokens),
            Parser::Table(_) => None,
        }
    }
}

impl Parser {
    fn for_text(
        mut lines: Lines,
        options: &Options,
        schema: Option<&Schema>,
    ) -> Result<Option<Self>, Error> {
        let file = lines.file.clone();
        let sample = lines.sample(options.skip_bad_lines)?;
        if sample.is_empty() {
            return Ok(None);
        }
        let format = match options.format {
            Format::Auto => tokens::detect(&file, &sample, schema)?,
            format => Some(format).filter(|format| !format.is_table()),
        };
        Ok(match format {
            Some(format) => {
                let sample = sample.into_iter().cloned().collect();
                Tokens::new(format, lines, sample).map(Self::Tokens)
            }
            None => {
                let layout = Layout::of(&file, &sample, schema)?;
                Table::from_text(lines, layout, options, schema)?.map(Self::Table)
            }
        })
    }
}

/// Detects a schema from the first source, and those after it that are laid out alike.
pub(crate) fn infer(
    sources: &[Source],
    options: &Options,
    warnings: &mut Vec<String>,
) -> Result<Schema, Error> {
    if sources[0].table().is_some() {
        table::infer(&Vec::from_iter(sources.iter().filter_map(Source::table)), options, warnings)
    } else {
        tokens::infer(&Vec::from_iter(sources.iter().filter_map(Source::tokens)), options, warnings)
    }
}
