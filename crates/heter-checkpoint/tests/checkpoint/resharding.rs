//! Any number of writers, any number of readers.

use std::fs;

use heter_checkpoint::{ALL_HASHES, Checkpoint, Error, Section, Tensor, Writer};
use heter_comm::{Topology, run_threads};
use heter_table::{owned_hashes, owner_of};

use crate::sample::*;

#[test]
fn every_number_of_ranks_loads_on_every_other() {
    for all in [rows((1..300).chain(EXTREME_KEYS), 4), rows([0, u64::MAX], 4), Rows::new()] {
        for writers in [1, 2, 3, 4, 7] {
            let folder = scratch();
            run_threads(Topology::new(1, writers).unwrap(), |group| {
                let mut writer = Writer::lock_among(&folder, &group).unwrap().file_bytes(3000);
                save_share(
                    &mut writer,
                    owned_hashes(group.position(), writers).unwrap(),
                    &all,
                    None,
                )
                .unwrap();
            });
            for (reader, readers) in
                [1, 2, 3, 4, 7].into_iter().flat_map(|all| (0..all).map(move |one| (one, all)))
            {
                let mut owned = all.clone();
                owned.retain(|&key, _| owner_of(key, readers) == reader);
                assert_eq!(
                    load_share(folder.path(), owned_hashes(reader, readers).unwrap()).unwrap(),
                    owned
                );
            }
        }
    }
}

#[test]
fn a_reader_opens_only_the_files_in_its_range() {
    let (folder, all) = (scratch(), rows(0..400, 1));
    let saved = save(&mut Writer::lock(&folder).unwrap().file_bytes(400 * 32 / 4), &all);
    for part in [0, 1, 3] {
        fs::remove_file(saved.path.join(format!("0-t-rows-0000-0{part}.safetensors"))).unwrap();
    }
    let third = load_share(folder.path(), owned_hashes(2, 4).unwrap()).unwrap();
    assert_eq!(third, rows((0..400).filter(|&key| owner_of(key, 4) == 2), 1));
    assert_fails(
        load_share(folder.path(), owned_hashes(1, 2).unwrap()),
        "0-t-rows-0000-03.safetensors",
    );
}

#[test]
fn a_file_of_many_blocks_is_plain_safetensors() {
    let (folder, all) = (scratch(), rows(0..40_000, 1));
    let saved = save(&mut Writer::lock(&folder).unwrap(), &all);
    assert!(load(folder.path()).unwrap() == all);

    let bytes = fs::read(saved.path.join("0-t-rows-0000-00.safetensors")).unwrap();
    let (file, expected) = (safetensors::SafeTensors::deserialize(&bytes).unwrap(), records(&all));
    assert!(file.tensor("keys").unwrap().data() == bytemuck::cast_slice::<_, u8>(expected.keys()));
    for (field, words) in expected.columns() {
        let tensor = file.tensor(&field.name).unwrap();
        assert_eq!(tensor.shape(), [all.len(), field.width]);
        assert!(tensor.data() == bytemuck::cast_slice::<_, u8>(words));
    }
}

#[test]
fn any_table_name_stays_inside_the_folder() {
    let (folder, names) =
        (scratch(), ["../up", "a/b", "a_b", "", "用户", &"x".repeat(400)].map(String::from));
    let write = |draft: &mut heter_checkpoint::Draft| {
        names.iter().try_for_each(|name| {
            draft.table(name, ALL_HASHES, 1).write(Section::Rows, &records(&rows([1], 1)))
        })
    };
    Writer::lock(&folder).unwrap().write(None, write).unwrap();
    assert!(Checkpoint::open(&folder).unwrap().tables().map(|table| table.name()).eq(&names));
    assert!(Checkpoint::verify(&folder).is_empty());
}

#[test]
fn shares_that_do_not_make_one_checkpoint_are_refused_on_all_ranks() {
    type Fill = fn(&mut heter_checkpoint::Draft, usize) -> Result<(), Error>;
    fn empty(
        draft: &mut heter_checkpoint::Draft,
        name: &str,
        owner: usize,
        rows: u64,
    ) -> Result<(), Error> {
        draft.table(name, owned_hashes(owner, 2), rows).write(Section::Rows, &records(&Rows::new()))
    }
    let cases: [(Fill, &str); 5] = [
        (|draft, _| empty(draft, "t", 0, 0), "overlap or leave a gap"),
        (|draft, rank| empty(draft, ["t", "u"][rank], rank, 0), "disagree"),
        (|draft, rank| empty(draft, "t", rank, 1), "it has 2 rows, but its files hold 0"),
        (
            |draft, rank| (0..rank).try_for_each(|_| empty(draft, "t", 0, 0)),
            "different numbers of tables",
        ),
        (
            |draft, _| draft.tensors(&[("w".into(), Tensor::new(&[], &[1u8])?)].into()),
            "'w' is saved twice",
        ),
    ];
    for (fill, words) in cases {
        let folder = scratch();
        run_threads(Topology::new(1, 2).unwrap(), |group| {
            let mut writer = Writer::lock_among(&folder, &group).unwrap();
            assert_fails(writer.write(None, |draft| fill(draft, group.position())), words);
        });
        assert_eq!(names(folder.path()), [""; 0]);
    }
}

#[test]
fn ranks_without_a_common_folder_commit_nothing() {
    let folders = [scratch(), scratch()];
    run_threads(Topology::new(2, 1).unwrap(), |group| {
        let mut writer = Writer::lock_among(&folders[group.position()], &group).unwrap();
        let saved = save_share(
            &mut writer,
            owned_hashes(group.position(), 2).unwrap(),
            &rows(0..50, 1),
            None,
        );
        assert_fails(saved, "all ranks must share the folder");
    });
    assert!(Checkpoint::find(&folders[0]).unwrap().is_none());
}
