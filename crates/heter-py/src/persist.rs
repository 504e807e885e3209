//! Checkpoints of several stores with dense tensors, and exports.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use heter_ps::checkpoint::{Checkpoint, Export, ExportOptions, Format, Tensor, Writer};
use heter_ps::internal::{Tiers, open};
use heter_ps::{
    Builder, Error, HeterPs, Load, Part, PendingSave, Precision, Save, Sgd, TableConfig,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::error::{exception, not_json};
use crate::fork::work;
use crate::store::Store;

/// The name, among a checkpoint's metadata, of what the caller saves beside the model.
const METADATA: &str = "torch";

/// Stores, each with the names that its tables have in the checkpoint.
type Stores<'py> = Vec<(Bound<'py, Store>, Vec<String>)>;

/// A dense tensor: the name of its `ElementType`, its shape and its bytes.
type Dense<Bytes> = (String, Vec<usize>, Bytes);

#[derive(FromPyObject)]
pub(crate) struct SaveOptions {
    delta: bool,
    keep: usize,
    overwrite: bool,
}

fn parts<'a>(stores: &'a Stores) -> Vec<Part<'a>> {
    stores.iter().map(|(store, names)| Part::new(&store.get().ps).named(names)).collect()
}

/// A save that goes on in the background.
#[pyclass(frozen, module = "heter_ps._native")]
pub(crate) struct Pending(PendingSave);

#[pymethods]
impl Pending {
    fn is_done(&self) -> bool {
        self.0.is_done()
    }

    /// Gives the checkpoint's own folder, and the warnings.
    fn wait(&self, py: Python<'_>) -> PyResult<(PathBuf, Vec<String>)> {
        work(py, || self.0.wait()).map(|saved| (saved.path, saved.warnings))
    }

    fn unreported_failure(&self, py: Python<'_>) -> Option<String> {
        py.detach(|| self.0.unreported_failure())
    }
}

/// Starts a save. `metadata` is JSON.
#[pyfunction]
pub(crate) fn save(
    py: Python<'_>,
    stores: Stores<'_>,
    dir: PathBuf,
    options: SaveOptions,
    tensors: BTreeMap<String, Dense<numpy::PyReadonlyArray1<'_, u8>>>,
    metadata: Option<&str>,
) -> PyResult<Pending> {
    let mut save = Save::new().delta(options.delta);
    for (name, (element, shape, bytes)) in tensors {
        let element = serde_json::from_value(element.into()).map_err(not_json)?;
        let tensor = Tensor::from_bytes(element, &shape, bytes.as_slice()?.to_vec());
        save = save.tensor(name, tensor.map_err(exception)?);
    }
    if let Some(json) = metadata {
        let value: serde_json::Value = serde_json::from_str(json).map_err(not_json)?;
        save = save.metadata(METADATA, &value).map_err(exception)?;
    }
    let (parts, group) = (parts(&stores), first(&stores)?.group());
    let servers = Vec::from_iter(stores.iter().map(|(store, _)| &store.get().ps));
    work(py, || {
        // The last save holds the folder.
        servers.iter().map(|ps| ps.finish_saving()).fold(Ok(()), Result::and)?;
        let writer = Writer::lock_among(dir, &group)?;
        let mut writer = writer.keep(options.keep).overwrite(options.overwrite);
        HeterPs::save_together_in_background(&parts, &mut writer, save).map(Pending)
    })
}

/// The newest checkpoint of a folder, the same on all ranks.
#[pyclass(frozen, module = "heter_ps._native")]
pub(crate) struct Saved(Checkpoint);

#[pymethods]
impl Saved {
    #[new]
    fn new(py: Python<'_>, dir: PathBuf, store: &Store) -> PyResult<Self> {
        work(py, || store.ps.finish_saving().and_then(|()| open(&store.ps.group(), &dir))).map(Self)
    }

    fn tensors<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<BTreeMap<String, Dense<Bound<'py, PyBytes>>>> {
        let dense = |(name, tensor): (String, Tensor)| {
            let bytes = PyBytes::new(py, tensor.bytes());
            (name, (format!("{:?}", tensor.element_type()), tensor.shape().to_vec(), bytes))
        };
        Ok(work(py, || Ok(self.0.tensors()?))?.into_iter().map(dense).collect())
    }

    fn metadata(&self) -> PyResult<Option<String>> {
        let value = self.0.metadata::<serde_json::Value>(METADATA).map_err(exception)?;
        Ok(value.as_ref().map(ToString::to_string))
    }

    /// Fills the tables of all `stores`, or of none. They keep their hyperparameters.
    fn fill(&self, py: Python<'_>, stores: Stores<'_>, any_optimizer: bool) -> PyResult<()> {
        let load = Load::new().keep_hyperparameters(true).any_optimizer(any_optimizer);
        let parts = parts(&stores);
        work(py, || HeterPs::load_together(&parts, &self.0, &load))
    }
}

fn first<'a>(stores: &'a Stores) -> PyResult<&'a HeterPs> {
    let (store, _) = stores.first().ok_or_else(|| PyValueError::new_err("there is no table"))?;
    Ok(&store.get().ps)
}

/// The tables of the export at `path`, frozen, if there is one there and no checkpoint.
pub(crate) fn load_export(
    builder: Builder,
    path: &Path,
    (dtype, tiers): (Option<Precision>, Tiers),
) -> Result<Option<HeterPs>, Error> {
    let is_checkpoint = !matches!(Checkpoint::find(path), Ok(None)) && path.is_dir();
    let Some(export) = (!is_checkpoint).then(|| Export::find(path)).transpose()?.flatten() else {
        return Ok(None);
    };
    let tables = export.table_names().map(|name| Ok((name, export.table(name)?)));
    let tables = tables.collect::<Result<Vec<_>, Error>>()?;
    let config = |name, dim| {
        let mut config = TableConfig::new(name, dim).optimizer(Sgd::new(0.0));
        config.tiers = tiers.clone();
        config.dtype(dtype.unwrap_or_default())
    };
    let configs = tables.iter().map(|(name, table)| config(*name, table.dim()));
    let ps = configs.fold(builder, Builder::table).build()?;
    for (name, table) in &tables {
        table.read(|keys, values| ps.assign(name, keys, values))?;
        ps.set_frozen(name, true)?;
    }
    Ok(Some(ps))
}

/// Exports the newest checkpoint in `dir`, and gives the files.
#[pyfunction]
pub(crate) fn export(
    py: Python<'_>,
    dir: PathBuf,
    prefix: PathBuf,
    paddle: bool,
    dtype: &str,
    ranks: usize,
    overwrite: bool,
) -> PyResult<Vec<PathBuf>> {
    let format = if paddle { Format::Paddle } else { Format::Safetensors };
    let options = ExportOptions::new().format(format).ranks(ranks).overwrite(overwrite);
    work(py, || Ok(Checkpoint::open(dir)?.export(prefix, &options.dtype(dtype.parse()?))?.files))
}
