//! Paddle's text tables. Paddle 2.6.2 wrote those under `fixtures/paddle/sparse`.

use std::fs;
use std::path::Path;

use heter_checkpoint::Error;
use heter_checkpoint::paddle::{Layout, Rule, TextFormat, TextRow};
use heter_table::owner_hash;

use crate::sample::{assert_fails, fixture, names, scratch};

pub(crate) fn adagrad(layout: Layout) -> TextFormat {
    TextFormat::new(layout, Rule::Adagrad, 4).unwrap()
}

pub(crate) fn read(format: TextFormat, path: &Path) -> Result<Vec<TextRow>, Error> {
    let mut rows = Vec::new();
    format.read(path, |row| {
        rows.push(row.clone());
        Ok(())
    })?;
    rows.sort_by_key(|row| row.key);
    Ok(rows)
}

fn rewritten(format: TextFormat, rows: &[TextRow]) -> Vec<TextRow> {
    let folder = scratch();
    let mut writer = format.create(folder.path().join("000"), 7).unwrap();
    rows.iter().for_each(|row| writer.write(row).unwrap());
    writer.finish().unwrap();
    for shard in 0..7 {
        let file = folder.path().join(format!("000/part-000-0000{shard}"));
        assert!(read(format, &file).unwrap().iter().all(|row| row.key % 7 == shard));
    }
    read(format, folder.path()).unwrap()
}

#[test]
fn every_table_that_paddle_saved_reads_and_survives_either_layout() {
    let mut tables = 0;
    for rule in names(&fixture("paddle/sparse")) {
        let [common, dymf] = [Layout::Common, Layout::Dymf]
            .map(|layout| TextFormat::new(layout, rule.parse().unwrap(), 4).unwrap());
        let folder = fixture("paddle/sparse").join(&rule);
        for save in names(&folder).iter().filter(|name| *name != "trace.json") {
            let rows = read(common, &folder.join(save)).unwrap();
            assert!(
                rows.iter().all(|row| row.slot == 7)
                    && (!rows.is_empty() || save.starts_with("delta"))
            );
            assert_eq!(rewritten(common, &rows), rows);
            assert_eq!(rewritten(dymf, &rows), rows);
            tables += 1;
        }
    }
    assert_eq!(tables, 38);
}

#[test]
fn a_blank_line_ends_nothing_and_a_misplaced_row_counts() {
    let rows = read(adagrad(Layout::Common), &fixture("paddle/table_text/common_untidy")).unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.key)), [3, 4, 5, 7, 10]);
    let row = &rows[0];
    assert_eq!(
        (row.slot, row.delta_score, row.show, row.click, row.scalar),
        (7, 1.0, 5.0, 3.0, 0.123_456_79)
    );
    assert_eq!(
        [&row.scalar_state[..], &row.vector, &row.vector_state],
        [&[0.5][..], &[0.1, 0.2, 0.3, 0.4], &[0.25]]
    );
    assert_eq!((rows[1].unseen_days, rows[1].scalar, rows[1].vector.len()), (2, -0.25, 0));
}

#[test]
fn dymf_rows_keep_their_own_widths() {
    let rows = read(adagrad(Layout::Dymf), &fixture("paddle/table_text/dymf")).unwrap();
    let seen: Vec<_> = rows
        .iter()
        .map(|row| (row.unseen_days, row.slot, row.dim, &row.vector[..], &row.vector_state[..]))
        .collect();
    assert_eq!(
        seen,
        [
            (2, 7, 4, &[0.1, 0.2, 0.3, 0.4][..], &[0.25][..]),
            (1, 7, 4, &[], &[]),
            (0, 9, 2, &[0.1, 0.2], &[0.25])
        ]
    );
    assert_eq!(rewritten(adagrad(Layout::Dymf), &rows), rows);
}

#[test]
fn floats_keep_every_bit() {
    let mut row = TextRow::default();
    (row.key, row.dim, row.slot, row.show) = (u64::MAX, 4, -1, 51_380_224.0);
    (row.scalar_state, row.vector_state) = (vec![f32::MAX], vec![f32::from_bits(1)]);
    row.vector = vec![0.1 + f32::EPSILON, -1.234_567_9e-20, 16_777_215.0, f32::MIN_POSITIVE];
    assert_eq!(rewritten(adagrad(Layout::Common), &[row.clone()]), [row]);
}

#[test]
fn a_row_that_no_import_would_take_is_not_written() {
    let folder = scratch();
    let mut writer = adagrad(Layout::Common).create(folder.path().join("000"), 1).unwrap();
    let mut row = TextRow::default();
    (row.key, row.scalar_state) = (9, vec![f32::INFINITY]);
    assert_fails(writer.write(&row), "key 9: its row holds inf");
}

#[test]
fn a_byte_order_mark_names_the_encoding() {
    let (folder, format) = (scratch(), adagrad(Layout::Common));
    let file = folder.path().join("joined");
    let text = "\u{feff}1 7 0 1 1 1 0.5 0\r\n2 7 0 1 1 1 -0.25 0\r\n";
    let utf16 = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    for bytes in [text.as_bytes().to_vec(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        fs::write(&file, bytes).unwrap();
        let rows = read(format, &file).unwrap();
        let seen = Vec::from_iter(rows.iter().map(|row| (row.key, row.scalar)));
        assert_eq!(seen, [(1, 0.5), (2, -0.25)]);
    }
    fs::write(&file, b"1 7 0 1 1 1 0.5 0\n\xff\n").unwrap();
    assert_fails(read(format, &file), "joined:2: this is not UTF-8 text");
}

#[test]
fn a_bad_line_is_named_with_its_cause() {
    let folder = scratch();
    let file = folder.path().join("part-000-00000");
    for (layout, line, words) in [
        (Layout::Common, "1 7 0 1 1 1 0.5", "7 columns, expected 8, or 13 with a vector of 4"),
        (Layout::Common, "-1 7 0 1 1 1 0.5 0", "column 1: '-1' is not an unsigned key"),
        (Layout::Common, "1 7.5 0 1 1 1 0.5 0", "column 2: '7.5' is not a slot"),
        (Layout::Common, "1 7 0 1 1 1 nan 0", "column 7: 'nan' is not a finite number"),
        (
            Layout::Dymf,
            "1 0 1 1 1 0.5 0 7 2 0.25 0.1",
            "11 columns, expected 9, or 12 with a vector of 2",
        ),
        (Layout::Dymf, "1 0 1 1 1 0.5 0 7 1e18", "9 columns"),
    ] {
        fs::write(&file, format!("\u{feff}\r\n{line}\r\n")).unwrap();
        assert_fails(read(adagrad(layout), folder.path()), &format!("part-000-00000:2: {words}"));
    }
}

#[test]
fn a_cut_or_missing_file_is_an_error() {
    let (folder, format) = (scratch(), adagrad(Layout::Dymf));
    let bytes = fs::read(fixture("paddle/table_text/dymf/000/part-000-00000.gz")).unwrap();
    for len in 0..bytes.len() {
        fs::write(folder.path().join("part-000-00000.gz"), &bytes[..len]).unwrap();
        assert_fails(read(format, folder.path()), "part-000-00000.gz:");
    }
    fs::write(folder.path().join("part-000-00002"), "").unwrap();
    assert_fails(read(format, folder.path()), "the file of shard 1 is missing");
    fs::remove_file(folder.path().join("part-000-00000.gz")).unwrap();
    assert_fails(read(format, folder.path()), "the file of shard 0 is missing");
    assert_fails(format.create(folder.path(), 3), "not empty");
}

#[test]
fn the_keys_show_that_the_last_files_are_missing() {
    let format = adagrad(Layout::Common);
    let read_first = |files: u64, shards: u64, keys: &[u64]| {
        let folder = scratch();
        for shard in 0..files {
            let own = keys.iter().filter(|&key| key % shards == shard);
            let lines: String = own.map(|key| format!("{key} 7 0 1 1 1 0.5 0\n")).collect();
            fs::write(folder.path().join(format!("part-000-{shard:05}")), lines).unwrap();
        }
        read(format, folder.path()).map(|rows| rows.len())
    };
    let (counted, hashed) = (Vec::from_iter(0..60), Vec::from_iter((0..500).map(owner_hash)));
    for keys in [&counted, &hashed] {
        for (files, shards) in [(2, 3), (2, 4), (1, 2), (1, 5), (36, 37)] {
            let words = format!(
                "over {shards} files (by key mod {shards}), but those from shard {files} on"
            );
            assert_fails(read_first(files, shards, keys), &words);
            assert_eq!(read_first(shards, shards, keys).unwrap(), keys.len());
        }
    }
    let shifted = Vec::from_iter((0..60).map(|id| id << 32));
    for keys in [&[][..], &[0, 1], &[12], &[6, 12, 7], &shifted] {
        assert_eq!(read_first(2, 2, keys).unwrap(), keys.len());
    }
}
