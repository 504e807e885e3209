//! A spill file beside a map, and with its bytes damaged.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;

use heter_spill::{Error, SpillFile};
use heter_table::owner_hash;
use parking_lot::Mutex;

const ON_DISK: &str = env!("CARGO_TARGET_TMPDIR");

fn read(file: &SpillFile, keys: &[u64]) -> Result<Vec<Option<Vec<u8>>>, Error> {
    let found = Mutex::new(vec![None; keys.len()]);
    file.read(keys, |at, record| assert!(found.lock()[at].replace(record.to_vec()).is_none()))?;
    Ok(found.into_inner())
}

#[test]
fn long_churn_follows_a_map_in_under_twice_the_space() {
    for (bytes, population) in [(3, 100_000), (500, 5000)] {
        let (mut file, mut map) = (SpillFile::new(ON_DISK, bytes, 2).unwrap(), BTreeMap::new());
        let (mut draws, mut most) = ((0..).map(|at| owner_hash(at) % population), 0);
        for round in 0..60 {
            let mut draw = |len| Vec::from_iter(draws.by_ref().take(len as usize).map(|key| !key));
            let (written, erased, asked) = (draw(population / 5), draw(population / 20), draw(900));
            let record = |at: usize| vec![(at + round) as u8; bytes];
            file.write(&written, |at, to| to.copy_from_slice(&record(at))).unwrap();
            map.extend(written.iter().enumerate().map(|(at, &key)| (key, record(at))));
            most = most.max(map.len());
            let gone =
                Vec::from_iter(erased.iter().copied().filter(|key| map.remove(key).is_some()));
            assert_eq!((file.erase(&erased), file.len()), (gone, map.len()));
            let expected = Vec::from_iter(asked.iter().map(|key| map.get(key).cloned()));
            assert!(read(&file, &asked).unwrap() == expected);
        }
        assert!(file.file_bytes() < 2 * (most + population as usize / 5) * (8 + bytes));
        let runs = (0..file.runs_in_file()).flat_map(|run| file.keys_in_run(run).unwrap());
        let mut keys = Vec::from_iter(runs);
        keys.sort_unstable();
        assert!(keys.iter().eq(map.keys()));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn damage_is_an_error_and_no_name_is_left() {
    let dir = tempfile::tempdir_in(ON_DISK).unwrap();
    let (mut file, keys) = (SpillFile::new(&dir, 8, 1).unwrap(), [0, 1, 2]);
    file.write(&keys, |at, record| record.fill(at as u8)).unwrap();
    assert_eq!(std::fs::read_dir(&dir).unwrap().count(), 0);
    let mut open = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let path = open.find(|path| path.read_link().is_ok_and(|to| to.starts_with(&dir))).unwrap();
    let (raw, whole) =
        (std::fs::File::options().write(true).open(&path).unwrap(), std::fs::read(&path).unwrap());
    let flipped = (0..60).map(|at| (at as u64, vec![whole[at] ^ 1]));
    for (offset, bytes) in flipped.chain([(0, vec![0; 20]), (0, whole[20..40].to_vec())]) {
        raw.write_all_at(&bytes, offset).unwrap();
        assert!(matches!(read(&file, &keys), Err(Error::Damaged { .. })), "at {offset}");
        assert!(matches!(file.keys_in_run(0), Err(Error::Damaged { .. })), "at {offset}");
        raw.write_all_at(&whole, 0).unwrap();
    }
    raw.set_len(30).unwrap();
    assert_eq!(read(&file, &[0]).unwrap(), [Some(vec![0; 8])]);
    assert!(read(&file, &[1]).unwrap_err().to_string().contains("damaged at byte 20"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_folder_that_is_memory_or_missing_is_refused() {
    assert!(matches!(SpillFile::new("/dev/shm", 8, 1), Err(Error::InMemory { .. })));
    let missing = SpillFile::new("no/such/folder", 8, 1).unwrap_err().to_string();
    assert!(missing.contains("cannot create the spill file in no/such/folder"), "{missing}");
}
