//! The grammar of each token format.

use super::vw;
use crate::error::{quote, too_many_values};
use crate::number::{self, Number};
use crate::{Format, MAX_VALUES};

/// The name of the slot that holds all of libsvm's features.
pub(super) const LIBSVM_SLOT: &str = "features";
/// The name of the slot that a libsvm or libffm line starts with.
pub(super) const LABEL_SLOT: &str = "label";
/// Slots that hold no features. No line can name one, since it starts with a space.
pub(super) const WEIGHT_SLOT: &str = " weight";
pub(super) const TAG_SLOT: &str = " tag";
pub(super) const QUERY_SLOT: &str = " qid";

/// One value of an example.
#[derive(Clone, Copy, Debug)]
pub(super) struct Value<'a> {
    pub(super) slot: &'a [u8],
    pub(super) text: &'a [u8],
    pub(super) weight: f64,
}

/// The tokens before any `#` comment.
pub(super) fn tokens(line: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let tokens = line.split(u8::is_ascii_whitespace).filter(|token| !token.is_empty());
    tokens.take_while(|token| token[0] != b'#')
}

/// The parts before and after the first colon, if both are there.
pub(super) fn pair(token: &[u8]) -> Option<(&[u8], &[u8])> {
    let colon = token.iter().position(|&byte| byte == b':')?;
    Some((&token[..colon], &token[colon + 1..])).filter(|(a, b)| !a.is_empty() && !b.is_empty())
}

pub(super) fn real(text: &[u8]) -> Option<f64> {
    let whole = number::digits(text).map(|whole| whole as f64);
    whole.or_else(|| number::plain(text).and_then(Number::value))
}

/// Hands each value of `line` to `visit`, and returns how many slots a MultiSlot line has.
/// MultiSlot's slots are named by their number from 1.
pub(super) fn parse(
    format: Format,
    line: &[u8],
    mut visit: impl FnMut(Value) -> Result<(), String>,
) -> Result<usize, String> {
    let mut values = 0;
    let mut visit = |value: Value| {
        values += 1;
        if values > MAX_VALUES { Err(too_many_values()) } else { visit(value) }
    };
    if format == Format::Multislot {
        return multislot(line, visit);
    } else if format == Format::Vw {
        return vw::parse(line, &mut visit).map(|()| 0);
    }
    for (index, token) in tokens(line).enumerate() {
        let at = |problem| format!("token {}: {problem}", index + 1);
        value(format, index, token).and_then(&mut visit).map_err(at)?;
    }
    Ok(0)
}

fn value(format: Format, index: usize, token: &[u8]) -> Result<Value<'_>, String> {
    let unweighted = |(slot, text)| Value { slot, text, weight: 1.0 };
    let weighted = |slot, feature| {
        let (text, weight) = pair(feature)?;
        Some(Value { slot, text, weight: real(weight).filter(|weight| weight.is_finite())? })
    };
    let (value, shape) = match format {
        Format::Slot => (pair(token).map(unweighted), "slot:value"),
        Format::Feasign => (pair(token).map(|(text, slot)| unweighted((slot, text))), "value:slot"),
        _ if index == 0 && !token.iter().any(|byte| b":,;".contains(byte)) => {
            return Ok(unweighted((LABEL_SLOT.as_bytes(), token)));
        }
        Format::Libsvm if let Some(query) = token.strip_prefix(b"qid:") => {
            return Ok(unweighted((QUERY_SLOT.as_bytes(), query)));
        }
        Format::Libsvm => {
            (weighted(LIBSVM_SLOT.as_bytes(), token), "index:value with a finite value")
        }
        _ => (
            pair(token).and_then(|(field, feature)| weighted(field, feature)),
            "field:index:value with a finite value",
        ),
    };
    value.ok_or_else(|| format!("{} is not {shape}, as {format} needs", quote(token)))
}

/// A count of 0, which Paddle refuses, is an empty slot.
fn multislot(
    line: &[u8],
    mut visit: impl FnMut(Value) -> Result<(), String>,
) -> Result<usize, String> {
    let (mut tokens, mut slots) = (tokens(line), 0);
    let mut digits = itoa::Buffer::new();
    while let Some(count) = tokens.next() {
        slots += 1;
        let name = digits.format(slots).as_bytes();
        if slots > MAX_VALUES {
            return Err(too_many_values());
        }
        let at = |problem| format!("slot {slots}: {problem}");
        let count = number::digits(count).ok_or_else(|| {
            at(format!("{} is not a count; check the counts before it", quote(count)))
        })?;
        for found in 0..count {
            let text = (tokens.next())
                .ok_or_else(|| at(format!("the line ends after {found} of its {count} values")))?;
            if number::digits(text).is_none() && number::plain(text).is_none() {
                return Err(at(format!("{} is not a number", quote(text))));
            }
            visit(Value { slot: name, text, weight: 1.0 }).map_err(at)?;
        }
    }
    Ok(slots)
}
