//! Matching a table's columns with a schema's, and turning its rows into examples.

use std::collections::HashMap;

use super::row::{LIST_SEPARATOR, Row, trim};
use super::{TableFile, criteo};
use crate::error::{quote, too_many_values};
use crate::key::Encoder;
use crate::label::LabelRule;
use crate::schema::Kind;
use crate::source::Examples;
use crate::survey::Tally;
use crate::{Batch, Error, Format, MAX_VALUES, Options, Schema, name};

/// A table that is read by a schema.
pub(crate) struct TableExamples {
    table: TableFile,
    row: Row,
    /// Each slot's column in this table.
    features: Vec<(usize, Encoder)>,
    label: Option<(usize, LabelRule)>,
    /// A row has at least this many cells...
    min_cells: usize,
    /// ...and none that is filled beyond this many.
    max_cells: usize,
    is_criteo: bool,
    /// Whether the first column holds numbers, so that "Total" there is no value.
    leading_numbers: bool,
}

pub(crate) fn bind(
    table: TableFile,
    schema: &Schema,
    options: &Options,
) -> Result<TableExamples, Error> {
    let places = match &table.header {
        Some(header) => by_name(&table, header, schema, !options.unlabelled),
        None => by_position(&table, schema, !options.unlabelled),
    }?;
    let place = |index: usize| {
        places[index].ok_or_else(|| {
            let column = &schema.columns[index];
            let role = if column.kind == Kind::Label { "is the label" } else { "is a feature" };
            let found = name::list(table.header.iter().flatten().map(String::as_str));
            let problem =
                format!("no column '{}', which {role}; the columns are {found}", column.name);
            Error::columns(&table.file, problem)
        })
    };
    let features = (schema.slot_columns().into_iter())
        .map(|index| Ok((place(index)?, Encoder::of(&schema.columns[index]))))
        .collect::<Result<Vec<_>, Error>>()?;
    let rule = LabelRule { positive_at: schema.positive_at, mark: table.mark };
    let label = schema.label().filter(|_| !options.unlabelled).map(place).transpose()?;
    let placed = || schema.columns.iter().zip(&places).filter_map(|(c, at)| Some((c.kind, (*at)?)));
    let last_placed = placed().filter(|&(kind, _)| kind != Kind::Blank).map(|(_, at)| at).max();
    let last_named =
        table.header.as_ref().and_then(|h| h.iter().rposition(|name| !name.is_empty()));
    Ok(TableExamples {
        row: Row::default(),
        features,
        label: label.map(|column| (column, rule)),
        min_cells: last_placed.max(last_named).map_or(0, |last| last + 1),
        max_cells: table.header.as_ref().map_or(table.width, Vec::len),
        is_criteo: schema.format == Format::Criteo,
        leading_numbers: Tally::of(table.sample().map(|row| row.cell(0)), table.mark).is_numeric(),
        table,
    })
}

/// Where each column of the schema is in a table, if it is there.
type Places = Vec<Option<usize>>;

fn by_name(
    table: &TableFile,
    header: &[String],
    schema: &Schema,
    labels: bool,
) -> Result<Places, Error> {
    // Columns of one name pair up in order.
    let mut found: HashMap<String, Vec<usize>> = HashMap::new();
    for (at, name) in header.iter().enumerate().rev().filter(|(_, name)| !name.is_empty()) {
        found.entry(name::fold(name)).or_default().push(at);
    }
    let is_criteo = schema.format == Format::Criteo;
    let places: Places = (schema.columns.iter().enumerate())
        .map(|(index, column)| {
            let mut take = |name: &str| found.get_mut(name)?.pop();
            if column.key_name.starts_with('_') {
                return header.get(index).is_some_and(String::is_empty).then_some(index);
            }
            take(&name::fold(&column.name)).or_else(|| take(&column.key_name).filter(|_| is_criteo))
        })
        .collect();
    let needed = |kind: Kind| kind.is_feature() || (labels && kind == Kind::Label);
    let complete =
        schema.columns.iter().zip(&places).all(|(c, at)| at.is_some() || !needed(c.kind));
    if !complete && (!schema.named || (is_criteo && criteo::first_count(table).is_some())) {
        return by_position(table, schema, labels);
    }
    Ok(places)
}

/// Without names, the number of columns says which of the schema's are left out.
fn by_position(table: &TableFile, schema: &Schema, labels: bool) -> Result<Places, Error> {
    use Kind::{Blank, Ignored, Label};
    const OMISSIONS: [&[Kind]; 6] =
        [&[], &[Label], &[Blank], &[Blank, Label], &[Blank, Ignored], &[Blank, Ignored, Label]];
    let kinds = || schema.columns.iter().map(|column| column.kind);
    let width = |omitted: &[Kind]| kinds().filter(|kind| !omitted.contains(kind)).count();
    let allowed = || OMISSIONS.into_iter().filter(|omitted| !(labels && omitted.contains(&Label)));
    let last_filled =
        (0..table.width).rfind(|&c| table.sample().any(|row| !row.cell(c).is_empty()));
    let layout = criteo::first_count(table).filter(|_| schema.format == Format::Criteo);
    let cells = layout.map_or(table.width, |first| first + criteo::FEATURES);
    let omitted = (allowed().find(|omitted| width(omitted) == cells))
        .or_else(|| allowed().find(|omitted| Some(width(omitted)) == last_filled.map(|c| c + 1)))
        // A Criteo row that lost its last cell is as wide as one without a label.
        .filter(|omitted| {
            schema.format != Format::Criteo || layout == Some(0) || !omitted.contains(&Label)
        });
    let Some(omitted) = omitted else {
        let expected = width(&[Blank]);
        let problem = match schema.format {
            Format::Criteo if labels && expected == criteo::FEATURES + 1 => {
                criteo::wrong_width(cells)
            }
            _ if labels => format!("{cells} columns, expected {expected}"),
            _ => format!("{cells} columns, expected {expected}, or all of them but the label"),
        };
        let line = table.sample().next().map_or(1, |row| row.line.number);
        return Err(Error::ambiguous(&table.file, line, problem));
    };
    let mut next = 0..;
    Ok(kinds().map(|kind| if omitted.contains(&kind) { None } else { next.next() }).collect())
}

impl TableExamples {
    #[inline]
    fn append(&self, batch: &mut Batch) -> Result<(), String> {
        let (row, mark) = (&self.row, self.table.mark);
        if row.len() < self.min_cells
            || (self.max_cells..row.len()).any(|c| !row.cell(c).is_empty())
        {
            return Err(self.wrong_width());
        }
        let at = |column, problem| format!("{}: {problem}", self.table.describe(column));
        if self.leading_numbers && heads_totals(row.cell(0)) {
            return Err(at(0, format!("{} heads a row of sums; remove it", quote(row.cell(0)))));
        }
        let label = (self.label)
            .map(|(column, rule)| rule.read(row.cell(column)).map_err(|bad| at(column, bad)))
            .transpose()?;
        if row.has_lists {
            for (&(column, encoder), slot) in self.features.iter().zip(0..) {
                let values = row.cell(column).split(|&byte| byte == LIST_SEPARATOR);
                for (position, value) in values.enumerate() {
                    let key = encoder.at(position).key(trim(value), mark);
                    batch.push_feature(key.map_err(|bad| at(column, bad))?, slot, 1.0);
                }
            }
            if batch.open_features() > MAX_VALUES {
                return Err(too_many_values());
            }
        } else {
            let start = batch.keys.len();
            batch.keys.resize(start + self.features.len(), 0);
            for (key, &(column, encoder)) in batch.keys[start..].iter_mut().zip(&self.features) {
                *key = match row.word(column).and_then(|word| encoder.word_key(word)) {
                    Some(key) => key,
                    None => encoder.key(row.cell(column), mark).map_err(|bad| at(column, bad))?,
                };
            }
            batch.slots.extend(0..self.features.len() as u32);
            batch.values.resize(batch.keys.len(), 1.0);
        }
        batch.finish_example(label);
        Ok(())
    }

    #[cold]
    fn wrong_width(&self) -> String {
        let (cells, expected) = (self.row.len(), self.min_cells);
        let hint = match self.is_criteo && expected == criteo::FEATURES + 1 {
            _ if cells == 1 => format!("the line is {}", quote(self.row.cell(0))),
            true if cells == criteo::FEATURES => return criteo::wrong_width(cells),
            _ if cells < expected => "a missing value still needs its separator".into(),
            _ => "a value that holds the separator needs quotes".into(),
        };
        let plural = if cells == 1 { "" } else { "s" };
        format!("{cells} column{plural}, expected {expected} ({hint})")
    }
}

fn heads_totals(cell: &[u8]) -> bool {
    let words = ["total", "totals", "grand total", "sum"];
    words.iter().any(|word| cell.eq_ignore_ascii_case(word.as_bytes()))
}

impl Examples for TableExamples {
    fn next(&mut self, batch: &mut Batch) -> Result<bool, Error> {
        if !self.table.next(&mut self.row)? {
            return Ok(false);
        }
        let bad = |problem| Error::bad_line(&self.table.file, self.row.line.number, problem);
        self.append(batch).map(|()| true).map_err(bad)
    }
}
