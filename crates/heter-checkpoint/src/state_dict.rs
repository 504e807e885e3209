//! Named tensors in one file, and [`load`].

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::header::{self, Notes, PlacedTensor};
use crate::json::Metadata;
use crate::lineage::{check_none_lost, missing};
use crate::open_file::OpenFile;
use crate::paddle::{pickle_reader, pickle_writer};
use crate::tensor_file::FilePlan;
use crate::{Error, Result, Tensor, TensorInfo};

/// The note of a safetensors file that holds the plain values.
const VALUES_NOTE: &str = "values";

/// A model's parameters or an optimizer's state: tensors by name, and plain values beside them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StateDict {
    pub(crate) tensors: BTreeMap<String, Tensor>,
    values: Metadata,
}

impl StateDict {
    /// An empty one.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds or replaces a tensor. In Paddle's format, `master_weights/NAME` is an inner entry.
    pub fn insert(&mut self, name: impl Into<String>, tensor: Tensor) {
        self.tensors.insert(name.into(), tensor);
    }

    /// The tensors.
    pub fn tensors(&self) -> &BTreeMap<String, Tensor> {
        &self.tensors
    }

    /// Adds or replaces a plain value, such as `LR_Scheduler`. Values are never gathered.
    pub fn set_value(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.values.set(name, value)
    }

    /// The plain value called `name`, if any.
    pub fn value<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.values.get(name, Path::new("the state dict"))
    }

    /// Refuses to replace `path` with `tensors` and this one's values, if it holds anything else.
    pub(crate) fn check_drops_nothing(&self, path: &Path, tensors: &[TensorInfo]) -> Result<()> {
        // An empty file only reserves the name, as a temporary file does.
        if !path.metadata().is_ok_and(|found| found.len() > 0 || !found.is_file()) {
            return Ok(());
        }
        let (placed, values) =
            OpenFile::open(path.into()).and_then(|file| list(&file)).map_err(|error| {
                Error::Occupied { path: path.into(), holds: format!("no state dict ({error})") }
            })?;
        let old = placed.iter().map(|placed| &placed.info.name);
        let mut lost = missing("tensor", old, tensors.iter().map(|info| &info.name));
        lost.extend(missing("value", values.0.keys(), self.values.0.keys()));
        check_none_lost(path, &lost)
    }

    /// The layout of a file at `path` with these `tensors` and this one's values.
    pub(crate) fn plan(&self, path: &Path, tensors: &[TensorInfo]) -> Result<FilePlan> {
        if is_pickle(path) {
            return pickle_writer::plan(tensors, &self.values.0);
        }
        let note = (VALUES_NOTE.into(), serde_json::json!(self.values).to_string());
        FilePlan::safetensors(tensors, &Notes::from([note]))
    }
}

impl<N: Into<String>> FromIterator<(N, Tensor)> for StateDict {
    fn from_iter<I: IntoIterator<Item = (N, Tensor)>>(tensors: I) -> Self {
        let tensors = tensors.into_iter().map(|(name, tensor)| (name.into(), tensor)).collect();
        Self { tensors, values: Metadata::default() }
    }
}

fn is_pickle(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "pdparams" || extension == "pdopt")
}

/// The tensors and the plain values of a file.
pub(crate) fn list(file: &OpenFile) -> Result<(Vec<PlacedTensor>, Metadata)> {
    if is_pickle(&file.path) {
        return pickle_reader::list(file);
    }
    let (placed, notes) = header::list(file)?;
    let values = notes.get(VALUES_NOTE).map(|note| serde_json::from_str(note)).transpose();
    Ok((placed, values.map_err(|error| malformed!(&file.path, "{error}"))?.unwrap_or_default()))
}

/// Reads what [`save`](crate::save) or `paddle.save` wrote: a pickle if the name ends in
/// `.pdparams` or `.pdopt`, and safetensors otherwise. A pickle is parsed as data, never executed.
pub fn load(path: impl AsRef<Path>) -> Result<StateDict> {
    let mut file = OpenFile::open(path.as_ref().into())?;
    // There is no checksum to compare with, but all tensors are then of one version of the file.
    file.checksum()?;
    let (placed, values) = list(&file)?;
    let tensors = placed.iter().map(|placed| Ok((placed.info.name.clone(), placed.read(&file)?)));
    Ok(StateDict { tensors: tensors.collect::<Result<_>>()?, values })
}
