//! Typed values as a CSV file would spell them, so that both give the same keys.

use std::fmt::Arguments;
use std::io::Write;

use chrono::{Datelike, NaiveDate};
use encoding_rs::WINDOWS_1252;
use unicode_normalization::is_nfc;

use crate::decode;
use crate::table::cells::{Double, Single};
use crate::table::row::trim;

/// What a column's stored values mean.
#[derive(Clone, Copy, Debug)]
pub(super) enum Spelling {
    Plain,
    Text,
    /// Any bytes. Those that are no clean text are written like `\x00ff`, so that all stay apart.
    Bytes,
    /// Text, or else Windows-1252: models of the first rules hold such keys.
    TextOrLatin,
    Unsigned,
    Decimal {
        scale: i32,
    },
    Date,
    Timestamp {
        digits: u32,
    },
    Time {
        digits: u32,
    },
    Float16,
    Uuid,
}

impl Spelling {
    pub(super) fn by_first_rules(self) -> Self {
        match self {
            Self::Text | Self::Bytes => Self::TextOrLatin,
            Self::Time { .. } => Self::Plain,
            other => other,
        }
    }
}

/// A type in which values are stored.
pub(super) trait Spell {
    fn spell(&self, spelling: Spelling, out: &mut Vec<u8>);
}

fn put(out: &mut Vec<u8>, text: Arguments) {
    out.write_fmt(text).expect("writing to memory cannot fail");
}

fn whole(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

impl Spell for bool {
    fn spell(&self, _: Spelling, out: &mut Vec<u8>) {
        put(out, format_args!("{self}"));
    }
}

impl Spell for i32 {
    fn spell(&self, spelling: Spelling, out: &mut Vec<u8>) {
        match spelling {
            Spelling::Unsigned => whole(self.cast_unsigned(), out),
            _ => i64::from(*self).spell(spelling, out),
        }
    }
}

impl Spell for i64 {
    fn spell(&self, spelling: Spelling, out: &mut Vec<u8>) {
        match spelling {
            Spelling::Unsigned => whole(self.cast_unsigned(), out),
            Spelling::Decimal { scale } => decimal((*self).into(), scale, out),
            Spelling::Date => date(*self, out),
            Spelling::Timestamp { digits } => timestamp(*self, digits, out),
            Spelling::Time { digits } => time_of_day(*self, digits, out),
            _ => whole(*self, out),
        }
    }
}

impl Spell for f32 {
    fn spell(&self, _: Spelling, out: &mut Vec<u8>) {
        put(out, format_args!("{}", Single(*self)));
    }
}

impl Spell for f64 {
    fn spell(&self, _: Spelling, out: &mut Vec<u8>) {
        put(out, format_args!("{}", Double(*self)));
    }
}

impl Spell for str {
    fn spell(&self, spelling: Spelling, out: &mut Vec<u8>) {
        self.as_bytes().spell(spelling, out);
    }
}

impl Spell for [u8] {
    fn spell(&self, spelling: Spelling, out: &mut Vec<u8>) {
        match (spelling, self) {
            (Spelling::Decimal { scale }, bytes @ [first, ..]) => {
                let sign = i128::from(first.cast_signed() >> 7);
                decimal(bytes.iter().fold(sign, |n, &byte| n << 8 | i128::from(byte)), scale, out);
            }
            (Spelling::Float16, &[low, high]) => {
                half::f16::from_le_bytes([low, high]).to_f32().spell(Spelling::Plain, out);
            }
            (Spelling::Uuid, bytes) if let Ok(uuid) = uuid::Uuid::from_slice(bytes) => {
                put(out, format_args!("{uuid}"));
            }
            (Spelling::Bytes, bytes) if is_clean_text(bytes) => out.extend_from_slice(bytes),
            (Spelling::Bytes, bytes) => hexadecimal(bytes, out),
            (_, text) if text.is_ascii() => out.extend_from_slice(text),
            (_, bytes) => {
                let mut text = bytes.to_vec();
                match (decode::normalize(&mut text), spelling) {
                    (true, _) => out.append(&mut text),
                    (false, Spelling::TextOrLatin) => {
                        out.extend(WINDOWS_1252.decode_without_bom_handling(&text).0.bytes());
                    }
                    (false, _) => hexadecimal(bytes, out),
                }
            }
        }
    }
}

/// Whether no later step would change `bytes`, and no other bytes are spelled like them.
fn is_clean_text(bytes: &[u8]) -> bool {
    let is_clean = |text: &str| {
        !text.starts_with(['\\', '\u{feff}']) && !text.contains(char::is_control) && is_nfc(text)
    };
    trim(bytes).len() == bytes.len() && str::from_utf8(bytes).is_ok_and(is_clean)
}

fn hexadecimal(bytes: &[u8], out: &mut Vec<u8>) {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    out.extend_from_slice(b"\\x");
    out.extend(digits.map(|digit| b"0123456789abcdef"[usize::from(digit)]));
}

pub(super) fn decimal(unscaled: i128, scale: i32, out: &mut Vec<u8>) {
    match u32::try_from(scale).ok().and_then(|scale| 10u128.checked_pow(scale)) {
        Some(one @ 10..) => {
            let (sign, size) = (if unscaled < 0 { "-" } else { "" }, unscaled.unsigned_abs());
            put(out, format_args!("{sign}{}.{:02$}", size / one, size % one, scale as usize));
        }
        Some(_) => put(out, format_args!("{unscaled}")),
        None => put(out, format_args!("{unscaled}e{}", -i64::from(scale))),
    }
}

/// The calendar repeats every 400 years, which takes it beyond the library's range.
fn date(days_since_1970: i64, out: &mut Vec<u8>) {
    const ERA_DAYS: i64 = 146_097;
    let day = NaiveDate::default() + chrono::Days::new(days_since_1970.rem_euclid(ERA_DAYS) as u64);
    let year = days_since_1970.div_euclid(ERA_DAYS) * 400 + i64::from(day.year());
    put(out, format_args!("{year:04}-{:02}-{:02}", day.month(), day.day()));
}

/// `ticks` are seconds with `digits` decimal places.
fn timestamp(ticks: i64, digits: u32, out: &mut Vec<u8>) {
    date(ticks.div_euclid(10i64.pow(digits)).div_euclid(86_400), out);
    out.push(b' ');
    time_of_day(ticks, digits, out);
}

fn time_of_day(ticks: i64, digits: u32, out: &mut Vec<u8>) {
    let per_second = 10i64.pow(digits);
    let (seconds, fraction) = (ticks.div_euclid(per_second), ticks.rem_euclid(per_second));
    let time = seconds.rem_euclid(86_400);
    put(out, format_args!("{:02}:{:02}:{:02}", time / 3600, time / 60 % 60, time % 60));
    if fraction > 0 {
        put(out, format_args!(".{fraction:00$}", digits as usize));
    }
}
