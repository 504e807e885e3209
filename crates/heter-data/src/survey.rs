//! Deciding each column's kind from the first examples and the options.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use crate::error::quote;
use crate::number::{self, DecimalMark, Number};
use crate::schema::{Column, Kind};
use crate::{Error, Options, Schema, label, name};

/// Detection looks at this many examples...
pub(crate) const SAMPLE_ROWS: usize = 4096;
/// ...or at fewer, if they take this much memory.
pub(crate) const SAMPLE_BYTES: usize = 16 << 20;

/// Fewer examples than this draw no warning, since chance explains too much.
pub(crate) const ENOUGH_ROWS: usize = 20;

/// The most frequent value and how often it occurs. Of equally frequent ones, the largest.
pub(crate) fn mode(values: impl Iterator<Item = usize>) -> Option<(usize, usize)> {
    let mut counts = BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_insert(0) += 1);
    counts.into_iter().max_by_key(|&(_, count)| count)
}

/// What the sampled values of one column look like.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub(crate) whole: usize,
    pub(crate) fractional: usize,
    /// Numbers beyond exact reach, which a hexadecimal id like `1234e567` also looks like.
    pub(crate) huge: usize,
    pub(crate) text: usize,
}

impl Tally {
    pub(crate) fn of<'a>(cells: impl Iterator<Item = &'a [u8]>, mark: Option<DecimalMark>) -> Self {
        let mut tally = Self::default();
        for cell in cells {
            match number::parse(cell, mark) {
                Number::Whole(_) | Number::Ambiguous => tally.whole += 1,
                Number::Real(real) if real.fract().abs() > 0.0 => tally.fractional += 1,
                Number::Real(_) => tally.huge += 1,
                Number::Text => tally.text += 1,
                Number::Missing => {}
            }
        }
        tally
    }

    pub(crate) fn numbers(self) -> usize {
        self.whole + self.fractional + self.huge
    }

    /// Whether any text among the numbers is rare enough to be a mistake.
    pub(crate) fn is_numeric(self) -> bool {
        self.numbers() > self.text && self.text <= 1.max(self.numbers() / 50)
    }

    pub(crate) fn kind(self) -> Kind {
        match self {
            Self { fractional: 1.., .. } if self.is_numeric() => Kind::Real,
            Self { whole: 1.., text: 0, .. } => Kind::Id,
            _ => Kind::Text,
        }
    }
}

/// Marks the label and applies the options that name columns. Returns the label's index.
pub(crate) fn apply_options(
    columns: &mut [Column],
    options: &Options,
    file: &Path,
) -> Result<usize, Error> {
    let mut chosen: Vec<Option<(&str, Kind)>> = vec![None; columns.len()];
    for (flag, name, kind) in options.choices() {
        let index = find(columns, flag, name).map_err(|problem| Error::columns(file, problem))?;
        if let Some((other, _)) = chosen[index].replace((flag, kind))
            && other != flag
        {
            let problem = format!("column '{name}' is named in both {other} and {flag}");
            return Err(Error::columns(file, problem));
        }
    }
    let free = |&index: &usize| chosen[index].is_none() && columns[index].kind != Kind::Blank;
    let called = |label| columns.iter().position(|column| name::fold(&column.name) == label);
    let label = (chosen.iter().position(|choice| matches!(choice, Some((_, Kind::Label)))))
        .or_else(|| label::NAMES.into_iter().filter_map(called).find(free))
        .or_else(|| (0..columns.len()).find(free))
        .ok_or_else(|| Error::columns(file, "no column is left for the label"))?;
    for (column, choice) in columns.iter_mut().zip(chosen) {
        match (column.kind, choice) {
            (Kind::Weighted, Some((flag, Kind::Real | Kind::Text))) => {
                let problem = format!("{flag} does not apply to values that weigh their feature");
                return Err(Error::columns(file, problem));
            }
            (Kind::Count, Some((_, Kind::Real))) | (Kind::Id, Some((_, Kind::Text))) => {}
            (Kind::Real | Kind::Count, Some((_, Kind::Text))) => column.kind = Kind::Id,
            (_, Some((_, kind))) => column.kind = kind,
            (_, None) => {}
        }
    }
    columns[label].kind = Kind::Label;
    if !columns.iter().any(|column| column.kind.is_feature()) {
        return Err(Error::columns(file, "there is a label but no feature to learn from"));
    }
    Ok(label)
}

/// Refuses options that ask for something other than what a saved schema holds.
pub(crate) fn check_agreement(schema: &Schema, options: &Options) -> Result<(), Error> {
    let refuse = |asked: String, saved: String| {
        Err(Error::option(format!(
            "{asked} contradicts the saved data settings, in which {saved}; leave it out, or \
             train a new model"
        )))
    };
    if let Some(at) = options.positive_at.filter(|&at| schema.positive_at != Some(at)) {
        let saved = schema.positive_at.map_or("unset".into(), |saved| saved.to_string());
        return refuse(format!("--positive-at {at}"), format!("it is {saved}"));
    }
    for (flag, name, kind) in options.choices() {
        let column = &schema.columns[find(&schema.columns, flag, name).map_err(Error::option)?];
        let is_alike = matches!(
            (kind, column.kind),
            (Kind::Real, Kind::Count) | (Kind::Text, Kind::Id) | (Kind::Ignored, Kind::Blank)
        );
        if kind != column.kind && !is_alike {
            let saved = format!("column {} is '{}'", column.name, column.kind.describe());
            return refuse(format!("{flag} {name}"), saved);
        }
    }
    Ok(())
}

/// How a flag can name a column without the shell's quotes.
pub(crate) fn argument(column: &Column, index: usize) -> String {
    let is_plain = column.name.chars().all(|c| c.is_alphanumeric() || "_.:".contains(c));
    if is_plain { column.name.clone() } else { (index + 1).to_string() }
}

/// What may follow `--label`: the columns that look like labels, or else all that have a name.
pub(crate) fn other_labels(columns: &[Column], suits: impl Fn(usize) -> bool) -> String {
    let others = || columns.iter().enumerate().filter(|(_, column)| column.kind.is_feature());
    let mut offered: Vec<_> = others().filter(|&(index, _)| suits(index)).collect();
    if let [(index, column)] = offered[..] {
        return format!(" {}", argument(column, index));
    }
    if offered.is_empty() {
        offered.extend(others().filter(|(_, column)| column.name.parse::<u64>().is_err()));
    }
    match name::list(offered.iter().map(|(_, column)| column.name.as_str())) {
        names if names.is_empty() => names,
        names => format!(" from {names}"),
    }
}

/// A name wins over a number, since slots are often named by numbers.
fn find(columns: &[Column], flag: &str, wanted: &str) -> Result<usize, String> {
    let folded = name::fold(wanted);
    (columns.iter().position(|column| column.name == wanted))
        .or_else(|| columns.iter().position(|column| name::fold(&column.name) == folded))
        .or_else(|| wanted.trim().parse::<usize>().ok()?.checked_sub(1))
        .filter(|&index| index < columns.len())
        .ok_or_else(|| {
            let known = name::list(columns.iter().map(|column| column.name.as_str()));
            format!("{flag}: no column '{wanted}'; the columns are {known}")
        })
}

/// Warns of reals that are read as text, because of units or of too many words among them.
pub(crate) fn text_warning<'a>(
    column: &Column,
    cells: impl Iterator<Item = &'a [u8]> + Clone,
    mark: Option<DecimalMark>,
) -> Option<String> {
    fn without_unit(cell: &[u8]) -> &[u8] {
        let start = cell.iter().take_while(|&&byte| byte == b'$' || !byte.is_ascii()).count();
        let end = cell.iter().rposition(u8::is_ascii_digit).map_or(cell.len(), |last| last + 1);
        cell.get(start..end).unwrap_or(cell).trim_ascii()
    }
    let mut texts = cells.clone().filter(|cell| number::parse(cell, mark) == Number::Text);
    let text = (column.kind == Kind::Text).then(|| texts.next())??;
    let bare = Tally::of(cells.map(without_unit), mark);
    (bare.fractional > 0 && bare.numbers() > 4 * bare.text).then(|| {
        format!(
            "column {} is read as categories because of {}; leave only numbers in it to have \
             them bucketed",
            column.name,
            quote(text)
        )
    })
}

/// Warns of a category that never repeats in `rows` examples, such as a row number.
pub(crate) fn unique_warning<'a>(
    column: &Column,
    index: usize,
    rows: usize,
    mut cells: impl Iterator<Item = &'a [u8]>,
) -> Option<String> {
    let mut seen = HashSet::new();
    let unique = matches!(column.kind, Kind::Id | Kind::Text)
        && rows >= ENOUGH_ROWS
        && cells.all(|cell| seen.insert(cell))
        && seen.len() == rows;
    unique.then(|| {
        format!(
            "column {} is unique in each of the first {rows} rows, so it may only fill the \
             table; leave it out with --ignore {}",
            column.name,
            argument(column, index)
        )
    })
}
