//! The tables of one checkpoint or export, and the switch from one to the next.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use heter_checkpoint::{Checkpoint, CheckpointId, Export, Tensor};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, Result, Table};

/// What is committed at a path.
pub(crate) enum Saved {
    Checkpoint(Checkpoint),
    Export(Export),
}

impl Saved {
    /// The newest checkpoint at `path`, or else the export there.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        if path.is_dir()
            && let Some(checkpoint) = Checkpoint::find(path)?
        {
            return Ok(Self::Checkpoint(checkpoint));
        }
        let nothing = || Error::NothingSaved { path: path.into() };
        Export::find(path)?.map(Self::Export).ok_or_else(nothing)
    }
}

/// The tables, dense tensors and metadata of one checkpoint or export, without optimizer state. Its
/// answers never change, and it holds no file open.
#[derive(Debug)]
pub struct Model {
    path: PathBuf,
    version: String,
    pub(crate) checkpoint: Option<CheckpointId>,
    tables: Vec<Table>,
    tensors: BTreeMap<String, Tensor>,
    metadata: BTreeMap<String, Value>,
}

impl Model {
    /// Checks, reads and indexes the newest checkpoint at `path`, or else the export there.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        match Saved::open(path.as_ref())? {
            Saved::Checkpoint(checkpoint) => Self::from_checkpoint(&checkpoint, None),
            Saved::Export(export) => Self::from_export(export),
        }
    }

    /// Reads the tables of `export` into memory, and indexes them.
    pub fn from_export(export: Export) -> Result<Self> {
        let tables = export.table_names().map(|name| Table::from_export(&export, name));
        let entry = |name: &str| Ok((name.into(), export.metadata(name)?.unwrap_or_default()));
        Ok(Self {
            path: export.prefix().into(),
            version: export.id(),
            checkpoint: None,
            tensors: export.dense_tensors()?,
            metadata: export.metadata_names().map(entry).collect::<Result<_>>()?,
            tables: tables.collect::<Result<_>>()?,
        })
    }

    /// If `checkpoint` builds on `earlier`, it reads only the deltas since, and shares the rest.
    pub(crate) fn from_checkpoint(checkpoint: &Checkpoint, earlier: Option<&Self>) -> Result<Self> {
        let base = earlier.and_then(|model| Some((model, model.checkpoint.as_ref()?)));
        let base = base.filter(|(_, id)| checkpoint.builds_on(id));
        let tables = checkpoint.tables().map(|saved| match base {
            Some((model, id)) => model.table(saved.name())?.after(id, checkpoint, saved),
            None => Table::from_checkpoint(checkpoint, saved),
        });
        let entry = |name: &str| Ok((name.into(), checkpoint.metadata(name)?.unwrap_or_default()));
        Ok(Self {
            path: checkpoint.path().into(),
            version: checkpoint.id().number.to_string(),
            checkpoint: Some(checkpoint.id().clone()),
            tensors: checkpoint.inference_tensors()?,
            metadata: checkpoint.metadata_names().map(entry).collect::<Result<_>>()?,
            tables: tables.collect::<Result<_>>()?,
        })
    }

    /// The checkpoint's own folder, or the export's prefix.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The checkpoint's number, or the export's [id](Export::id).
    pub fn version(&self) -> &str {
        &self.version
    }

    /// The dense tensors that belong with these tables.
    pub fn tensors(&self) -> &BTreeMap<String, Tensor> {
        &self.tensors
    }

    /// The value that was stored under `name`, if any.
    pub fn metadata<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.metadata.get(name).map(T::deserialize).transpose().map_err(|error| Error::Metadata {
            path: self.path.clone(),
            name: name.into(),
            reason: error.to_string(),
        })
    }

    /// Its tables.
    pub fn tables(&self) -> &[Table] {
        &self.tables
    }

    /// The table called `name`.
    pub fn table(&self, name: &str) -> Result<&Table> {
        self.tables.iter().find(|table| table.name() == name).ok_or_else(|| Error::UnknownTable {
            name: name.into(),
            known: self.tables.iter().map(|table| table.name().into()).collect(),
        })
    }
}

/// The model that is being served, shared between threads.
#[derive(Debug)]
pub struct Server {
    /// Locked only to copy or replace the pointer, never for a lookup.
    current: RwLock<Arc<Model>>,
}

impl Server {
    /// Serves `model`.
    pub fn new(model: Model) -> Self {
        Self { current: RwLock::new(Arc::new(model)) }
    }

    /// The model of this moment. It stays valid, and the same, through any swap.
    pub fn current(&self) -> Arc<Model> {
        self.current.read().clone()
    }

    /// Serves `model` from now on, and returns the last, which is freed once nobody holds it.
    pub fn swap(&self, model: Model) -> Arc<Model> {
        self.replace(Arc::new(model))
    }

    pub(crate) fn replace(&self, model: Arc<Model>) -> Arc<Model> {
        std::mem::replace(&mut self.current.write(), model)
    }
}
