//! Seeded mutations of valid files, behind valid checksums: each reader gives a value or an error.
//!
//! `HETER_MUTATIONS` sets the number for each file, for a longer search.

use std::fs;
use std::path::Path;

use heter_checkpoint::paddle::Layout;
use heter_checkpoint::{ALL_HASHES, Checkpoint, Error, Export, ExportOptions, Writer};
use heter_table::owner_hash;

use crate::paddle_text::{adagrad, read};
use crate::sample::*;

const NUMBERS: [&str; 9] = [
    "0",
    "1",
    "2",
    "-1",
    "4294967296",
    "4611686018427387904",
    "18446744073709551615",
    "1e400",
    "null",
];

fn mutate(original: &[u8], seed: u64) -> Vec<u8> {
    let mut state = seed;
    let mut below = |limit: usize| {
        state = owner_hash(state);
        state as usize % limit.max(1)
    };
    let mut bytes = original.to_vec();
    for _ in 0..=below(3) {
        let start = below(bytes.len());
        let span = start..bytes.len().min(start + below(12));
        let (span, with) = match below(6) {
            0 => (span, Vec::new()),
            1 => (start..bytes.len().min(start + 1), vec![[below(4), below(256)][below(2)] as u8]),
            2 => (span.clone(), vec![0xff; span.len()]),
            3 => (
                start..start,
                original[below(original.len())..].iter().take(below(40)).copied().collect(),
            ),
            _ => {
                let first =
                    start + bytes[start..].iter().take_while(|byte| !byte.is_ascii_digit()).count();
                let digits = bytes[first..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                (first..first + digits, NUMBERS[below(NUMBERS.len())].into())
            }
        };
        bytes.splice(span, with);
    }
    bytes
}

/// Some mutants must pass and some fail, or they have not reached into the reader.
fn check_mutants<T>(original: &[u8], mut read: impl FnMut(&[u8]) -> Result<T, Error>) {
    assert!(read(original).is_ok());
    let count = std::env::var("HETER_MUTATIONS").map_or(1500, |count| count.parse().unwrap());
    let passed = (0..count).filter(|&seed| read(&mutate(original, seed)).is_ok()).count() as u64;
    assert!(0 < passed && passed < count, "{passed} of {count} passed");
}

fn read_checkpoint(path: &Path) -> Result<(), Error> {
    let checkpoint = Checkpoint::open(path)?.threads(1);
    checkpoint.tensors()?;
    checkpoint.tables().try_for_each(|table| table.read_rows(ALL_HASHES, |_| Ok::<_, Error>(())))
}

fn read_export(path: &Path) -> Result<(), Error> {
    let export = Export::open(path)?;
    export.dense_tensors()?;
    export.table_names().try_for_each(|name| export.table(name)?.read(|_, _| Ok(())))
}

#[test]
fn manifests() {
    let (folder, out, before) = (scratch(), scratch(), rows(0..9, 1));
    let mut writer = Writer::lock(&folder).unwrap();
    let base = save(&mut writer, &before);
    let delta =
        save_share(&mut writer, ALL_HASHES, &rows(7..12, 1), Some((&base.id, &before))).unwrap();
    let path = delta.path.join("manifest.json");
    check_mutants(&fs::read(&path).unwrap(), |mutant| {
        fs::write(&path, seal(mutant)).unwrap();
        let exported =
            Checkpoint::open(&folder)?.export(out.path().join("m"), &ExportOptions::new().ranks(2));
        read_checkpoint(folder.path()).and(exported)
    });
}

#[test]
fn shard_headers() {
    let folder = scratch();
    let saved = save(&mut Writer::lock(&folder).unwrap(), &rows(0..9, 1));
    let file = fs::read(saved.path.join("0-t-rows-0000-00.safetensors")).unwrap();
    let (header, values) = split_safetensors(&file);
    check_mutants(header, |mutant| {
        replace_shard(&saved.path, &with_length(mutant), values);
        read_checkpoint(folder.path())
    });
}

#[test]
fn export_headers_and_attributes() {
    let (folder, out) = (scratch(), scratch());
    save(&mut Writer::lock(&folder).unwrap(), &rows(0..8, 1));
    let exported = Checkpoint::open(&folder)
        .unwrap()
        .export(out.path().join("m"), &ExportOptions::new().ranks(2))
        .unwrap();
    fs::remove_file(out.path().join("m.safetensors.json")).unwrap();
    let file = fs::read(&exported.files[0]).unwrap();
    let (header, values) = split_safetensors(&file);
    check_mutants(header, |mutant| {
        exported
            .files
            .iter()
            .for_each(|path| fs::write(path, [&with_length(mutant), values].concat()).unwrap());
        read_export(out.path())
    });
}

#[test]
fn pickles() {
    let (folder, original) = (scratch(), fixture("paddle/auto_inference"));
    for victim in ["mp2_dist0.pdparams", "mp2_dist0.pdattr"] {
        for name in names(&original) {
            fs::write(folder.path().join(&name), fs::read(original.join(&name)).unwrap()).unwrap();
        }
        check_mutants(&fs::read(original.join(victim)).unwrap(), |mutant| {
            fs::write(folder.path().join(victim), mutant).unwrap();
            read_export(folder.path())
        });
    }
}

#[test]
fn text_tables() {
    let folder = scratch();
    for (layout, text) in [
        (Layout::Common, "3 7 0 1 5 3 0.125 0.5 0.1 0.2 0.3 0.4 0.25\n7 7 0 1 1 1 0.7 0\n"),
        (Layout::Dymf, "5 0 3 5 3 0.5 0.5 9 2 0.25 0.1 0.2\n4 1 1 1 1 -0.25 0.75 7 4\n"),
    ] {
        check_mutants(text.as_bytes(), |mutant| {
            fs::write(folder.path().join("part-0"), mutant).unwrap();
            read(adagrad(layout), folder.path())
        });
    }
}
