//! Detecting the slots of a token format.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::TokenFile;
use super::syntax::{self, LABEL_SLOT, LIBSVM_SLOT};
use crate::label::LabelRule;
use crate::lines::Line;
use crate::schema::{Column, Kind};
use crate::survey::{self, SAMPLE_ROWS, mode};
use crate::{DecimalMark, Error, Format, Options, Schema, advice, choices};

/// The most slots that a schema tells apart where lines name them. Further ones share the last.
const MAX_NAMED_SLOTS: usize = 4096;

/// The sampled values of one slot.
#[derive(Default)]
struct Slot {
    name: String,
    texts: Vec<u8>,
    /// Each value's line in the sample, and where its text ends.
    ends: Vec<(u32, u32)>,
}

impl Slot {
    fn values(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let starts = [0].into_iter().chain(self.ends.iter().map(|&(_, end)| end as usize));
        let values = self.ends.iter().zip(starts);
        values.map(|(&(line, end), start)| (line as usize, &self.texts[start..end as usize]))
    }

    fn texts(&self) -> impl Iterator<Item = &[u8]> {
        self.values().map(|(_, text)| text)
    }

    fn kind(&self, format: Format) -> Kind {
        if format.has_values() {
            return Kind::Weighted;
        }
        match survey::guess(&self.texts().collect::<Vec<_>>(), Some(DecimalMark::Point)) {
            Kind::Text if self.ends.is_empty() => Kind::Id,
            kind => kind,
        }
    }
}

/// Detects a schema from the first of `sources`, and the others that are in its format.
pub(crate) fn infer(
    sources: &[&TokenFile],
    options: &Options,
    warnings: &mut Vec<String>,
) -> Result<Schema, Error> {
    let (format, file) = (sources[0].format, &*sources[0].lines.file);
    let (lines, width) = good_lines(sources)?;
    let mut slots: Vec<Slot> = match format {
        Format::Libsvm => vec![LABEL_SLOT.into(), LIBSVM_SLOT.into()],
        Format::Libffm | Format::Vw => vec![LABEL_SLOT.into()],
        _ => (1..=width).map(|number| number.to_string()).collect::<Vec<String>>(),
    }
    .into_iter()
    .map(|name| Slot { name, ..Slot::default() })
    .collect();
    let mut indices: HashMap<_, _> =
        slots.iter().map(|slot| slot.name.clone().into_bytes()).zip(0..).collect();
    for (&(file, line), number) in lines.iter().zip(0..) {
        let visit = |value: syntax::Value| {
            if slots.len() < MAX_NAMED_SLOTS
                && !value.slot.starts_with(b" ")
                && !indices.contains_key(value.slot)
            {
                indices.insert(value.slot.to_vec(), slots.len());
                let name = String::from_utf8_lossy(value.slot).into();
                slots.push(Slot { name, ..Slot::default() });
            }
            if let Some(slot) = indices.get(value.slot).map(|&index| &mut slots[index]) {
                slot.texts.extend_from_slice(value.text);
                slot.ends.push((number, slot.texts.len() as u32));
            }
            Ok(())
        };
        syntax::parse(format, &line.text, visit)
            .map_err(|problem| Error::bad_line(file, line.number, problem))?;
    }

    let mut columns: Vec<_> =
        slots.iter().map(|slot| Column::new(slot.name.clone(), Kind::Text)).collect();
    columns.iter_mut().zip(&slots).for_each(|(column, slot)| column.guess(slot.kind(format)));
    // Slots that differ only as names of columns may, such as `a_b` and `ab`, stay apart.
    let mut taken = HashSet::new();
    for column in columns.iter_mut().filter(|column| !taken.insert(column.key_name.clone())) {
        column.key_name = format!(" {}", column.name);
    }
    let refused = [
        ("--list", !options.list.is_empty()),
        ("--weight", options.weight.is_some() && format.has_values()),
    ];
    if let Some((flag, _)) = refused.iter().find(|(_, is_given)| *is_given) {
        return Err(Error::columns(file, format!("{flag} does not apply to {format}")));
    }
    let label = choices::apply_options(&mut columns, options, file)?;
    if format.has_values() && label != 0 {
        return Err(Error::columns(file, format!("a {format} line starts with its label")));
    }
    if !options.unlabelled {
        let at = |(line, text): (usize, _)| (lines[line].0, lines[line].1.number, text);
        let rule = LabelRule {
            positive_at: options.positive_at,
            real: options.real_labels,
            mark: Some(DecimalMark::Point),
        };
        let labels: Vec<_> = slots[label].values().map(at).collect();
        let suits = |index: usize| {
            let slot = &slots[index];
            rule.positive_at.is_none() && slot.ends.len() == lines.len() && rule.suits(slot.texts())
        };
        let instead = || choices::other_labels(&columns, suits);
        warnings.extend(rule.check(&format!("slot {}", columns[label].name), &labels, instead)?);
    }
    for (index, (column, slot)) in columns.iter_mut().zip(&slots).enumerate() {
        let (values, mark) = (slot.texts().collect::<Vec<_>>(), Some(DecimalMark::Point));
        survey::refine(column, &values, mark);
        warnings.extend(advice::of_column(column, index, lines.len(), &values, mark, false));
    }
    Ok(Schema::new(format, format != Format::Multislot, options, columns))
}

type Located<'a> = (&'a Path, &'a Line);

/// The well-formed lines of the sample, and their number of slots if the format is MultiSlot.
fn good_lines<'a>(sources: &[&'a TokenFile]) -> Result<(Vec<Located<'a>>, usize), Error> {
    let format = sources[0].format;
    let parsed: Vec<_> = (sources.iter().filter(|source| source.format == format))
        .flat_map(|source| source.sample.iter().map(|line| (&*source.lines.file, line)))
        .take(SAMPLE_ROWS)
        .map(|(file, line)| ((file, line), syntax::parse(format, &line.text, |_| Ok(()))))
        .collect();
    let Some((width, _)) = mode(parsed.iter().filter_map(|(_, slots)| slots.clone().ok())) else {
        let ((file, line), problem) = &parsed[0];
        return Err(Error::ambiguous(file, line.number, problem.clone().err().unwrap_or_default()));
    };
    let good = parsed.into_iter().filter(|(_, slots)| *slots == Ok(width));
    Ok((good.map(|(line, _)| line).collect(), width))
}
