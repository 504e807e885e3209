//! A list of inputs with the schema that they are read by.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::input::{self, Input};
use crate::source::{Examples, OpenInput};
use crate::survey::{SAMPLE_BYTES, SAMPLE_ROWS};
use crate::{Error, Options, Reader, Schema, choices, table, tokens};

/// Click logs that are ready to be read, any number of times. Cloning is cheap.
#[derive(Clone)]
pub struct Dataset(pub(crate) Arc<Shared>);

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dataset").field("schema", self.schema()).finish_non_exhaustive()
    }
}

pub(crate) struct Shared {
    pub(crate) inputs: Vec<Input>,
    pub(crate) schema: Schema,
    pub(crate) options: Options,
    /// A stream that is read once, as opening left it, after its index among the inputs.
    pub(crate) opened: Mutex<Option<(usize, Box<dyn Examples>)>>,
    warnings: Vec<String>,
}

impl Dataset {
    /// Opens files, folders or `-` for standard input, and detects a schema from their first
    /// 4,096 lines.
    ///
    /// # Errors
    /// If an input is missing, none has an example, or the first lines cannot be understood.
    pub fn open(
        paths: impl IntoIterator<Item: AsRef<Path>>,
        options: &Options,
    ) -> Result<Self, Error> {
        Self::new(paths.into_iter().map(|path| path.as_ref().into()).collect(), None, options)
    }

    /// Opens inputs to be read by the `schema` of other data, so that equal values get equal keys.
    /// The schema remembers the options that name columns or say how values are written.
    ///
    /// # Errors
    /// As [`open`](Self::open), or if the first input lacks a column that the schema uses, or if
    /// `options` choose another label, threshold or kind of column than the schema has.
    pub fn open_with(
        paths: impl IntoIterator<Item: AsRef<Path>>,
        schema: &Schema,
        options: &Options,
    ) -> Result<Self, Error> {
        schema.check()?;
        choices::check_agreement(schema, options)?;
        let paths = paths.into_iter().map(|path| path.as_ref().into()).collect();
        Self::new(paths, Some(schema), options)
    }

    fn new(paths: Vec<PathBuf>, schema: Option<&Schema>, options: &Options) -> Result<Self, Error> {
        options.check()?;
        let options = &Options { warnings: options.warnings.holding(), ..options.clone() };
        let inputs = input::list(&paths, options)?;
        let named = paths.first().ok_or_else(|| Error::option("no input was named"))?;
        let (first, mut sources) = first_sources(&inputs, options, schema)?;
        if sources.is_empty() {
            let (file, reason) = match &inputs[..] {
                [only] => (&only.name, "it is empty, or has only a header"),
                _ => (named, "every input is empty, or has only a header"),
            };
            return Err(Error::empty(file, reason));
        }
        let mut warnings = Vec::new();
        let tables: Vec<_> = sources.iter().filter_map(OpenInput::table).collect();
        let lines: Vec<_> = sources.iter().filter_map(OpenInput::tokens).collect();
        let schema = match schema {
            Some(schema) => schema.clone(),
            None if sources[0].table().is_some() => table::infer(&tables, options, &mut warnings)?,
            None => tokens::infer(&lines, options, &mut warnings)?,
        };
        let examples = sources.swap_remove(0).bind(&schema, options)?;
        let is_kept = options.single_pass && inputs[first].is_stream();
        let opened = Mutex::new(is_kept.then_some((first, examples)));
        warnings.splice(..0, options.warnings.release());
        Ok(Self(Arc::new(Shared { inputs, schema, options: options.clone(), opened, warnings })))
    }

    /// How the data is read.
    pub fn schema(&self) -> &Schema {
        &self.0.schema
    }

    /// What the user should know about the data, a sentence each.
    pub fn warnings(&self) -> &[String] {
        &self.0.warnings
    }

    /// Starts a pass at the first example.
    pub fn reader(&self) -> Reader {
        Reader::new(self.clone())
    }

    /// Counts the examples, in a pass of its own.
    ///
    /// # Errors
    /// As [`Reader::read`].
    pub fn count(&self) -> Result<u64, Error> {
        self.reader().skip(u64::MAX)
    }
}

/// The first inputs that have examples: enough for a full sample, if the schema is to be detected.
/// They follow the index of the first.
fn first_sources(
    inputs: &[Input],
    options: &Options,
    schema: Option<&Schema>,
) -> Result<(usize, Vec<OpenInput>), Error> {
    const MAX_OPEN: usize = 32;
    let (mut sources, mut rows, mut bytes) = (Vec::new(), 0, 0);
    let mut first = None;
    for (index, input) in inputs.iter().enumerate() {
        let Some(source) = OpenInput::open(input, options, schema)? else { continue };
        first.get_or_insert(index);
        let size = source.sample_size();
        (rows, bytes) = (rows + size.0, bytes + size.1);
        sources.push(source);
        let enough = rows >= SAMPLE_ROWS / 2 || bytes >= SAMPLE_BYTES / 2;
        if schema.is_some() || enough || sources.len() == MAX_OPEN {
            break;
        }
    }
    Ok((first.unwrap_or(0), sources))
}
