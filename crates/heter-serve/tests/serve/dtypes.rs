//! Exports of 16-bit and int8 weights.

use std::path::Path;

use heter_checkpoint::{Checkpoint, ExportOptions, Format};
use heter_serve::{Bags, Export, ExportDtype, Model, Pooling};

use crate::exports::export;
use crate::run::{Run, scratch};

const ROWS: [[f32; 3]; 4] =
    [[1.0, -0.5, 0.3], [0.0; 3], [254.0, 1.0, 3.0], [-1e-3, 1.001_953_1, 1.011_718_8]];

/// [`ROWS`] as NumPy and PyTorch round them. Ties go to the even neighbour.
fn rounded(dtype: ExportDtype) -> [[f32; 3]; 4] {
    let scaled = |levels: [f32; 3], largest: f32| levels.map(|level| level * (largest / 127.0));
    let third = |x: f32| [1.0, -0.5, x];
    match dtype {
        ExportDtype::Float16 => {
            [third(0.300_048_83), ROWS[1], ROWS[2], [-0.001_000_404_4, 1.001_953_1, 1.011_718_8]]
        }
        ExportDtype::Bfloat16 => {
            [third(0.300_781_25), ROWS[1], ROWS[2], [-0.000_999_450_7, 1.0, 1.015_625]]
        }
        ExportDtype::Int8 => [
            scaled([127.0, -64.0, 38.0], 1.0),
            ROWS[1],
            [254.0, 0.0, 4.0],
            scaled([0.0, 126.0, 127.0], 1.011_718_8),
        ],
        _ => ROWS,
    }
}

#[track_caller]
fn check(path: &Path, dtype: ExportDtype) {
    let (model, expected) = (Model::open(path).unwrap(), rounded(dtype));
    let (table, mut out) = (model.table("b").unwrap(), [f32::NAN; 12]);
    table.lookup(&[0, 1, 2, 3], &mut out).unwrap();
    assert_eq!((table.dtype(), &out[..]), (dtype, expected.as_flattened()));
    table.lookup_bags(&[0, 2, 9], Bags::new(&[0, 3], Pooling::Sum), &mut out[..3]).unwrap();
    assert_eq!(out[..3], [0, 1, 2].map(|at| expected[0][at] + expected[2][at]));
    assert!(model.tensors().is_empty(), "scales belong to their table");

    let read = |keys: &[u64], rows: &[f32]| {
        assert_eq!(rows, Vec::from_iter(keys.iter().flat_map(|&key| expected[key as usize])));
        Ok::<_, heter_checkpoint::Error>(())
    };
    Export::open(path).unwrap().table("a").unwrap().read(read).unwrap();
}

#[test]
fn each_weight_is_the_nearest_of_its_type_in_any_format_and_split() {
    for &dtype in ExportDtype::ALL {
        for (format, ranks) in
            [(Format::Safetensors, 1), (Format::Safetensors, 5), (Format::Paddle, 3)]
        {
            let (folder, options) = (scratch(), ExportOptions::new().format(format).ranks(ranks));
            export(folder.path(), &[0, 1, 2, 3], &options.dtype(dtype), |key, at| {
                ROWS[key as usize][at]
            });
            check(&folder.path().join("m"), dtype);
        }
    }
}

#[test]
fn stored_exports_of_every_type_open() {
    for &dtype in ExportDtype::ALL {
        check(
            &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(dtype.name()),
            dtype,
        );
    }
}

#[test]
fn an_export_replaces_one_of_any_other_type() {
    let folder = scratch();
    for &dtype in ExportDtype::ALL.iter().rev() {
        let options = ExportOptions::new().dtype(dtype);
        export(folder.path(), &[0, 1, 2, 3], &options, |key, at| ROWS[key as usize][at]);
        check(&folder.path().join("m"), dtype);
    }
}

#[test]
fn a_weight_beyond_the_type_is_refused_by_its_key() {
    let folder = scratch();
    let mut run = Run::new(&folder);
    run.rows.insert(7, 70_000);
    let (saved, to) = (Checkpoint::open(run.save(false)).unwrap(), folder.path().join("m"));
    let error = saved.export(&to, &ExportOptions::new().dtype(ExportDtype::Float16)).unwrap_err();
    assert_eq!(error.to_string(), "table 't': key 7 has 7e4, beyond float16's range");
    assert!(Export::find(&to).unwrap().is_none());
}
