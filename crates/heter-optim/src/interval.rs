//! The values that a hyperparameter may take, written as in `[0, 1)`.

use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Interval(Bound<f32>, Bound<f32>);

impl Interval {
    pub(crate) fn of(range: impl RangeBounds<f32>) -> Self {
        let or_open = |bound: Bound<&f32>, end| match bound {
            Bound::Unbounded => Bound::Excluded(end),
            bound => bound.cloned(),
        };
        Self(
            or_open(range.start_bound(), f32::NEG_INFINITY),
            or_open(range.end_bound(), f32::INFINITY),
        )
    }

    pub(crate) fn contains(self, value: f32) -> bool {
        (self.0, self.1).contains(&value)
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            Bound::Included(low) => write!(f, "[{low}, "),
            Bound::Excluded(low) => write!(f, "({low}, "),
            Bound::Unbounded => f.write_str("(-inf, "),
        }?;
        match self.1 {
            Bound::Included(high) => write!(f, "{high}]"),
            Bound::Excluded(high) => write!(f, "{high})"),
            Bound::Unbounded => f.write_str("inf)"),
        }
    }
}

impl From<Interval> for String {
    fn from(interval: Interval) -> Self {
        interval.to_string()
    }
}

impl TryFrom<String> for Interval {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let bound = |closed: Option<&str>, open: Option<&str>| {
            let value = f32::from_str(closed.or(open)?.trim()).ok().filter(|x| !x.is_nan())?;
            Some(if closed.is_some() { Bound::Included(value) } else { Bound::Excluded(value) })
        };
        let parsed = text.trim().split_once(',').and_then(|(low, high)| {
            let low = bound(low.strip_prefix('['), low.strip_prefix('('))?;
            Some(Self(low, bound(high.strip_suffix(']'), high.strip_suffix(')'))?))
        });
        parsed.ok_or_else(|| format!("{text:?} is not a range such as \"[0, 1)\" or \"(0, inf)\""))
    }
}
