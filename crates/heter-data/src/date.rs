//! Dates and times in their common spellings.

use std::borrow::Cow;
use std::str::FromStr;

use chrono::format::{Parsed, StrftimeItems};
use chrono::{NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::error::quote;

/// Whether `01/02/2024` is in February or in January.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DateOrder {
    /// Day, month, year.
    Dmy,
    /// Month, day, year.
    Mdy,
}

impl FromStr for DateOrder {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match &*name.to_ascii_lowercase() {
            "dmy" => Ok(Self::Dmy),
            "mdy" => Ok(Self::Mdy),
            _ => Err(Error::option(format!("the order of dates is dmy or mdy, not '{name}'"))),
        }
    }
}

/// The spellings that have one reading. `%B` and `%A` take short names too.
#[rustfmt::skip]
const DATES: [&str; 17] = [
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%Y%m%d", "%d.%m.%Y", "%d.%m.%y",
    "%d %B %Y", "%d-%B-%Y", "%d/%B/%Y", "%d%B%Y", "%d-%B-%y", "%d %B %y", "%B %d, %Y", "%B %d %Y",
    "%A, %B %d, %Y", "%A, %d %B %Y",
];
const DAY_FIRST: [&str; 4] = ["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y"];
const MONTH_FIRST: [&str; 4] = ["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y"];
const TIMES: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

/// What a cell holds, read as a date.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Date {
    At(NaiveDateTime),
    TimeOfDay(NaiveTime),
    /// Its readings with the day first and with the month first, of which it has one at least.
    Ordered(Option<NaiveDateTime>, Option<NaiveDateTime>),
}

impl Date {
    pub(crate) fn parse(cell: &[u8]) -> Option<Self> {
        let text = str::from_utf8(cell).ok().filter(|text| (4..=64).contains(&text.len()))?;
        let under = |formats: &[&str]| formats.iter().find_map(|format| moment(text, format));
        let ordered = || match (under(&DAY_FIRST), under(&MONTH_FIRST)) {
            (None, None) => None,
            (day_first, month_first) => Some(Self::Ordered(day_first, month_first)),
        };
        let time_of_day = || time(text).filter(|(_, rest)| rest.is_empty());
        (under(&DATES).map(Self::At))
            .or_else(ordered)
            .or_else(|| time_of_day().map(|(time, _)| Self::TimeOfDay(time)))
    }

    /// The order that it proves its file to have.
    pub(crate) fn order(self) -> Option<DateOrder> {
        match self {
            Self::Ordered(_, None) => Some(DateOrder::Dmy),
            Self::Ordered(None, _) => Some(DateOrder::Mdy),
            _ => None,
        }
    }
}

/// A date, alone or with a time. One with an offset is given in UTC.
fn moment(text: &str, format: &str) -> Option<NaiveDateTime> {
    let (date, rest) = NaiveDate::parse_and_remainder(text, format).ok()?;
    // The parser takes fewer digits than people write, which would make dates of version numbers.
    let written = &text.as_bytes()[..text.len() - rest.len()];
    let is_whole = match format {
        "%Y%m%d" | "%d.%m.%y" => written.len() == 8,
        _ => format.contains("%y") || written.windows(4).any(|w| w.iter().all(u8::is_ascii_digit)),
    };
    if !is_whole || rest.is_empty() {
        return is_whole.then(|| date.into());
    }
    let (time, zone) = time(rest.strip_prefix(['T', ' ', ',', ':'])?.trim_start())?;
    let mut parsed = Parsed::new();
    let offset = zone.trim_start().trim_start_matches("UTC").trim_start_matches("GMT");
    if !offset.is_empty() {
        chrono::format::parse(&mut parsed, offset, StrftimeItems::new("%#z")).ok()?;
    }
    date.and_time(time).checked_sub_signed(TimeDelta::seconds(parsed.offset().unwrap_or(0).into()))
}

fn time(text: &str) -> Option<(NaiveTime, &str)> {
    let minutes = text.split_once(':')?.1.as_bytes().first_chunk::<2>()?;
    let parse = |format| NaiveTime::parse_and_remainder(text, format).ok();
    minutes.iter().all(u8::is_ascii_digit).then(|| TIMES.into_iter().find_map(parse))?
}

/// The one spelling of a date: `2024-03-13`, `2024-03-13 10:30:00` or `10:30:00`. Other text stays.
pub(crate) fn canonical(cell: &[u8], order: Option<DateOrder>) -> Result<Cow<'_, [u8]>, String> {
    let has_shape = |shape: &[u8]| {
        let shaped = cell.iter().map(|&byte| if byte.is_ascii_digit() { b'0' } else { byte });
        shaped.eq(shape.iter().copied())
    };
    if has_shape(b"0000-00-00")
        || (has_shape(b"0000-00-00 00:00:00") && !cell.ends_with(b"00:00:00"))
    {
        return Ok(cell.into());
    }
    let at = match (Date::parse(cell), order) {
        (None, _) => return Ok(cell.into()),
        (Some(Date::TimeOfDay(time)), _) => return Ok(time.to_string().into_bytes().into()),
        (Some(Date::At(at)), _)
        | (Some(Date::Ordered(Some(at), _)), Some(DateOrder::Dmy))
        | (Some(Date::Ordered(_, Some(at))), Some(DateOrder::Mdy))
        | (Some(Date::Ordered(Some(at), None) | Date::Ordered(None, Some(at))), None) => at,
        (Some(Date::Ordered(Some(at), other)), None) if other == Some(at) => at,
        (Some(_), None) => return Err(ambiguity(cell)),
        (Some(_), Some(_)) => {
            return Err(format!(
                "{} has day and month in another order than the other dates are read in; \
                 correct it, or name the order with --dates",
                quote(cell)
            ));
        }
    };
    let text = if at.time() == NaiveTime::MIN { at.date().to_string() } else { at.to_string() };
    Ok(text.into_bytes().into())
}

pub(crate) fn ambiguity(cell: &[u8]) -> String {
    format!("{} may start with the day or the month; pass --dates dmy or --dates mdy", quote(cell))
}
