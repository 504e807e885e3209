//! How several callers, ranks or threads, come to report one outcome.

use heter_comm::{Group, Message, Rank, Sections};
use heter_store::Table;
use heter_store::internal::Decision;

use crate::error::{Error, Result};
use crate::names::Names;
use crate::ranks::describe;

/// What a caller knows of a step. Of several verdicts the least holds, in whatever order they meet.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    /// A caller has an error of its own.
    Failed { rank: Rank, cause: String },
    /// Two callers name different tables, or differ in their settings.
    Differs,
    /// A summed gradient is refused. One process would name the same table and key.
    Gradient { table: usize, key: u64, bits: u32 },
    /// The step has been taken, but for the updates that overflowed, of which this is one.
    Overflow { table: usize, key: u64 },
    /// A summed gradient is bad, in a table that skips such pushes.
    Skip,
    #[default]
    Fine,
}

impl Verdict {
    pub(crate) fn write(&self, message: &mut Message) {
        let (words, cause) = match self {
            Self::Failed { rank, cause } => ([0, rank.0 as u64, 0, 0], &**cause),
            Self::Differs => ([1, 0, 0, 0], ""),
            Self::Gradient { table, key, bits } => ([2, *table as u64, *key, u64::from(*bits)], ""),
            Self::Skip => ([3, 0, 0, 0], ""),
            Self::Overflow { table, key } => ([4, *table as u64, *key, 0], ""),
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
            [4, table, key, _] => Some(Self::Overflow { table: table as usize, key }),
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
    /// Whether a round has failed, after which there are no more.
    pub(crate) is_cut_off: bool,
}

impl<'a> Outcome<'a> {
    pub(crate) fn new(operation: &'static str, rank: Rank, names: &'a Names) -> Self {
        Self { operation, verdict: Verdict::Fine, rank, names, own: None, is_cut_off: false }
    }

    pub(crate) fn is_well(&self) -> bool {
        self.verdict == Verdict::Fine
    }

    pub(crate) fn decision(&self) -> Decision {
        match self.verdict {
            Verdict::Fine => Decision::Commit,
            Verdict::Skip => Decision::Skip,
            _ => Decision::Abort,
        }
    }

    /// Takes note that this caller cannot go on.
    pub(crate) fn fail(&mut self, cause: impl ToString) {
        self.learn(Verdict::Failed { rank: self.rank, cause: cause.to_string() });
    }

    /// Takes note that the others cannot be reached, which says more than any other error.
    pub(crate) fn cut_off(&mut self, error: heter_comm::Error) {
        self.fail(&error);
        (self.own, self.is_cut_off) = (Some(error.into()), true);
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
        if let Some(verdict) = self.shared(&error) {
            self.learn(verdict);
        } else if self.own.is_none() {
            self.fail(&error);
            self.own = Some(error);
        }
        None
    }

    /// As [`Self::note`], for the error of the table with this number.
    pub(crate) fn note_table(&mut self, number: usize, cause: heter_store::Error) {
        self.note::<()>(Err(Error::table(&self.names.in_order()[number], cause)));
    }

    /// The verdict for an error that every caller reports as its own, since it concerns a key.
    fn shared(&self, error: &Error) -> Option<Verdict> {
        let Error::Table { table, cause: heter_store::Error::Table(cause) } = error else {
            return None;
        };
        let table = self.names.number(table).ok()?;
        match *cause {
            heter_table::Error::Gradient { key, value } => {
                Some(Verdict::Gradient { table, key, bits: value.to_bits() })
            }
            heter_table::Error::Overflow { key } => Some(Verdict::Overflow { table, key }),
            _ => None,
        }
    }

    /// The result of a call whose verdict all of `group` share. If they differ in their settings,
    /// they compare `tables` in words, so that the error names the setting.
    pub(crate) fn conclude<'t>(
        &mut self,
        group: Option<&Group>,
        tables: impl Iterator<Item = &'t Table> + Clone,
    ) -> Result {
        if let (Some(group), Verdict::Differs) = (group, &self.verdict) {
            group.check_same(self.operation, &describe(tables))?;
        }
        self.result()
    }

    /// The error that the verdict stands for, if it stands for one.
    pub(crate) fn result(&mut self) -> Result {
        let failed = |rank, cause: &str| {
            let (operation, cause) = (self.operation.into(), cause.into());
            Error::Comm(heter_comm::Error::Failed { rank, operation, cause })
        };
        let of_table = |number: usize, cause: heter_table::Error| {
            Error::table(self.names.in_order().get(number).map_or("", String::as_str), cause)
        };
        Err(match self.verdict {
            Verdict::Failed { rank, ref cause } => {
                self.own.take().unwrap_or_else(|| failed(rank, cause))
            }
            Verdict::Differs => failed(self.rank, "the ranks' messages do not match"),
            Verdict::Gradient { table, key, bits } => {
                of_table(table, heter_table::Error::Gradient { key, value: f32::from_bits(bits) })
            }
            Verdict::Overflow { table, key } => {
                of_table(table, heter_table::Error::Overflow { key })
            }
            Verdict::Skip | Verdict::Fine => return Ok(()),
        })
    }
}
