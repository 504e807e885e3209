//! What the user says about the data.

use std::path::PathBuf;
use std::sync::Arc;

use crate::schema::Kind;
use crate::warnings::Warnings;
use crate::{DateOrder, DecimalMark, Delimiter, Encoding, Error, Format};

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
    pub(crate) list: Vec<String>,
    pub(crate) weight: Option<String>,
    pub(crate) id: Option<String>,
    pub(crate) real_labels: bool,
    pub(crate) exclude: Vec<PathBuf>,
    pub(crate) warnings: Warnings,
    pub(crate) delimiter: Option<Delimiter>,
    pub(crate) dates: Option<DateOrder>,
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

    /// Splits the cells of `columns` into lists, such as `a|b` or `[1, 2]`.
    pub fn list(mut self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.list.extend(columns.into_iter().map(Into::into));
        self
    }

    /// Takes each example's [weight](crate::Batch::weights) from `column`.
    pub fn weight(mut self, column: impl Into<String>) -> Self {
        self.weight = Some(column.into());
        self
    }

    /// Gives each example its text in `column` as its [id](crate::Batch::id), whatever else the
    /// column is used for.
    pub fn id(mut self, column: impl Into<String>) -> Self {
        self.id = Some(column.into());
        self
    }

    /// With `true`, a label is any finite number, such as a rating.
    pub fn real_labels(mut self, real: bool) -> Self {
        self.real_labels = real;
        self
    }

    /// Leaves out the inputs that are among `paths` or below them, since they are held back for
    /// testing. If that would leave none, there is a warning instead.
    pub fn exclude(mut self, paths: impl IntoIterator<Item: Into<PathBuf>>) -> Self {
        self.exclude.extend(paths.into_iter().map(Into::into));
        self
    }

    /// Calls `listener` with each warning that arises in reading, once for all passes. Those of
    /// opening are in [`Dataset::warnings`](crate::Dataset::warnings).
    pub fn on_warning(mut self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.warnings.listener = Some(Arc::new(listener));
        self
    }

    /// Takes text to be a table with `delimiter` between its cells.
    pub fn delimiter(mut self, delimiter: Delimiter) -> Self {
        self.delimiter = Some(delimiter);
        self
    }

    /// Settles whether `01/02/2024` starts with the day or the month.
    pub fn dates(mut self, order: DateOrder) -> Self {
        self.dates = Some(order);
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
            ("--weight", self.weight.as_slice(), Kind::Weight),
            ("--ignore", &self.ignore, Kind::Ignored),
            ("--numeric", &self.numeric, Kind::Real),
            ("--categorical", &self.categorical, Kind::Text),
        ];
        flags.into_iter().flat_map(|(flag, names, kind)| names.iter().map(move |n| (flag, n, kind)))
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if let Some(delimiter) = self.delimiter {
            if !matches!(self.format, Format::Auto | Format::Csv | Format::Criteo) {
                return Err(Error::option(format!(
                    "--delimiter does not apply to {}",
                    self.format
                )));
            }
            delimiter.check()?;
        }
        match self.positive_at {
            Some(x) if !x.is_finite() => {
                Err(Error::option(format!("--positive-at must be a finite number, not {x}")))
            }
            _ => Ok(()),
        }
    }
}
