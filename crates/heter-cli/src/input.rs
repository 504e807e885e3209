//! The flags that say how click logs are read, and the opening of logs by them.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use heter_data::{
    Dataset, DateOrder, DecimalMark, Delimiter, Encoding, Error, Format, Options, Schema,
};

use crate::output::note;
use crate::usage::usage;

/// How a file is written. Every command that reads click logs takes these.
#[derive(clap::Args)]
pub(crate) struct FileFlags {
    /// The format of the files, where their content leaves a doubt
    #[arg(long, value_parser = formats(), ignore_case = true, default_value_t, help_heading = "Data")]
    format: Format,
    /// What stands between cells, where the content leaves a doubt: one character, tab or spaces
    #[arg(long, value_name = "C", help_heading = "Data")]
    delimiter: Option<Delimiter>,
    /// Whether a date like 01/02/2024 starts with the day or the month
    #[arg(long, value_name = "dmy|mdy", help_heading = "Data")]
    dates: Option<DateOrder>,
    /// The decimal mark, where 1,234 could be about one or about a thousand
    #[arg(long, value_name = "point|comma", help_heading = "Data")]
    decimal: Option<DecimalMark>,
    /// The encoding of text that is not UTF-8, such as windows-1252, gbk or utf-16le
    #[arg(long, value_name = "LABEL", help_heading = "Data")]
    encoding: Option<Encoding>,
    /// Pass over malformed lines and count them, instead of stopping at the first
    #[arg(long, help_heading = "Data")]
    skip_bad_lines: bool,
}

/// What the columns mean. A model keeps the outcome as its [`Schema`].
#[derive(clap::Args)]
pub(crate) struct DataFlags {
    /// The label's column, by name or by number from 1 [default: the one named label, click,
    /// clicked or target, or else the first]
    #[arg(long, value_name = "COL", help_heading = "Data")]
    label: Option<String>,
    /// Count a label of X or more as positive, such as a rating from 4
    #[arg(long, value_name = "X", value_parser = finite, allow_negative_numbers = true)]
    #[arg(help_heading = "Data")]
    positive_at: Option<f64>,
    /// Leave these columns out
    #[arg(long, value_name = "COL,...", value_delimiter = ',', help_heading = "Data")]
    ignore: Vec<String>,
    /// Bucket these columns by size, although they hold whole numbers
    #[arg(long, value_name = "COL,...", value_delimiter = ',', help_heading = "Data")]
    numeric: Vec<String>,
    /// Give each value of these columns its own key, although they hold real numbers
    #[arg(long, value_name = "COL,...", value_delimiter = ',', help_heading = "Data")]
    categorical: Vec<String>,
    /// Split the cells of these columns into lists, such as a|b or [1, 2]
    #[arg(long, value_name = "COL,...", value_delimiter = ',', help_heading = "Data")]
    list: Vec<String>,
    /// The column that says how much each example counts
    #[arg(long, value_name = "COL", help_heading = "Data")]
    weight: Option<String>,
    #[command(flatten)]
    pub(crate) file: FileFlags,
}

fn formats() -> impl TypedValueParser<Value = Format> {
    let value = |&format: &Format| {
        PossibleValue::new(format.name()).aliases((format == Format::Csv).then_some("tsv"))
    };
    PossibleValuesParser::new(Format::ALL.iter().map(value)).try_map(|name| name.parse())
}

fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|x: &f64| x.is_finite()).ok_or("expected a number, such as 3.5")
}

impl FileFlags {
    pub(crate) fn options(&self) -> Options {
        hide_decoder_panics();
        let options = Options::new().format(self.format).skip_bad_lines(self.skip_bad_lines);
        let options = options.on_warning(|warning| note(format_args!("warning: {warning}")));
        let options = self.delimiter.into_iter().fold(options, Options::delimiter);
        let options = self.dates.into_iter().fold(options, Options::dates);
        let options = self.encoding.into_iter().fold(options, Options::encoding);
        self.decimal.into_iter().fold(options, Options::decimal)
    }
}

impl DataFlags {
    pub(crate) fn options(&self) -> Options {
        let options = (self.file.options())
            .ignore(&self.ignore)
            .numeric(&self.numeric)
            .categorical(&self.categorical)
            .list(&self.list);
        let options = self.weight.iter().fold(options, Options::weight);
        let options = self.label.iter().fold(options, Options::label);
        self.positive_at.into_iter().fold(options, Options::positive_at)
    }
}

/// Opens the training data, and tells the user what was decided about it. A `saved` schema takes
/// the place of detection.
pub(crate) fn open(
    files: &[PathBuf],
    saved: Option<&Schema>,
    options: &Options,
) -> Result<Dataset> {
    claim_standard_input(files)?;
    let data = match saved {
        Some(schema) => Dataset::open_with(files, schema, options)?,
        None => Dataset::open(files, options)?,
    };
    data.schema().to_string().lines().for_each(note);
    warn(&data);
    Ok(data)
}

/// Opens other data with the keys of the training data.
pub(crate) fn open_with(files: &[PathBuf], schema: &Schema, options: &Options) -> Result<Dataset> {
    claim_standard_input(files)?;
    Ok(Dataset::open_with(files, schema, options).inspect(warn)?)
}

/// A decoder may panic on a damaged file. The reader reports that as an error of its own.
fn hide_decoder_panics() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !heter_data::internal::is_decoding() {
                report(panic);
            }
        }));
    });
}

/// Two datasets on standard input would each get a part of it.
fn claim_standard_input(files: &[PathBuf]) -> Result<()> {
    static CLAIMED: AtomicBool = AtomicBool::new(false);
    for _ in files.iter().filter(|file| file.as_os_str() == "-") {
        if CLAIMED.swap(true, Ordering::Relaxed) {
            return Err(usage("standard input ('-') can be named only once"));
        }
        if io::stdin().is_terminal() {
            note("reading examples from the terminal; end them with Ctrl-D");
        }
    }
    Ok(())
}

fn warn(data: &Dataset) {
    data.warnings().iter().for_each(|warning| note(format_args!("warning: {warning}")));
}

/// What to add to `error`, if a flag would get past it.
pub(crate) fn hint(error: &anyhow::Error) -> &'static str {
    let own = match error.downcast_ref().map(heter_train::Error::root) {
        Some(heter_train::Error::Data(own)) => Some(own),
        _ => error.downcast_ref(),
    };
    match own {
        Some(Error::BadLine { .. }) => "; --skip-bad-lines passes over such lines",
        _ => "",
    }
}
