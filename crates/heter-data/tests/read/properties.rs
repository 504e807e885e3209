//! Generated examples come back, however they are written.

use std::collections::HashMap;

use heter_data::{Batch, Format, Options};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{gzip, try_read, utf16, zstd};

/// An example's label, and each feature's slot and value.
type Example<V> = (bool, Vec<(u32, V)>);

/// Checks that `batch` has the examples, and that features share a key only if they are equal.
fn assert_holds<V: PartialEq + std::fmt::Debug>(batch: &Batch, examples: &[Example<V>]) {
    assert!(batch.labels().iter().copied().eq(examples.iter().map(|e| f32::from(e.0))));
    assert!(batch.offsets().windows(2).map(|w| w[1] - w[0]).eq(examples.iter().map(|e| e.1.len())));
    let features: Vec<_> = examples.iter().flat_map(|example| &example.1).collect();
    let mut first_of_key = HashMap::new();
    for (at, (key, feature)) in batch.keys().iter().zip(&features).enumerate() {
        let first = features.iter().position(|other| other == feature).unwrap();
        assert_eq!(*first_of_key.entry(key).or_insert(at), first, "{feature:?}");
        assert_eq!(batch.slots()[at], batch.slots()[first]);
    }
}

fn cell() -> impl Strategy<Value = String> {
    let inner =
        vec(proptest::sample::select(&["a", ",", ";", "\t", "\"", "\n", " ", "é", "😀"][..]), 0..4);
    prop_oneof![
        Just(String::new()),
        inner.prop_map(|inner| format!("x{}y", inner.concat())),
        (0..200usize).prop_map(|len| "z".repeat(len)),
    ]
}

fn id() -> impl Strategy<Value = u64> {
    prop_oneof![0..4u64, u64::MAX - 3..=u64::MAX, any::<u64>()]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn tables_round_trip(
        rows in vec((any::<bool>(), [cell(), cell(), cell()]), 1..20),
        delimiter in proptest::sample::select(&[",", ";", "\t"][..]),
        ending in proptest::sample::select(&["\n", "\r\n", "\r"][..]),
        quote_all: bool,
        container in 0..4,
    ) {
        let write = |cell: &String| match quote_all || cell.contains(delimiter) || cell.contains(['"', '\n']) {
            true => format!("\"{}\"", cell.replace('"', "\"\"")),
            false => cell.clone(),
        };
        let mut text = ["label", "a", "b", "c"].join(delimiter) + ending;
        for (label, cells) in &rows {
            text += &format!("{}{delimiter}{}{ending}", u8::from(*label), cells.each_ref().map(write).join(delimiter));
        }
        let content = match container {
            0 => text.into_bytes(),
            1 => gzip(text),
            2 => zstd(text),
            _ => utf16(&format!("\u{feff}{text}"), u16::to_be_bytes),
        };
        let examples: Vec<_> = rows.into_iter().map(|(label, cells)| (label, (0..).zip(cells).collect())).collect();
        assert_holds(&try_read(content, &Options::new()).unwrap().0, &examples);
    }

    #[test]
    fn token_formats_round_trip(mut examples in vec((any::<bool>(), vec((2..6u32, id()), 1..8)), 1..12)) {
        examples.iter_mut().for_each(|example| example.1.sort_by_key(|feature| feature.0));
        for format in [Format::Libsvm, Format::Libffm, Format::Slot, Format::Feasign, Format::Multislot] {
            let text: String = examples.iter().map(|example| line(format, example) + "\n").collect();
            assert_holds(&try_read(text, &Options::new().format(format)).unwrap().0, &examples);
        }
    }
}

fn line(format: Format, (label, features): &Example<u64>) -> String {
    let label = u8::from(*label);
    let each = |write: fn(u32, u64) -> String| -> String {
        features.iter().map(|&(slot, id)| write(slot, id)).collect()
    };
    match format {
        Format::Libsvm => format!("{label}{}", each(|slot, id| format!(" {slot}{id}:0.5"))),
        Format::Libffm => format!("{label}{}", each(|slot, id| format!(" {slot}:{id}:0.5"))),
        Format::Slot => format!("1:{label}{}", each(|slot, id| format!(" {slot}:{id}"))),
        Format::Feasign => format!("{label}:1{}", each(|slot, id| format!(" {id}:{slot}"))),
        _ => (2..6).fold(format!("1 {label}"), |line, slot| {
            let ids: Vec<_> =
                features.iter().filter(|f| f.0 == slot).map(|f| f.1.to_string()).collect();
            format!("{line} {} {}", ids.len(), ids.join(" "))
        }),
    }
}
