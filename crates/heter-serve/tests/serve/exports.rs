//! Lookups on exports of either format, and swaps under load.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use heter_checkpoint::{ALL_HASHES, Checkpoint, ExportOptions, Format, Section, Writer};
use heter_serve::{Bags, Error, Model, Pooling, Server};
use heter_table::{Dtype, Field, Records};

const DIM: usize = 3;

/// Exports the tables `a` and `b`, in which element `i` of key `k` is `value(k, i)`, to `folder/m`.
pub(crate) fn export(
    folder: &Path,
    keys: &[u64],
    options: &ExportOptions,
    value: impl Fn(u64, usize) -> f32,
) {
    let mut rows = Records::new([Field::new("weights", Dtype::F32, DIM)]);
    rows.resize(keys.len());
    rows.keys_mut().copy_from_slice(keys);
    for (at, weight) in rows.floats_mut("weights").unwrap().iter_mut().enumerate() {
        *weight = value(keys[at / DIM], at % DIM);
    }
    let saved = Writer::lock(folder.join("run")).unwrap().overwrite(true).write(None, |draft| {
        ["a", "b"].iter().try_for_each(|name| {
            draft.table(name, ALL_HASHES, keys.len() as u64).write(Section::Rows, &rows)
        })
    });
    Checkpoint::open(saved.unwrap().path).unwrap().export(folder.join("m"), options).unwrap();
}

fn graded(key: u64, element: usize) -> f32 {
    (key % 100_003) as f32 + element as f32 / 4.0 + 1.0
}

#[test]
fn every_key_gets_its_row_in_any_format_and_split() {
    let many: Vec<_> = (0..40_000).chain([1 << 63, u64::MAX - 1, u64::MAX]).collect();
    for (keys, format, ranks) in [
        (&many[..], Format::Safetensors, 1),
        (&many[..], Format::Paddle, 12),
        (&many[..2], Format::Safetensors, 7),
        (&many[..0], Format::Paddle, 2),
    ] {
        let folder = tempfile::tempdir().unwrap();
        export(folder.path(), keys, &ExportOptions::new().format(format).ranks(ranks), graded);
        let model = Model::open(folder.path().join("m")).unwrap();
        let asked: Vec<_> = keys.iter().rev().copied().chain([50_000]).collect();
        let expected = keys.iter().rev().flat_map(|&key| (0..DIM).map(move |at| graded(key, at)));
        let expected: Vec<_> = expected.chain([0.0; DIM]).collect();
        assert_eq!(model.tables().len(), 2);
        for table in model.tables() {
            let mut out = vec![f32::NAN; expected.len()];
            table.lookup(&asked, &mut out).unwrap();
            assert_eq!((table.len(), table.dim()), (keys.len(), DIM));
            assert!(out == expected, "{format:?} on {ranks} ranks");
        }
    }
}

#[test]
fn lookups_outlive_files_that_are_overwritten_in_place() {
    let (folder, keys) = (tempfile::tempdir().unwrap(), Vec::from_iter(0..5000));
    export(folder.path(), &keys, &ExportOptions::new(), graded);
    let (model, file) = (Model::open(&folder).unwrap(), folder.path().join("m_dist0.safetensors"));
    for len in [file.metadata().unwrap().len() as usize, 0] {
        std::fs::write(&file, vec![0; len]).unwrap();
        let mut out = [0.0; DIM];
        model.table("b").unwrap().lookup(&[4999], &mut out).unwrap();
        assert_eq!(out, [5000.0, 5000.25, 5000.5]);
    }
}

#[test]
fn bags_pool_across_files() {
    let folder = tempfile::tempdir().unwrap();
    export(folder.path(), &[1, 3], &ExportOptions::new().ranks(2), |key, _| key as f32);
    let model = Model::open(folder.path()).unwrap();
    let mut out = [f32::NAN; 2 * DIM];
    model
        .table("a")
        .unwrap()
        .lookup_bags(&[1, 3], Bags::new(&[0, 2, 2], Pooling::Mean), &mut out)
        .unwrap();
    assert_eq!(out, [2.0, 2.0, 2.0, 0.0, 0.0, 0.0]);
}

#[test]
fn bad_requests_and_repeated_keys_are_named() {
    let folder = tempfile::tempdir().unwrap();
    export(folder.path(), &[1], &ExportOptions::new(), graded);
    let model = Model::open(folder.path()).unwrap();
    assert_eq!(
        model.table("c").unwrap_err().to_string(),
        "no table is named 'c' (there are: a, b)"
    );
    assert!(matches!(model.table("a").unwrap().lookup(&[1], &mut [0.0]), Err(Error::Table { .. })));
    for ranks in [1, 3] {
        export(folder.path(), &[5, 6, 5], &ExportOptions::new().ranks(ranks), graded);
        assert!(matches!(Model::open(folder.path()), Err(Error::RepeatedKey { key: 5, .. })));
    }
}

/// Each export replaces the files of the one that is being served.
#[test]
fn during_swaps_each_request_is_wholly_old_or_wholly_new() {
    const LAST: u32 = 12;
    let (folder, keys) = (tempfile::tempdir().unwrap(), Vec::from_iter(0..2000));
    let open = |version: u32| {
        export(
            folder.path(),
            &keys,
            &ExportOptions::new().ranks(1 + version as usize % 3),
            |_, _| version as f32,
        );
        Model::open(folder.path().join("m")).unwrap()
    };
    let (server, seen) = (Server::new(open(1)), AtomicU32::new(0));
    let ask_until_last = || {
        let (mut out, mut last) = (vec![0.0; 2 * keys.len() * DIM], 0.0);
        while last < LAST as f32 {
            let model = server.current();
            for (table, out) in model.tables().iter().zip(out.chunks_mut(keys.len() * DIM)) {
                table.lookup(&keys, out).unwrap();
            }
            assert!(out[0] >= last && out.iter().all(|&value| value == out[0]));
            last = out[0];
            seen.fetch_max(last as u32, SeqCst);
            std::thread::yield_now();
        }
    };
    std::thread::scope(|scope| {
        let readers = [scope.spawn(ask_until_last), scope.spawn(ask_until_last)];
        for version in 2..=LAST {
            let next = open(version);
            while seen.load(SeqCst) < version - 1
                && !readers.iter().any(|reader| reader.is_finished())
            {
                std::thread::yield_now();
            }
            server.swap(next);
        }
    });
}
