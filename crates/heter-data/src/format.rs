//! The formats and their names.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

/// The layout of a click log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// Detect it from the content.
    #[default]
    Auto,
    /// A table of a label, 13 counts and 26 categories.
    Criteo,
    /// A table with commas, tabs, semicolons, bars or spaces between its cells.
    Csv,
    /// Apache Parquet.
    Parquet,
    /// Apache Arrow, as a stream or a file (Feather).
    Arrow,
    /// JSON Lines: an object on each line.
    Jsonl,
    /// `label index:value ...`
    Libsvm,
    /// `label field:index:value ...`
    Libffm,
    /// PaddleRec's `slot:value ...`
    Slot,
    /// PaddleRec's `value:slot ...`
    Feasign,
    /// Paddle's MultiSlot: for each slot a count, then that many values.
    Multislot,
    /// Vowpal Wabbit's `label |namespace feature:value ...`
    Vw,
}

impl Format {
    /// Every format, with `Auto` first.
    pub const ALL: &[Format] = &[
        Self::Auto,
        Self::Criteo,
        Self::Csv,
        Self::Parquet,
        Self::Arrow,
        Self::Jsonl,
        Self::Libsvm,
        Self::Libffm,
        Self::Slot,
        Self::Feasign,
        Self::Multislot,
        Self::Vw,
    ];

    /// The name that [`FromStr`] takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Criteo => "criteo",
            Self::Csv => "csv",
            Self::Parquet => "parquet",
            Self::Arrow => "arrow",
            Self::Jsonl => "jsonl",
            Self::Libsvm => "libsvm",
            Self::Libffm => "libffm",
            Self::Slot => "slot",
            Self::Feasign => "feasign",
            Self::Multislot => "multislot",
            Self::Vw => "vw",
        }
    }

    pub(crate) fn is_table(self) -> bool {
        matches!(self, Self::Criteo | Self::Csv | Self::Parquet | Self::Arrow | Self::Jsonl)
    }

    /// Whether each value names its slot, so that a slot can first appear on any line.
    pub(crate) fn names_slots(self) -> bool {
        matches!(self, Self::Libffm | Self::Slot | Self::Feasign | Self::Vw)
    }

    /// Whether a line starts with its label, and each feature has a value.
    pub(crate) fn has_values(self) -> bool {
        matches!(self, Self::Libsvm | Self::Libffm | Self::Vw)
    }

    /// Whether files of both formats can fill one schema.
    pub(crate) fn is_like(self, other: Self) -> bool {
        let paired = |format| matches!(format, Self::Slot | Self::Feasign);
        self == other || (self.is_table() && other.is_table()) || (paired(self) && paired(other))
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        if name.eq_ignore_ascii_case("tsv") {
            return Ok(Self::Csv);
        }
        Self::ALL.iter().copied().find(|f| name.eq_ignore_ascii_case(f.name())).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|f| f.name()).collect();
            Error::option(format!("unknown format '{name}'; the formats are {}", names.join(", ")))
        })
    }
}
