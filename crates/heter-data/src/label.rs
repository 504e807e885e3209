//! Reading labels and weights.

use std::path::Path;

use crate::error::quote;
use crate::number::{self, DecimalMark, Number};
use crate::survey::ENOUGH_ROWS;
use crate::{Error, Schema};

/// The names that make a column the label, best first.
pub(crate) const NAMES: [&str; 4] = ["label", "click", "clicked", "target"];

/// The remedies for a label that is a number, but no chance.
const RATINGS: &str =
    "predict the number with --loss squared, or set a threshold with --positive-at";

/// The truth that a word stands for.
pub(crate) fn truth(cell: &[u8]) -> Option<bool> {
    [("true", true), ("false", false), ("yes", true), ("no", false)]
        .into_iter()
        .find_map(|(word, truth)| cell.eq_ignore_ascii_case(word.as_bytes()).then_some(truth))
}

pub(crate) fn weight(cell: &[u8], mark: Option<DecimalMark>) -> Result<f32, String> {
    match number::parse(cell, mark) {
        Number::Ambiguous => Err(number::ambiguity(cell)),
        number => (number.value().map(|weight| weight as f32))
            .filter(|weight| (0.0..=f32::MAX).contains(weight))
            .ok_or_else(|| format!("weight {} is not a finite number of 0 or more", quote(cell))),
    }
}

/// Turns a cell into a label.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LabelRule {
    pub(crate) positive_at: Option<f64>,
    pub(crate) real: bool,
    pub(crate) mark: Option<DecimalMark>,
}

impl LabelRule {
    pub(crate) fn of(schema: &Schema, mark: Option<DecimalMark>) -> Self {
        Self { positive_at: schema.positive_at, real: schema.real_labels, mark }
    }

    #[inline(always)]
    pub(crate) fn read(self, cell: &[u8]) -> Result<f32, String> {
        match (self.positive_at, cell) {
            (None, &[digit @ (b'0' | b'1')]) => Ok(f32::from(digit - b'0')),
            _ => self.parse(cell),
        }
    }

    fn parse(self, cell: &[u8]) -> Result<f32, String> {
        let number = number::parse(cell, self.mark);
        let positive = match (self.positive_at, number) {
            (None, Number::Whole(whole @ -1..=1)) if !self.real => Some(whole == 1),
            (None, Number::Whole(_) | Number::Real(_)) => {
                let allowed = if self.real { f32::MIN..=f32::MAX } else { 0.0..=1.0 };
                let label = number.value().map(|x| x as f32).filter(|x| allowed.contains(x));
                return label.ok_or_else(|| self.complaint(cell, number));
            }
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
            _ if self.real => format!("label {shown} is not a finite number; correct it"),
            (None, Number::Whole(_) | Number::Real(_)) => {
                format!("label {shown} is not 0/1, -1/+1 or true/false; correct it, or {RATINGS}")
            }
            (None, _) => format!("label {shown} is not 0/1, -1/+1 or true/false; correct it"),
        }
    }

    /// Whether `cells` are all labels, and of both classes.
    pub(crate) fn suits<'a>(self, cells: impl Iterator<Item = &'a [u8]>) -> bool {
        let class = |cell| self.read(cell).ok().filter(|label| [0.0, 1.0].contains(label));
        let labels: Option<Vec<_>> = cells.map(class).collect();
        labels.is_some_and(|labels| labels.contains(&0.0) && labels.contains(&1.0))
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
            let rated = self.positive_at.is_none()
                && !self.real
                && number::parse(at.2, self.mark).is_number();
            let threshold = if rated { format!("{RATINGS}, or ") } else { String::new() };
            return refuse(
                at,
                format!("{fault}; {threshold}choose the column with --label{}", instead()),
            );
        }
        let first = |x| sample.iter().find(|at| number::parse(at.2, self.mark) == Number::Whole(x));
        if !self.real
            && let (None, Some(at), Some(_)) = (self.positive_at, first(-1), first(0))
        {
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
                match labels[0] {
                    1.0 if !self.real => "positive",
                    0.0 if !self.real => "negative",
                    _ => "equal",
                },
                if self.positive_at.is_some() { "--positive-at" } else { "--label" },
            )
        }))
    }
}
