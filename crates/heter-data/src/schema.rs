//! What was decided about the columns, and is saved with a model.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{DateOrder, DecimalMark, Delimiter, Error, Format, Options, name};

/// The revision of the rules that turn values into keys. A model keeps the one it was made by.
const VERSION: u32 = 2;

/// What a column is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Label,
    /// How much each example counts.
    Weight,
    /// Whole numbers, each a category.
    Id,
    /// Texts, each a category.
    Text,
    /// Dates and times, each a category however it is spelled.
    Date,
    /// One of Criteo's counts.
    Count,
    /// Numbers, bucketed by size.
    Real,
    /// Categories that each come with a weight.
    Weighted,
    Ignored,
    /// Has no name or no values, so other files need not have it.
    Blank,
}

impl Kind {
    pub(crate) fn is_feature(self) -> bool {
        !matches!(self, Self::Label | Self::Weight | Self::Ignored | Self::Blank)
    }

    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Label => "label",
            Self::Weight => "weight",
            Self::Date => "category (date)",
            Self::Id => "category (id)",
            Self::Text => "category (text)",
            Self::Count => "bucketed count",
            Self::Real => "bucketed number",
            Self::Weighted => "weighted",
            Self::Ignored => "ignored",
            Self::Blank => "unused",
        }
    }
}

/// A column of a table, or a slot of the other formats.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Column {
    /// As the header has it, or else the column's number.
    pub(crate) name: String,
    /// The name that goes into its keys.
    pub(crate) key_name: String,
    pub(crate) kind: Kind,
    /// If it holds lists: what parts their items in text without brackets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) list: Option<char>,
    /// Where buckets of reals are cut further.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) edges: Vec<f64>,
    /// Whether it was only guessed to hold ids, so that fractions in it are bucketed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) buckets_fractions: bool,
    /// Whether even the texts `3` and `3.0` stay apart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) verbatim: bool,
    /// Whether it came from the names of folders, which other data need not have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) partition: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Column {
    pub(crate) fn new(name: String, kind: Kind) -> Self {
        Self {
            key_name: name::fold(&name),
            name,
            kind,
            list: None,
            edges: Vec::new(),
            buckets_fractions: false,
            verbatim: false,
            partition: false,
        }
    }

    /// Takes the kind that its values suggest.
    pub(crate) fn guess(&mut self, kind: Kind) {
        (self.kind, self.buckets_fractions) = (kind, kind == Kind::Id);
    }
}

/// The label, the features and how their values become keys.
///
/// Its [`Display`](fmt::Display) form tells a user what was detected.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    version: u32,
    pub(crate) format: Format,
    /// Whether the names came from the data, rather than from the columns' positions.
    pub(crate) named: bool,
    pub(crate) positive_at: Option<f64>,
    /// The mark that the user chose, if any.
    #[serde(default)]
    pub(crate) decimal: Option<DecimalMark>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) real_labels: bool,
    /// The delimiter that the user chose, if any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) delimiter: Option<Delimiter>,
    /// The order that the user chose or the first dates showed, if any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) dates: Option<DateOrder>,
    /// In the order of the first file.
    pub(crate) columns: Vec<Column>,
}

impl Schema {
    pub(crate) fn new(
        format: Format,
        named: bool,
        options: &Options,
        columns: Vec<Column>,
    ) -> Self {
        let &Options { positive_at, decimal, real_labels, delimiter, dates, .. } = options;
        Self {
            version: VERSION,
            format,
            named,
            positive_at,
            decimal,
            real_labels,
            delimiter,
            dates,
            columns,
        }
    }

    /// The format of the data that this was detected from.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The number of slots: one for each feature column. Formats in which a slot can first appear
    /// on any line have one more, shared by the slots that the first lines did not show.
    pub fn slots(&self) -> usize {
        let features = self.columns.iter().filter(|column| column.kind.is_feature()).count();
        features + usize::from(self.format.names_slots())
    }

    /// The name of each slot's column.
    pub fn slot_names(&self) -> Vec<&str> {
        let names = self.slot_columns().into_iter().map(|index| &*self.columns[index].name);
        names.chain(self.format.names_slots().then_some("other slots")).collect()
    }

    /// Whether labels are any numbers, rather than chances from 0 to 1.
    pub fn has_real_labels(&self) -> bool {
        self.real_labels
    }

    /// Whether a feature's [value](crate::Batch::values) can be other than 1.
    pub fn has_values(&self) -> bool {
        self.columns.iter().any(|column| column.kind == Kind::Weighted)
    }

    /// Whether it was made by the first rules, which read bytes, times and maps otherwise.
    pub(crate) fn has_first_rules(&self) -> bool {
        self.version == 1
    }

    /// The size at which a feature's value is cut off.
    pub(crate) fn max_value(&self) -> f64 {
        if self.has_first_rules() { 1e6 } else { f64::INFINITY }
    }

    /// The index of the label among the columns.
    pub(crate) fn label(&self) -> Option<usize> {
        self.columns.iter().position(|column| column.kind == Kind::Label)
    }

    /// The index of each slot's column. Slots go by name, so the columns' order changes nothing.
    pub(crate) fn slot_columns(&self) -> Vec<usize> {
        let mut features: Vec<_> =
            (0..self.columns.len()).filter(|&i| self.columns[i].kind.is_feature()).collect();
        features.sort_by_cached_key(|&i| name::natural(&self.columns[i].key_name));
        features
    }

    /// Refuses a file whose kind of format is not that of the training data.
    pub(crate) fn check_format(&self, file: &Path, format: Format) -> Result<(), Error> {
        let found = if format.is_table() { "a table" } else { format.name() };
        let problem = format!(
            "this seems to be {found}, but the training data is {}; all inputs need the same \
             kind of format, which --format names where it is mistaken",
            self.format
        );
        if format.is_like(self.format) { Ok(()) } else { Err(Error::columns(file, problem)) }
    }

    /// Refuses a schema that was stored by other rules, or has been damaged since.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if !(1..=VERSION).contains(&self.version) {
            return Err(Error::option(format!(
                "the saved data settings have version {}, and this build reads up to {VERSION}",
                self.version
            )));
        }
        if self.format == Format::Auto || self.label().is_none() || self.slots() == 0 {
            return Err(Error::option("the saved data settings are incomplete"));
        }
        self.delimiter.map_or(Ok(()), Delimiter::check)
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Kind::*;
        write!(f, "format: {}", self.format)?;
        for kind in [Label, Weight, Count, Real, Id, Text, Date, Weighted, Ignored, Blank] {
            let columns = self.columns.iter().filter(|column| column.kind == kind);
            let mut names: Vec<_> = columns.map(|column| column.name.as_str()).collect();
            if self.format.names_slots() {
                names.sort_by_cached_key(|name| name::natural(name));
            }
            if names.is_empty() {
                continue;
            }
            let noun = match self.format {
                _ if !names.iter().all(|name| name.parse::<u64>().is_ok()) => "",
                Format::Libffm => "field",
                format if format.is_table() => "column",
                _ => "slot",
            };
            let gap = if noun.is_empty() { "" } else { ["s ", " "][usize::from(names.len() == 1)] };
            write!(f, "\n{}: {noun}{gap}{}", kind.describe(), name::list(names))?;
            if let (Label, Some(at)) = (kind, self.positive_at) {
                write!(f, ", positive from {at}")?;
            }
        }
        let lists = self.columns.iter().filter(|c| c.list.is_some() && c.kind.is_feature());
        match name::list(lists.map(|column| column.name.as_str())) {
            names if names.is_empty() => Ok(()),
            names => write!(f, "\nlists: {names}"),
        }
    }
}
