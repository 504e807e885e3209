//! Writing an export, so that it replaces the last one at its prefix all at once.
//!
//! Files are synced under hidden names. Renaming the manifest commits them; they get their own
//! names after that, and until then a reader finds them by the manifest's id.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use heter_comm::Group;
use serde_json::json;

use super::ATTRIBUTES_NOTE;
use super::merge::merge;
use super::prefix::{ExportManifest, Format, Prefix};
use super::table::is_scales;
use crate::disk::{Disk, expect_shared, names_in, unique_id};
use crate::header::Notes;
use crate::json::Metadata;
use crate::lineage::{check_none_lost, missing};
use crate::mesh::Attribute;
use crate::paddle::pickle_writer;
use crate::ranks::{on_first, share};
use crate::tensor_file::{FilePlan, FileSum, PlanWriter};
use crate::{Error, Result, TensorInfo};

/// An export that has just been written.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exported {
    /// What [`Export::open`](crate::Export::open) takes.
    pub prefix: PathBuf,
    /// The files of all ranks, without the manifest.
    pub files: Vec<PathBuf>,
    /// Their size.
    pub bytes: u64,
}

/// An export whose files are being written.
pub(super) struct ExportWriter<'a> {
    disk: &'a Disk,
    prefix: &'a Prefix,
    id: &'a str,
    ranks: usize,
    written: Vec<FileSum>,
}

impl ExportWriter<'_> {
    /// Starts the files of `rank`, with a slot for the values of each of `tensors`.
    pub(super) fn start_rank(
        &mut self,
        rank: usize,
        tensors: &[(TensorInfo, Attribute)],
    ) -> Result<PlanWriter> {
        let infos: Vec<_> = tensors.iter().map(|(info, _)| info.clone()).collect();
        let attributes: BTreeMap<_, _> =
            tensors.iter().map(|(info, attribute)| (info.name.clone(), json!(attribute))).collect();
        let extensions = self.prefix.format.extensions();
        let plan = match self.prefix.format {
            Format::Safetensors => FilePlan::safetensors(
                &infos,
                &Notes::from([(ATTRIBUTES_NOTE.into(), json!(attributes).to_string())]),
            )?,
            Format::Paddle => {
                let file =
                    self.create(rank, extensions[1], &pickle_writer::plan(&[], &attributes)?)?;
                self.finish_rank(file)?;
                pickle_writer::plan(&infos, &BTreeMap::new())?
            }
        };
        self.create(rank, extensions[0], &plan)
    }

    pub(super) fn finish_rank(&mut self, file: PlanWriter) -> Result<()> {
        self.written.push(file.finish()?);
        Ok(())
    }

    fn create(&self, rank: usize, extension: &str, plan: &FilePlan) -> Result<PlanWriter> {
        let name = self.prefix.file_name(rank, self.ranks, extension);
        let path = self.prefix.folder.join(self.prefix.partial(self.id, &name));
        PlanWriter::create(self.disk, path, name, plan)
    }
}

/// Has each member of `group` `fill` in its files, of `ranks` in all, and commits them.
pub(super) fn publish(
    disk: &Disk,
    group: &Group,
    prefix: &Prefix,
    ranks: usize,
    metadata: &Metadata,
    overwrite: bool,
    fill: impl FnOnce(&mut ExportWriter<'_>) -> Result<()>,
) -> Result<Exported> {
    let mut lock = None;
    let id = on_first(group, "start the export", || {
        disk.create_folder(&prefix.folder)?;
        lock = Some(prefix.lock()?);
        if !overwrite {
            check_is_ours(prefix)?;
        }
        sweep_folder(disk, prefix);
        Ok(unique_id())
    })?;
    let mut writer = ExportWriter { disk, prefix, id: &id, ranks, written: Vec::new() };
    let written = fill(&mut writer).map(|()| writer.written);
    let published = share(group, "write the export", written).and_then(|written| {
        let manifest = ExportManifest { id, metadata: metadata.clone(), files: written.concat() };
        on_first(group, "commit the export", || commit(disk, prefix, &manifest, overwrite))
            .map(|()| manifest.files)
    });
    if lock.is_some() {
        sweep_folder(disk, prefix);
    }
    let mut files = published?;
    files.sort_by(|a, b| a.name.cmp(&b.name));
    let bytes = files.iter().map(|file| file.bytes).sum();
    let files = files.into_iter().map(|file| prefix.folder.join(file.name)).collect();
    Ok(Exported { prefix: prefix.path(), files, bytes })
}

/// Refuses a prefix with files but no manifest, since another program wrote those.
fn check_is_ours(prefix: &Prefix) -> Result<()> {
    let names = names_in(&prefix.folder)?;
    match names.iter().find(|name| prefix.parse(name).is_some()) {
        Some(name) if !names.contains(&prefix.manifest_name()) => Err(Error::Occupied {
            path: prefix.path(),
            holds: format!("{name}, which no export of heter-ps lists"),
        }),
        _ => Ok(()),
    }
}

fn commit(disk: &Disk, prefix: &Prefix, manifest: &ExportManifest, overwrite: bool) -> Result<()> {
    let partial = |name: &str| prefix.folder.join(prefix.partial(&manifest.id, name));
    for file in &manifest.files {
        expect_shared(&partial(&file.name), Some(file.bytes))?;
    }
    // What could not be opened must not replace an export that can.
    let tensors = |manifest: &ExportManifest| {
        merge(prefix, &manifest.names(), |name| prefix.open(Some(manifest), name))
            .map(|all| all.tensors)
    };
    let new = tensors(manifest)?;
    // A damaged export has nothing to lose, and exporting again is its cure.
    if !overwrite
        && let Ok(Some(old)) = prefix.manifest()
        && let Ok(held) = tensors(&old)
    {
        // Scales go with their weights, whose type may change.
        let kept = held.keys().filter(|name| !is_scales(&held, name));
        let mut lost = missing("tensor", kept, new.keys());
        lost.extend(missing("metadata", old.metadata.0.keys(), manifest.metadata.0.keys()));
        check_none_lost(&prefix.path(), &lost)?;
    }
    let name = prefix.manifest_name();
    disk.write(partial(&name), &manifest.encode()?)?;
    disk.sync_folder(&prefix.folder)?;
    disk.rename(&partial(&name), &prefix.folder.join(name))?;
    disk.sync_folder(&prefix.folder)?;
    // Paddle reads no manifest, so it would merge the files of a former export on more ranks.
    for name in names_in(&prefix.folder)? {
        if prefix.parse(&name).is_some() && manifest.files.iter().all(|file| file.name != name) {
            disk.remove(&prefix.folder.join(name))?;
        }
    }
    for file in &manifest.files {
        disk.rename(&partial(&file.name), &prefix.folder.join(&file.name))?;
    }
    disk.sync_folder(&prefix.folder)
}

/// Sweeps `own`, whose lock the caller holds, and each export beside it whose writer has died.
fn sweep_folder(disk: &Disk, own: &Prefix) {
    let names = names_in(&own.folder).unwrap_or_default();
    let unfinished = names.iter().filter_map(|name| Prefix::of_partial(&own.folder, name));
    for prefix in unfinished.collect::<BTreeSet<_>>() {
        let lock = prefix.lock();
        if (prefix == *own || lock.is_ok())
            && let Err(error) = sweep(disk, &prefix)
        {
            tracing::warn!("files of an earlier export stay: {error}");
        }
    }
}

/// Removes the unfinished files that the committed manifest does not refer to.
fn sweep(disk: &Disk, prefix: &Prefix) -> Result<()> {
    let in_use = prefix.manifest()?.map(|manifest| prefix.partial(&manifest.id, ""));
    let mut stale = names_in(&prefix.folder)?;
    stale.retain(|name| name.starts_with(&prefix.hidden("partial-")));
    stale.retain(|name| in_use.as_ref().is_none_or(|used| !name.starts_with(used)));
    stale.iter().try_for_each(|name| disk.remove(&prefix.folder.join(name)))
}
