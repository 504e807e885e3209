//! The collectives, each one or two rounds of messages.

use std::fmt::Display;

use crate::call_tag::first_outlier;
use crate::{Element, Error, Group, Message, Reduce};

/// Up to this many bytes sent per rank, a second round costs more than the bytes that it saves.
const ONE_ROUND_BYTES: usize = 64 << 10;

impl Group {
    /// Returns once all members have called it.
    pub fn barrier(&self, operation: &str) -> Result<(), Error> {
        self.round_with(operation, format_args!("barrier"), |_, _| {}, |_| Some(()))
    }

    /// Sends the first `counts[0]` of `values` to position 0, the next `counts[1]` to position 1,
    /// and so on. Returns what each member sent here.
    pub fn all_to_all<T: Element>(
        &self,
        operation: &str,
        values: &[T],
        counts: &[usize],
    ) -> Result<Vec<Vec<T>>, Error> {
        self.check_counts(operation, counts, values.len(), None)?;
        let kind = format_args!("all-to-all of {}", T::NAME);
        self.round_with(operation, kind, split(values, counts), parts)
    }

    /// Returns the `values` of every member, by position. Their lengths may differ.
    pub fn all_gather<T: Element>(
        &self,
        operation: &str,
        values: &[T],
    ) -> Result<Vec<Vec<T>>, Error> {
        let fill = |_, message: &mut Message| message.put(values);
        self.round_with(operation, format_args!("all-gather of {}", T::NAME), fill, parts)
    }

    /// As [`all_gather`](Self::all_gather) on the members at the positions `roots`. The others get
    /// empty parts.
    pub fn gather<T: Element>(
        &self,
        operation: &str,
        roots: &[usize],
        values: &[T],
    ) -> Result<Vec<Vec<T>>, Error> {
        roots.iter().try_for_each(|&root| self.check_root(operation, root))?;
        let fill = |to, message: &mut Message| {
            message.put(if roots.contains(&to) { values } else { &[] });
        };
        self.round_with(operation, format_args!("gather of {} to {roots:?}", T::NAME), fill, parts)
    }

    /// Returns the `values` of the member at position `root`. Those of the others are not read.
    pub fn broadcast<T: Element>(
        &self,
        operation: &str,
        root: usize,
        values: &[T],
    ) -> Result<Vec<T>, Error> {
        self.check_root(operation, root)?;
        let values = if self.position() == root { values } else { &[] };
        self.round_with(
            operation,
            format_args!("broadcast of {} from {root}", T::NAME),
            |_, message| message.put(values),
            |messages| Some(messages[root].sections().read()?.to_vec()),
        )
    }

    /// Fills `whole` with the `part` of each member in turn, `counts[p]` values from position `p`.
    pub fn all_gather_into<T: Element>(
        &self,
        operation: &str,
        part: &[T],
        whole: &mut [T],
        counts: &[usize],
    ) -> Result<(), Error> {
        self.check_counts(operation, counts, whole.len(), Some(part.len()))?;
        let read = |messages: &[Message]| {
            let mut rest = whole;
            messages.iter().zip(counts).try_for_each(|(message, &count)| {
                rest.split_off_mut(..count)?.copy_from_slice(section(message, count)?);
                Some(())
            })
        };
        let kind = format_args!("all-gather of {counts:?} {}", T::NAME);
        self.round_with(operation, kind, |_, message| message.put(part), read)
    }

    /// Combines `whole` over the members and splits it, `counts[p]` values to position `p`,
    /// which gets them in `part`.
    pub fn reduce_scatter<T: Element>(
        &self,
        operation: &str,
        whole: &[T],
        part: &mut [T],
        counts: &[usize],
        how: Reduce,
    ) -> Result<(), Error> {
        self.check_counts(operation, counts, whole.len(), Some(part.len()))?;
        let kind = format_args!("scattered {how:?} of {counts:?} {}", T::NAME);
        self.round_with(operation, kind, split(whole, counts), |messages| {
            reduce(messages, part, how)
        })
    }

    /// Combines `values` over the members, in place. All get the same bits.
    pub fn all_reduce<T: Element>(
        &self,
        operation: &str,
        values: &mut [T],
        how: Reduce,
    ) -> Result<(), Error> {
        let len = values.len();
        // Between two ranks both ways send the same bytes.
        if self.size() > 2 && size_of_val(values) * self.size() > ONE_ROUND_BYTES {
            let counts = self.even_counts(len);
            let mut part = vec![T::zeroed(); counts[self.position()]];
            self.reduce_scatter(operation, values, &mut part, &counts, how)?;
            return self.all_gather_into(operation, &part, values, &counts);
        }
        // Both closures need the values, though never at once.
        let values = std::cell::RefCell::new(values);
        self.round_with(
            operation,
            format_args!("{how:?} of {len} {}", T::NAME),
            |_, message| message.put(&values.borrow()),
            |messages| reduce(messages, &mut values.borrow_mut(), how),
        )
    }

    /// Returns this member's value if the `outcome` is good on all members.
    ///
    /// # Errors
    /// [`Error::Failed`] with the first member's failure, the same on all. The group stays usable.
    pub fn agree<T>(&self, operation: &str, outcome: Result<T, impl Display>) -> Result<T, Error> {
        let failed = |rank, cause| Error::Failed { rank, operation: operation.to_owned(), cause };
        let outcome = outcome.map_err(|cause| cause.to_string());
        let fill = |_, message: &mut Message| {
            if let Err(cause) = &outcome {
                message.put(cause.as_bytes());
            }
        };
        let first_failure = |messages: &[Message]| {
            Some(messages.iter().zip(self.ranks()).find_map(|(message, &rank)| {
                Some(failed(rank, String::from_utf8_lossy(message.sections().read()?).into_owned()))
            }))
        };
        match self.round_with(operation, format_args!("agreement"), fill, first_failure)? {
            Some(error) => Err(error),
            None => outcome.map_err(|cause| failed(self.rank(), cause)),
        }
    }

    /// Checks that all members have the same `text`, which describes `what` a line per setting.
    ///
    /// # Errors
    /// [`Error::Disagreement`] with the first line that differs. The group stays usable.
    pub fn check_same(&self, what: &str, text: &str) -> Result<(), Error> {
        let texts = self.all_gather(what, text.as_bytes())?;
        if texts.iter().all(|other| other == text.as_bytes()) {
            return Ok(());
        }
        first_outlier(&texts).map_or(Ok(()), |(odd, usual)| {
            let lines = |at: usize| texts[at].split(|&byte| byte == b'\n');
            let same = lines(odd).zip(lines(usual)).take_while(|(a, b)| a == b).count();
            let line = |at| String::from_utf8_lossy(lines(at).nth(same).unwrap_or(b"nothing"));
            Err(Error::Disagreement {
                what: what.to_owned(),
                rank: self.ranks()[odd],
                found: line(odd).into_owned(),
                other: self.ranks()[usual],
                expected: line(usual).into_owned(),
            })
        })
    }

    pub(crate) fn check_root(&self, operation: &str, root: usize) -> Result<(), Error> {
        if root < self.size() {
            return Ok(());
        }
        Err(self.abort(operation, format!("root {root} is not one of {} ranks", self.size())))
    }

    pub(crate) fn check_counts(
        &self,
        operation: &str,
        counts: &[usize],
        whole: usize,
        part: Option<usize>,
    ) -> Result<(), Error> {
        let total = counts.iter().try_fold(0usize, |total, &count| total.checked_add(count));
        let reason = if counts.len() != self.size() || total != Some(whole) {
            format!("counts {counts:?} do not deal {whole} values to {} ranks", self.size())
        } else if let Some(part) = part.filter(|&part| part != counts[self.position()]) {
            format!("its part has {part} values, but its count is {}", counts[self.position()])
        } else {
            return Ok(());
        };
        Err(self.abort(operation, reason))
    }
}

/// As [`Group::agree`], but a member that failed gets its own error back, with its type.
pub fn agree<T, E: Display + From<Error>>(
    group: &Group,
    operation: &str,
    outcome: Result<T, E>,
) -> Result<T, E> {
    let agreed = group.agree(operation, outcome.as_ref()).map(drop);
    outcome.and_then(|value| Ok(agreed.map(|()| value)?))
}

/// Fills the messages, in order, with consecutive runs of `values`.
fn split<T: Element>(mut values: &[T], counts: &[usize]) -> impl FnMut(usize, &mut Message) {
    move |to, message| {
        let (part, rest) = values.split_at(counts[to]);
        message.put(part);
        values = rest;
    }
}

fn section<T: Element>(message: &Message, len: usize) -> Option<&[T]> {
    message.sections().read().filter(|values| values.len() == len)
}

fn parts<T: Element>(messages: &[Message]) -> Option<Vec<Vec<T>>> {
    messages.iter().map(|message| Some(message.sections().read()?.to_vec())).collect()
}

fn reduce<T: Element>(messages: &[Message], total: &mut [T], how: Reduce) -> Option<()> {
    let (first, rest) = messages.split_first()?;
    total.copy_from_slice(section(first, total.len())?);
    for message in rest {
        T::reduce(total, section(message, total.len())?, how);
    }
    Some(())
}
