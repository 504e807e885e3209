//! Recognising a token format from the first lines.

use std::cmp::{Ordering, Reverse};
use std::collections::HashSet;
use std::path::Path;

use super::syntax::{self, pair, real, tokens};
use super::vw;
use crate::error::quote;
use crate::lines::Line;
use crate::survey::mode;
use crate::{Error, Format, Schema, label};

/// The token format that most of the lines are in, or `None` if there is none.
///
/// # Errors
/// If they are pairs, and nothing shows which half names the slot.
pub(crate) fn detect(
    file: &Path,
    sample: &[&Line],
    schema: Option<&Schema>,
) -> Result<Option<Format>, Error> {
    let lines: Vec<_> = sample
        .iter()
        .copied()
        .filter(|line| tokens(&line.text).next().is_some())
        .take(256)
        .collect();
    let most = |test: &dyn Fn(&[u8]) -> bool| {
        lines.iter().filter(|line| test(&line.text)).count() * 2 > lines.len()
    };
    let has_pairs = lines.iter().any(|line| line.text.contains(&b':'));
    let saved = schema.map(|schema| schema.format);
    if schema.is_some_and(|schema| most(&|text| is_row_of(schema, text))) {
        return Ok(None);
    }
    let is_vw = |text: &[u8]| match saved {
        Some(saved) => saved == Format::Vw && text.contains(&b'|'),
        None => vw::is_line(text),
    };
    if most(&is_vw) {
        return Ok(Some(Format::Vw));
    }
    let labelled = |text: &[u8]| {
        tokens(text).next().is_some_and(|cell| real(cell).is_some() || label::truth(cell).is_some())
    };
    let fits = |format| {
        // Without a schema, only the label tells libsvm from slots named by numbers.
        let needs_label = format == Format::Libsvm && saved != Some(format);
        let is_well_formed = |text: &[u8]| {
            (labelled(text) || (!needs_label && tokens(text).all(|token| token.contains(&b':'))))
                && has_no_separator(text)
                && syntax::parse(format, text, |_| Ok(())).is_ok()
        };
        // A line of a label alone suits both formats, so the others decide.
        let featured = || lines.iter().filter(|line| line.text.contains(&b':'));
        (has_pairs || saved == Some(format))
            && most(&is_well_formed)
            && featured().filter(|line| is_well_formed(&line.text)).count() * 2
                >= featured().count()
    };
    if let Some(format) = [Format::Libffm, Format::Libsvm].into_iter().find(|&f| fits(f)) {
        return Ok(Some(format));
    }
    if most(&|text| has_no_separator(text) && tokens(text).all(|token| pair(token).is_some())) {
        return pair_order(file, &lines, schema).map(Some);
    }
    let slots = |line: &&Line| {
        let slots = syntax::parse(Format::Multislot, &line.text, |_| Ok(())).ok()?;
        Some(slots).filter(|_| saved == Some(Format::Multislot) || is_like_multislot(&line.text))
    };
    let agree = mode(lines.iter().filter_map(slots)).is_some_and(|(_, n)| n * 2 > lines.len());
    Ok((agree && !saved.is_some_and(Format::is_table)).then_some(Format::Multislot))
}

/// Whether `line` has a cell between tabs for each column of a saved table.
fn is_row_of(schema: &Schema, line: &[u8]) -> bool {
    let cells = line.split(|&byte| byte == b'\t').count();
    schema.format.is_table()
        && !line.contains(&b' ')
        && (schema.slots()..=schema.columns.len()).contains(&cells)
}

/// A row of a table can hold colons too, as in a time of day.
fn has_no_separator(line: &[u8]) -> bool {
    let separates = |token: &[u8]| {
        token.iter().any(|byte| b",;|\"\x01".contains(byte)) || token.windows(2).any(|w| w == b"::")
    };
    !tokens(line).any(separates)
}

/// A row of small numbers can be read as counts by chance; a real line starts with a filled slot.
fn is_like_multislot(line: &[u8]) -> bool {
    !line.trim_ascii().contains(&b'\t')
        && tokens(line).next().is_some_and(|count| count != b"0")
        && tokens(line).count() >= 3
}

/// How much one half of the pairs looks like slots, by signs in falling order of strength.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Evidence {
    in_schema: usize,
    starts_with_label: bool,
    distinct: Reverse<usize>,
    starts_alike: bool,
    fractions: Reverse<usize>,
    digits: Reverse<usize>,
}

impl Evidence {
    fn of(half: usize, lines: &[&Line], known: &HashSet<&[u8]>) -> Self {
        let halves = |line| tokens(line).filter_map(pair).map(|(left, right)| [left, right][half]);
        let all = || lines.iter().flat_map(|line| halves(&line.text));
        let distinct: HashSet<_> = all().collect();
        let leading: HashSet<_> =
            lines.iter().filter_map(|line| halves(&line.text).next()).collect();
        let numbers = || distinct.iter().filter(|text| real(text).is_some());
        let is_label = |text: &&[u8]| {
            label::NAMES.iter().any(|name| text.eq_ignore_ascii_case(name.as_bytes()))
        };
        Self {
            in_schema: all().filter(|text| known.contains(text)).count(),
            starts_with_label: leading.iter().all(is_label),
            distinct: Reverse(distinct.len()),
            starts_alike: leading.len() == 1,
            fractions: Reverse(numbers().filter(|text| text.contains(&b'.')).count()),
            digits: Reverse(numbers().map(|text| text.len()).sum()),
        }
    }
}

/// Whether pairs are `slot:value` or `value:slot`.
fn pair_order(file: &Path, lines: &[&Line], schema: Option<&Schema>) -> Result<Format, Error> {
    let saved = schema.filter(|schema| schema.format.is_like(Format::Slot));
    let known =
        saved.iter().flat_map(|schema| &schema.columns).map(|c| c.name.as_bytes()).collect();
    match (Evidence::of(0, lines, &known).cmp(&Evidence::of(1, lines, &known)), saved) {
        (Ordering::Greater, _) => Ok(Format::Slot),
        (Ordering::Less, _) => Ok(Format::Feasign),
        (Ordering::Equal, Some(schema)) => Ok(schema.format),
        (Ordering::Equal, None) => {
            let problem = format!(
                "{} may be slot:value or value:slot; pass --format slot or --format feasign",
                quote(tokens(&lines[0].text).next().unwrap_or_default())
            );
            Err(Error::ambiguous(file, lines[0].number, problem))
        }
    }
}
