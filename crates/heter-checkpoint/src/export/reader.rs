//! Opening an export and reading its tensors.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::merge::{Merged, MergedTensor, merge};
use super::prefix::{ExportManifest, Format, Prefix};
use super::table::is_scales;
use super::{KEYS, WEIGHTS};
use crate::disk::names_in;
use crate::open_file::OpenFile;
use crate::reader::ATTEMPTS;
use crate::{Error, Result, Tensor, TensorInfo, mesh};

/// The files of an export, in either format, held open: replacing them does not affect it.
///
/// Each read gives the bytes that were there at the opening, or an error if a file has been
/// overwritten in place.
#[derive(Debug)]
pub struct Export {
    pub(super) prefix: PathBuf,
    format: Format,
    manifest: Option<ExportManifest>,
    /// By rank.
    pub(super) files: Vec<OpenFile>,
    pub(super) tensors: BTreeMap<String, MergedTensor>,
}

impl Export {
    /// Opens the export that `path` is the prefix of, or a file of, or the only one in.
    ///
    /// If it has a manifest, as all do that this crate wrote, every byte is checked first. Where a
    /// prefix has both formats, safetensors is taken.
    ///
    /// # Errors
    /// [`Error::NoExport`] if there is none, and an error if a rank's file is missing.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::find(&path)?.ok_or_else(|| Error::NoExport { path: path.as_ref().into() })
    }

    /// As [`open`](Self::open), but gives `None` where there is no export.
    pub fn find(path: impl AsRef<Path>) -> Result<Option<Self>> {
        let Some(prefix) = Prefix::find(path.as_ref())? else { return Ok(None) };
        let id = |manifest: &Option<ExportManifest>| Some(manifest.as_ref()?.id.clone());
        let mut attempt = 1;
        loop {
            let manifest = prefix.manifest()?;
            let tried = id(&manifest);
            match Self::read(&prefix, manifest) {
                Err(_) if attempt < ATTEMPTS && id(&prefix.manifest()?) != tried => attempt += 1,
                outcome => return outcome.map(Some),
            }
        }
    }

    fn read(prefix: &Prefix, manifest: Option<ExportManifest>) -> Result<Self> {
        let names = match &manifest {
            Some(manifest) => manifest.names(),
            None => names_in(&prefix.folder)?,
        };
        let open = |name: &str| {
            let mut file = prefix.open(manifest.as_ref(), name)?;
            match manifest.iter().flat_map(|all| &all.files).find(|sum| sum.name == name) {
                Some(sum) => sum.check(file),
                None => file.checksum().map(|_| file),
            }
        };
        let Merged { files, tensors } = merge(prefix, &names, open)?;
        Ok(Self { prefix: prefix.path(), format: prefix.format, manifest, files, tensors })
    }

    /// The path that its files' names start with.
    pub fn prefix(&self) -> &Path {
        &self.prefix
    }

    /// Its file format.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The number of ranks that it is split over.
    pub fn ranks(&self) -> usize {
        self.files.len()
    }

    /// Whether it has a manifest, against which its bytes were checked.
    pub fn is_verified(&self) -> bool {
        self.manifest.is_some()
    }

    /// Digits that tell it from any other export at its prefix.
    pub fn id(&self) -> String {
        let files = self.files.iter().fold(0, |sum: u64, file| sum.wrapping_add(file.fingerprint));
        self.manifest.as_ref().map_or(format!("{files:016x}"), |manifest| manifest.id.clone())
    }

    /// The names under which metadata was stored.
    pub fn metadata_names(&self) -> impl Iterator<Item = &str> {
        self.manifest.iter().flat_map(|manifest| manifest.metadata.0.keys().map(String::as_str))
    }

    /// The value that was stored under `name`, if any.
    pub fn metadata<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(manifest) = &self.manifest else { return Ok(None) };
        manifest.metadata.get(name, &self.prefix)
    }

    /// Each name `T` for which there are tensors `T.keys` and `T.weights`.
    pub fn table_names(&self) -> impl Iterator<Item = &str> {
        let names = self.tensors.keys().filter_map(|name| name.strip_suffix(KEYS));
        names.filter(|name| self.tensors.contains_key(&format!("{name}{WEIGHTS}")))
    }

    /// Describes the tensors that belong to no table, as they are once merged.
    pub fn dense_infos(&self) -> impl Iterator<Item = &TensorInfo> {
        let is_dense = |info: &&TensorInfo| {
            let table = info.name.strip_suffix(KEYS).or(info.name.strip_suffix(WEIGHTS));
            !is_scales(&self.tensors, &info.name)
                && self.table_names().all(|name| Some(name) != table)
        };
        self.tensors.values().map(|whole| &whole.info).filter(is_dense)
    }

    /// Reads and merges the tensors that belong to no table.
    pub fn dense_tensors(&self) -> Result<BTreeMap<String, Tensor>> {
        self.dense_infos().map(|info| Ok((info.name.clone(), self.tensor(&info.name)?))).collect()
    }

    /// Reads and merges any one tensor.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let unknown = || Error::unknown(&self.prefix, "tensor", name, self.tensors.keys());
        let whole = self.tensors.get(name).ok_or_else(unknown)?;
        let pieces = whole.pieces.iter().map(|(file, placed)| placed.read(&self.files[*file]));
        mesh::join(&whole.cuts, pieces.collect::<Result<_>>()?, Tensor::concatenate)
    }
}
