//! Whose checkpoints a folder holds, and so whether a save may take their place.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::disk::{folder_of, unique_id};
use crate::manifest::Manifest;
use crate::{Checkpoint, CheckpointId, Error, Result, folder};

/// Every restart adds a run. The saves of one that is forgotten are refused, as a stranger's are.
const MAX_RUNS: usize = 100;

/// What a set of tables has saved and loaded: a save replaces only checkpoints of its own lineage.
///
/// Each value starts a *run* with a random id. A checkpoint lists the run that wrote it and the
/// runs that this one was loaded from, so a restarted job still knows all its folders.
#[derive(Debug)]
pub struct Lineage(Box<Mutex<History>>);

#[derive(Debug)]
struct History {
    /// This run, then those that it continues, nearest first.
    runs: Vec<String>,
    /// The newest number in each folder at the last save or load there. It tells whose a checkpoint
    /// is once its manifest is damaged.
    newest: BTreeMap<PathBuf, u64>,
    /// The last checkpoint saved or loaded, with the fingerprint that its files had then.
    base: Option<(CheckpointId, u64)>,
}

impl Default for Lineage {
    fn default() -> Self {
        let history = History { runs: vec![unique_id()], newest: BTreeMap::new(), base: None };
        Self(Box::new(history.into()))
    }
}

impl Lineage {
    /// Trades histories with `other`, as a server does with the one that takes its place.
    #[doc(hidden)]
    pub fn swap(&self, other: &Self) {
        std::mem::swap(&mut *self.0.lock(), &mut *other.0.lock());
    }

    /// That of tables which have never been saved or loaded.
    pub fn new() -> Self {
        Self::default()
    }

    /// That of tables which are loaded from `checkpoint`. They may be saved to its folder, also if
    /// it is not the newest there.
    ///
    /// Call it before the rows are read, so that a later change to their files is noticed.
    pub fn of(checkpoint: &Checkpoint) -> Self {
        let mut history = Self::new().0.into_inner();
        history.continues(checkpoint.chain[0].manifest.runs());
        history.base =
            checkpoint.fingerprint().ok().map(|fingerprint| (checkpoint.id().clone(), fingerprint));
        let path = canonical(checkpoint.path());
        let folder = folder_of(&path);
        if folder::is_checkpoint(&path)
            && let Some(newest) = folder::numbers(folder).unwrap_or_default().pop()
        {
            history.newest.insert(folder.into(), newest);
            if let Ok(manifest) = Manifest::read_in(&folder::path(folder, newest)) {
                history.continues(manifest.runs());
            }
        }
        Self(Box::new(history.into()))
    }

    /// Notes that the tables now hold what was `loaded`. Their earlier saves stay their own.
    pub fn extend(&self, loaded: Self) {
        let (mut own, loaded) = (self.0.lock(), loaded.0.into_inner());
        own.continues(&loaded.runs[1..]);
        own.newest.extend(loaded.newest);
        own.base = loaded.base;
    }

    pub(crate) fn runs(&self) -> Vec<String> {
        self.0.lock().runs.clone()
    }

    /// The fingerprint of `base`, if the tables equalled it last and its files are as they were then.
    pub(crate) fn unchanged(&self, base: &Checkpoint) -> Option<u64> {
        let (id, known) = self.0.lock().base.clone()?;
        base.fingerprint().ok().filter(|&now| (base.id(), now) == (&id, known))
    }

    pub(crate) fn record_save(&self, folder: &Path, id: &CheckpointId, fingerprint: u64) {
        let mut history = self.0.lock();
        history.newest.insert(canonical(folder), id.number);
        history.base = Some((id.clone(), fingerprint));
    }

    /// Refuses a folder whose newest checkpoint is another's. That one's save judged the older ones.
    pub(crate) fn check_owns(&self, folder: &Path) -> Result<()> {
        let (history, newest) = (self.0.lock(), folder::numbers(folder)?.pop());
        // The folder may be a copy of one checkpoint, which a save into it would hide.
        let path = newest.map_or(folder.into(), |number| folder::path(folder, number));
        let is_known =
            newest.is_none() || history.newest.get(&canonical(folder)) == newest.as_ref();
        let holds = match Manifest::read_in(&path) {
            Ok(manifest) if history.runs.contains(&manifest.runs()[0]) => return Ok(()),
            Ok(manifest) => {
                let tables = Vec::from_iter(manifest.tables.iter().map(|table| &table.name));
                format!("the tables {tables:?} of another run, which this one was not loaded from")
            }
            Err(_) if is_known => return Ok(()),
            Err(error) => format!("a checkpoint that may be another's ({error})"),
        };
        Err(Error::Occupied { path, holds })
    }
}

impl History {
    fn continues(&mut self, runs: &[String]) {
        self.runs.splice(1..1, runs.iter().cloned());
        let mut seen = BTreeSet::new();
        self.runs.retain(|run| seen.insert(run.clone()));
        self.runs.truncate(MAX_RUNS);
    }
}

fn canonical(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

/// Refuses `new` unless it has every table, dense tensor and metadata that `folder` holds now.
pub(crate) fn check_drops_nothing(
    folder: &Path,
    new: &Manifest,
    tensors: &BTreeSet<String>,
) -> Result<()> {
    let paths = Checkpoint::list(folder)?.into_iter().rev();
    let readable = paths.filter_map(|path| Some((Manifest::read_in(&path).ok()?, path)));
    for (age, (old, path)) in readable.enumerate() {
        let [old_tables, new_tables] = [&old, new].map(|all| all.tables.iter().map(|t| &t.name));
        let mut lost = missing("table", old_tables, new_tables);
        if age == 0 {
            for sum in &old.tensor_files {
                let dropped =
                    missing("tensor", &sum.tensor_names(&path).unwrap_or_default(), tensors);
                // The names in a damaged file mean nothing.
                if !dropped.is_empty() && sum.open(&path).is_ok() {
                    lost.extend(dropped);
                }
            }
            lost.extend(missing("metadata", old.metadata.0.keys(), new.metadata.0.keys()));
            for (old, new) in old.tables.iter().filter_map(|t| Some((t, new.table(&t.name)?))) {
                let kind = format!("in table '{}' metadata", old.name);
                lost.extend(missing(&kind, old.metadata.0.keys(), new.metadata.0.keys()));
            }
        }
        check_none_lost(&path, &lost)?;
        // A checkpoint without runs was saved unchecked, maybe beside those of other tables.
        if !old.runs.is_empty() {
            break;
        }
    }
    Ok(())
}

/// Describes the `old` names that are not among the `new` ones.
pub(crate) fn missing<'a>(
    kind: &str,
    old: impl IntoIterator<Item = &'a String>,
    new: impl IntoIterator<Item = &'a String>,
) -> Vec<String> {
    let new = BTreeSet::from_iter(new);
    let lost = old.into_iter().filter(|name| !new.contains(name));
    lost.map(|name| format!("{kind} '{name}'")).collect()
}

/// Refuses to replace `path` if that loses anything.
pub(crate) fn check_none_lost(path: &Path, lost: &[String]) -> Result<()> {
    const SHOWN: usize = 8;
    let names = match lost.split_at_checked(SHOWN) {
        _ if lost.is_empty() => return Ok(()),
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => lost.join(", "),
    };
    Err(Error::Occupied { path: path.into(), holds: format!("{names}, which would be lost") })
}
