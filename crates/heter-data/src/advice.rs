//! Warnings of columns that are probably not read as the user wants.

use std::collections::HashSet;

use crate::choices::argument;
use crate::error::quote;
use crate::number::{self, DecimalMark, Number};
use crate::schema::{Column, Kind};
use crate::survey::{self, ENOUGH_ROWS, Tally};

/// The warnings of the column at `index`, whose `values` come from `rows` examples.
pub(crate) fn of_column(
    column: &Column,
    index: usize,
    rows: usize,
    values: &[&[u8]],
    mark: Option<DecimalMark>,
    in_table: bool,
) -> impl Iterator<Item = String> {
    let (name, argument) = (column.name.clone(), argument(column, index));
    let problem = (unique(column, rows, values, &argument))
        .into_iter()
        .chain(numbers_as_text(column, values, mark, &argument))
        .chain(in_table.then(|| unsplit_lists(column, values, &argument)).flatten())
        .chain(respelled_ids(column, values, &argument));
    problem.map(move |problem| format!("column {name} {problem}"))
}

/// A category that hardly repeats, such as a row number or a timestamp.
fn unique(column: &Column, rows: usize, values: &[&[u8]], argument: &str) -> Option<String> {
    let is_category = matches!(column.kind, Kind::Id | Kind::Text | Kind::Date);
    if !is_category || rows < ENOUGH_ROWS || values.len() < rows {
        return None;
    }
    let (mut seen, mut repeats) = (HashSet::new(), 0);
    for value in values {
        repeats += usize::from(!seen.insert(value));
        if repeats * 20 > values.len() {
            return None;
        }
    }
    Some(format!(
        "is unique in {} of the first {rows} rows, so it may only fill the table; leave it out \
         with --ignore {argument}",
        if repeats == 0 { "each" } else { "nearly all" }
    ))
}

/// Reals that are read as text: for their units, for words among them, or for their file's type.
fn numbers_as_text(
    column: &Column,
    values: &[&[u8]],
    mark: Option<DecimalMark>,
    argument: &str,
) -> Option<String> {
    const FEW_VALUES: usize = 32;
    fn without_unit(cell: &[u8]) -> &[u8] {
        let start = cell.iter().take_while(|&&byte| byte == b'$' || !byte.is_ascii()).count();
        let end = cell.iter().rposition(u8::is_ascii_digit).map_or(cell.len(), |last| last + 1);
        cell.get(start..end).unwrap_or(cell).trim_ascii()
    }
    let bare = (column.kind == Kind::Text)
        .then(|| Tally::of(values.iter().copied().map(without_unit), mark))
        .filter(|bare| bare.fractional > 0 && bare.numbers() > 4 * bare.text);
    match bare.map(|_| values.iter().find(|cell| number::parse(cell, mark) == Number::Text))? {
        Some(text) => Some(format!(
            "is read as categories because of {}; leave only numbers in it to have them bucketed",
            quote(text)
        )),
        None => (values.iter().collect::<HashSet<_>>().len() > FEW_VALUES).then(|| {
            format!(
                "is stored as text, and read as categories; bucket it with --numeric {argument}"
            )
        }),
    }
}

/// Cells like `[1, 2]`, or like `a|b` where the parts are fewer than their combinations.
fn unsplit_lists(column: &Column, values: &[&[u8]], argument: &str) -> Option<String> {
    if column.kind != Kind::Text || column.list.is_some() {
        return None;
    }
    let filled = || values.iter().copied().filter(|cell| !cell.is_empty());
    let is_bracketed = |cell: &[u8]| matches!(cell, [b'[', .., b']']);
    let joined = |separator: u8| {
        let example = filled().find(|cell| cell.contains(&separator))?;
        let cells: HashSet<_> = filled().collect();
        let parts = cells.iter().flat_map(|cell| cell.split(|&byte| byte == separator));
        let parts: HashSet<_> = parts.map(<[u8]>::trim_ascii).collect();
        (parts.len() < cells.len()).then_some(example)
    };
    let example = (filled().next().filter(|_| filled().all(is_bracketed)))
        .or_else(|| b"|;,".iter().copied().find_map(joined))?;
    Some(format!(
        "seems to hold lists, such as {}, and each is read as one text; split them with --list \
         {argument}",
        quote(example)
    ))
}

fn respelled_ids(column: &Column, values: &[&[u8]], argument: &str) -> Option<String> {
    let (one, other) = (column.kind == Kind::Id).then(|| survey::two_spellings(values))??;
    Some(format!(
        "has both {} and {}, which are read as one number; keep them apart with --categorical \
         {argument}",
        quote(one),
        quote(other)
    ))
}

/// A feature that gives the label away: all of one class, and none of the other, have one value.
pub(crate) fn twin(
    column: &Column,
    index: usize,
    labels: &[Option<f32>],
    cells: &[&[u8]],
) -> Option<String> {
    const ENOUGH_OF_A_CLASS: usize = 10;
    if !column.kind.is_feature() || cells.len() != labels.len() {
        return None;
    }
    let of_class = |class| cells.iter().zip(labels).filter(move |(_, l)| **l == Some(class));
    let marks = |class: f32| {
        let Some((mark, _)) = of_class(class).next() else { return false };
        of_class(class).all(|(cell, _)| cell == mark)
            && of_class(1.0 - class).all(|(cell, _)| cell != mark)
            && [0.0, 1.0].iter().all(|&class| of_class(class).count() >= ENOUGH_OF_A_CLASS)
    };
    (marks(0.0) || marks(1.0)).then(|| {
        format!(
            "column {} tells the label of each of the first {} rows; if it is not known before \
             the label is, leave it out with --ignore {}",
            column.name,
            labels.len(),
            argument(column, index)
        )
    })
}
