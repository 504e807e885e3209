//! Damaged files are named, and none of their bytes are handed on.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use heter_checkpoint::{ALL_HASHES, Checkpoint, Error, Export, ExportOptions, Format, Writer};
use serde_json::json;

use crate::sample::*;

/// Calls `check` with each bit of the file flipped in turn.
fn for_each_flip(path: &Path, mut check: impl FnMut()) {
    let (bytes, file) =
        (fs::read(path).unwrap(), fs::File::options().write(true).open(path).unwrap());
    for (offset, &byte) in (0..).zip(&bytes) {
        for bit in 0..8 {
            file.write_all_at(&[byte ^ 1 << bit], offset).unwrap();
            check();
        }
        file.write_all_at(&[byte], offset).unwrap();
    }
}

fn assert_refused(folder: &Path, file: &Path) {
    let (faults, file) = (Checkpoint::verify(folder), file.to_str().unwrap());
    assert!(faults.iter().any(|fault| fault.to_string().contains(file)), "{file}: {faults:?}");
    assert_fails(load(folder), file);
}

#[test]
fn any_flipped_bit_of_a_delta_or_its_base_is_found() {
    let (folder, before) = (scratch(), rows([1, 2], 1));
    let mut writer = Writer::lock(&folder).unwrap();
    let base = save(&mut writer, &before);
    let delta =
        save_share(&mut writer, ALL_HASHES, &rows([2], 2), Some((&base.id, &before))).unwrap();
    assert!(Checkpoint::verify(&folder).is_empty());
    let files = names(&delta.path).into_iter().map(|name| delta.path.join(name));
    let files: Vec<_> = files.chain([base.path.join(SHARD)]).collect();
    assert_eq!(files.len(), 5);
    for file in files {
        for_each_flip(&file, || assert_refused(folder.path(), &file));
    }
}

#[test]
fn any_flipped_bit_of_an_export_is_found() {
    let folder = scratch();
    let saved = save(&mut Writer::lock(&folder).unwrap(), &rows([1, 2], 1));
    for (format, files) in [(Format::Safetensors, 2), (Format::Paddle, 3)] {
        let out = scratch();
        Checkpoint::open(&saved.path)
            .unwrap()
            .export(out.path().join("m"), &ExportOptions::new().format(format))
            .unwrap();
        assert_eq!(names(out.path()).len(), files);
        for name in names(out.path()) {
            for_each_flip(&out.path().join(&name), || assert_fails(Export::open(&out), &name));
        }
    }
}

#[test]
fn a_removed_truncated_extended_or_swapped_file_is_named() {
    let damages: [fn(&Path, &Path); 5] = [
        |file, _| fs::remove_file(file).unwrap(),
        |file, _| fs::write(file, "").unwrap(),
        |file, _| {
            fs::write(file, fs::read(file).unwrap().split_last().map(|cut| &cut.1[1..]).unwrap())
                .unwrap()
        },
        |file, _| fs::write(file, [fs::read(file).unwrap(), vec![b' ']].concat()).unwrap(),
        |file, other| _ = fs::copy(other, file).unwrap(),
    ];
    for damage in damages {
        for name in [SHARD, "dense-0000-0.safetensors", "manifest.json"] {
            let folder = scratch();
            let mut writer = Writer::lock(&folder).unwrap().keep(2);
            // The older shard has the same name, keys and size.
            let [old, new] = [1, 2].map(|version| save(&mut writer, &rows(0..9, version)).path);
            damage(&new.join(name), &old.join(SHARD));
            assert_refused(folder.path(), &new.join(name));
            assert_eq!(load(&old).unwrap(), rows(0..9, 1));
        }
    }
}

#[test]
fn absurd_sizes_are_refused_before_they_are_allocated() {
    let tensor = |shape: [u64; 2], end: u64| {
        with_length(
            json!({"w": {"dtype": "F32", "shape": shape, "data_offsets": [0, end]}})
                .to_string()
                .as_bytes(),
        )
    };
    for (header, words) in [
        (u64::MAX.to_le_bytes().to_vec(), "the header claims 18446744073709551615 bytes"),
        (99_999_999u64.to_le_bytes().to_vec(), "the header claims 99999999 bytes"),
        (tensor([1 << 30, 1 << 20], 1 << 52), "claims 4503599627370496 bytes of values"),
        (tensor([1 << 40, 1 << 40], 0), "overflow"),
    ] {
        let folder = scratch();
        let saved = save(&mut Writer::lock(&folder).unwrap(), &rows([1], 1));
        replace_shard(&saved.path, &header, &[0; 32]);
        assert_fails(load(folder.path()), words);
        assert_fails(heter_checkpoint::load(saved.path.join(SHARD)), words);
    }
}

#[test]
fn a_manifest_that_contradicts_itself_is_refused() {
    for (pointer, value, words) in [
        ("/tables/0/rows", json!(u64::MAX), "but its files hold 1"),
        ("/tables/0/sections/rows/files/0/rows", json!(u64::MAX), "cannot fit"),
        ("/tables/0/sections/rows/files/0/bytes", json!(u64::MAX), "were written"),
        ("/tables/0/sections/rows/files/0/last_hash", json!(0), "outside the file's range"),
        (
            "/tables/0/sections/rows/files/0/name",
            json!("../manifest.json"),
            "leads out of the folder",
        ),
        ("/tables/0/sections/rows/fields/0/width", json!(u64::MAX), "too wide"),
        ("/tables/0/sections/rows/fields/0/dtype", json!("U32"), "not as the manifest says"),
        ("/base", json!({"number": 1, "id": "x"}), "cannot precede its base"),
        ("/version", json!(3), "format version 3 is newer than version 2"),
    ] {
        let folder = scratch();
        let saved = save(&mut Writer::lock(&folder).unwrap(), &rows([1], 1));
        edit_manifest(&saved.path, |manifest| *manifest.pointer_mut(pointer).unwrap() = value);
        assert_fails(load(folder.path()), words);
    }
}

#[test]
fn a_newer_version_is_named_whatever_else_it_changes() {
    let folder = scratch();
    fs::write(
        folder.path().join("manifest.json"),
        r#"{"format": "heter-ps checkpoint", "version": 7}"#,
    )
    .unwrap();
    assert!(matches!(Checkpoint::open(&folder), Err(Error::NewerVersion { found: 7, .. })));
}

#[test]
fn nothing_saved_is_not_damage() {
    let folder = scratch();
    for path in [folder.path(), &folder.path().join("absent")] {
        assert!(Checkpoint::find(path).unwrap().is_none() && Export::find(path).unwrap().is_none());
        assert!(matches!(Checkpoint::verify(path)[..], [Error::NoCheckpoint { .. }]));
    }
}
