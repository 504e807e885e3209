//! Vowpal Wabbit's lines: `label importance 'tag|namespace:scale feature feature:value |...`.

use super::syntax::{LABEL_SLOT, TAG_SLOT, Value, WEIGHT_SLOT, real};
use crate::error::quote;
use crate::number;

/// The slot of the features whose namespace has no name.
const UNNAMED_SLOT: &[u8] = b"|";

fn words(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// What stands before the first bar, without its tag, and the tag: a word that starts with an
/// apostrophe or touches the bar.
fn split_tag(head: &[u8]) -> (&[u8], Option<&[u8]>) {
    let last = words(head).next_back().unwrap_or_default();
    let before = &head[..head.trim_ascii_end().len() - last.len()];
    match last.strip_prefix(b"'") {
        Some(tag) => (before, Some(tag)),
        // A number alone is a label all the same.
        None if !last.is_empty()
            && head.ends_with(last)
            && (!before.is_empty() || real(last).is_none()) =>
        {
            (before, Some(last))
        }
        None => (head, None),
    }
}

/// Whether `line` is in this format, rather than a row of a table that has bars.
pub(super) fn is_line(line: &[u8]) -> bool {
    let Some(bar) = memchr::memchr(b'|', line) else { return false };
    let (head, body) = (&line[..bar], line[bar + 1..].trim_ascii_end());
    let (numbers, tag) = split_tag(head);
    let is_padded = |section: &[u8]| section.first().is_none_or(u8::is_ascii_whitespace);
    let sections = || body.split(|&byte| byte == b'|');
    let is_aligned_table = sections().count() > 1 && sections().all(is_padded);
    let is_set_off =
        head.ends_with(b" ") || head.contains(&b'\'') || (tag.is_some() && !numbers.is_empty());
    is_set_off
        && !is_aligned_table
        && !head.contains(&b'\t')
        && body.contains(&b' ')
        && (1..=3).contains(&words(numbers).count())
        && words(numbers).all(|word| real(word).is_some())
}

pub(super) fn parse(
    line: &[u8],
    visit: &mut impl FnMut(Value) -> Result<(), String>,
) -> Result<(), String> {
    let bar = memchr::memchr(b'|', line).ok_or("no '|' starts the features, as vw needs")?;
    let (numbers, tag) = split_tag(&line[..bar]);
    if let Some(third) = words(numbers).nth(2) {
        return Err(format!(
            "{} follows the label and its importance; an initial prediction is not read",
            quote(third)
        ));
    }
    for (slot, text) in [LABEL_SLOT, WEIGHT_SLOT]
        .into_iter()
        .zip(words(numbers))
        .chain(tag.map(|tag| (TAG_SLOT, tag)))
    {
        visit(Value { slot: slot.as_bytes(), text, weight: 1.0 })?;
    }
    for section in line[bar + 1..].split(|&byte| byte == b'|') {
        let name = section.split(u8::is_ascii_whitespace).next().unwrap_or_default();
        let (slot, scale) = match valued(name)? {
            (b"", scale) => (UNNAMED_SLOT, scale),
            (b"label", scale) => (&b"|label"[..], scale),
            named => named,
        };
        for feature in words(&section[name.len()..]) {
            let (text, value) = valued(feature)?;
            visit(Value { slot, text, weight: scale * value })?;
        }
    }
    Ok(())
}

/// A name and its value. In `name:text` the text is part of the name.
fn valued(word: &[u8]) -> Result<(&[u8], f64), String> {
    let Some(colon) = word.iter().rposition(|&byte| byte == b':') else { return Ok((word, 1.0)) };
    match number::plain(&word[colon + 1..]).map(|value| value.value().filter(|x| x.is_finite())) {
        Some(Some(value)) => Ok((&word[..colon], value)),
        Some(None) => Err(format!("{} has no finite value", quote(word))),
        None => Ok((word, 1.0)),
    }
}
