//! Detecting a table's schema.

use std::collections::HashMap;

use super::row::{LIST_SEPARATOR, Row, trim};
use super::{Declared, TableFile, criteo, list};
use crate::date::{self, Date};
use crate::label::{self, LabelRule};
use crate::schema::{Column, Kind};
use crate::survey::{self, SAMPLE_ROWS, Tally};
use crate::{DateOrder, Error, Format, Options, Schema, advice, choices};

/// The sampled rows, each with its table.
type Sample<'a> = [(&'a TableFile, &'a Row)];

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
    for name in &options.list {
        let index =
            choices::find(&columns, "--list", name).map_err(|e| Error::columns(&table.file, e))?;
        columns[index].list = Some(list::separator(cells(index)));
    }
    // The cells of each column that is split here.
    let mut split = HashMap::new();
    let own_columns = columns.len() - table.partitions.values.len();
    for (index, column) in columns.iter_mut().enumerate() {
        column.partition = index >= own_columns;
        if table.field(index).is_list {
            column.list = Some('|');
        } else if let Some(separator) = column.list {
            let mut lists = vec![Vec::new(); rows.len()];
            cells(index)
                .zip(&mut lists)
                .for_each(|(cell, list)| list::split(cell, separator, list));
            split.insert(index, lists);
        }
    }
    let values = |index: usize| -> Vec<&[u8]> {
        let cells: Vec<_> = match split.get(&index) {
            Some(lists) => lists.iter().map(Vec::as_slice).collect(),
            None if table.field(index).is_list => cells(index).collect(),
            None => return cells(index).collect(),
        };
        cells
            .into_iter()
            .flat_map(|cell| cell.split(|&byte| byte == LIST_SEPARATOR).map(trim))
            .collect()
    };

    for (index, column) in columns.iter_mut().enumerate() {
        let values = values(index);
        if let Some(feature) = features.iter().flatten().position(|&at| at == index) {
            criteo::assign(column, feature, Tally::of(values.into_iter(), table.mark));
            if table.header.is_none() {
                column.name = criteo::name(feature);
            }
        } else if column.kind != Kind::Blank {
            guess(column, table, table.field(index).declared, &values);
        }
    }
    let label = choices::apply_options(&mut columns, options, &table.file)?;
    if features.is_some() && label == 0 {
        columns[0].key_name = "label".into();
    }
    separate_names(table, &mut columns)?;
    let dates = settle_dates(&mut columns, values, options, warnings);
    if !options.unlabelled {
        check_label(&rows, &columns, label, options, warnings)?;
    }
    for (index, column) in columns.iter_mut().enumerate() {
        let values = values(index);
        survey::refine(column, &values, table.mark);
        warnings.extend(advice::of_column(column, index, rows.len(), &values, table.mark, true));
        let is_guessed = column.kind == Kind::Text
            && features.is_none()
            && table.field(index).declared == Declared::Nothing;
        if is_guessed && rows.len() == SAMPLE_ROWS && filled(index) == 0 {
            warnings.push(format!(
                "column {} is empty in the first {SAMPLE_ROWS} rows, and is read as categories; \
                 if numbers follow, pass --numeric {}",
                column.name,
                choices::argument(column, index)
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
    let mut schema = Schema::new(format, table.header.is_some(), options, columns);
    schema.dates = dates;
    Ok(schema)
}

/// Gives a column the kind that its type says, or else the one that its values suggest.
fn guess(column: &mut Column, table: &TableFile, declared: Declared, values: &[&[u8]]) {
    let has_fractions = || Tally::of(values.iter().copied(), table.mark).fractional > 0;
    column.guess(match declared {
        Declared::Nothing => survey::guess(values, table.mark),
        Declared::Text | Declared::Bytes => Kind::Text,
        Declared::Real if has_fractions() => Kind::Real,
        // pandas stores ids with gaps as floats.
        Declared::Real => Kind::Id,
        Declared::Weighted => Kind::Weighted,
    });
    column.verbatim =
        declared == Declared::Bytes || (declared == Declared::Text && survey::merges_texts(values));
    if column.kind == Kind::Text && !column.verbatim {
        // A stray word among dates keeps a key of its own, and so does no harm.
        let filled = || values.iter().filter(|cell| !survey::is_no_date(cell));
        let is_date =
            |cell: &&&[u8]| !cell.iter().all(u8::is_ascii_digit) && Date::parse(cell).is_some();
        let tolerated = filled().count() / 50;
        if filled().count() > 0 && filled().filter(|cell| !is_date(cell)).nth(tolerated).is_none() {
            column.kind = Kind::Date;
        }
    }
}

/// The order of day and month. Dates that need one where nothing shows it are read as text.
fn settle_dates<'a>(
    columns: &mut [Column],
    values: impl Fn(usize) -> Vec<&'a [u8]>,
    options: &Options,
    warnings: &mut Vec<String>,
) -> Option<DateOrder> {
    let dated: Vec<_> = (0..columns.len()).filter(|&at| columns[at].kind == Kind::Date).collect();
    let shown = || dated.iter().flat_map(|&at| values(at)).find_map(|v| Date::parse(v)?.order());
    let order = options.dates.or_else(shown);
    for &index in dated.iter().filter(|_| order.is_none()) {
        let is_ordered = |cell: &&[u8]| matches!(Date::parse(cell), Some(Date::Ordered(..)));
        if let Some(cell) = values(index).into_iter().find(is_ordered) {
            let column = &mut columns[index];
            column.kind = Kind::Text;
            warnings.push(format!(
                "column {} is read as text, which other spellings of a date will not match: {}",
                column.name,
                date::ambiguity(cell)
            ));
        }
    }
    order
}

/// Refuses a column that is no label, and warns where another may be it or gives it away.
fn check_label(
    rows: &Sample,
    columns: &[Column],
    label: usize,
    options: &Options,
    warnings: &mut Vec<String>,
) -> Result<(), Error> {
    let table = rows[0].0;
    let cells = |column| rows.iter().map(move |(_, row)| row.cell(column));
    let located: Vec<_> =
        rows.iter().map(|(t, row)| (&*t.file, row.line.number, row.cell(label))).collect();
    let rule =
        LabelRule { positive_at: options.positive_at, real: options.real_labels, mark: table.mark };
    let is_plain = rule.positive_at.is_none() && !rule.real;
    let suits = |index| is_plain && rule.suits(cells(index));
    let instead = || choices::other_labels(columns, suits);
    warnings.extend(rule.check(&table.describe(label), &located, instead)?);

    let name = &columns[label].name;
    let is_guess = options.label.is_none() && !label::NAMES.contains(&&*columns[label].key_name);
    let has_rival =
        || (0..columns.len()).any(|index| columns[index].kind.is_feature() && suits(index));
    let labels: Vec<_> = cells(label).map(|cell| rule.read(cell).ok()).collect();
    let is_soft = labels.iter().flatten().any(|label| label.fract() != 0.0);
    if is_guess && table.header.is_some() && options.positive_at.is_some() {
        warnings.push(format!(
            "--positive-at applies to column {name}, since it is the first; choose another with --label"
        ));
    } else if is_guess && (rule.real || is_soft || (table.header.is_some() && has_rival())) {
        let others = instead();
        warnings.push(format!(
            "column {name} is the label only since it is the first; confirm it, or choose another \
             with --label{others}"
        ));
    }
    for (index, column) in columns.iter().enumerate().filter(|_| !rule.real) {
        warnings.extend(advice::twin(column, index, &labels, &cells(index).collect::<Vec<_>>()));
    }
    Ok(())
}

/// A column that is not used, under a key name that no header has.
fn blank(index: usize) -> Column {
    Column {
        key_name: format!("_{}", index + 1),
        ..Column::new((index + 1).to_string(), Kind::Blank)
    }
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
        Column { key_name: used.to_string(), ..Column::new((index + 1).to_string(), Kind::Text) }
    };
    (0..width).map(column).collect()
}

/// Gives names that differ only as `f1_1` and `f11` do their own keys, and refuses equal names.
fn separate_names(table: &TableFile, columns: &mut [Column]) -> Result<(), Error> {
    let is_used = |column: &Column| !matches!(column.kind, Kind::Ignored | Kind::Blank);
    let mut alike: HashMap<_, usize> = HashMap::new();
    for column in columns.iter().filter(|column| is_used(column)) {
        *alike.entry(column.key_name.clone()).or_default() += 1;
    }
    for column in columns.iter_mut().filter(|c| is_used(c) && alike[&c.key_name] > 1) {
        column.key_name = format!(" {}", column.name);
    }
    let mut seen = HashMap::new();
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
