//! Reading labels.

use std::path::Path;

use crate::Error;
use crate::error::quote;
use crate::number::{self, DecimalMark, Number};
use crate::survey::ENOUGH_ROWS;

/// The names that make a column the label, best first.
pub(crate) const NAMES: [&str; 4] = ["label", "click", "clicked", "target"];

/// The truth that a word stands for.
pub(crate) fn truth(cell: &[u8]) -> Option<bool> {
    [("true", true), ("false", false), ("yes", true), ("no", false)]
        .into_iter()
        .find_map(|(word, truth)| cell.eq_ignore_ascii_case(word.as_bytes()).then_some(truth))
}

/// Turns a cell into 0 or 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LabelRule {
    pub(crate) positive_at: Option<f64>,
    pub(crate) mark: Option<DecimalMark>,
}

impl LabelRule {
    #[inline]
    pub(crate) fn read(self, cell: &[u8]) -> Result<f32, String> {
        let number = number::parse(cell, self.mark);
        let positive = match (self.positive_at, number) {
            (None, Number::Whole(whole @ -1..=1)) => Some(whole == 1),
            // One letter is a label here, but may be a column's name elsewhere.
            (None, _) => match cell {
                b"t" | b"T" | b"y" | b"Y" => Some(true),
                b"f" | b"F" | b"n" | b"N" => Some(false),
                _ => truth(cell),
            },
            (Some(at), _) => number.value().filter(|x| x.is_finite()).map(|x| x >= at),
        };
        positive.map(f32::from).ok_or_else(|| self.complaint(cell, number))
    }

    #[cold]
    fn complaint(self, cell: &[u8], number: Number) -> String {
        let shown = quote(cell);
        match (self.positive_at, number) {
            _ if cell.is_empty() => "the label is empty; fill it in or remove the line".into(),
            (_, Number::Ambiguous) => number::ambiguity(cell),
            (Some(_), _) => format!("label {shown} is not a finite number, as --positive-at needs"),
            (None, Number::Whole(_) | Number::Real(_)) => format!(
                "label {shown} is not 0/1, -1/+1 or true/false; \
                 correct it, or set a threshold with --positive-at"
            ),
            (None, _) => format!("label {shown} is not 0/1, -1/+1 or true/false; correct it"),
        }
    }

    /// Whether `cells` are all labels, and of both classes.
    pub(crate) fn suits<'a>(self, cells: impl Iterator<Item = &'a [u8]>) -> bool {
        let labels: Result<Vec<_>, _> = cells.map(|cell| self.read(cell)).collect();
        labels.is_ok_and(|labels| labels.contains(&0.0) && labels.contains(&1.0))
    }

    /// Refuses a column that is no label at all, which skipping bad lines would only hide, and
    /// returns a warning if it shows one class only.
    ///
    /// `sample` holds each cell with its file and line. `column` names the column in a message, and
    /// `instead` gives the words that offer others.
    pub(crate) fn check(
        self,
        column: &str,
        sample: &[(&Path, u64, &[u8])],
        instead: impl FnOnce() -> String,
    ) -> Result<Option<String>, Error> {
        let refuse = |&(file, line, _): &(&Path, u64, &[u8]), problem: String| {
            Err(Error::ambiguous(file, line, format!("{column}: {problem}")))
        };
        let filled = || sample.iter().filter(|(.., cell)| !cell.is_empty());
        let bad: Vec<_> = filled().filter_map(|at| Some((at, self.read(at.2).err()?))).collect();
        if bad.len() * 2 > filled().count() {
            let (at, complaint) = &bad[0];
            let fault =
                complaint.rsplit_once("; correct it").map_or(&**complaint, |(fault, _)| fault);
            let rated = self.positive_at.is_none() && number::parse(at.2, self.mark).is_number();
            let threshold = if rated { "set a threshold with --positive-at, or " } else { "" };
            return refuse(
                at,
                format!("{fault}; {threshold}choose the column with --label{}", instead()),
            );
        }
        let first = |x| sample.iter().find(|at| number::parse(at.2, self.mark) == Number::Whole(x));
        if let (None, Some(at), Some(_)) = (self.positive_at, first(-1), first(0)) {
            let both =
                "the labels include both -1 and 0; say where positive starts with --positive-at";
            return refuse(at, both.into());
        }
        let labels: Vec<_> = filled().filter_map(|at| self.read(at.2).ok()).collect();
        let one_class =
            labels.len() >= ENOUGH_ROWS && labels.iter().all(|&label| label == labels[0]);
        Ok(one_class.then(|| {
            format!(
                "{column}: the first {} labels are all {}; check {}, and shuffle a file that is \
                 sorted by its label",
                labels.len(),
                if labels[0] == 1.0 { "positive" } else { "negative" },
                if self.positive_at.is_some() { "--positive-at" } else { "--label" },
            )
        }))
    }
}
