//! Opening an export and merging its tensors.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::prefix::{Format, Manifest, Prefix};
use super::{ATTRIBUTES_NOTE, KEYS, WEIGHTS};
use crate::disk::{OpenFile, names_in};
use crate::error::{Error, Result};
use crate::header::Placed;
use crate::mesh::{self, Attribute, Cut};
use crate::paddle::pickle_reader;
use crate::sealed::Metadata;
use crate::tensor::{Tensor, TensorInfo};
use crate::{tensor_file, workers};

/// How often an opening starts again because a writer has replaced the export meanwhile.
const ATTEMPTS: usize = 16;

/// A tensor with one copy of each of its pieces, row-major over `cuts`.
#[derive(Debug)]
pub(super) struct Whole {
    pub(super) info: TensorInfo,
    pub(super) cuts: Vec<Cut>,
    /// Each with its file's place in [`Export::files`].
    pub(super) pieces: Vec<(usize, Placed)>,
}

/// What one rank's file says of a tensor.
struct Mention {
    file: usize,
    placed: Placed,
    attribute: Attribute,
}

/// The files of an export, in either format, held open: replacing them does not affect it.
#[derive(Debug)]
pub struct Export {
    pub(super) prefix: PathBuf,
    format: Format,
    manifest: Option<Manifest>,
    /// By rank.
    pub(super) files: Vec<OpenFile>,
    pub(super) tensors: BTreeMap<String, Whole>,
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
        let id =
            |manifest: &Option<Manifest>| manifest.as_ref().map(|manifest| manifest.id.clone());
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

    fn read(prefix: &Prefix, manifest: Option<Manifest>) -> Result<Self> {
        let names = match &manifest {
            Some(manifest) => manifest.files.iter().map(|file| file.name.clone()).collect(),
            None => names_in(&prefix.folder)?,
        };
        let mut ranks = BTreeMap::<usize, [Option<&str>; 2]>::new();
        for (name, (rank, extension)) in
            names.iter().filter_map(|name| Some((name, prefix.parse(name)?)))
        {
            let is_attributes = extension != prefix.format.extensions()[0];
            if let Some(other) =
                ranks.entry(rank).or_default()[usize::from(is_attributes)].replace(name)
            {
                return Err(Error::malformed(
                    &prefix.folder,
                    format!("{other} and {name} are both for rank {rank}"),
                ));
            }
        }
        let open = |rank: usize, name: Option<&str>, extension: &str| {
            let absent = || {
                Error::damaged(
                    &prefix.path(),
                    format!("the .{extension} file of rank {rank} is missing"),
                )
            };
            open_checked(prefix, manifest.as_ref(), name.ok_or_else(absent)?)
        };
        let extensions = prefix.format.extensions();
        let ranks: Vec<_> = (0..ranks.len().max(1))
            .map(|rank| (rank, ranks.remove(&rank).unwrap_or_default()))
            .collect();
        let listed =
            workers::map(&ranks, workers::default_threads(), |&(rank, [values, attributes])| {
                let file = open(rank, values, extensions[0])?;
                let (placed, attributes) = match prefix.format {
                    Format::Safetensors => list_safetensors(&file)?,
                    Format::Paddle => (
                        pickle_reader::list(&file)?.0,
                        pickle_reader::list(&open(rank, attributes, extensions[1])?)?.1,
                    ),
                };
                Ok::<_, Error>((file, placed, attributes))
            })?;

        let (mut files, mut mentions) = (Vec::new(), BTreeMap::<String, Vec<Mention>>::new());
        for (rank, (file, placed, attributes)) in listed.into_iter().enumerate() {
            for placed in placed {
                let name = placed.info.name.clone();
                let attribute = attributes.get(&name, &file.path)?;
                let attribute = attribute.ok_or_else(|| {
                    Error::malformed(&file.path, format!("tensor '{name}' has no attributes"))
                })?;
                mentions.entry(name).or_default().push(Mention { file: rank, placed, attribute });
            }
            files.push(file);
        }
        let whole = |(name, mentions): (String, Vec<Mention>)| match assemble(&mentions) {
            Ok(whole) => Ok((name, whole)),
            Err(reason) => {
                Err(Error::malformed(&prefix.path(), format!("tensor '{name}': {reason}")))
            }
        };
        let tensors = mentions.into_iter().map(whole).collect::<Result<_>>()?;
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

    /// The names under which metadata was stored.
    pub fn metadata_names(&self) -> impl Iterator<Item = &str> {
        self.manifest.iter().flat_map(|manifest| manifest.metadata.0.keys().map(String::as_str))
    }

    /// The value that was stored under `name`, if any.
    pub fn metadata<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.manifest
            .as_ref()
            .map_or(Ok(None), |manifest| manifest.metadata.get(name, &self.prefix))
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
            self.table_names().all(|name| Some(name) != table)
        };
        self.tensors.values().map(|whole| &whole.info).filter(is_dense)
    }

    /// Reads and merges the tensors that belong to no table.
    pub fn dense_tensors(&self) -> Result<BTreeMap<String, Tensor>> {
        self.dense_infos().map(|info| Ok((info.name.clone(), self.tensor(&info.name)?))).collect()
    }

    /// Reads and merges any one tensor.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let whole = self
            .tensors
            .get(name)
            .ok_or_else(|| self.unknown("tensor", name, self.tensors.keys().map(|name| &**name)))?;
        let pieces =
            whole.pieces.iter().map(|(file, placed)| tensor_file::read(&self.files[*file], placed));
        mesh::join(&whole.cuts, pieces.collect::<Result<_>>()?, Tensor::concatenate)
    }

    pub(super) fn unknown<'a>(
        &self,
        kind: &'static str,
        name: &str,
        known: impl Iterator<Item = &'a str>,
    ) -> Error {
        Error::Unknown {
            path: self.prefix.clone(),
            kind,
            name: name.into(),
            known: known.map(String::from).collect(),
        }
    }
}

fn open_checked(prefix: &Prefix, manifest: Option<&Manifest>, name: &str) -> Result<OpenFile> {
    let own = || OpenFile::open(prefix.folder.join(name));
    let Some(manifest) = manifest else { return own() };
    let file = OpenFile::open(prefix.folder.join(prefix.partial(&manifest.id, name)))
        .or_else(|_| own())?;
    manifest.files.iter().filter(|sum| sum.name == name).try_for_each(|sum| sum.check(&file))?;
    Ok(file)
}

/// A file that another program wrote has no attributes, so its tensors are taken to be whole.
fn list_safetensors(file: &OpenFile) -> Result<(Vec<Placed>, Metadata)> {
    let (placed, notes) = tensor_file::list(file)?;
    let Some(note) = notes.get(ATTRIBUTES_NOTE) else {
        let mut attributes = Metadata::default();
        for Placed { info, .. } in &placed {
            attributes.set(
                &info.name,
                &mesh::Mesh::data(1).attribute(0, info.shape.iter().map(|_| None)),
            )?;
        }
        return Ok((placed, attributes));
    };
    let attributes = serde_json::from_str(note)
        .map_err(|error| Error::malformed(&file.path, format!("{ATTRIBUTES_NOTE}: {error}")));
    Ok((placed, attributes?))
}

/// Picks a tensor's pieces from its mentions, which are in rank order.
fn assemble(mentions: &[Mention]) -> Result<Whole, String> {
    // A weight that pipeline stages share has an attribute on each. The first stage's counts.
    let Mention { attribute, placed: first, .. } = &mentions[0];
    let stage: Vec<_> = mentions.iter().filter(|mention| mention.attribute == *attribute).collect();
    let (cuts, places) = attribute.pieces(first.info.shape.len())?;
    let group = &attribute.process_group;
    if stage.len() != group.len() {
        let found: Vec<_> = stage.iter().map(|mention| mention.file).collect();
        return Err(format!(
            "its attributes name the ranks {group:?}, but it is in the files of {found:?}"
        ));
    }
    let mut rising = group.clone();
    rising.sort_unstable();
    let piece = |place: usize| stage[rising.partition_point(|&rank| rank < group[place])];
    let pieces: Vec<_> = places
        .into_iter()
        .map(piece)
        .map(|mention| (mention.file, mention.placed.clone()))
        .collect();
    let infos = pieces.iter().map(|(_, placed)| placed.info.clone()).collect();
    Ok(Whole { info: mesh::join(&cuts, infos, TensorInfo::concatenate)?, cuts, pieces })
}
