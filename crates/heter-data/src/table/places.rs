//! Finding a schema's columns in a table.

use std::collections::HashMap;

use super::{TableFile, criteo};
use crate::label::LabelRule;
use crate::schema::Kind;
use crate::{Error, Format, Options, Schema, name};

/// Where each column of the schema is in a table, if it is there.
pub(super) type Places = Vec<Option<usize>>;

pub(super) fn find(table: &TableFile, schema: &Schema, options: &Options) -> Result<Places, Error> {
    let Some(header) = &table.header else { return by_position(table, schema, options) };
    let (places, is_criteo) = (by_name(header, schema), schema.format == Format::Criteo);
    let needed = |kind: Kind| kind.is_feature() || (!options.unlabelled && kind == Kind::Label);
    let mut columns = schema.columns.iter().zip(&places);
    let complete = columns.all(|(c, at)| at.is_some() || c.partition || !needed(c.kind));
    if !complete && (!schema.named || (is_criteo && criteo::first_count(table).is_some())) {
        return by_position(table, schema, options);
    }
    Ok(places)
}

/// Names that are written alike pair up first, and then those that differ as spreadsheets vary them.
fn by_name(header: &[String], schema: &Schema) -> Places {
    let mut found: HashMap<String, Vec<usize>> = HashMap::new();
    for (at, name) in header.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
        found.entry(name::fold(name)).or_default().push(at);
    }
    let mut take = |folded: &str, written: Option<&str>| {
        let alike = found.get_mut(folded)?;
        let first = alike.iter().position(|&at| written.is_none_or(|name| name == header[at]))?;
        Some(alike.remove(first))
    };
    let mut places: Places = (schema.columns.iter().enumerate())
        .map(|(index, column)| match column.key_name.starts_with('_') {
            true => header.get(index).is_some_and(String::is_empty).then_some(index),
            false => take(&name::fold(&column.name), Some(&column.name)),
        })
        .collect();
    for (place, column) in places.iter_mut().zip(&schema.columns) {
        if place.is_none() && !column.key_name.starts_with('_') {
            let customary = Some(&column.key_name).filter(|_| schema.format == Format::Criteo);
            *place = take(&name::fold(&column.name), None).or_else(|| take(customary?, None));
        }
    }
    places
}

/// Without names, the number of columns says which of the schema's are left out.
fn by_position(table: &TableFile, schema: &Schema, options: &Options) -> Result<Places, Error> {
    use Kind::{Blank, Ignored, Label, Weight};
    const OMISSIONS: [&[Kind]; 6] =
        [&[], &[Label], &[Blank], &[Blank, Label], &[Blank, Ignored], &[Blank, Ignored, Label]];
    let (labels, is_criteo) = (!options.unlabelled, schema.format == Format::Criteo);
    let layout = criteo::first_count(table).filter(|_| is_criteo);
    let without = |omitted: &[Kind]| -> Places {
        let mut next = 0..;
        let columns = schema.columns.iter();
        columns
            .map(|c| (!c.partition && !omitted.contains(&c.kind)).then(|| next.next())?)
            .collect()
    };
    let width = |places: &Places| places.iter().flatten().count();
    // A Criteo row that lost its last cell is as wide as one without a label.
    let needs_label = labels || (is_criteo && layout != Some(0));
    let allowed: Vec<_> = (OMISSIONS.into_iter())
        .filter(|omitted| !(needs_label && omitted.contains(&Label)))
        .flat_map(|omitted| [without(omitted), without(&[omitted, &[Weight]].concat())])
        .collect();
    let cells = layout.map_or(table.width, |first| first + criteo::FEATURES);
    let filled = (0..table.width).rfind(|&c| table.sample().any(|row| !row.cell(c).is_empty()));
    let fitting =
        |cells| allowed.iter().filter(|places| width(places) == cells).collect::<Vec<_>>();
    let mut readings = fitting(cells);
    if readings.is_empty() {
        readings = fitting(filled.map_or(0, |last| last + 1));
    }
    let line = table.sample().next().map_or(1, |row| row.line.number);
    let Some(&first) = readings.first() else {
        let expected = width(&without(&[Blank]));
        let problem = match schema.format {
            Format::Criteo if labels && expected == criteo::FEATURES + 1 => {
                criteo::wrong_width(cells)
            }
            _ if labels => format!("{cells} columns, expected {expected}"),
            _ => format!("{cells} columns, expected {expected}, or all of them but the label"),
        };
        return Err(Error::ambiguous(&table.file, line, problem));
    };

    // A reading that finds a label where there is none is wrong.
    let rule = LabelRule::of(schema, table.mark);
    let label = |places: &Places| schema.label().and_then(|index| places[index]);
    let holds_labels = |at| {
        table.sample().filter(|row| rule.read(row.cell(at)).is_ok()).count() * 2
            > table.sample().count()
    };
    let slots = schema.slot_columns();
    let moved = |a: &Places, b: &Places| slots.iter().copied().find(|&index| a[index] != b[index]);
    readings.retain(|places| label(places).is_none_or(holds_labels));
    let best = readings.first().copied().unwrap_or(first);
    let Some((other, index)) = readings.iter().find_map(|&o| Some((o, moved(best, o)?))) else {
        return Ok(best.clone());
    };
    // Labels where the model has had texts are no feature.
    let displaced = |at| slots.iter().find(|&&index| best[index] == Some(at));
    let is_words =
        |&index: &usize| !matches!(schema.columns[index].kind, Kind::Id | Kind::Real | Kind::Count);
    let chosen = if label(other).and_then(displaced).is_some_and(is_words) { other } else { best };
    let problem = format!(
        "{cells} columns fit the model in two ways, and column {} is read as its column {}; give \
         the file a header, or every column of the training data",
        chosen[index].map_or(0, |at| at + 1),
        schema.columns[index].name
    );
    options.warnings.add(table.file.display(), problem);
    Ok(chosen.clone())
}
