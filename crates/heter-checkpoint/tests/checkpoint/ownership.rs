//! Nothing replaces what it did not write, unless it is told to.

use std::fs;

use heter_checkpoint::{
    ALL_HASHES, Checkpoint, Error, Export, ExportOptions, Format, InferenceOptions, Lineage, Mesh,
    Parameter, Pieces, SaveOptions, Section, StateDict, Tensor, Writer, save_for_auto_inference,
};
use heter_comm::Group;

use crate::sample::*;

#[test]
fn a_new_writer_needs_the_lineage_of_the_folder_or_overwrite() {
    let folder = scratch();
    let writer = || Writer::lock(&folder).unwrap();
    save(&mut writer(), &rows([1], 1));
    let refused = save_share(&mut writer(), ALL_HASHES, &rows([2], 2), None);
    assert!(matches!(refused, Err(Error::Occupied { .. })));
    assert_fails(refused, r#"checkpoint-00000001: it holds the tables ["t"] of another run"#);
    assert_eq!(names(folder.path()), ["checkpoint-00000001"]);

    let lineage = Lineage::of(&Checkpoint::open(&folder).unwrap());
    save_as(&mut writer(), Some(&lineage), ALL_HASHES, &rows([3], 3), None).unwrap();
    save(&mut writer().overwrite(true), &rows([4], 4));
    assert_fails(
        save_as(&mut writer(), Some(&lineage), ALL_HASHES, &rows([5], 5), None),
        "another",
    );
    assert_eq!(load(folder.path()).unwrap(), rows([4], 4));
}

#[test]
fn a_checkpoint_that_cannot_be_read_is_not_taken_for_nothing() {
    let folder = scratch();
    fs::create_dir(folder.path().join("checkpoint-00000500")).unwrap();
    let refused = save_share(&mut Writer::lock(&folder).unwrap(), ALL_HASHES, &rows([1], 1), None);
    assert_fails(refused, "checkpoint-00000500: it holds a checkpoint that may be another's");
}

#[test]
fn the_own_folder_of_a_checkpoint_takes_no_save_that_would_hide_it() {
    let folder = scratch();
    let own = save(&mut Writer::lock(&folder).unwrap(), &rows([1], 1)).path;
    assert_fails(Writer::lock(&own), "this is one checkpoint");
    let best = folder.path().join("best");
    fs::rename(own, &best).unwrap();
    let (lineage, mut writer) =
        (Lineage::of(&Checkpoint::open(&best).unwrap()), Writer::lock(&best).unwrap());
    assert_fails(save_share(&mut writer, ALL_HASHES, &rows([2], 2), None), "another run");
    save_as(&mut writer, Some(&lineage), ALL_HASHES, &rows([2], 2), None).unwrap();
}

#[test]
fn tables_that_lie_side_by_side_from_before_there_were_runs_are_not_dropped() {
    let folder = scratch();
    let mut writer = Writer::lock(&folder).unwrap().keep(2).overwrite(true);
    let other = writer.write(None, |draft| {
        draft.table("other", ALL_HASHES, 0).write(Section::Rows, &records(&Rows::new()))
    });
    for saved in [other.unwrap(), save(&mut writer, &rows([1], 1))] {
        edit_manifest(&saved.path, |manifest| _ = manifest.as_object_mut().unwrap().remove("runs"));
    }
    let lineage = Lineage::of(&Checkpoint::open(&folder).unwrap());
    let refused =
        save_as(&mut writer.overwrite(false), Some(&lineage), ALL_HASHES, &rows([2], 2), None);
    assert_fails(refused, "checkpoint-00000001: it holds table 'other', which would be lost");
}

#[test]
fn a_save_drops_no_metadata_of_a_table() {
    let folder = scratch();
    let mut writer = Writer::lock(&folder).unwrap();
    let mut save = |name: &str| {
        writer.write(None, |draft| {
            let mut table = draft.table("t", ALL_HASHES, 0);
            table.metadata(name, &1)?;
            table.write(Section::Rows, &records(&Rows::new()))
        })
    };
    save("vocabulary").unwrap();
    assert_fails(save("other"), "in table 't' metadata 'vocabulary', which would be lost");
    assert_eq!(save("vocabulary").unwrap().id.number, 2);
}

#[test]
fn an_export_replaces_neither_another_programs_files_nor_other_tables() {
    let (out, [own, other]) = (scratch(), [scratch(), scratch()]);
    save(&mut Writer::lock(&own).unwrap(), &rows([1], 1));
    let written = Writer::lock(&other).unwrap().write(None, |draft| {
        draft.table("other", ALL_HASHES, 0).write(Section::Rows, &records(&Rows::new()))
    });
    let [own, other] = [own.path(), &written.unwrap().path].map(|at| Checkpoint::open(at).unwrap());
    let (prefix, options) = (out.path().join("m"), ExportOptions::new().format(Format::Paddle));
    fs::write(out.path().join("m_dist1.pdparams"), "Paddle's").unwrap();
    assert_fails(own.export(&prefix, &options), "it holds m_dist1.pdparams, which no export");
    assert_eq!(names(out.path()), ["m_dist1.pdparams"]);

    own.export(&prefix, &options.clone().overwrite(true)).unwrap();
    let lost =
        "it holds tensor 'bias', tensor 't.keys', tensor 't.weights', metadata 'rows', which";
    assert_fails(other.export(&prefix, &options), lost);
    assert_eq!(Vec::from_iter(Export::open(&prefix).unwrap().table_names()), ["t"]);
    other.export(&prefix, &options.clone().overwrite(true)).unwrap();
    fs::write(out.path().join("m_dist0.pdparams"), "damaged").unwrap();
    own.export(&prefix, &options).unwrap();
}

#[test]
fn an_export_drops_no_metadata() {
    let folder = scratch();
    let export = |options: InferenceOptions| {
        let weight = Parameter::new("w", Tensor::new(&[], &[1u8]).unwrap());
        let mut model = Pieces::new(Mesh::data(1), [weight]);
        save_for_auto_inference(folder.path().join("m"), &mut model, &options, &Group::alone())
    };
    for epoch in [1, 2] {
        export(InferenceOptions::new().metadata("epoch", &epoch).unwrap()).unwrap();
    }
    assert_fails(export(InferenceOptions::new()), "it holds metadata 'epoch', which would be lost");
    assert_eq!(Export::open(&folder).unwrap().metadata("epoch").unwrap(), Some(2));
    export(InferenceOptions::new().overwrite(true)).unwrap();
    assert_eq!(Export::open(&folder).unwrap().metadata_names().count(), 0);
}

#[test]
fn a_state_dict_replaces_only_a_file_whose_entries_it_has() {
    let state = |name: &str| StateDict::from_iter([(name, Tensor::new(&[], &[1u8]).unwrap())]);
    let mut scheduled = state("w");
    scheduled.set_value("lr", &0.5).unwrap();
    for name in ["m.safetensors", "m.pdparams"] {
        let folder = scratch();
        let path = folder.path().join(name);
        let save = |state: &StateDict, overwrite| {
            let options = SaveOptions::new().overwrite(overwrite);
            heter_checkpoint::save(state, &path, &options, &Group::alone())
        };
        fs::write(&path, "the only copy of a thesis").unwrap();
        assert_fails(save(&state("w"), false), "it holds no state dict");
        fs::write(&path, "").unwrap();
        [&state("w"), &scheduled].into_iter().for_each(|state| save(state, false).unwrap());
        assert_fails(save(&state("m"), false), "it holds tensor 'w', value 'lr', which");
        assert_eq!(heter_checkpoint::load(&path).unwrap(), scheduled);
        save(&state("m"), true).unwrap();
    }
}
