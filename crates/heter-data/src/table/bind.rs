//! Turning a table's rows into examples by a schema.

use super::feature::Feature;
use super::places::{self, Places};
use super::row::Row;
use super::{TableFile, criteo};
use crate::date::{self, Date};
use crate::error::quote;
use crate::key::Locale;
use crate::label::{self, LabelRule};
use crate::schema::Kind;
use crate::source::Examples;
use crate::survey::Tally;
use crate::warnings::Warnings;
use crate::{Batch, Error, Format, Options, Schema, choices, name};

/// The place of a column that a table does without. Its cells are empty.
const ABSENT: usize = usize::MAX;

/// A table that is read by a schema.
pub(crate) struct TableExamples {
    table: TableFile,
    row: Row,
    spare: Vec<u8>,
    /// Each slot's column in this table.
    features: Vec<(usize, Feature)>,
    /// Whether each feature has one key, unless the row itself has lists.
    all_single: bool,
    label: Option<(usize, LabelRule)>,
    weight: Option<usize>,
    id: Option<usize>,
    locale: Locale,
    /// A row has at least this many cells...
    min_cells: usize,
    /// ...and none that is filled beyond this many.
    max_cells: usize,
    is_criteo: bool,
    /// Whether the first column holds numbers, so that "Total" there is no value.
    leading_numbers: bool,
    /// Whether a row of empty cells is an example. In a file with labels it is padding.
    takes_blank_rows: bool,
    warnings: Warnings,
}

pub(crate) fn bind(
    table: TableFile,
    schema: &Schema,
    options: &Options,
) -> Result<TableExamples, Error> {
    let places = places::find(&table, schema, options)?;
    let warn = |problem: String| options.warnings.add(table.file.display(), problem);
    let place = |index: usize| match (places[index], &schema.columns[index]) {
        (Some(at), _) => Ok(at),
        (None, column) if column.partition && column.kind.is_feature() => {
            warn(format!("no column or folder gives {}, which is read as missing", column.name));
            Ok(ABSENT)
        }
        (None, column) => {
            let role = if column.kind == Kind::Label { "is the label" } else { "is a feature" };
            let found = name::list(table.header.iter().flatten().map(String::as_str));
            let problem =
                format!("no column '{}', which {role}; the columns are {found}", column.name);
            Err(Error::columns(&table.file, problem))
        }
    };
    let feature = |index| {
        let (at, mut feature) = (place(index)?, Feature::new(schema, index));
        feature.list = feature.list.filter(|_| !table.field(at).is_list);
        Ok((at, feature))
    };
    let features =
        schema.slot_columns().into_iter().map(feature).collect::<Result<Vec<_>, Error>>()?;
    let label = schema.label().filter(|_| !options.unlabelled).map(place).transpose()?;
    let weight = schema.columns.iter().position(|c| c.kind == Kind::Weight && label.is_some());
    if let Some(index) = weight.filter(|&index| places[index].is_none()) {
        warn(format!("no column {}, so every example weighs 1", schema.columns[index].name));
    }
    let id = options.id.as_ref().map(|id| find_id(&table, schema, &places, id)).transpose()?;

    let mut is_known = vec![false; table.names().len()];
    places.iter().flatten().chain(&id).for_each(|&at| is_known[at] = true);
    let unknown =
        table.names().into_iter().zip(is_known).filter(|&(n, known)| !known && !n.is_empty());
    if let names @ [_, ..] = &unknown.map(|(name, _)| name).collect::<Vec<_>>()[..] {
        warn(format!(
            "not among the model's columns, and left out: {}",
            name::list(names.iter().copied())
        ));
    }

    let placed = || schema.columns.iter().zip(&places).filter_map(|(c, at)| Some((c.kind, (*at)?)));
    let last_placed = placed().filter(|&(kind, _)| kind != Kind::Blank).map(|(_, at)| at).max();
    let last_named =
        table.header.as_ref().and_then(|h| h.iter().rposition(|name| !name.is_empty()));
    let is_filled = |at| table.sample().any(|row| !row.cell(at).is_empty());
    let has_labels = schema.label().and_then(|index| places[index]).is_some_and(is_filled);
    Ok(TableExamples {
        row: Row::default(),
        spare: Vec::new(),
        all_single: features.iter().all(|(_, feature)| feature.is_single()),
        locale: locale(&table, &features, schema, options)?,
        features,
        label: label.map(|column| (column, LabelRule::of(schema, table.mark))),
        weight: weight.and_then(|index| places[index]),
        id,
        min_cells: last_placed.max(last_named).map_or(0, |last| last + 1),
        max_cells: table.header.as_ref().map_or(table.width, Vec::len),
        is_criteo: schema.format == Format::Criteo,
        leading_numbers: table.format == Format::Csv
            && Tally::of(table.sample().map(|row| row.cell(0)), table.mark).is_numeric(),
        takes_blank_rows: options.unlabelled && !has_labels,
        warnings: options.warnings.clone(),
        table,
    })
}

/// A number counts the table's own columns. Where they have no names, the model's stand in.
fn find_id(table: &TableFile, schema: &Schema, places: &Places, id: &str) -> Result<usize, Error> {
    let mut names = table.names();
    for (column, place) in schema.columns.iter().zip(places) {
        if let Some(at) =
            place.filter(|_| table.header.is_none() && column.name.parse::<usize>().is_err())
        {
            names[at] = &column.name;
        }
    }
    let numbers: Vec<_> = (1..=names.len()).map(|number| number.to_string()).collect();
    names
        .iter_mut()
        .zip(&numbers)
        .filter(|(name, _)| name.is_empty())
        .for_each(|(name, number)| *name = number);
    choices::find_among(&names, "--id or --group", id)
        .map_err(|problem| Error::columns(&table.file, problem))
}

/// The order of dates is the one chosen, or else the one that the file shows, or else the model's.
fn locale(
    table: &TableFile,
    features: &[(usize, Feature)],
    schema: &Schema,
    options: &Options,
) -> Result<Locale, Error> {
    let columns = features.iter().filter(|(_, feature)| feature.encoder.kind == Kind::Date);
    let cells = || columns.clone().flat_map(|&(at, _)| table.sample().map(move |row| (row, at)));
    let shown = || cells().find_map(|(row, at)| Date::parse(row.cell(at))?.order());
    let dates = options.dates.or_else(shown).or(schema.dates);
    let is_unclear = |&(row, at): &(&Row, usize)| date::canonical(row.cell(at), None).is_err();
    match dates.is_none().then(|| cells().find(is_unclear)).flatten() {
        Some((row, at)) => {
            let problem = format!("{}: {}", table.describe(at), date::ambiguity(row.cell(at)));
            Err(Error::ambiguous(&table.file, row.line.number, problem))
        }
        None => Ok(Locale { mark: table.mark, dates }),
    }
}

impl TableExamples {
    #[inline]
    fn append(&mut self, batch: &mut Batch) -> Result<(), String> {
        let (row, locale) = (&self.row, self.locale);
        if !row.fits(self.min_cells, self.max_cells) {
            let is_criteo = self.is_criteo && self.min_cells == criteo::FEATURES + 1;
            return Err(match row.len() {
                criteo::FEATURES if is_criteo => criteo::wrong_width(row.len()),
                _ => wrong_width(row, self.min_cells),
            });
        }
        let at = |column, problem| format!("{}: {problem}", self.table.describe(column));
        if self.leading_numbers && heads_totals(row.cell(0)) {
            return Err(at(0, format!("{} heads a row of sums; remove it", quote(row.cell(0)))));
        }
        let label = (self.label)
            .map(|(column, rule)| rule.read(row.cell(column)).map_err(|bad| at(column, bad)))
            .transpose()?;
        let weight = self.weight.map_or(Ok(1.0), |column| {
            label::weight(row.cell(column), locale.mark).map_err(|bad| at(column, bad))
        })?;
        if row.has_lists || !self.all_single {
            for (&(column, ref feature), slot) in self.features.iter().zip(0..) {
                let pushed = feature.push(row.cell(column), slot, locale, &mut self.spare, batch);
                pushed.map_err(|bad| at(column, bad))?;
            }
        } else {
            let start = batch.keys.len();
            batch.keys.resize(start + self.features.len(), 0);
            for (key, &(column, ref feature)) in batch.keys[start..].iter_mut().zip(&self.features)
            {
                let encoder = &feature.encoder;
                *key = match row.word(column).and_then(|word| encoder.word_key(word)) {
                    Some(key) => key,
                    None => encoder.key(row.cell(column), locale).map_err(|bad| at(column, bad))?,
                };
            }
            batch.slots.extend(0..self.features.len() as u32);
            batch.values.resize(batch.keys.len(), 1.0);
        }
        if let Some(column) = self.id {
            batch.set_id(row.cell(column));
        }
        batch.finish_example(label, weight);
        Ok(())
    }

    #[cold]
    fn warn_at_end(&self) {
        for (column, feature) in self.features.iter().filter(|_| self.label.is_some()) {
            if let Some(problem) = feature.encoder.fraction_warning(|| self.table.describe(*column))
            {
                self.warnings.add(self.table.file.display(), problem);
            }
        }
    }
}

#[cold]
pub(super) fn wrong_width(row: &Row, expected: usize) -> String {
    let cells = row.len();
    let hint = match cells {
        1 => format!("the line is {}", quote(row.cell(0))),
        _ if cells < expected => "a missing value still needs its separator".into(),
        _ if row.line.text.windows(2).any(|pair| pair == b"\\\"") => {
            "write a quote as \"\" inside quotes, not after a backslash".into()
        }
        _ => "a value that holds the separator needs quotes".into(),
    };
    let plural = if cells == 1 { "" } else { "s" };
    format!("{cells} column{plural}, expected {expected} ({hint})")
}

fn heads_totals(cell: &[u8]) -> bool {
    let words = ["total", "totals", "grand total", "sum"];
    cell.first().is_some_and(u8::is_ascii_alphabetic)
        && words.iter().any(|word| cell.eq_ignore_ascii_case(word.as_bytes()))
}

impl Examples for TableExamples {
    fn bad_id(&self) -> &[u8] {
        self.id.map_or(&[], |column| self.row.cell(column))
    }

    fn next(&mut self, batch: &mut Batch) -> Result<bool, Error> {
        while self.table.next(&mut self.row).inspect_err(|_| self.row.clear())? {
            let line = self.row.line.number;
            if !self.row.is_blank || (self.takes_blank_rows && self.row.len() >= self.min_cells) {
                let appended = self.append(batch).map(|()| true);
                return appended
                    .map_err(|problem| Error::bad_line(&self.table.file, line, problem));
            } else if self.label.is_none() {
                let problem = "this row of empty cells is taken for padding, and is not predicted";
                self.warnings.add(format_args!("{}:{line}", self.table.file.display()), problem);
            }
        }
        self.warn_at_end();
        Ok(false)
    }
}
