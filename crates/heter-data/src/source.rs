//! An opened input, and the choice of its parser.

use crate::decode::{self, Bytes, Content, Typed};
use crate::input::Input;
use crate::lines::Lines;
use crate::pipe::Pipe;
use crate::table::{self, JsonColumns, TableFile, TextLayout};
use crate::tokens::{self, TokenFile};
use crate::{Batch, Error, Format, Options, Schema, name};

/// The examples of one input.
pub(crate) trait Examples: Send {
    /// Appends the next example, or returns `false` at the end. An error may leave an unfinished
    /// example in `batch`; after [`Error::BadLine`] the next call goes on with the next line.
    fn next(&mut self, batch: &mut Batch) -> Result<bool, Error>;

    /// The id in the line that `next` has just refused, if it shows one.
    fn bad_id(&self) -> &[u8];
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
        let opened = match (decode::open(input, options)?, options.format) {
            (Content::Typed(typed), asked) => {
                let (format, name) = match typed {
                    Typed::Parquet(_) => (Format::Parquet, "Parquet"),
                    _ => (Format::Arrow, "Arrow"),
                };
                if ![Format::Auto, Format::Criteo, format].contains(&asked) {
                    return refuse(format!("{name}, not {asked}"));
                }
                TableFile::from_typed(file, typed, format, schema)?.map(Self::Table)
            }
            (Content::Text(_), Format::Parquet) => return refuse("not Parquet".into()),
            (Content::Text(_), Format::Arrow) => return refuse("not Arrow".into()),
            (Content::Text(text), _) => Self::open_text(input, text, options, schema)?,
        };
        Ok(opened.map(|opened| opened.with_partitions(input, options, schema)))
    }

    fn open_text(
        input: &Input,
        mut text: Bytes,
        options: &Options,
        schema: Option<&Schema>,
    ) -> Result<Option<Self>, Error> {
        let file = &input.name;
        // Whoever sends examples to be predicted may wait for the answers before sending more.
        if input.is_stream() && schema.is_some() && options.single_pass && options.unlabelled {
            text = Box::new(Pipe::new(text).map_err(|e| Error::io(file, e))?);
        }
        let mut lines = Lines::new(file, text, options.encoding);
        let is_example = |line: &[u8]| !schema.is_some_and(|schema| is_header(schema, line));
        let sample = lines.sample(options.skip_bad_lines, is_example)?;
        if sample.is_empty() {
            return Ok(None);
        }
        // A bad first line is then named as one.
        let has_objects = sample.iter().take(2).any(|line| is_object(&line.text));
        let format = match options.format {
            Format::Auto if options.delimiter.is_some() => Format::Csv,
            Format::Auto | Format::Criteo if has_objects => Format::Jsonl,
            Format::Auto => tokens::detect(file, &sample, schema)?.unwrap_or(Format::Csv),
            format => format,
        };
        if !format.is_table() {
            let sample = sample.into_iter().cloned().collect();
            return Ok(TokenFile::new(format, lines, sample).map(Self::Tokens));
        }
        let table = if format == Format::Jsonl {
            let columns = JsonColumns::of(&sample);
            TableFile::from_json(input, lines, columns, options, schema)?
        } else {
            let layout = TextLayout::of(file, &sample, options, schema)?;
            TableFile::from_text(lines, layout, options, schema)?
        };
        Ok(table.map(Self::Table))
    }

    /// Adds the columns that the folders above `input` name, and warns of those that it cannot.
    fn with_partitions(
        mut self,
        input: &Input,
        options: &Options,
        schema: Option<&Schema>,
    ) -> Self {
        let (mut used, mut unused): (Vec<_>, Vec<_>) =
            input.partitions.iter().partition(|partition| match schema {
                Some(schema) => (schema.columns.iter().map(|column| &column.name))
                    .chain(&options.id)
                    .any(|name| partition.is_named(name)),
                None => partition.is_column,
            });
        match &mut self {
            Self::Table(table) if table.header().is_some() => table.add_partitions(&used),
            _ => unused.append(&mut used),
        }
        let header = self.table().and_then(TableFile::header).unwrap_or_default();
        for partition in unused.iter().filter(|partition| partition.is_column) {
            if !header.iter().any(|name| partition.is_named(name)) {
                let problem = format!("the folders' column {} is left out", partition.name);
                options.warnings.add(input.name.display(), problem);
            }
        }
        self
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
                Ok(Box::new(tokens::bind(tokens, schema, options)?))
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

fn is_object(line: &[u8]) -> bool {
    let inside = line.trim_ascii().strip_prefix(b"{").map(<[u8]>::trim_ascii);
    matches!(inside, Some([] | [b'"' | b'}', ..]))
}

/// Whether `line` names a column of a saved table, whatever its delimiter.
fn is_header(schema: &Schema, line: &[u8]) -> bool {
    let text = String::from_utf8_lossy(line);
    let cells = text.split([',', ';', '\t', '|', '"', ':', '\x01']).chain(text.split(' '));
    let cells: std::collections::HashSet<_> = cells.map(name::fold).collect();
    let mut names = schema.columns.iter().filter(|column| column.name.parse::<usize>().is_err());
    schema.format.is_table()
        && !is_object(line)
        && names.any(|column| cells.contains(&name::fold(&column.name)))
}
