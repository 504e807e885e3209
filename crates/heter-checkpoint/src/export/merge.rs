//! How the tensors in the files of an export's ranks fit together. It reads no values.

use std::collections::BTreeMap;

use super::ATTRIBUTES_NOTE;
use super::prefix::{Format, Prefix};
use crate::header::{self, PlacedTensor};
use crate::json::Metadata;
use crate::mesh::{self, Attribute, Cut};
use crate::open_file::OpenFile;
use crate::paddle::pickle_reader;
use crate::{Error, Result, TensorInfo, workers};

/// The files of values, by rank, and where each tensor lies in them.
pub(super) struct Merged {
    pub(super) files: Vec<OpenFile>,
    pub(super) tensors: BTreeMap<String, MergedTensor>,
}

/// A tensor with one copy of each of its pieces, row-major over `cuts`.
#[derive(Debug)]
pub(super) struct MergedTensor {
    pub(super) info: TensorInfo,
    pub(super) cuts: Vec<Cut>,
    /// Each with its file's place in [`Merged::files`].
    pub(super) pieces: Vec<(usize, PlacedTensor)>,
}

/// What one rank's file says of a tensor.
struct RankTensor {
    file: usize,
    placed: PlacedTensor,
    attribute: Attribute,
}

/// Has `open` open those of `names` that belong to `prefix`, and finds the pieces of each tensor.
pub(super) fn merge(
    prefix: &Prefix,
    names: &[String],
    open: impl Fn(&str) -> Result<OpenFile> + Sync,
) -> Result<Merged> {
    let open = |rank: usize, name: Option<&str>, extension: &str| {
        let missing = || damaged!(prefix.path(), "the .{extension} file of rank {rank} is missing");
        open(name.ok_or_else(missing)?)
    };
    let (ranks, extensions) = (by_rank(prefix, names)?, prefix.format.extensions());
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

    let (mut files, mut entries) = (Vec::new(), BTreeMap::<String, Vec<RankTensor>>::new());
    for (rank, (file, placed, attributes)) in listed.into_iter().enumerate() {
        for placed in placed {
            let name = placed.info.name.clone();
            let attribute = attributes.get(&name, &file.path)?;
            let attribute = attribute
                .ok_or_else(|| malformed!(&file.path, "tensor '{name}' has no attributes"))?;
            entries.entry(name).or_default().push(RankTensor { file: rank, placed, attribute });
        }
        files.push(file);
    }
    let whole = |(name, entries): (String, Vec<RankTensor>)| match assemble(&entries) {
        Ok(whole) => Ok((name, whole)),
        Err(reason) => Err(malformed!(prefix.path(), "tensor '{name}': {reason}")),
    };
    Ok(Merged { files, tensors: entries.into_iter().map(whole).collect::<Result<_>>()? })
}

/// A rank with the names of its files of values and of attributes, as far as they are there.
type RankFiles<'a> = (usize, [Option<&'a str>; 2]);

/// At least one rank, and as many as have a file.
fn by_rank<'a>(prefix: &Prefix, names: &'a [String]) -> Result<Vec<RankFiles<'a>>> {
    let mut ranks = BTreeMap::<usize, [Option<&str>; 2]>::new();
    for name in names {
        let Some((rank, extension)) = prefix.parse(name) else { continue };
        let is_attributes = extension != prefix.format.extensions()[0];
        let slot = &mut ranks.entry(rank).or_default()[usize::from(is_attributes)];
        if let Some(other) = slot.replace(name) {
            return Err(malformed!(&prefix.folder, "{other} and {name} are both for rank {rank}"));
        }
    }
    let count = ranks.len().max(1);
    Ok((0..count).map(|rank| (rank, ranks.remove(&rank).unwrap_or_default())).collect())
}

/// A file that another program wrote has no attributes, so its tensors are taken to be whole.
fn list_safetensors(file: &OpenFile) -> Result<(Vec<PlacedTensor>, Metadata)> {
    let (placed, notes) = header::list(file)?;
    let Some(note) = notes.get(ATTRIBUTES_NOTE) else {
        let mut attributes = Metadata::default();
        for PlacedTensor { info, .. } in &placed {
            let whole = mesh::Mesh::data(1).attribute(0, info.shape.iter().map(|_| None));
            attributes.set(&info.name, &whole)?;
        }
        return Ok((placed, attributes));
    };
    let attributes = serde_json::from_str(note)
        .map_err(|error| malformed!(&file.path, "{ATTRIBUTES_NOTE}: {error}"));
    Ok((placed, attributes?))
}

/// Picks a tensor's pieces from its entries, which are in rank order.
fn assemble(entries: &[RankTensor]) -> Result<MergedTensor, String> {
    // A weight that pipeline stages share has an attribute on each. The first stage's counts.
    let RankTensor { attribute, placed: first, .. } = &entries[0];
    let stage: Vec<_> = entries.iter().filter(|entry| entry.attribute == *attribute).collect();
    let (cuts, places) = attribute.pieces(first.info.shape.len())?;
    let group = &attribute.process_group;
    if stage.len() != group.len() {
        let found: Vec<_> = stage.iter().map(|entry| entry.file).collect();
        return Err(format!(
            "its attributes name the ranks {group:?}, but it is in the files of {found:?}"
        ));
    }
    let mut rising = group.clone();
    rising.sort_unstable();
    let piece = |place: usize| stage[rising.partition_point(|&rank| rank < group[place])];
    let pieces: Vec<_> =
        places.into_iter().map(piece).map(|entry| (entry.file, entry.placed.clone())).collect();
    let infos = pieces.iter().map(|(_, placed)| placed.info.clone()).collect();
    Ok(MergedTensor { info: mesh::join(&cuts, infos, TensorInfo::concatenate)?, cuts, pieces })
}
