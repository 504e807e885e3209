//! Numbers as people and spreadsheets write them.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::error::quote;

/// The character between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DecimalMark {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

impl FromStr for DecimalMark {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "point" | "." => Ok(Self::Point),
            "comma" | "," => Ok(Self::Comma),
            _ => Err(Error::option(format!("the decimal mark is point or comma, not '{name}'"))),
        }
    }
}

/// What a cell holds, read as a number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Number {
    /// Exact, so that 64-bit ids of either sign stay distinct.
    Whole(i128),
    /// Has a fraction, or is too large to be exact. Never NaN.
    Real(f64),
    /// Empty, or a word that stands for no value.
    Missing,
    /// Like `1,234` in a file whose decimal mark is unknown.
    Ambiguous,
    Text,
}

impl Number {
    pub(crate) fn value(self) -> Option<f64> {
        match self {
            Self::Whole(whole) => Some(whole as f64),
            Self::Real(real) => Some(real),
            _ => None,
        }
    }

    pub(crate) fn is_number(self) -> bool {
        !matches!(self, Self::Missing | Self::Text)
    }
}

/// Reads a trimmed cell. `mark` matters only where both marks give a number.
#[inline]
pub(crate) fn parse(cell: &[u8], mark: Option<DecimalMark>) -> Number {
    match digits(cell) {
        Some(whole) => Number::Whole(whole.into()),
        None if cell.is_empty() => Number::Missing,
        None => parse_spelled(cell, mark),
    }
}

/// The value of up to 19 bare digits.
#[inline]
pub(crate) fn digits(cell: &[u8]) -> Option<u64> {
    if cell.is_empty() || cell.len() > 19 {
        return None;
    }
    cell.iter()
        .try_fold(0, |sum, &byte| byte.is_ascii_digit().then(|| sum * 10 + u64::from(byte - b'0')))
}

/// Reads a number as a program writes it: a decimal point, and no thousands separators.
pub(crate) fn plain(text: &[u8]) -> Option<Number> {
    short_decimal(text).or_else(|| any_plain(text))
}

/// Up to 15 digits around a point. They and the power of ten are exact, so their quotient is
/// rounded once, as the full parser's result is.
#[inline]
fn short_decimal(text: &[u8]) -> Option<Number> {
    const POWERS: [f64; 15] =
        [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    let point = text.iter().position(|&byte| byte == b'.').filter(|_| text.len() <= 16)?;
    let (whole, fraction) = (digits(&text[..point])?, digits(&text[point + 1..])?);
    let power = POWERS[text.len() - point - 1];
    Some(match fraction {
        0 => Number::Whole(whole.into()),
        _ => Number::Real((whole as f64 * power + fraction as f64) / power),
    })
}

fn any_plain(text: &[u8]) -> Option<Number> {
    let text = str::from_utf8(text).ok()?;
    let whole = match text.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|byte| byte == b'0') => whole,
        _ => text,
    };
    if let Ok(whole) = whole.parse() {
        return Some(Number::Whole(whole));
    }
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    let real: f64 = text.parse().ok()?;
    Some(match real {
        _ if real.is_nan() => Number::Missing,
        _ if real.fract() == 0.0 && real.abs() <= EXACT => Number::Whole(real as i128),
        _ => Number::Real(real),
    })
}

fn parse_spelled(cell: &[u8], mark: Option<DecimalMark>) -> Number {
    const NO_VALUE: [&str; 9] = ["na", "n/a", "#n/a", "<na>", "null", "none", "\\n", "?", "-"];
    if let Some(whole) = cell.strip_prefix(b"-").and_then(digits) {
        return Number::Whole(-i128::from(whole));
    }
    // Most text in a click log is hexadecimal ids. No word for a number, or for none, has a digit.
    let is_letter = |byte: &u8| byte.is_ascii_alphabetic() && !byte.eq_ignore_ascii_case(&b'e');
    if cell.iter().any(is_letter) && cell.iter().any(u8::is_ascii_digit) {
        return Number::Text;
    }
    if mark != Some(DecimalMark::Comma)
        && let Some(number) = plain(cell)
    {
        return number;
    }
    match (with_mark(cell, DecimalMark::Point), with_mark(cell, DecimalMark::Comma)) {
        (Some(point), Some(comma)) if point != comma => match mark {
            Some(DecimalMark::Point) => point,
            Some(DecimalMark::Comma) => comma,
            None if cell.contains(&b'.') => point,
            None => Number::Ambiguous,
        },
        (Some(number), _) | (_, Some(number)) => number,
        _ if NO_VALUE.iter().any(|word| cell.eq_ignore_ascii_case(word.as_bytes())) => {
            Number::Missing
        }
        _ if is_dash(cell) => Number::Missing,
        _ => Number::Text,
    }
}

pub(crate) fn is_dash(cell: &[u8]) -> bool {
    ["–", "—", "−", "－", "--"].iter().any(|dash| cell == dash.as_bytes())
}

/// Reads `cell` with `mark` before the fraction, and the other mark or a space between thousands.
pub(crate) fn with_mark(cell: &[u8], mark: DecimalMark) -> Option<Number> {
    let (decimal, thousands) = match mark {
        DecimalMark::Point => ('.', ','),
        DecimalMark::Comma => (',', '.'),
    };
    let mut ascii = [0; 64];
    let mut len = 0;
    let (mut run, mut grouped, mut in_whole_part) = (0, false, true);
    for c in str::from_utf8(cell).ok()?.chars() {
        let c = match c {
            '\u{2212}' | '－' => '-',
            '．' => '.',
            '０'..='９' => char::from_digit(c as u32 - '０' as u32, 10)?,
            _ => c,
        };
        if c == thousands || matches!(c, ' ' | '\u{a0}' | '\u{202f}' | '\'') {
            let leads = || (1..=3).contains(&run) && ascii[len - run] != b'0';
            if !(in_whole_part && if grouped { run == 3 } else { leads() }) {
                return None;
            }
            (run, grouped) = (0, true);
            continue;
        }
        if in_whole_part && c.is_ascii_digit() {
            run += 1;
        } else if len > 0 {
            in_whole_part = false;
        } else {
            in_whole_part = matches!(c, '-' | '+');
        }
        *ascii.get_mut(len)? = if c == decimal { b'.' } else { u8::try_from(c).ok()? };
        len += 1;
    }
    if grouped && run != 3 { None } else { plain(&ascii[..len]) }
}

/// A feature's value in single precision, and no further from 0 than `max`.
#[inline]
pub(crate) fn feature_value(value: f64, max: f64) -> Result<f32, String> {
    let single = Some(value.clamp(-max, max) as f32).filter(|single| single.is_finite());
    single.ok_or_else(|| format!("the value {value:e} is beyond the limit of ±{:e}", f32::MAX))
}

/// The complaint about a cell that reads differently under each decimal mark.
pub(crate) fn ambiguity(cell: &[u8]) -> String {
    format!(
        "{} may hold a decimal mark or a thousands separator; \
         pass --decimal point or --decimal comma",
        quote(cell)
    )
}

#[cfg(test)]
mod tests {
    use super::DecimalMark::{Comma, Point};
    use super::Number::{Ambiguous, Missing, Real, Text, Whole};
    use super::*;

    #[test]
    fn short_decimals_have_the_bits_of_the_full_parser() {
        for digits in
            (1..4000u64).map(|n| (n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (n % 64)).to_string())
        {
            for point in 1..digits.len() {
                let text = format!("{}.{}", &digits[..point], &digits[point..]);
                assert_eq!(plain(text.as_bytes()), any_plain(text.as_bytes()), "{text}");
            }
        }
    }

    #[test]
    fn spellings_read_as_their_value() {
        for (cell, mark, expected) in [
            ("3", None, Whole(3)),
            ("3.0", None, Whole(3)),
            ("3,00", None, Whole(3)),
            ("+3e0", None, Whole(3)),
            ("-0.0", None, Whole(0)),
            ("−２．５", None, Real(-2.5)),
            ("18446744073709551615.0", None, Whole(u64::MAX.into())),
            ("2,5", Some(Point), Real(2.5)),
            ("0,125", None, Real(0.125)),
            ("1,234", None, Ambiguous),
            ("1,234", Some(Point), Whole(1234)),
            ("1,234", Some(Comma), Real(1.234)),
            ("1.234", None, Real(1.234)),
            ("1.234", Some(Comma), Whole(1234)),
            ("-1.234,5", None, Real(-1234.5)),
            ("1\u{a0}234\u{a0}567", None, Whole(1_234_567)),
            ("1e38", None, Real(1e38)),
            ("-inf", None, Real(f64::NEG_INFINITY)),
            ("NaN", None, Missing),
            ("N/A", None, Missing),
            ("1,2,3", None, Text),
            ("4.4.2", None, Text),
            ("12 34", None, Text),
            ("1.5 234", None, Text),
            ("(3)", None, Text),
            ("68fd1e64", None, Text),
            ("12E3", None, Whole(12_000)),
        ] {
            assert_eq!(parse(cell.as_bytes(), mark), expected, "{cell} under {mark:?}");
        }
    }
}
