//! Applying the options that name columns.

use std::path::Path;

use crate::schema::{Column, Kind};
use crate::{Error, Options, Schema, label, name};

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
            (Kind::Count, Some((_, Kind::Real))) | (Kind::Date, Some((_, Kind::Text))) => {}
            (Kind::Id | Kind::Real | Kind::Count, Some((_, Kind::Text))) => {
                (column.kind, column.buckets_fractions) = (Kind::Id, false);
            }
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
    if options.real_labels && !schema.real_labels {
        return refuse("--loss squared".into(), "labels are chances from 0 to 1".into());
    }
    for name in &options.list {
        let column =
            &schema.columns[find(&schema.columns, "--list", name).map_err(Error::option)?];
        if column.list.is_none() && schema.format.is_table() {
            return refuse(format!("--list {name}"), format!("column {} is no list", column.name));
        }
    }
    for (flag, name, kind) in options.choices() {
        let column = &schema.columns[find(&schema.columns, flag, name).map_err(Error::option)?];
        let is_alike = matches!(
            (kind, column.kind),
            (Kind::Real, Kind::Count)
                | (Kind::Text, Kind::Id | Kind::Date)
                | (Kind::Ignored, Kind::Blank)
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
pub(crate) fn find(columns: &[Column], flag: &str, wanted: &str) -> Result<usize, String> {
    let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
    find_among(&names, flag, wanted)
}

pub(crate) fn find_among(names: &[&str], flag: &str, wanted: &str) -> Result<usize, String> {
    let folded = name::fold(wanted);
    (names.iter().position(|&name| name == wanted))
        .or_else(|| names.iter().position(|name| name::fold(name) == folded))
        .or_else(|| wanted.trim().parse::<usize>().ok()?.checked_sub(1))
        .filter(|&index| index < names.len())
        .ok_or_else(|| {
            let known = name::list(names.iter().copied());
            format!("{flag}: no column '{wanted}'; the columns are {known}")
        })
}
