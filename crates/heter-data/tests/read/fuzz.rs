//! Mutated files give well-formed examples or an error, and never a panic.
//!
//! `HETER_FUZZ_ROUNDS` lengthens the run; the first rounds stay the same.

use heter_data::{Batch, Format, Options, Schema};

use crate::{Dice, all, criteo, fixture, gzip, open, tokens, try_read, utf16, zstd};

#[rustfmt::skip]
const PIECES: [&[u8]; 29] = [
    b",", b";", b"\t", b" ", b":", b"\"", b"\n", b"\r", b"#", b".", b"-", b"0", b"1", b"e", b"\0",
    b"\xff", b"\xc2\xa0", b"\xef\xbb\xbf", b"nan", b"1e999", b"1,234", b"label", b"\"\"\n",
    b"18446744073709551616", b"-170141183460469231731687303715884105728", b"\xff\xff\xff\x7f",
    b"::", b"\x01", b"# ",
];

fn mutate(content: &mut Vec<u8>, dice: &mut Dice) {
    let start = dice.below(content.len() + 1);
    let end = content.len().min(start + dice.below(12));
    let piece = PIECES[dice.below(PIECES.len())];
    match dice.below(16) {
        0 => content.truncate(start),
        1 => drop(content.drain(..start)),
        2..=4 => drop(content.drain(start..end)),
        5 => drop(content.splice(start..start, content[start..end].repeat(9))),
        6..=8 => drop(content.splice(start..end, piece.to_vec())),
        9..=12 => drop(content.splice(start..start, piece.to_vec())),
        _ => flip(content, dice),
    }
}

fn flip(content: &mut [u8], dice: &mut Dice) {
    if let Some(byte) = content.get_mut(dice.below(content.len() + 1)) {
        *byte ^= 1 << dice.below(8);
    }
}

fn options(dice: &mut Dice) -> Options {
    let options = Options::new().skip_bad_lines(dice.below(2) == 0).labels(dice.below(4) > 0);
    match dice.below(12) {
        0 | 1 => options.format(Format::ALL[dice.below(Format::ALL.len())]),
        2 => options.label("2").positive_at(1.0),
        3 => options.numeric(["2"]).ignore(["3"]),
        4 => options.list(["2"]).id("1"),
        5 => options.weight("3"),
        _ => options,
    }
}

fn assert_well_formed(batch: &Batch, schema: &Schema) {
    let features = batch.keys().len();
    assert!(batch.offsets().is_sorted() && batch.offsets()[batch.len()] == features);
    assert_eq!((batch.slots().len(), batch.values().len()), (features, features));
    assert!([0, batch.len()].contains(&batch.labels().len()));
    assert!(batch.labels().iter().all(|label| (0.0..=1.0).contains(label)));
    assert_eq!(batch.weights().len(), batch.labels().len());
    assert!(batch.weights().iter().all(|weight| (0.0..=f32::MAX).contains(weight)));
    assert!(batch.slots().iter().all(|&slot| (slot as usize) < schema.slots()));
    assert!(batch.values().iter().all(|value| value.is_finite()));
}

/// Returns how many mutants were accepted; with none, the parser proper was not reached.
fn fuzz(seed: &[u8], mutate: fn(&mut Vec<u8>, &mut Dice)) -> usize {
    let rounds = std::env::var("HETER_FUZZ_ROUNDS").map_or(500, |rounds| rounds.parse().unwrap());
    let schema = try_read(seed, &Options::new()).unwrap().1;
    let (mut dice, mut accepted) = (Dice(0x5eed + seed.len() as u64), 0);
    for _ in 0..rounds {
        let mut content = seed.to_vec();
        (0..=dice.below(4)).for_each(|_| mutate(&mut content, &mut dice));
        let saved = Some(&schema).filter(|_| dice.below(3) == 0);
        if let Ok((data, _folder)) = open(&content, saved, &options(&mut dice))
            && let Ok(batch) = all(&data)
        {
            assert_well_formed(&batch, data.schema());
            accepted += 1;
        }
    }
    accepted
}

const TABLE: &str =
    "Title\nuser;label;\"a \"\"b\"\"\";price;\n3;1;\"x\ny\";1.234,5;\n4;0;é;2;\n5;0;;;\n";

#[test]
fn tables() {
    assert!(fuzz(TABLE.as_bytes(), mutate) > 0);
    for seed in ["1,2,0.5\n0,3,1.5\n", "1::2::a\n0::3::b\n", "# label a\n 1   2\n 0  33\n"] {
        assert!(fuzz(seed.as_bytes(), mutate) > 0);
    }
    for seed in ["label,day\n1,3/13/2024 9:30 PM\n0,2024-03-14T10:00+01:00\n", crate::json::LINES] {
        assert!(fuzz(seed.as_bytes(), mutate) > 0);
    }
    assert!(fuzz(criteo::text(&criteo::rows(4), "\t").as_bytes(), mutate) > 0);
}

#[test]
fn token_formats() {
    for (_, seed, _) in tokens::SAMPLES {
        assert!(fuzz(seed.repeat(2).as_bytes(), mutate) > 0);
    }
}

#[test]
fn containers() {
    let seeds = [
        gzip(TABLE),
        zstd(TABLE),
        fixture("clicks.zip"),
        utf16(&format!("\u{feff}{TABLE}"), u16::to_le_bytes),
    ];
    assert!(seeds.iter().map(|seed| fuzz(seed, mutate)).sum::<usize>() > 0);
}

/// Only flips keep the footer's offsets valid, and so reach the pages.
#[cfg(feature = "parquet")]
#[test]
fn parquet() {
    for name in ["types.parquet", "nested.parquet", "maps.parquet", "clicks-snappy.parquet"] {
        assert!(fuzz(&fixture(name), |content, dice| flip(content, dice)) > 0);
    }
}

#[cfg(feature = "arrow")]
#[test]
fn arrow() {
    for name in ["types.arrows", "maps.arrows", "clicks-lz4.feather"] {
        assert!(fuzz(&fixture(name), |content, dice| flip(content, dice)) > 0);
    }
}
