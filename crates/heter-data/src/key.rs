//! From a column and a value to a key. Saved models depend on every bit of this.

use std::hint::select_unpredictable;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::buckets;
use crate::date::{self, DateOrder};
use crate::error::quote;
use crate::number::{self, DecimalMark, Number};
use crate::schema::{Column, Kind};
use crate::survey;
use crate::word::Word;

/// The finaliser of SplitMix64: a bijection in which every input bit reaches every output bit.
#[inline]
fn mix(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline]
fn hash_start(seed: u64, len: usize) -> u64 {
    seed.wrapping_add(GOLDEN.wrapping_mul(len as u64 + 1))
}

/// Texts of one length up to eight bytes never collide under one seed.
#[inline]
fn hash(seed: u64, text: &[u8]) -> u64 {
    let start = hash_start(seed, text.len());
    let (words, rest) = text.as_chunks();
    let state = words.iter().fold(start, |state, word| mix(state ^ u64::from_le_bytes(*word)));
    if rest.is_empty() {
        return state;
    }
    mix(state ^ rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
}

/// How one file writes what has two readings.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Locale {
    pub(crate) mark: Option<DecimalMark>,
    pub(crate) dates: Option<DateOrder>,
}

/// Makes the keys of one column.
#[derive(Debug)]
pub(crate) struct Encoder {
    seed: u64,
    pub(crate) kind: Kind,
    verbatim: bool,
    buckets_fractions: bool,
    met_fraction: AtomicBool,
    edges: Box<[f64]>,
}

impl Encoder {
    pub(crate) fn of(column: &Column) -> Self {
        Self {
            seed: mix(hash(0, column.key_name.as_bytes())),
            kind: column.kind,
            verbatim: column.verbatim,
            buckets_fractions: column.buckets_fractions,
            met_fraction: AtomicBool::new(false),
            edges: column.edges[..].into(),
        }
    }

    /// The warning of a column that was taken for ids, if it has had a fraction.
    pub(crate) fn fraction_warning(&self, describe: impl FnOnce() -> String) -> Option<String> {
        self.met_fraction.load(Ordering::Relaxed).then(|| {
            format!(
                "{} is read as ids but holds fractions too, which alone are bucketed; \
                 a new model reads all of it one way with --numeric or --categorical",
                describe()
            )
        })
    }

    /// The key of a trimmed cell, or what is wrong with the cell.
    #[inline(never)]
    pub(crate) fn key(&self, cell: &[u8], locale: Locale) -> Result<u64, String> {
        self.key_at(cell, 0, locale)
    }

    /// The key of the value at `position` in a slot. Ids form a set, but the elements of a vector
    /// of numbers each mean something else.
    #[inline]
    pub(crate) fn key_at(
        &self,
        cell: &[u8],
        position: usize,
        locale: Locale,
    ) -> Result<u64, String> {
        let placed = || self.seed ^ mix(position as u64);
        match self.kind {
            Kind::Count => match number::digits(cell) {
                Some(count) => Ok(mix(placed() ^ buckets::of_count(count))),
                None => self.number_key(placed(), cell, locale.mark),
            },
            Kind::Real => self.number_key(placed(), cell, locale.mark),
            Kind::Id if is_bare_whole(cell) => Ok(hash(self.seed, cell)),
            Kind::Id => self.number_key(self.seed, cell, locale.mark),
            Kind::Date => self.date_key(cell, locale.dates),
            _ if self.verbatim => Ok(hash(self.seed, cell)),
            _ => Ok(hash(self.seed, canonical_text(cell))),
        }
    }

    /// What [`key`](Self::key) gives, if `word` needs no trimming and has no other spelling.
    #[inline(always)]
    pub(crate) fn word_key(&self, word: Word) -> Option<u64> {
        let start = hash_start(self.seed, word.len);
        let is_digits = || word.is_within(b'0', b'9');
        let filled = match self.kind {
            Kind::Count if is_digits() => mix(self.seed ^ buckets::of_count(word.value())),
            Kind::Id if is_digits() & ((word.first() != b'0') | (word.len == 1)) => {
                mix(start ^ word.bits)
            }
            Kind::Text if word.is_within(b'0', b'~') & !matches!(word.first(), b'T' | b'F') => {
                mix(start ^ word.bits)
            }
            _ => return None,
        };
        Some(select_unpredictable(word.len == 0, start, filled))
    }

    #[inline(never)]
    fn date_key(&self, cell: &[u8], order: Option<DateOrder>) -> Result<u64, String> {
        match survey::is_no_date(cell) {
            true => Ok(hash(self.seed, b"")),
            false => Ok(hash(self.seed, &date::canonical(cell, order)?)),
        }
    }

    fn number_key(&self, seed: u64, cell: &[u8], mark: Option<DecimalMark>) -> Result<u64, String> {
        let bucket = |bucket: u64| Ok(mix(seed ^ bucket));
        match (self.kind, number::parse(cell, mark)) {
            // Where each value is a category, the long dashes are ones too.
            (Kind::Id, Number::Missing) if !self.buckets_fractions && number::is_dash(cell) => {
                Ok(hash(seed, cell))
            }
            (_, Number::Missing) => Ok(hash(seed, b"")),
            (_, Number::Ambiguous) => Err(number::ambiguity(cell)),
            (Kind::Id, Number::Whole(whole)) => {
                Ok(hash(seed, itoa::Buffer::new().format(whole).as_bytes()))
            }
            (Kind::Id, Number::Real(real)) if real.fract().abs() > 0.0 => {
                if !self.buckets_fractions {
                    return Ok(hash(seed, real.to_string().as_bytes()));
                }
                self.met_fraction.store(true, Ordering::Relaxed);
                bucket(buckets::of_real(real, &[]))
            }
            (Kind::Id, _) => Ok(hash(seed, canonical_text(cell))),
            (Kind::Count, Number::Whole(negative @ ..0)) => bucket(negative as u64),
            (Kind::Count, Number::Whole(count)) => bucket(
                u64::try_from(count)
                    .map_or_else(|_| buckets::logarithmic(count as f64), buckets::of_count),
            ),
            (Kind::Count, Number::Real(real)) => bucket(buckets::logarithmic(real)),
            (_, number) => match number.value() {
                Some(real) => bucket(buckets::of_real(real, &self.edges)),
                None => Err(format!(
                    "{} is not a number; correct it, or name the column in --categorical",
                    quote(cell)
                )),
            },
        }
    }
}

/// Whether `cell` is already the one spelling of a whole number.
#[inline]
fn is_bare_whole(cell: &[u8]) -> bool {
    !matches!(cell, [b'0', _, ..]) && cell.iter().all(u8::is_ascii_digit)
}

/// Text as it is, but for `3.0`, which is `3`, and the letter case of `true` and `false`.
#[inline]
pub(crate) fn canonical_text(cell: &[u8]) -> &[u8] {
    match cell {
        b"True" | b"TRUE" => b"true",
        b"False" | b"FALSE" => b"false",
        [whole @ .., b'.', b'0'] if !whole.is_empty() && is_bare_whole(whole) => whole,
        _ => cell,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoder(kind: Kind) -> Encoder {
        Encoder::of(&Column::new("c1".into(), kind))
    }

    fn key(kind: Kind, cell: &str) -> u64 {
        encoder(kind).key(cell.as_bytes(), Locale::default()).unwrap()
    }

    #[test]
    fn counts_share_a_key_exactly_when_they_share_a_bucket() {
        let bucket = |v: i64| if v > 2 { (1, (v as f64).ln().powi(2) as i64) } else { (0, v) };
        for count in (-3..10_000).chain([1 << 40]) {
            let [a, b] = [count, count + 1].map(|v| key(Kind::Count, &v.to_string()));
            assert_eq!(a == b, bucket(count) == bucket(count + 1), "{count}");
            assert_eq!(a, key(Kind::Count, &format!("{count}.0")));
            assert_ne!(a, key(Kind::Count, ""));
        }
    }

    #[test]
    fn a_word_has_the_key_of_its_text() {
        let edges = b"\0 ./019:FTe~\x7f\x80\xc2\xff";
        let words = ["", "True", "FALSE", "3.0", "4095", "4096", "99999999", "68fd1e64", "0"];
        let mut cells = Vec::from(words.map(|word| word.as_bytes().to_vec()));
        for len in 1..=8 {
            for (at, &edge) in (0..len).flat_map(|at| edges.iter().map(move |edge| (at, edge))) {
                cells.push([&b"98765432"[..at], &[edge], &b"98765432"[at + 1..len]].concat());
            }
        }
        for kind in [Kind::Count, Kind::Id, Kind::Text] {
            let (encoder, mut quick) = (encoder(kind), 0);
            for cell in &cells {
                let word = Word::new(&[cell, &b"\t1\xff23456"[..]].concat(), cell.len()).unwrap();
                if let Some(key) = encoder.word_key(word) {
                    assert!(cell.iter().all(u8::is_ascii_graphic), "{cell:?} needs trimming");
                    assert_eq!(encoder.key(cell, Locale::default()), Ok(key), "{kind:?} {cell:?}");
                    quick += 1;
                }
            }
            assert!(quick > 100, "{kind:?}");
        }
    }

    #[test]
    fn reals_share_a_key_with_their_neighbours_only() {
        assert_eq!(key(Kind::Real, "1.01"), key(Kind::Real, "1.12"));
        let cells = ["", "0", "1", "1.13", "-1", "0.001", "1e38", "1e300"];
        let keys: std::collections::HashSet<_> = cells.map(|c| key(Kind::Real, c)).into();
        assert_eq!(keys.len(), cells.len());
    }

    #[test]
    fn an_id_has_one_key_however_it_is_spelled() {
        for cell in ["31", "31.0", "031", "+31", "3.1e1"] {
            assert_eq!(key(Kind::Id, cell), key(Kind::Text, "31"), "{cell}");
        }
        assert_ne!(key(Kind::Id, "18446744073709551615"), key(Kind::Id, "18446744073709551614"));
        assert_ne!(key(Kind::Text, "00001e10"), key(Kind::Text, "000010e9"));
    }
}
