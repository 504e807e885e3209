//! A table as a plain map, and ways to put it in files and get it back.

use std::collections::BTreeMap;
use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use heter_checkpoint::{
    ALL_HASHES, Checkpoint, CheckpointId, Draft, Error, Lineage, Saved, Section, Tensor, Writer,
};
use heter_table::{Dtype, Field, Records, owner_hash};
use parking_lot::Mutex;
use tempfile::TempDir;

/// Each key with the number from which all its fields follow.
pub(crate) type Rows = BTreeMap<u64, u32>;

pub(crate) const SHARD: &str = "0-t-rows-0000-00.safetensors";

pub(crate) const EXTREME_KEYS: [u64; 6] =
    [0, 1 << 63, u64::MAX - 3, u64::MAX - 2, u64::MAX - 1, u64::MAX];

/// In memory where that is possible, since these tests sync thousands of files.
pub(crate) fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

pub(crate) fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(path)
}

pub(crate) fn rows(keys: impl IntoIterator<Item = u64>, version: u32) -> Rows {
    keys.into_iter().map(|key| (key, version)).collect()
}

pub(crate) fn weights(key: u64, version: u32) -> [f32; 3] {
    [version as f32, (key % 1000) as f32, -0.1]
}

pub(crate) fn records(rows: &Rows) -> Records {
    let mut records = Records::new([
        Field::new("weights", Dtype::F32, 3),
        Field::new("usage.tick", Dtype::U64, 1),
        Field::new("ctr.slot", Dtype::I32, 1),
    ]);
    records.resize(rows.len());
    for (at, (&key, &version)) in rows.iter().enumerate() {
        records.keys_mut()[at] = key;
        records.floats_mut("weights").unwrap()[3 * at..][..3]
            .copy_from_slice(&weights(key, version));
        records.words_mut("usage.tick").unwrap()[2 * at..][..2].copy_from_slice(&[key as u32, 9]);
        records.words_mut("ctr.slot").unwrap()[at] = version;
    }
    records
}

/// Saves the share `hashes` of `now` as table `t`; as a delta if `before` is in the folder.
pub(crate) fn save_share(
    writer: &mut Writer,
    hashes: RangeInclusive<u64>,
    now: &Rows,
    before: Option<(&CheckpointId, &Rows)>,
) -> Result<Saved, Error> {
    save_as(writer, None, hashes, now, before)
}

/// As [`save_share`], in a given lineage.
pub(crate) fn save_as(
    writer: &mut Writer,
    lineage: Option<&Lineage>,
    hashes: RangeInclusive<u64>,
    now: &Rows,
    before: Option<(&CheckpointId, &Rows)>,
) -> Result<Saved, Error> {
    let fill = |draft: &mut Draft| {
        if *hashes.start() == 0 {
            let bias = Tensor::new(&[2], &[0.5f32, 2.0])?;
            draft.tensors(
                &[("bias".into(), bias.clone()), ("optimizer.bias.m".into(), bias)].into(),
            )?;
        }
        draft.metadata("rows", &now.len())?;
        let empty = Rows::new();
        let before = before.filter(|_| draft.is_delta()).map_or(&empty, |(_, rows)| rows);
        let (mut changed, mut removed) = (now.clone(), before.clone());
        changed.retain(|key, version| before.get(key) != Some(version));
        removed.retain(|key, _| !now.contains_key(key));
        let held = now.keys().filter(|&&key| hashes.contains(&owner_hash(key))).count();
        let mut table = draft.table("t", hashes, held as u64);
        table.write(Section::Rows, &records(&changed))?;
        table.write(Section::Removed, &records(&removed))
    };
    match (lineage, before.map(|(id, _)| id)) {
        (Some(lineage), base) => writer.write_as(lineage, base, fill),
        (None, base) => writer.write(base, fill),
    }
}

pub(crate) fn save(writer: &mut Writer, now: &Rows) -> Saved {
    save_share(writer, ALL_HASHES, now, None).unwrap()
}

/// The rows in `hashes`. Whatever the reader hands on must be whole, even if it fails later.
pub(crate) fn load_share(path: &Path, hashes: RangeInclusive<u64>) -> Result<Rows, Error> {
    let (checkpoint, all) = (Checkpoint::open(path)?.threads(1), Mutex::new(Rows::new()));
    checkpoint.table("t")?.read_rows(hashes, |block| {
        for (at, (&key, &version)) in
            block.keys().iter().zip(block.words("ctr.slot").unwrap()).enumerate()
        {
            let mut row = Records::new(block.fields().clone());
            row.extend_from(block, at..=at);
            assert_eq!(row, records(&rows([key], version)));
            assert_eq!(all.lock().insert(key, version), None, "key {key} came twice");
        }
        Ok::<_, Error>(())
    })?;
    assert_eq!(checkpoint.tensors()?["bias"].to_vec::<f32>()?, [0.5, 2.0]);
    Ok(all.into_inner())
}

pub(crate) fn load(path: &Path) -> Result<Rows, Error> {
    load_share(path, ALL_HASHES)
}

/// The sorted names in a folder, but for locks.
pub(crate) fn names(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| !name.ends_with("lock")).collect();
    names.sort();
    names
}

/// Gives a manifest's text the first line that the specification asks for.
pub(crate) fn seal(text: &[u8]) -> Vec<u8> {
    let rest = text.splitn(2, |&byte| byte == b'\n').nth(1).unwrap_or_default();
    [format!("{{\"crc32\": \"{:08x}\",\n", crc32fast::hash(rest)).as_bytes(), rest].concat()
}

/// Changes a checkpoint's manifest as its writer could have, with a valid checksum.
pub(crate) fn edit_manifest(checkpoint: &Path, edit: impl FnOnce(&mut serde_json::Value)) {
    let path = checkpoint.join("manifest.json");
    let mut manifest: serde_json::Value =
        serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    manifest.as_object_mut().unwrap().remove("crc32");
    edit(&mut manifest);
    fs::write(path, seal(format!("{manifest:#}").as_bytes())).unwrap();
}

/// Puts `header` before `values` in the first shard of `t`, and has the manifest vouch for it.
pub(crate) fn replace_shard(checkpoint: &Path, header: &[u8], values: &[u8]) {
    edit_manifest(checkpoint, |manifest| {
        let entry = &mut manifest["tables"][0]["sections"]["rows"]["files"][0];
        fs::write(checkpoint.join(entry["name"].as_str().unwrap()), [header, values].concat())
            .unwrap();
        entry["header_crc32"] = crc32fast::hash(header).into();
        entry["bytes"] = (header.len() + values.len()).into();
    });
}

/// The JSON header of a safetensors file, and its values.
pub(crate) fn split_safetensors(file: &[u8]) -> (&[u8], &[u8]) {
    file[8..].split_at(u64::from_le_bytes(file[..8].try_into().unwrap()) as usize)
}

pub(crate) fn with_length(json: &[u8]) -> Vec<u8> {
    [&(json.len() as u64).to_le_bytes(), json].concat()
}

#[track_caller]
pub(crate) fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, Error>, words: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(words), "`{words}` is not in: {message}");
}
