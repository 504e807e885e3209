//! A forked child leaves its parent's locks and unfinished files alone.

use std::panic::{AssertUnwindSafe, catch_unwind};

use heter_checkpoint::paddle::Layout;
use heter_checkpoint::{ALL_HASHES, Checkpoint, Error, Writer};

use crate::sample::*;

/// Runs `check` on a forked child's copy of `value`, and gives back the parent's once it has passed.
pub(crate) fn in_child<T>(value: T, check: impl FnOnce(T) -> bool) -> T {
    let mut status = -1;
    // SAFETY: the child takes no lock but the allocator's, which `fork` frees, and never returns.
    // The parent passes a live integer.
    unsafe {
        match libc::fork() {
            0 => {
                let passed = catch_unwind(AssertUnwindSafe(|| check(value))).unwrap_or(false);
                libc::_exit((!passed).into())
            }
            child => assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0)),
        }
    }
    value
}

#[test]
fn a_child_neither_writes_under_nor_lifts_the_lock_of_a_writer() {
    let folder = scratch();
    let mut writer = in_child(Writer::lock(&folder).unwrap(), |mut writer| {
        let saved = save_share(&mut writer, ALL_HASHES, &rows([1], 1), None);
        matches!(saved, Err(Error::Locked { .. }))
    });
    assert_fails(Writer::lock(&folder), "another writer");
    assert_eq!(save(&mut writer, &rows([2], 2)).id.number, 1);
}

#[test]
fn a_checkpoint_that_a_child_closes_is_still_spared_for_the_parent() {
    let folder = scratch();
    let mut writer = Writer::lock(&folder).unwrap();
    let first = save(&mut writer, &rows([1], 1)).path;
    let _reader = in_child(Checkpoint::open(&folder).unwrap(), |reader| reader.path() == first);
    save(&mut writer, &rows([2], 2));
    assert_eq!(load(&first).unwrap(), rows([1], 1));
}

#[test]
fn a_text_table_that_a_child_drops_is_finished_by_the_parent() {
    let (folder, format) = (scratch(), crate::paddle_text::adagrad(Layout::Common));
    let writer = in_child(format.create(folder.path().join("000"), 2).unwrap(), |_| true);
    // This one would remove the first if its lock were lifted.
    format.create(folder.path().join("001"), 1).unwrap().finish().unwrap();
    writer.finish().unwrap();
    assert_eq!(names(&folder.path().join("000")), ["part-000-00000", "part-000-00001"]);
}
