//! Deciding each column's kind from the first examples.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::number::{self, DecimalMark, Number};
use crate::schema::{Column, Kind};
use crate::{buckets, key};

/// Detection looks at this many examples...
pub(crate) const SAMPLE_ROWS: usize = 4096;
/// ...or at fewer, if they take this much memory.
pub(crate) const SAMPLE_BYTES: usize = 16 << 20;

/// Fewer examples than this draw no warning, since chance explains too much.
pub(crate) const ENOUGH_ROWS: usize = 20;

/// The most frequent value and how often it occurs. Of equally frequent ones, the largest.
pub(crate) fn mode(values: impl Iterator<Item = usize>) -> Option<(usize, usize)> {
    let mut counts = BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_insert(0) += 1);
    counts.into_iter().max_by_key(|&(_, count)| count)
}

/// What the sampled values of one column look like.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub(crate) whole: usize,
    pub(crate) fractional: usize,
    /// Numbers beyond exact reach, which a hexadecimal id like `1234e567` also looks like.
    pub(crate) huge: usize,
    pub(crate) text: usize,
}

impl Tally {
    pub(crate) fn of<'a>(cells: impl Iterator<Item = &'a [u8]>, mark: Option<DecimalMark>) -> Self {
        let mut tally = Self::default();
        for cell in cells {
            match number::parse(cell, mark) {
                Number::Whole(_) | Number::Ambiguous => tally.whole += 1,
                Number::Real(real) if real.fract().abs() > 0.0 => tally.fractional += 1,
                Number::Real(_) => tally.huge += 1,
                Number::Text => tally.text += 1,
                Number::Missing => {}
            }
        }
        tally
    }

    pub(crate) fn numbers(self) -> usize {
        self.whole + self.fractional + self.huge
    }

    /// Whether any text among the numbers is rare enough to be a mistake.
    pub(crate) fn is_numeric(self) -> bool {
        self.numbers() > self.text && self.text <= 1.max(self.numbers() / 50)
    }
}

/// The kind of a column that has no type, by its sampled values.
pub(crate) fn guess(values: &[&[u8]], mark: Option<DecimalMark>) -> Kind {
    // A stray fraction among many ids must not merge them into buckets.
    let is_stray = || {
        let numbers = values.iter().filter_map(|cell| number::parse(cell, mark).value());
        let distinct: HashSet<_> = numbers.map(f64::to_bits).collect();
        let fractions = distinct.iter().filter(|&&bits| f64::from_bits(bits).fract() != 0.0);
        fractions.count() * 50 <= distinct.len()
    };
    match Tally::of(values.iter().copied(), mark) {
        tally @ Tally { fractional: 1.., .. } if tally.is_numeric() => {
            if tally.text == 0 && is_stray() { Kind::Id } else { Kind::Real }
        }
        Tally { whole: 1.., text: 0, .. } => Kind::Id,
        _ => Kind::Text,
    }
}

/// Fits a column whose kind is settled to its sampled values.
pub(crate) fn refine(column: &mut Column, values: &[&[u8]], mark: Option<DecimalMark>) {
    column.buckets_fractions &= column.kind == Kind::Id;
    match column.kind {
        Kind::Real => {
            let reals = values.iter().filter_map(|cell| number::parse(cell, mark).value());
            column.edges = buckets::edges(reals.collect());
        }
        Kind::Id if !column.buckets_fractions && two_spellings(values).is_some() => {
            column.kind = Kind::Text;
        }
        _ => {}
    }
}

/// Two values that differ as ids and are equal as numbers, like `007` and `7`, or `1.1` and `1.10`.
pub(crate) fn two_spellings<'a>(values: &[&'a [u8]]) -> Option<(&'a [u8], &'a [u8])> {
    let mut spellings = HashMap::new();
    values.iter().find_map(|&cell| {
        let is_bare = cell.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.'));
        let number = match number::plain(cell).filter(|_| is_bare)? {
            Number::Whole(whole) if !cell.contains(&b'.') => (whole, 0),
            Number::Real(real) => (0, real.to_bits()),
            _ => return None,
        };
        spellings.insert(number, cell).filter(|&other| other != cell).map(|other| (other, cell))
    })
}

/// Whether two of the texts, like `3` and `3.0`, would share a key.
pub(crate) fn merges_texts(values: &[&[u8]]) -> bool {
    let mut spellings = HashMap::new();
    values.iter().any(|&v| spellings.insert(key::canonical_text(v), v).is_some_and(|w| w != v))
}

/// Whether a cell among dates stands for none.
pub(crate) fn is_no_date(cell: &[u8]) -> bool {
    cell.len() <= 4 && (cell == b"NaT" || number::parse(cell, None) == Number::Missing)
}
