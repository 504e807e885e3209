//! Turning lines of tokens into examples by a schema.

use foldhash::HashMap;

use super::TokenFile;
use super::syntax::{self, QUERY_SLOT, TAG_SLOT, Value, WEIGHT_SLOT};
use crate::key::{Encoder, Locale};
use crate::label::{self, LabelRule};
use crate::lines::{Line, Lines};
use crate::schema::{Column, Kind};
use crate::source::Examples;
use crate::survey::mode;
use crate::warnings::Warnings;
use crate::{Batch, DecimalMark, Error, Format, Options, Schema, number};

const LOCALE: Locale = Locale { mark: Some(DecimalMark::Point), dates: None };

#[derive(Clone, Copy)]
enum Role {
    Label,
    Weight,
    Feature { slot: u32 },
    Unused,
}

/// A token format that is read by a schema.
pub(crate) struct TokenExamples {
    format: Format,
    lines: Lines,
    line: Line,
    roles: HashMap<Box<[u8]>, Role>,
    /// Each slot's encoder, and its name.
    encoders: Vec<(Encoder, String)>,
    /// The label's name and rule, if it is read.
    label: Option<(String, LabelRule)>,
    /// The slot of the ids, and its first value in this line.
    id: Option<(Vec<u8>, Vec<u8>)>,
    /// How many slots a MultiSlot line has.
    width: usize,
    /// How many values each slot has had in this line. The last is shared by unknown slots.
    seen: Vec<usize>,
    max_value: f64,
    warnings: Warnings,
}

pub(crate) fn bind(
    tokens: TokenFile,
    schema: &Schema,
    options: &Options,
) -> Result<TokenExamples, Error> {
    let format = tokens.format;
    let role = |kind| match kind {
        Kind::Label if !options.unlabelled => Role::Label,
        Kind::Weight if !options.unlabelled => Role::Weight,
        _ => Role::Unused,
    };
    let mut roles: Vec<_> = schema.columns.iter().map(|column| role(column.kind)).collect();
    let mut encoders = Vec::new();
    for (index, slot) in schema.slot_columns().into_iter().zip(0..) {
        roles[index] = Role::Feature { slot };
        encoders.push((Encoder::of(&schema.columns[index]), schema.columns[index].name.clone()));
    }
    let mut names: Vec<_> = schema.columns.iter().map(|column| column.name.as_str()).collect();
    let mut width = 0;
    if format == Format::Multislot {
        let widths = tokens.sample.iter().map(|line| syntax::parse(format, &line.text, |_| Ok(())));
        let usual = mode(widths.flatten()).map(|(width, _)| width + 1);
        if let Some(label) =
            schema.label().filter(|_| options.unlabelled && usual == Some(names.len()))
        {
            // The slots after the absent label move up by one.
            roles.remove(label);
            names.pop();
        }
        width = names.len();
    }
    let mut roles: HashMap<_, _> =
        names.into_iter().map(|name| name.as_bytes().into()).zip(roles).collect();
    for (name, kind) in
        [(WEIGHT_SLOT, Kind::Weight), (TAG_SLOT, Kind::Ignored), (QUERY_SLOT, Kind::Ignored)]
    {
        roles.insert(name.as_bytes().into(), role(kind));
    }
    let id = options.id.as_ref().map(|id| find_id(&tokens, id)).transpose()?;
    if let Some(id) = &id {
        roles.entry(id[..].into()).or_insert(Role::Unused);
    }
    let label = schema.label().filter(|_| !options.unlabelled);
    Ok(TokenExamples {
        format,
        lines: tokens.lines,
        line: Line::default(),
        roles,
        encoders,
        label: label
            .map(|index| (schema.columns[index].name.clone(), LabelRule::of(schema, LOCALE.mark))),
        id: id.map(|slot| (slot, Vec::new())),
        width,
        seen: vec![0; schema.slots()],
        max_value: schema.max_value(),
        warnings: options.warnings.clone(),
    })
}

/// The slot called `id` in the first lines.
fn find_id(tokens: &TokenFile, id: &str) -> Result<Vec<u8>, Error> {
    let mut found = None;
    for line in &tokens.sample {
        _ = syntax::parse(tokens.format, &line.text, |value| {
            if found.is_none() && value.slot.trim_ascii() == id.as_bytes() {
                found = Some(value.slot.to_vec());
            }
            Ok(())
        });
    }
    let problem = format!("--id or --group: none of the first lines has a slot '{id}'");
    found.ok_or_else(|| Error::columns(&tokens.lines.file, problem))
}

/// The key of a value whose slot the schema does not have. It is still that slot's own.
#[cold]
fn unknown_key(format: Format, value: Value) -> Result<u64, String> {
    let is_real = || syntax::real(value.text).is_some_and(|real| real.fract().abs() > 0.0);
    let kind = match format {
        _ if format.has_values() => Kind::Weighted,
        _ if is_real() => Kind::Real,
        _ => Kind::Id,
    };
    Encoder::of(&Column::new(String::from_utf8_lossy(value.slot).into(), kind))
        .key(value.text, LOCALE)
}

impl TokenExamples {
    fn append(&mut self, batch: &mut Batch) -> Result<(), String> {
        let (mut label, mut weight) = (None, 1.0);
        self.seen.fill(0);
        let width = syntax::parse(self.format, &self.line.text, |value| {
            if let Some((slot, id)) = &mut self.id
                && id.is_empty()
                && slot == value.slot
            {
                id.extend_from_slice(value.text);
            }
            let (key, slot) = match (self.roles.get(value.slot), &self.label) {
                (Some(&Role::Feature { slot }), _) if value.weight != 0.0 => {
                    let (seen, (encoder, _)) =
                        (&mut self.seen[slot as usize], &self.encoders[slot as usize]);
                    *seen += 1;
                    (encoder.key_at(value.text, *seen - 1, LOCALE)?, slot)
                }
                (None, _) if value.weight != 0.0 => {
                    (unknown_key(self.format, value)?, self.seen.len() as u32 - 1)
                }
                (Some(Role::Label), Some((name, _))) if label.is_some() => {
                    return Err(format!(
                        "slot {name} has a second value, so it is no label; choose the slot with --label"
                    ));
                }
                (Some(Role::Label), Some((_, rule))) => {
                    return rule.read(value.text).map(|read| label = Some(read));
                }
                (Some(Role::Weight), _) => {
                    return label::weight(value.text, LOCALE.mark).map(|read| weight = read);
                }
                _ => return Ok(()),
            };
            batch.push_feature(key, slot, number::feature_value(value.weight, self.max_value)?);
            Ok(())
        })?;
        if width != self.width {
            return Err(format!(
                "{width} slots, expected {} (each is a count, then that many values)",
                self.width
            ));
        }
        if let (Some((name, _)), None) = (&self.label, label) {
            return Err(format!(
                "no value for the label (slot {name}); a file without labels works with 'predict'"
            ));
        }
        self.id.iter().for_each(|(_, id)| batch.set_id(id));
        batch.finish_example(label, weight);
        Ok(())
    }
}

impl Examples for TokenExamples {
    fn bad_id(&self) -> &[u8] {
        self.id.as_ref().map_or(&[], |(_, id)| id)
    }

    fn next(&mut self, batch: &mut Batch) -> Result<bool, Error> {
        while self.lines.next(&mut self.line)? {
            self.id.iter_mut().for_each(|(_, id)| id.clear());
            self.line.check(&self.lines.file)?;
            if syntax::tokens(&self.line.text).next().is_some() {
                let appended = self.append(batch);
                let bad = |problem| Error::bad_line(&self.lines.file, self.line.number, problem);
                return appended.map(|()| true).map_err(bad);
            }
        }
        for (encoder, name) in self.encoders.iter().filter(|_| self.label.is_some()) {
            if let Some(problem) = encoder.fraction_warning(|| format!("slot {name}")) {
                self.warnings.add(self.lines.file.display(), problem);
            }
        }
        Ok(false)
    }
}
