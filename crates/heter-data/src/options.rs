//! What the user says about the data.

use crate::schema::Kind;
use crate::{DecimalMark, Encoding, Error, Format};

/// How to read the inputs. Everything left unsaid is detected.
///
/// A column is given by its name, in any letter case, or by its number from 1.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(crate) format: Format,
    pub(crate) label: Option<String>,
    pub(crate) positive_at: Option<f64>,
    pub(crate) ignore: Vec<String>,
    pub(crate) numeric: Vec<String>,
    pub(crate) categorical: Vec<String>,
    pub(crate) decimal: Option<DecimalMark>,
    pub(crate) encoding: Option<Encoding>,
    pub(crate) skip_bad_lines: bool,
    pub(crate) unlabelled: bool,
    pub(crate) single_pass: bool,
}

impl Options {
    /// Options that detect everything and stop at a bad line.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the inputs to be in `format`.
    pub fn format(mut self, format: Format) -> Self {
        self.format = format;
        self
    }

    /// Takes the label from `column`. The default is the column named label, click, clicked or
    /// target, or else the first.
    pub fn label(mut self, column: impl Into<String>) -> Self {
        self.label = Some(column.into());
        self
    }

    /// Makes a label of `threshold` or more positive, and any other number negative.
    pub fn positive_at(mut self, threshold: f64) -> Self {
        self.positive_at = Some(threshold);
        self
    }

    /// Leaves `columns` out.
    pub fn ignore(mut self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.ignore.extend(columns.into_iter().map(Into::into));
        self
    }

    /// Buckets `columns` by size, although they hold whole numbers.
    pub fn numeric(mut self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.numeric.extend(columns.into_iter().map(Into::into));
        self
    }

    /// Gives each value of `columns` a key of its own, although they hold real numbers.
    pub fn categorical(mut self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.categorical.extend(columns.into_iter().map(Into::into));
        self
    }

    /// Settles whether `1,234` and `1.234` are about one or about a thousand.
    pub fn decimal(mut self, mark: DecimalMark) -> Self {
        self.decimal = Some(mark);
        self
    }

    /// Reads text that has no byte-order mark in `encoding`, instead of UTF-8.
    pub fn encoding(mut self, encoding: Encoding) -> Self {
        self.encoding = Some(encoding).filter(|encoding| encoding.0 != encoding_rs::UTF_8);
        self
    }

    /// Passes over malformed lines and counts them, instead of stopping at the first.
    pub fn skip_bad_lines(mut self, skip: bool) -> Self {
        self.skip_bad_lines = skip;
        self
    }

    /// With `false`, no label is read, and a file opened with a schema need not have one.
    pub fn labels(mut self, read: bool) -> Self {
        self.unlabelled = !read;
        self
    }

    /// Promises that the data is read once, so that standard input and pipes need no copy on disk.
    pub fn single_pass(mut self, once: bool) -> Self {
        self.single_pass = once;
        self
    }

    /// Every column that the options name, with the flag that does and the kind that it asks for.
    pub(crate) fn choices(&self) -> impl Iterator<Item = (&'static str, &String, Kind)> {
        let flags = [
            ("--label", self.label.as_slice(), Kind::Label),
            ("--ignore", &self.ignore, Kind::Ignored),
            ("--numeric", &self.numeric, Kind::Real),
            ("--categorical", &self.categorical, Kind::Text),
        ];
        flags.into_iter().flat_map(|(flag, names, kind)| names.iter().map(move |n| (flag, n, kind)))
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        match self.positive_at {
            Some(x) if !x.is_finite() => {
                Err(Error::option(format!("--positive-at must be a finite number, not {x}")))
            }
            _ => Ok(()),
        }
    }
}
