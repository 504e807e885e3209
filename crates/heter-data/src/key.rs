//! From a column and a value to a key. Saved models depend on every bit of this.

use std::hint::select_unpredictable;
use std::sync::LazyLock;

use crate::error::quote;
use crate::number::{self, DecimalMark, Number};
use crate::schema::{Column, Kind};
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

/// Makes the keys of one column.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Encoder {
    seed: u64,
    kind: Kind,
}

impl Encoder {
    pub(crate) fn new(key_name: &str, kind: Kind) -> Self {
        Self { seed: mix(hash(0, key_name.as_bytes())), kind }
    }

    pub(crate) fn of(column: &Column) -> Self {
        Self::new(&column.key_name, column.kind)
    }

    /// The encoder of the value at `position` in a slot. Ids form a set, but the elements of a
    /// vector of numbers each mean something else.
    pub(crate) fn at(self, position: usize) -> Self {
        match self.kind {
            Kind::Real | Kind::Count => Self { seed: self.seed ^ mix(position as u64), ..self },
            _ => self,
        }
    }

    /// The key of a trimmed cell, or what is wrong with the cell.
    #[inline]
    pub(crate) fn key(self, cell: &[u8], mark: Option<DecimalMark>) -> Result<u64, String> {
        match self.kind {
            Kind::Count => match number::digits(cell) {
                Some(count) => Ok(self.bucket(count_bucket(count))),
                None if cell.is_empty() => Ok(hash(self.seed, b"")),
                None => self.number_key(cell, mark),
            },
            Kind::Id if is_bare_whole(cell) => Ok(hash(self.seed, cell)),
            Kind::Id | Kind::Real => self.number_key(cell, mark),
            _ => Ok(hash(self.seed, canonical_text(cell))),
        }
    }

    /// What [`key`](Self::key) gives, if `word` needs no trimming and has no other spelling.
    #[inline(always)]
    pub(crate) fn word_key(self, word: Word) -> Option<u64> {
        let start = hash_start(self.seed, word.len);
        let is_digits = || word.is_within(b'0', b'9');
        let filled = match self.kind {
            Kind::Count if is_digits() => self.bucket(count_bucket(word.value())),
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

    fn bucket(self, bucket: u64) -> u64 {
        mix(self.seed ^ bucket)
    }

    fn number_key(self, cell: &[u8], mark: Option<DecimalMark>) -> Result<u64, String> {
        match (self.kind, number::parse(cell, mark)) {
            (_, Number::Missing) => Ok(hash(self.seed, b"")),
            (_, Number::Ambiguous) => Err(number::ambiguity(cell)),
            (Kind::Id, Number::Whole(whole)) => {
                Ok(hash(self.seed, itoa::Buffer::new().format(whole).as_bytes()))
            }
            (Kind::Id, Number::Real(real)) if real.fract().abs() > 0.0 => {
                Ok(hash(self.seed, real.to_string().as_bytes()))
            }
            (Kind::Id, _) => Ok(hash(self.seed, canonical_text(cell))),
            (Kind::Count, Number::Whole(negative @ ..0)) => Ok(self.bucket(negative as u64)),
            (Kind::Count, Number::Whole(count)) => Ok(self.bucket(
                u64::try_from(count).map_or_else(|_| log_bucket(count as f64), count_bucket),
            )),
            (Kind::Count, Number::Real(real)) => Ok(self.bucket(log_bucket(real))),
            (_, number) => match number.value() {
                Some(real) => Ok(self.bucket(real_bucket(real))),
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
fn canonical_text(cell: &[u8]) -> &[u8] {
    match cell {
        b"True" | b"TRUE" => b"true",
        b"False" | b"FALSE" => b"false",
        [whole @ .., b'.', b'0'] if !whole.is_empty() && is_bare_whole(whole) => whole,
        _ => cell,
    }
}

#[inline]
fn count_bucket(count: u64) -> u64 {
    static SMALL: LazyLock<[u8; 4096]> =
        LazyLock::new(|| std::array::from_fn(|count| log_bucket(count as f64) as u8));
    let small = usize::try_from(count).ok().and_then(|count| SMALL.get(count));
    small.map_or_else(|| log_bucket(count as f64), |&bucket| bucket.into())
}

/// Counts up to 2 stand for themselves, and floor(ln(count)²) is numbered on from there.
fn log_bucket(count: f64) -> u64 {
    if count <= 2.0 { count as i64 as u64 } else { (count.ln().powi(2) as u64).saturating_add(2) }
}

/// The sign, the exponent and three bits of the fraction: eight buckets to each doubling.
/// Single precision comes first, so that a value stored in 32 bits lands where its text does.
fn real_bucket(real: f64) -> u64 {
    u64::from((real as f32 + 0.0).to_bits() >> 20)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(kind: Kind, cell: &str) -> u64 {
        Encoder::new("c1", kind).key(cell.as_bytes(), None).unwrap()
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
            let (encoder, mut quick) = (Encoder::new("c1", kind), 0);
            for cell in &cells {
                let word = Word::new(&[cell, &b"\t1\xff23456"[..]].concat(), cell.len()).unwrap();
                if let Some(key) = encoder.word_key(word) {
                    assert!(cell.iter().all(u8::is_ascii_graphic), "{cell:?} needs trimming");
                    assert_eq!(encoder.key(cell, None), Ok(key), "{kind:?} {cell:?}");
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
