//! A save replaces only what its own tables saved or were loaded from.

use std::fs;

use heter_ps::checkpoint::{Checkpoint, Tensor};

use super::*;

const REFUSED: &str = r#"it holds the tables ["adam"] of another run"#;

fn fresh(steps: u64) -> HeterPs {
    trained(&Resource::cpu(1), &[adam()], steps)
}

fn loaded(dir: impl AsRef<std::path::Path>) -> HeterPs {
    builder(&Resource::cpu(1), &[]).load(dir).unwrap()
}

#[test]
fn a_table_of_the_same_name_is_refused_until_it_loads_or_overwrites() {
    let (dir, first, second) = (scratch(), fresh(1), fresh(2));
    fs::write(dir.path().join("notes.txt"), "").unwrap();
    first.save(&dir).unwrap();
    assert_fails(second.save(&dir), REFUSED);
    assert_eq!(state(&loaded(&dir)), state(&first));

    second.save_with(&mut Writer::lock(&dir).unwrap().overwrite(true), &Save::new()).unwrap();
    second.save(&dir).unwrap();
    assert_fails(first.save(&dir), REFUSED);
    first.load(&dir).unwrap();
    first.save(&dir).unwrap();
    assert!(dir.path().join("notes.txt").exists());
}

#[test]
fn a_restarted_job_knows_all_its_folders_and_its_twin_does_not_get_them() {
    let ([best, last, tuned], ps) = ([(); 3].map(|()| scratch()), fresh(1));
    ps.save(&last).unwrap();
    ps.save(&best).unwrap();
    (0..3).for_each(|_| _ = loaded(&last).save(&last).unwrap());
    let (one, twin) = (loaded(&last), loaded(&last));
    for dir in [&best, &last, &tuned] {
        one.save(dir).unwrap();
        assert_fails(twin.save(dir), REFUSED);
    }
}

#[test]
fn a_failed_load_gives_no_right_to_the_folder() {
    let (dir, ps) = (scratch(), fresh(2));
    let file = fresh(1).save(&dir).unwrap().path.join("0-adam-rows-0000-00.safetensors");
    fs::write(file, "").unwrap();
    assert_fails(ps.load(&dir), "damaged");
    assert_fails(ps.save(&dir), REFUSED);
}

#[test]
fn a_job_that_goes_back_to_an_older_checkpoint_saves_on() {
    for is_damaged in [false, true] {
        let dir = scratch();
        let older = fresh(1).save(&dir).unwrap().path;
        let newer = loaded(&dir).save_with(&mut Writer::lock(&dir).unwrap().keep(2), &Save::new());
        if is_damaged {
            fs::write(newer.unwrap().path.join("manifest.json"), "{").unwrap();
        }
        loaded(older).save(&dir).unwrap();
        assert_eq!(Checkpoint::list(&dir).unwrap().len(), 1);
    }
}

#[test]
fn a_save_that_would_drop_a_tensor_or_metadata_names_it() {
    let dir = scratch();
    let bias = Save::new().tensor("bias", Tensor::new(&[1], &[0.5f32]).unwrap());
    let all = bias.clone().metadata("epoch", &3).unwrap();
    fresh(1).save_with(&mut Writer::lock(&dir).unwrap(), &all).unwrap();
    let ps = loaded(&dir);
    assert_fails(ps.save(&dir), "it holds tensor 'bias', metadata 'epoch', which would be lost");
    let mut writer = Writer::lock(&dir).unwrap();
    assert_fails(ps.save_with(&mut writer, &bias), "it holds metadata 'epoch', which");
    assert_eq!(Checkpoint::open(&dir).unwrap().metadata("epoch").unwrap(), Some(3));
    ps.save_with(&mut writer, &all).unwrap();
    ps.save_with(&mut writer.overwrite(true), &Save::new()).unwrap();
    assert_eq!(Checkpoint::open(&dir).unwrap().metadata_names().count(), 0);
}
