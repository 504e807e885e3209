//! [`save`]: one file from state that is spread over data-parallel ranks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use heter_comm::Group;

use crate::disk::{Disk, folder_of};
use crate::open_file::OpenFile;
use crate::ranks::{agree, share};
use crate::scratch::Scratch;
use crate::tensor_file::{self, PlanWriter};
use crate::{Error, Mesh, Result, StateDict, TensorInfo, state_dict};

/// What a [`StateDict`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StateType {
    /// Parameters, which every rank has whole.
    Params,
    /// Optimizer state, of which each rank may have some tensors.
    Opt,
}

/// A number of bytes. It parses from digits and an optional K, M or G, which are powers of 1024.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ByteSize(pub u64);

impl FromStr for ByteSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unit = [('K', 10), ('M', 20), ('G', 30)]
            .into_iter()
            .find_map(|(unit, shift)| Some((text.strip_suffix(unit)?, shift)));
        let (digits, shift) = unit.unwrap_or((text, 0));
        let bytes = digits.parse::<u64>().ok().and_then(|count| count.checked_mul(1 << shift));
        bytes.map(Self).ok_or_else(|| invalid!("'{text}' is not a size such as 4096, 512M or 3G"))
    }
}

impl From<u64> for ByteSize {
    fn from(bytes: u64) -> Self {
        Self(bytes)
    }
}

/// The options of [`save`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SaveOptions {
    gather_to: Option<Vec<usize>>,
    state_type: Option<StateType>,
    max_grouped_size: ByteSize,
    mesh: Option<Mesh>,
    overwrite: bool,
}

impl Default for SaveOptions {
    fn default() -> Self {
        Self {
            gather_to: None,
            state_type: None,
            max_grouped_size: ByteSize(3 << 30),
            mesh: None,
            overwrite: false,
        }
    }
}

impl SaveOptions {
    /// A local save.
    pub fn new() -> Self {
        Self::default()
    }

    /// Has these ranks, and no others, write the state of all. It needs a `state_type`.
    pub fn gather_to(mut self, ranks: impl IntoIterator<Item = usize>) -> Self {
        self.gather_to = Some(ranks.into_iter().collect());
        self
    }

    /// Says what is being gathered.
    pub fn state_type(mut self, state_type: StateType) -> Self {
        self.state_type = Some(state_type);
        self
    }

    /// Bounds what a writing rank receives in one round; 3G by default. Each rank sends its share
    /// of that, or one tensor if that is larger.
    pub fn max_grouped_size(mut self, size: impl Into<ByteSize>) -> Self {
        self.max_grouped_size = size.into();
        self
    }

    /// States the mesh, so that a gather is refused if ranks hold slices of tensors or layers.
    pub fn mesh(mut self, mesh: Mesh) -> Self {
        self.mesh = Some(mesh);
        self
    }

    /// Whether it may replace a file that is no state dict, or has tensors or values that this one
    /// lacks. By default that is refused.
    pub fn overwrite(mut self, overwrite: bool) -> Self {
        self.overwrite = overwrite;
        self
    }

    fn check(&self, roots: &[usize], ranks: usize) -> Result<()> {
        if roots.is_empty() || roots.iter().any(|&root| root >= ranks) {
            return Err(invalid!("gather_to {roots:?} must name some of the {ranks} ranks"));
        }
        if ranks > 1 && self.state_type.is_none() {
            return Err(invalid!("gather_to needs a state_type: Params or Opt"));
        }
        if self.mesh.is_some_and(|mesh| !mesh.is_data_parallel()) {
            return Err(invalid!(
                "gather_to cannot merge tensor or pipeline parallel state; use save_for_auto_inference"
            ));
        }
        self.mesh.map_or(Ok(()), |mesh| mesh.check(ranks))
    }
}

/// Writes `state_dict` to `path`, synced and all at once, for [`load`](crate::load) to read.
///
/// Without `gather_to` nothing is sent. With it, all ranks of `group` call this together, and each
/// rank named writes the union of their tensors with its own plain values. It writes each round as
/// it arrives, so the union need not fit in its memory.
///
/// # Errors
/// On all ranks if one fails, if their options differ, if [`StateType::Params`] have different
/// names or shapes, or if a tensor of [`StateType::Opt`] differs between two ranks that have it.
pub fn save(
    state_dict: &StateDict,
    path: impl AsRef<Path>,
    options: &SaveOptions,
    group: &Group,
) -> Result<()> {
    let (path, infos) = (path.as_ref(), tensor_file::infos(&state_dict.tensors));
    let save_own = || {
        let mut output = PendingFile::create(path, state_dict, &infos, options)?;
        output.file.append_all(state_dict.tensors.values())?;
        output.commit()
    };
    let Some(roots) = &options.gather_to else { return save_own() };
    group.check_same("the options of save", &format!("{options:?}"))?;
    options.check(roots, group.size())?;
    let is_root = roots.contains(&group.position());
    if options.state_type != Some(StateType::Opt) {
        let line =
            |info: &TensorInfo| format!("{} {} {:?}", info.name, info.element_type, info.shape);
        let lines = Vec::from_iter(infos.iter().map(line));
        group.check_same("the parameters to save", &lines.join("\n"))?;
        return agree(group, "save the parameters", if is_root { save_own() } else { Ok(()) });
    }

    let (union, rounds) =
        schedule(state_dict, group, options.max_grouped_size.0 / group.size() as u64)?;
    let output = is_root.then(|| PendingFile::create(path, state_dict, &union, options));
    let mut output = agree(group, "start the file", output.transpose())?;
    for round in 0..rounds.iter().map(Vec::len).max().unwrap_or(0) {
        let slots = |rank: usize| rounds[rank].get(round).into_iter().flatten().copied();
        let bytes = |slot: usize| state_dict.tensors[&union[slot].name].bytes();
        let own = Vec::from_iter(slots(group.position()).map(bytes));
        let received = group.gather("gather the state", roots, &own.concat())?;
        let written = output.iter_mut().try_for_each(|output| {
            received.iter().enumerate().try_for_each(|(rank, bytes)| {
                let mut bytes = &bytes[..];
                // A short message leaves a slot unfilled, which the commit refuses.
                let mut next = |slot: usize| {
                    bytes.split_off(..union[slot].bytes() as usize).unwrap_or_default()
                };
                slots(rank).try_for_each(|slot| output.file.append(slot, next(slot)))
            })
        });
        agree(group, "write the gathered state", written)?;
    }
    agree(group, "commit the gathered state", output.map_or(Ok(()), PendingFile::commit))
}

/// For one rank, the tensors that it sends in each round, as places in the union.
type Rounds = Vec<Vec<usize>>;

/// The union of all ranks' tensors, and who sends which when. Every rank works out the same.
fn schedule(
    state_dict: &StateDict,
    group: &Group,
    round_bytes: u64,
) -> Result<(Vec<TensorInfo>, Vec<Rounds>)> {
    let sums = state_dict.tensors.values().map(|tensor| crc32fast::hash(tensor.bytes()));
    let own = Vec::from_iter(tensor_file::infos(&state_dict.tensors).into_iter().zip(sums));
    let listed = share(group, "list the state", Ok(own))?;
    let (mut union, mut rounds, mut holders) =
        (Vec::new(), vec![Rounds::new(); listed.len()], BTreeMap::new());
    for (rank, tensors) in listed.iter().enumerate() {
        let mut filled = 0;
        for entry @ (info, _) in tensors {
            let &mut (holder, held) = holders.entry(&info.name).or_insert((rank, entry));
            if held != entry {
                return Err(invalid!(
                    "tensor '{}' differs between ranks {holder} and {rank}; give each its own name",
                    info.name
                ));
            }
            if holder == rank {
                filled += info.bytes();
                match rounds[rank].last_mut() {
                    Some(round) if filled <= round_bytes => round.push(union.len()),
                    _ => {
                        rounds[rank].push(vec![union.len()]);
                        filled = info.bytes();
                    }
                }
                union.push(info.clone());
            }
        }
    }
    Ok((union, rounds))
}

/// A file under a scratch name, which goes unless it is committed.
struct PendingFile {
    file: PlanWriter,
    scratch: Scratch,
    path: PathBuf,
}

impl PendingFile {
    fn create(
        path: &Path,
        state_dict: &StateDict,
        tensors: &[TensorInfo],
        options: &SaveOptions,
    ) -> Result<Self> {
        if !options.overwrite {
            state_dict.check_drops_nothing(path, tensors)?;
        }
        let (disk, plan) = (Disk::default(), state_dict.plan(path, tensors)?);
        let scratch = Scratch::new(folder_of(path))?;
        let file =
            PlanWriter::create(&disk, scratch.path().into(), path.display().to_string(), &plan)?;
        Ok(Self { file, scratch, path: path.into() })
    }

    fn commit(self) -> Result<()> {
        let disk = Disk::default();
        self.file.finish()?;
        // The pickle reader has limits, and what it would refuse must not count as saved.
        let mut written = OpenFile::open(self.scratch.path().into())?;
        written.path.clone_from(&self.path);
        state_dict::list(&written)
            .map_err(|error| invalid!("not saved, as it would not load: {error}"))?;
        disk.rename(self.scratch.path(), &self.path)?;
        disk.sync_folder(folder_of(&self.path))
    }
}
