//! Turning lines of tokens into examples by a schema.

use foldhash::HashMap;

use super::syntax::{self, Value};
use super::{MAX_WEIGHT, TokenFile};
use crate::key::Encoder;
use crate::label::LabelRule;
use crate::lines::{Line, Lines};
use crate::schema::Kind;
use crate::source::Examples;
use crate::survey::mode;
use crate::{Batch, DecimalMark, Error, Format, Options, Schema, name};

const MARK: Option<DecimalMark> = Some(DecimalMark::Point);

#[derive(Clone, Copy)]
enum Role {
    Label,
    Feature { slot: u32, encoder: Encoder },
    Unused,
}

/// A token format that is read by a schema.
pub(crate) struct TokenExamples {
    format: Format,
    lines: Lines,
    line: Line,
    roles: HashMap<Box<[u8]>, Role>,
    /// The label's name and rule, if it is read.
    label: Option<(String, LabelRule)>,
    /// How many slots a MultiSlot line has.
    width: usize,
    /// How many values each slot has had in this line. The last is shared by unknown slots.
    seen: Vec<usize>,
}

pub(crate) fn bind(tokens: TokenFile, schema: &Schema, options: &Options) -> TokenExamples {
    let format = tokens.format;
    let mut roles: Vec<_> =
        (schema.columns.iter())
            .map(|c| {
                if c.kind == Kind::Label && !options.unlabelled {
                    Role::Label
                } else {
                    Role::Unused
                }
            })
            .collect();
    for (index, slot) in schema.slot_columns().into_iter().zip(0..) {
        roles[index] = Role::Feature { slot, encoder: Encoder::of(&schema.columns[index]) };
    }
    let mut names: Vec<_> = schema.columns.iter().map(|column| &column.name).collect();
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
    let rule = LabelRule { positive_at: schema.positive_at, mark: MARK };
    let label = schema.label().filter(|_| !options.unlabelled);
    TokenExamples {
        format,
        lines: tokens.lines,
        line: Line::default(),
        roles: names.into_iter().map(|name| name.as_bytes().into()).zip(roles).collect(),
        label: label.map(|index| (schema.columns[index].name.clone(), rule)),
        width,
        seen: vec![0; schema.slots()],
    }
}

impl TokenExamples {
    /// The role of a slot that the schema does not have. Its keys are still its own.
    fn unknown(format: Format, value: Value, slots: usize) -> Role {
        let is_real = || syntax::real(value.text).is_some_and(|real| real.fract().abs() > 0.0);
        let kind = match format {
            Format::Libffm => Kind::Weighted,
            _ if is_real() => Kind::Real,
            _ => Kind::Id,
        };
        let encoder = Encoder::new(&name::fold(&String::from_utf8_lossy(value.slot)), kind);
        Role::Feature { slot: slots as u32 - 1, encoder }
    }

    fn append(&mut self, batch: &mut Batch) -> Result<(), String> {
        let mut label = None;
        self.seen.fill(0);
        let width = syntax::parse(self.format, &self.line.text, |value| {
            let known = self.roles.get(value.slot).copied();
            match (
                known.unwrap_or_else(|| Self::unknown(self.format, value, self.seen.len())),
                &self.label,
            ) {
                (Role::Label, Some((name, _))) if label.is_some() => {
                    return Err(format!(
                        "slot {name} has a second value, so it is no label; choose the slot with --label"
                    ));
                }
                (Role::Label, Some((_, rule))) => label = Some(rule.read(value.text)?),
                (Role::Feature { slot, encoder }, _) if value.weight != 0.0 => {
                    let seen = &mut self.seen[slot as usize];
                    let position = if known.is_some() { *seen } else { 0 };
                    *seen += 1;
                    let key = encoder.at(position).key(value.text, MARK)?;
                    batch.push_feature(
                        key,
                        slot,
                        value.weight.clamp(-MAX_WEIGHT, MAX_WEIGHT) as f32,
                    );
                }
                _ => {}
            }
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
        batch.finish_example(label);
        Ok(())
    }
}

impl Examples for TokenExamples {
    fn next(&mut self, batch: &mut Batch) -> Result<bool, Error> {
        while self.lines.next(&mut self.line)? {
            self.line.check(&self.lines.file)?;
            if syntax::tokens(&self.line.text).next().is_some() {
                let appended = self.append(batch);
                let bad = |problem| Error::bad_line(&self.lines.file, self.line.number, problem);
                return appended.map(|()| true).map_err(bad);
            }
        }
        Ok(false)
    }
}
