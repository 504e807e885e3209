//! Detecting a table's schema.

use std::collections::HashMap;

use super::row::{LIST_SEPARATOR, Row};
use super::{TableFile, criteo};
use crate::label::{self, LabelRule};
use crate::schema::{Column, Kind};
use crate::survey::{self, SAMPLE_ROWS, Tally};
use crate::{Error, Format, Options, Schema};

/// Detects a schema from the first of `tables`, and the others that are laid out alike.
pub(crate) fn infer(
    tables: &[&TableFile],
    options: &Options,
    warnings: &mut Vec<String>,
) -> Result<Schema, Error> {
    let table = tables[0];
    let rows: Vec<(&TableFile, &Row)> = (tables.iter().copied())
        .filter(|other| other.header == table.header && other.width == table.width)
        .flat_map(|table| table.sample().map(move |row| (table, row)))
        .take(SAMPLE_ROWS)
        .collect();
    let Some((_, first_row)) = rows.first() else {
        let first = table.first.iter().find_map(|row| row.as_ref().err());
        let no_rows = || Error::empty(&table.file, "it has no rows");
        return Err(first.map_or_else(no_rows, |first| Error::no_good_line(&table.file, first)));
    };
    let cells = |column| rows.iter().map(move |(_, row)| row.cell(column));
    let filled = |column| cells(column).filter(|cell| !cell.is_empty()).count();
    let tally = |column| {
        let values = cells(column).flat_map(|cell| cell.split(|&byte| byte == LIST_SEPARATOR));
        Tally::of(values, table.mark)
    };

    if let Some(header) = table.header.as_ref().filter(|h| filled(h.len()) * 2 > table.first.len())
    {
        let problem = format!(
            "{} columns under a header of {}; name every column, or have R leave out its row names",
            table.width,
            header.len()
        );
        return Err(Error::ambiguous(&table.file, first_row.line.number, problem));
    }
    let mut columns = match &table.header {
        Some(header) => named_columns(header),
        None => numbered_columns(table.width, rows.len(), filled),
    };
    let forced = options.format == Format::Criteo;
    let features = criteo::locate(table, &columns, forced);
    if features.is_none()
        && (forced || (table.header.is_none() && criteo::first_count(table) == Some(0)))
        && (forced || options.label.is_none())
    {
        let problem = criteo::wrong_width(table.width);
        return Err(Error::ambiguous(&table.file, first_row.line.number, problem));
    }
    for (feature, &index) in features.iter().flatten().enumerate() {
        criteo::assign(&mut columns[index], feature, tally(index));
        if table.header.is_none() {
            columns[index].name = criteo::name(feature);
        }
    }
    for (index, column) in columns.iter_mut().enumerate() {
        if column.kind != Kind::Blank && !features.iter().flatten().any(|&at| at == index) {
            column.kind = tally(index).kind();
        }
    }
    let label = survey::apply_options(&mut columns, options, &table.file)?;
    if features.is_some() && label == 0 {
        columns[0].key_name = "label".into();
    }
    check_distinct(table, &columns)?;

    if !options.unlabelled {
        let labels: Vec<_> =
            rows.iter().map(|(t, row)| (&*t.file, row.line.number, row.cell(label))).collect();
        let rule = LabelRule { positive_at: options.positive_at, mark: table.mark };
        let suits = |index| rule.positive_at.is_none() && rule.suits(cells(index));
        let instead = || survey::other_labels(&columns, suits);
        warnings.extend(rule.check(&table.describe(label), &labels, instead)?);
    }
    let is_guess = options.label.is_none() && !label::NAMES.contains(&&*columns[label].key_name);
    if is_guess && table.header.is_some() && options.positive_at.is_some() {
        warnings.push(format!(
            "--positive-at applies to column {}, since it is the first; choose another with --label",
            columns[label].name
        ));
    }
    for (index, column) in columns.iter().enumerate() {
        warnings.extend(survey::unique_warning(column, index, rows.len(), cells(index)));
        warnings.extend(survey::text_warning(column, cells(index), table.mark));
        let is_guessed = column.kind == Kind::Text && features.is_none();
        if is_guessed && rows.len() == SAMPLE_ROWS && filled(index) == 0 {
            warnings.push(format!(
                "column {} is empty in the first {SAMPLE_ROWS} rows, and is read as categories; \
                 if numbers follow, pass --numeric {}",
                column.name,
                survey::argument(column, index)
            ));
        }
        if column.kind == Kind::Blank && filled(index) * 2 > rows.len() {
            let number = index + 1;
            warnings.push(format!(
                "column {number} has no name and is left out; use it with --categorical {number} \
                 or --numeric {number}"
            ));
        }
    }
    let format = if features.is_some() { Format::Criteo } else { table.format };
    Ok(Schema::new(format, table.header.is_some(), options, columns))
}

/// A column that is not used, under a key name that no header has.
fn blank(index: usize) -> Column {
    Column { name: (index + 1).to_string(), key_name: format!("_{}", index + 1), kind: Kind::Blank }
}

fn named_columns(header: &[String]) -> Vec<Column> {
    let column = |(index, name): (usize, &String)| match name.as_str() {
        "" => blank(index),
        _ => Column::new(name.clone(), Kind::Text),
    };
    header.iter().enumerate().map(column).collect()
}

/// Empty columns, and those at the right edge that hold a few stray notes, do not count: the keys
/// of the others are what they would be without them.
fn numbered_columns(width: usize, rows: usize, filled: impl Fn(usize) -> usize) -> Vec<Column> {
    let end = (0..width).rfind(|&index| filled(index) * 100 > rows).map_or(0, |last| last + 1);
    let mut used = 0;
    let column = |index| {
        if index >= end || filled(index) == 0 {
            return blank(index);
        }
        used += 1;
        Column { name: (index + 1).to_string(), key_name: used.to_string(), kind: Kind::Text }
    };
    (0..width).map(column).collect()
}

fn check_distinct(table: &TableFile, columns: &[Column]) -> Result<(), Error> {
    let mut seen = HashMap::new();
    let is_used = |column: &Column| !matches!(column.kind, Kind::Ignored | Kind::Blank);
    for (index, column) in columns.iter().enumerate().filter(|(_, column)| is_used(column)) {
        if let Some(other) = seen.insert(&column.key_name, index) {
            let problem = format!(
                "{} and {} have the same name; rename one, or pass --ignore {}",
                table.describe(other),
                table.describe(index),
                index + 1
            );
            return Err(Error::columns(&table.file, problem));
        }
    }
    Ok(())
}
