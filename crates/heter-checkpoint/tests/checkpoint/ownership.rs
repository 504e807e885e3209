//! Nothing replaces what it did not write, unless it is told to.

use std::fs;

use heter_checkpoint::{ALL_HASHES, Checkpoint, Error, Lineage, Section, Writer};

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
