//! Rows from JSON Lines: an object on each line.

use std::borrow::Cow;
use std::fmt;

use foldhash::HashMap;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::row::{LIST_SEPARATOR, Row};
use super::{Declared, Field, RowReader};
use crate::lines::{Line, Lines};
use crate::number::{self, Number};
use crate::survey::ENOUGH_ROWS;
use crate::warnings::Warnings;
use crate::{Error, Options, decode, name};

const MAX_DEPTH: usize = 32;
const MAX_COLUMNS: usize = 4096;

/// The columns of the first lines, in the order in which they appear.
#[derive(Default)]
pub(crate) struct JsonColumns {
    names: Vec<String>,
    fields: Vec<Field>,
    indices: HashMap<String, usize>,
    sampled_lines: usize,
}

impl JsonColumns {
    pub(crate) fn of(sample: &[&Line]) -> Self {
        let mut columns = Self { sampled_lines: sample.len(), ..Self::default() };
        let mut nulls = Vec::new();
        for line in sample {
            // A bad line is reported when it is read.
            _ = walk_line(line, &mut |name, value, in_list| {
                if value == Value::Null {
                    nulls.extend((!nulls.iter().any(|null| null == name)).then(|| name.to_owned()));
                    nulls.truncate(MAX_COLUMNS);
                } else if let Some(field) = columns.add(name) {
                    field.is_list |= in_list;
                    if matches!(value, Value::Text(text) if number::parse(text, None) != Number::Missing)
                    {
                        field.declared = Declared::Text;
                    }
                }
            });
        }
        // A null may stand in the place of an object, whose members are the columns.
        for null in nulls {
            let start = format!("{null}.");
            if !columns.names.iter().any(|name| name.starts_with(&start)) {
                columns.add(&null);
            }
        }
        columns
    }

    fn add(&mut self, name: &str) -> Option<&mut Field> {
        if self.names.len() < MAX_COLUMNS && !self.indices.contains_key(name) {
            self.indices.insert(name.into(), self.names.len());
            self.names.push(name.into());
            self.fields.push(Field::default());
        }
        Some(&mut self.fields[*self.indices.get(name)?])
    }

    /// Adds the `wanted` columns that the first lines leave out, as an object may.
    pub(super) fn expect<'a>(
        &mut self,
        wanted: impl Iterator<Item = &'a str>,
        lines: &Lines,
        options: &Options,
    ) {
        let found: std::collections::HashSet<_> =
            self.names.iter().map(|n| name::fold(n)).collect();
        let (present, absent): (Vec<_>, Vec<_>) =
            wanted.partition(|name| found.contains(&name::fold(name)));
        for name in absent {
            self.add(name);
            if present.is_empty() || self.sampled_lines >= ENOUGH_ROWS {
                let problem = format!("none of the first lines has '{name}', which is a feature");
                options.warnings.add(lines.file.display(), problem);
            }
        }
    }
}

pub(super) struct Json {
    lines: Lines,
    line: Line,
    columns: JsonColumns,
    /// Each column's text in the current line, and whether it has had a value.
    cells: Vec<(Vec<u8>, bool)>,
    warnings: Warnings,
}

impl Json {
    pub(super) fn new(lines: Lines, columns: JsonColumns, options: &Options) -> Self {
        let cells = vec![Default::default(); columns.names.len()];
        Self { lines, line: Line::default(), columns, cells, warnings: options.warnings.clone() }
    }

    pub(super) fn columns(&self) -> (Vec<String>, Vec<Field>) {
        (self.columns.names.clone(), self.columns.fields.clone())
    }
}

impl RowReader for Json {
    fn next(&mut self, row: &mut Row) -> Result<bool, Error> {
        loop {
            if !self.lines.next(&mut self.line)? {
                return Ok(false);
            }
            if !self.line.is_blank() {
                break;
            }
        }
        let (file, number) = (&self.lines.file, self.line.number);
        self.line.check(file)?;
        for (cell, is_filled) in &mut self.cells {
            cell.clear();
            *is_filled = false;
        }
        row.clear();
        (row.line.number, row.has_lists) = (number, false);
        let visit = &mut |name: &str, value: Value, in_list: bool| {
            let text = match value {
                Value::Null if !in_list => return,
                Value::Null => b"",
                Value::Text(text) | Value::Bare(text) => text,
            };
            if let Some(&index) = self.columns.indices.get(name) {
                let (cell, is_filled) = &mut self.cells[index];
                row.has_lists |= *is_filled;
                cell.extend(std::mem::replace(is_filled, true).then_some(LIST_SEPARATOR));
                cell.extend_from_slice(text);
            } else if value != Value::Null {
                let problem = format!("'{name}' is not among the first columns, and is left out");
                self.warnings.add(format_args!("{}:{number}", file.display()), problem);
            }
        };
        walk_line(&self.line, visit).map_err(|problem| Error::bad_line(file, number, problem))?;
        for (cell, _) in &self.cells {
            row.line.text.extend_from_slice(cell);
            row.end_cell();
        }
        std::mem::swap(&mut row.written, &mut self.line.text);
        Ok(true)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Value<'a> {
    Null,
    Text(&'a [u8]),
    /// A number or a truth value, as it is written, so that long ids keep every digit.
    Bare(&'a [u8]),
}

/// Takes a column's name, a value, and whether that is inside a list.
type Visit<'a> = dyn FnMut(&str, Value, bool) + 'a;

fn walk_line(line: &Line, visit: &mut Visit) -> Result<(), String> {
    let text = String::from_utf8_lossy(line.text.trim_ascii());
    let walked = match text.starts_with('{') {
        true => walk(&text, &mut String::new(), 0, false, visit),
        false => Err(serde::de::Error::custom("it does not start with '{'")),
    };
    walked.map_err(|cause| {
        let cause = cause.to_string().replace("at line 1 column", "at character");
        format!("the line is not one whole JSON object ({cause})")
    })
}

/// Members of an inner object are named like `user.age`.
fn walk(
    json: &str,
    name: &mut String,
    depth: usize,
    in_list: bool,
    visit: &mut Visit,
) -> serde_json::Result<()> {
    match json.as_bytes() {
        _ if depth > MAX_DEPTH => {
            return Err(serde::de::Error::custom(format!("it nests deeper than {MAX_DEPTH}")));
        }
        [b'{', ..] => {
            let outer = name.len();
            for (Name(member), value) in serde_json::from_str::<Members>(json)?.0 {
                name.extend((depth > 0).then_some('.'));
                name.push_str(member.trim());
                walk(value.get(), name, depth + 1, in_list, visit)?;
                name.truncate(outer);
            }
        }
        [b'[', ..] => {
            for item in serde_json::from_str::<Vec<&RawValue>>(json)? {
                walk(item.get(), name, depth + 1, true, visit)?;
            }
        }
        [b'"', text @ .., b'"'] if !text.contains(&b'\\') => {
            visit(name, Value::Text(text), in_list)
        }
        [b'"', ..] => {
            let mut text = serde_json::from_str::<String>(json)?.into_bytes();
            decode::normalize(&mut text);
            visit(name, Value::Text(&text), in_list);
        }
        b"null" => visit(name, Value::Null, in_list),
        bare => visit(name, Value::Bare(bare), in_list),
    }
    Ok(())
}

#[derive(serde::Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members in their order, with their values still unparsed.
struct Members<'a>(Vec<(Name<'a>, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Self(Vec::with_capacity(16)))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(member) = object.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
