//! Exports of tables and of models on a mesh.

use std::fs;

use heter_checkpoint::{
    ALL_HASHES, Checkpoint, DistModel, Error, Export, ExportOptions, Format, InferenceOptions,
    Mesh, MeshAxis, Parameter, Pieces, Staging, Tensor, Writer, save_for_auto_inference,
};
use heter_comm::{Group, Topology, run_threads};

use crate::sample::*;

const FORMATS: [Format; 2] = [Format::Safetensors, Format::Paddle];

#[test]
fn a_delta_exports_its_live_rows_and_parameters_on_any_number_of_ranks() {
    let (folder, before, now) = (scratch(), rows(1..9, 1), rows((5..9).chain(EXTREME_KEYS), 1));
    let mut writer = Writer::lock(&folder).unwrap();
    let base = save(&mut writer, &before);
    save_share(&mut writer, ALL_HASHES, &now, Some((&base.id, &before))).unwrap();
    for (format, ranks) in
        FORMATS.into_iter().flat_map(|format| [1, 2, 12].map(|ranks| (format, ranks)))
    {
        let out = scratch();
        let options = ExportOptions::new().format(format).ranks(ranks);
        let exported =
            Checkpoint::open(&folder).unwrap().export(out.path().join("a/m"), &options).unwrap();
        let first = exported.files[0].file_stem().unwrap();
        assert_eq!(
            first,
            if ranks > 10 { "m_dist00" } else { "m_dist0" },
            "Paddle sorts names as text"
        );

        let export = Export::open(&exported.prefix).unwrap();
        assert_eq!((export.ranks(), export.metadata("rows").unwrap()), (ranks, Some(now.len())));
        assert_eq!(Vec::from_iter(export.dense_tensors().unwrap().into_keys()), ["bias"]);
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        let take = |more_keys: &[u64], more_values: &[f32]| {
            keys.extend_from_slice(more_keys);
            values.extend_from_slice(more_values);
            Ok::<_, Error>(())
        };
        export.table("t").unwrap().read(take).unwrap();
        assert_eq!((keys.len(), rows(keys.clone(), 1)), (now.len(), now.clone()));
        assert_eq!(values, Vec::from_iter(keys.iter().flat_map(|&key| weights(key, 1))));
        assert_eq!(
            export.tensor("t.weights").unwrap(),
            Tensor::new(&[keys.len(), 3], &values).unwrap()
        );
        assert_eq!(
            export.tensor("t.keys").unwrap().to_vec::<i64>().unwrap(),
            bytemuck::cast_slice::<_, i64>(&keys)
        );
    }
}

#[test]
fn a_file_that_is_overwritten_in_place_gives_an_error_and_no_other_values() {
    let [old, new] = [1, 2].map(|version| {
        let folder = scratch();
        save(&mut Writer::lock(&folder).unwrap(), &rows(0..30_000, version));
        folder
    });
    for (format, has_manifest) in FORMATS.into_iter().flat_map(|f| [(f, true), (f, false)]) {
        let (out, options) = (scratch(), ExportOptions::new().format(format));
        let [old, new] = [(&old, "a"), (&new, "b")].map(|(run, base)| {
            Checkpoint::open(run).unwrap().export(out.path().join(base), &options).unwrap()
        });
        if !has_manifest {
            let manifests = names(out.path()).into_iter().filter(|name| name.ends_with("json"));
            manifests.for_each(|name| fs::remove_file(out.path().join(name)).unwrap());
        }
        let export = Export::open(&old.prefix).unwrap();
        let other = fs::read(new.files.last().unwrap()).unwrap();
        for bytes in [&other[..], &other[..1000]] {
            fs::write(old.files.last().unwrap(), bytes).unwrap();
            assert_fails(export.tensor("t.weights"), "overwritten while it was being read");
            assert_fails(export.table("t").unwrap().read(|_, _| panic!()), "overwritten");
        }
    }
}

#[test]
fn no_value_beside_tensors_is_a_nan_or_an_infinity() {
    let nested = std::collections::BTreeMap::from([("losses", [0.5, f32::INFINITY])]);
    assert_fails(InferenceOptions::new().metadata("best", &nested), "'best' cannot be stored");
    assert_fails(heter_checkpoint::StateDict::new().set_value("best", &nested), "it holds inf");
    let folder = scratch();
    let saved = Writer::lock(&folder).unwrap().write(None, |draft| draft.metadata("best", &nested));
    assert_fails(saved, "it holds inf");
}

/// The block of rows and columns of a matrix in which element (r, c) is 10 r + c.
fn block(rows: std::ops::Range<usize>, columns: std::ops::Range<usize>) -> Tensor {
    let values: Vec<_> = rows
        .clone()
        .flat_map(|row| columns.clone().map(move |column| (10 * row + column) as f32))
        .collect();
    Tensor::new(&[rows.len(), columns.len()], &values).unwrap()
}

#[test]
fn tensors_split_over_data_pipeline_and_tensor_ranks_merge() {
    for format in FORMATS {
        let out = scratch();
        run_threads(Topology::new(3, 4).unwrap(), |group| {
            let (d, stage, m) =
                (group.position() / 6, group.position() / 3 % 2, group.position() % 3);
            let (rows, columns) = ([0..3, 3..4, 4..4][m].clone(), 2 * m..2 * m + 2);
            let parameters = [
                Parameter::new(format!("{stage}.rows"), block(rows, 0..6))
                    .split(0, MeshAxis::Tensor),
                Parameter::new(format!("{stage}.columns"), block(0..4, columns.clone()))
                    .split(1, MeshAxis::Tensor),
                Parameter::new(format!("{stage}.both"), block(2 * d..2 * d + 2, columns))
                    .split(0, MeshAxis::Data)
                    .split(1, MeshAxis::Tensor),
                Parameter::new("shared", block(0..4, 0..6)),
            ];
            let mut model = Pieces::new(Mesh::data(2).pipeline(2).tensor(3), parameters);
            save_for_auto_inference(
                out.path().join("m"),
                &mut model,
                &InferenceOptions::new().format(format),
                &group,
            )
            .unwrap();
        });
        let merged = Export::open(&out).unwrap().dense_tensors().unwrap();
        assert_eq!(merged.len(), 7);
        assert!(merged.values().all(|tensor| *tensor == block(0..4, 0..6)), "{merged:?}");
    }
}

#[test]
fn cvt2cpu_reaches_the_model_and_a_folder_gets_the_default_name() {
    struct Asked(Vec<Staging>);
    impl DistModel for Asked {
        fn mesh(&self) -> Mesh {
            Mesh::data(1)
        }

        fn parameters(&mut self, staging: Staging) -> Result<Vec<Parameter>, Error> {
            self.0.push(staging);
            Ok(Vec::new())
        }
    }
    let (out, mut model) = (scratch(), Asked(Vec::new()));
    for cvt2cpu in [false, true] {
        let options = InferenceOptions::new().cvt2cpu(cvt2cpu).format(Format::Paddle);
        save_for_auto_inference(out.path().join("a/b/"), &mut model, &options, &Group::alone())
            .unwrap();
    }
    assert_eq!(model.0, [Staging::Device, Staging::Host]);
    let expected = [".pdparams.json", "_dist0.pdattr", "_dist0.pdparams"]
        .map(|end| format!("saved_parameters{end}"));
    assert_eq!(names(&out.path().join("a/b")), expected);
}

#[test]
fn a_bad_model_on_one_rank_fails_all() {
    for (mesh, axis, words) in
        [(Mesh::data(2), 2, "cannot be split"), (Mesh::data(3), 0, "does not fit 2 ranks")]
    {
        let out = scratch();
        run_threads(Topology::new(1, 2).unwrap(), |group| {
            let parameter = Parameter::new("w", block(0..1, 0..1))
                .split(axis * group.position(), MeshAxis::Data);
            let mut model = Pieces::new(mesh, [parameter]);
            assert_fails(
                save_for_auto_inference(
                    out.path().join("m"),
                    &mut model,
                    &InferenceOptions::new(),
                    &group,
                ),
                words,
            );
        });
        assert_eq!(names(out.path()), [""; 0]);
    }
}

#[test]
fn pieces_that_do_not_fit_together_replace_no_export() {
    let good = || Parameter::new("w", block(0..1, 0..2)).split(0, MeshAxis::Data);
    let cases = [
        (Parameter::new("w", block(0..1, 0..3)).split(0, MeshAxis::Data), "do not join"),
        (Parameter::new("w", block(0..1, 0..2)), "but it is in the files of [0]"),
        (Parameter::new("v", block(0..1, 0..2)), "but it is in the files of [1]"),
    ];
    for format in FORMATS {
        let out = scratch();
        let export = |second: &Parameter| {
            run_threads(Topology::new(1, 2).unwrap(), |group| {
                let own = if group.position() == 0 { good() } else { second.clone() };
                let (mut model, options) =
                    (Pieces::new(Mesh::data(2), [own]), InferenceOptions::new().format(format));
                save_for_auto_inference(out.path().join("m"), &mut model, &options, &group)
            })
        };
        assert!(export(&good()).iter().all(Result::is_ok));
        let before = names(out.path());
        for (second, words) in &cases {
            export(second).into_iter().for_each(|outcome| assert_fails(outcome, words));
            assert_eq!(Export::open(&out).unwrap().tensor("w").unwrap().shape(), [2, 2]);
            assert_eq!(names(out.path()), before);
        }
    }
}

#[test]
fn prefixes_match_whole_and_a_missing_rank_is_found_with_or_without_a_manifest() {
    let folder = scratch();
    save(&mut Writer::lock(&folder).unwrap(), &rows(0..9, 1));
    for (rank, words) in [(0, "rank 0 is missing"), (2, "in the files of [0, 1]")] {
        let out = scratch();
        for (base, ranks) in [("m", 3), ("am", 1), ("m_dist0", 2)] {
            Checkpoint::open(&folder)
                .unwrap()
                .export(out.path().join(base), &ExportOptions::new().ranks(ranks))
                .unwrap();
        }
        let (prefix, name) = (out.path().join("m"), format!("m_dist{rank}.safetensors"));
        assert_eq!(Export::open(out.path().join(&name)).unwrap().ranks(), 3);
        assert_fails(Export::open(&out), "several exports here");
        fs::remove_file(out.path().join(&name)).unwrap();
        assert_fails(Export::open(&prefix), &name);
        fs::remove_file(out.path().join("m.safetensors.json")).unwrap();
        assert_fails(Export::open(&prefix), words);
    }
}
