//! What was decided about the columns, and is saved with a model.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{DecimalMark, Error, Format, Options, name};

/// The revision of the rules that turn values into keys.
const VERSION: u32 = 1;

/// What a column is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Label,
    /// Whole numbers, each a category.
    Id,
    /// Texts, each a category.
    Text,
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
        !matches!(self, Self::Label | Self::Ignored | Self::Blank)
    }

    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Label => "label",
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
}

impl Column {
    pub(crate) fn new(name: String, kind: Kind) -> Self {
        Self { key_name: name::fold(&name), name, kind }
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
        let &Options { positive_at, decimal, .. } = options;
        Self { version: VERSION, format, named, positive_at, decimal, columns }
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
        if self.version != VERSION {
            return Err(Error::option(format!(
                "the saved data settings have version {}, and this build reads version {VERSION}",
                self.version
            )));
        }
        if self.format == Format::Auto || self.label().is_none() || self.slots() == 0 {
            return Err(Error::option("the saved data settings are incomplete"));
        }
        Ok(())
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Kind::*;
        write!(f, "format: {}", self.format)?;
        for kind in [Label, Count, Real, Id, Text, Weighted, Ignored, Blank] {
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
        Ok(())
    }
}
