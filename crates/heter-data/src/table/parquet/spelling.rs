//! Parquet's values as a CSV file would spell them, so that both give the same keys.

use std::fmt::Arguments;
use std::io::Write;

use chrono::{Datelike, NaiveDate};
use encoding_rs::WINDOWS_1252;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::data_type::{ByteArray, FixedLenByteArray, Int96};
use parquet::schema::types::ColumnDescriptor;

use crate::decode;

/// What a column's stored values mean.
#[derive(Clone, Copy, Debug)]
pub(super) enum Spelling {
    Plain,
    Unsigned,
    Decimal { scale: i32 },
    Date,
    Timestamp { digits: u32 },
    Float16,
    Uuid,
}

impl Spelling {
    pub(super) fn of(column: &ColumnDescriptor) -> Self {
        use ConvertedType as Old;
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(timestamp)), _) => match timestamp.unit {
                TimeUnit::MILLIS => Self::Timestamp { digits: 3 },
                TimeUnit::MICROS => Self::Timestamp { digits: 6 },
                TimeUnit::NANOS => Self::Timestamp { digits: 9 },
            },
            (_, Old::TIMESTAMP_MILLIS) => Self::Timestamp { digits: 3 },
            (_, Old::TIMESTAMP_MICROS) => Self::Timestamp { digits: 6 },
            (Some(LogicalType::Float16), _) => Self::Float16,
            (Some(LogicalType::Uuid), _) => Self::Uuid,
            (_, Old::UINT_32 | Old::UINT_64) => Self::Unsigned,
            (_, Old::DECIMAL) => Self::Decimal { scale: column.type_scale() },
            (_, Old::DATE) => Self::Date,
            _ => Self::Plain,
        }
    }
}

/// A physical type of Parquet.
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
            _ => whole(*self, out),
        }
    }
}

impl Spell for Int96 {
    fn spell(&self, _: Spelling, out: &mut Vec<u8>) {
        timestamp(self.to_micros(), 6, out);
    }
}

impl Spell for f32 {
    fn spell(&self, spelling: Spelling, out: &mut Vec<u8>) {
        // The shortest spelling of a large id would round it further.
        match self.fract() {
            0.0 => f64::from(*self).spell(spelling, out),
            _ => put(out, format_args!("{self:?}")),
        }
    }
}

impl Spell for f64 {
    fn spell(&self, _: Spelling, out: &mut Vec<u8>) {
        // pandas stores a column of whole numbers with gaps as floats, and the gaps as NaN.
        if f64::from(*self as u32).to_bits() == self.to_bits() {
            whole(*self as u32, out);
        } else if !self.is_nan() {
            put(out, format_args!("{self:?}"));
        }
    }
}

impl Spell for FixedLenByteArray {
    fn spell(&self, spelling: Spelling, out: &mut Vec<u8>) {
        ByteArray::spell(self, spelling, out);
    }
}

impl Spell for ByteArray {
    fn spell(&self, spelling: Spelling, out: &mut Vec<u8>) {
        match (spelling, self.data()) {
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
            (_, text) if text.is_ascii() => out.extend_from_slice(text),
            (_, text) => {
                let mut text = text.to_vec();
                if !decode::normalize(&mut text) {
                    // Saved models hold the keys of such bytes as this encoding spells them.
                    text = WINDOWS_1252.decode_without_bom_handling(&text).0.as_bytes().into();
                }
                out.append(&mut text);
            }
        }
    }
}

fn decimal(unscaled: i128, scale: i32, out: &mut Vec<u8>) {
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
    let per_second = 10i64.pow(digits);
    let (seconds, fraction) = (ticks.div_euclid(per_second), ticks.rem_euclid(per_second));
    date(seconds.div_euclid(86_400), out);
    let time = seconds.rem_euclid(86_400);
    put(out, format_args!(" {:02}:{:02}:{:02}", time / 3600, time / 60 % 60, time % 60));
    if fraction > 0 {
        put(out, format_args!(".{fraction:00$}", digits as usize));
    }
}
