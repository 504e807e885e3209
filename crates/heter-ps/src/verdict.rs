//! How several callers, ranks or handles, come to report one outcome.

use heter_comm::{Message, Rank, Sections};

use crate::error::{Error, Result, TableError};
use crate::names::Names;

/// What a caller knows of a step. Of several verdicts the least holds, in whatever order they meet.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    /// A caller has an error of its own.
    Failed { rank: Rank, cause: String },
    /// Two callers name different tables, or differ in their settings.
    Differs,
    /// A summed gradient is refused. One process would name the same table and key.
    Gradient { table: usize, key: u64, bits: u32 },
    /// A summed gradient is bad, in a table that skips such pushes.
    Skip,
    /// All is well so far, but a caller must still reload optimizer state, which can fail.
    Reloading,
    #[default]
    Fine,
}

impl Verdict {
    pub(crate) fn is_well(&self) -> bool {
        *self >= Self::Reloading
    }

    pub(crate) fn write(&self, message: &mut Message) {
        let (words, cause) = match self {
            Self::Failed { rank, cause } => ([0, rank.0 as u64, 0, 0], &**cause),
            Self::Differs => ([1, 0, 0, 0], ""),
            Self::Gradient { table, key, bits } => ([2, *table as u64, *key, u64::from(*bits)], ""),
            Self::Skip => ([3, 0, 0, 0], ""),
            Self::Reloading => ([4, 0, 0, 0], ""),
            // The usual verdict is the shortest.
            Self::Fine => return message.put::<u64>(&[]),
        };
        message.put(&words);
        message.put(cause.as_bytes());
    }

    pub(crate) fn read(sections: &mut Sections) -> Option<Self> {
        let words = sections.read::<u64>()?;
        if words.is_empty() {
            return Some(Self::Fine);
        }
        let cause = String::from_utf8_lossy(sections.read()?).into_owned();
        match *words {
            [0, rank, ..] => Some(Self::Failed { rank: Rank(rank as usize), cause }),
            [1, ..] => Some(Self::Differs),
            [2, table, key, bits] => {
                Some(Self::Gradient { table: table as usize, key, bits: bits as u32 })
            }
            [3, ..] => Some(Self::Skip),
            [4, ..] => Some(Self::Reloading),
            _ => None,
        }
    }
}

/// One caller's side of a step: the verdict so far, and the error that it found itself.
pub(crate) struct Outcome<'a> {
    pub(crate) operation: &'static str,
    pub(crate) verdict: Verdict,
    rank: Rank,
    names: &'a Names,
    own: Option<Error>,
}

impl<'a> Outcome<'a> {
    pub(crate) fn new(operation: &'static str, rank: Rank, names: &'a Names) -> Self {
        Self { operation, verdict: Verdict::Fine, rank, names, own: None }
    }

    pub(crate) fn is_well(&self) -> bool {
        self.verdict.is_well()
    }

    pub(crate) fn learn(&mut self, verdict: Verdict) {
        if verdict < self.verdict {
            self.verdict = verdict;
        }
    }

    /// Takes note of an error, so that the others hear of it in the next round.
    pub(crate) fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        if let Error::Table { table, cause: TableError::Table(cause) } = &error
            && let heter_table::Error::Gradient { key, value } = *cause
            && let Ok(table) = self.names.number(table)
        {
            self.learn(Verdict::Gradient { table, key, bits: value.to_bits() });
        } else if self.own.is_none() {
            self.learn(Verdict::Failed { rank: self.rank, cause: error.to_string() });
            self.own = Some(error);
        }
        None
    }

    /// The error that the verdict stands for, if it stands for one.
    pub(crate) fn result(&mut self) -> Result {
        let failed = |rank, cause: &str| {
            let (operation, cause) = (self.operation.into(), cause.into());
            Error::Comm(heter_comm::Error::Failed { rank, operation, cause })
        };
        match &self.verdict {
            Verdict::Failed { rank, cause } => {
                Err(self.own.take().unwrap_or_else(|| failed(*rank, cause)))
            }
            Verdict::Differs => Err(failed(self.rank, "the ranks' messages do not match")),
            &Verdict::Gradient { table, key, bits } => {
                let table = self.names.in_order().get(table).map_or("", String::as_str);
                let value = f32::from_bits(bits);
                Err(Error::table(table, heter_table::Error::Gradient { key, value }))
            }
            Verdict::Skip | Verdict::Reloading | Verdict::Fine => Ok(()),
        }
    }
}
