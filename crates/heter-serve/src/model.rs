//! The tables of one checkpoint or export, and the switch from one to the next.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use heter_checkpoint::internal::LookupView;
use heter_checkpoint::{Checkpoint, CheckpointId, Export, ExportDtype, Tensor};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::budget::Budget;
use crate::layer::Shape;
use crate::{Error, Options, Result, Table};

/// What is committed at a path.
pub(crate) enum Saved {
    Checkpoint(Checkpoint),
    Export(Export),
}

impl Saved {
    /// The newest checkpoint at `path`, or else the export there.
    pub(crate) fn open(path: &Path, budget: &Budget) -> Result<Self> {
        if path.is_dir()
            && let Some(checkpoint) = Checkpoint::find(path)?
        {
            // Each thread that reads has buffers of its own.
            let checkpoint = if budget.is_bounded() { checkpoint.threads(2) } else { checkpoint };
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
        Self::open_with(path, &Options::new())
    }

    /// As [`open`](Self::open), within a budget of memory.
    pub fn open_with(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        let budget = Budget::new(options, false)?;
        Self::load(&Saved::open(path.as_ref(), &budget)?, None, &budget)
    }

    /// Reads the tables of `export` into memory, and indexes them.
    pub fn from_export(export: Export) -> Result<Self> {
        Self::from_export_with(export, &Options::new())
    }

    /// As [`from_export`](Self::from_export), within a budget of memory.
    pub fn from_export_with(export: Export, options: &Options) -> Result<Self> {
        Self::load_export(&export, &Budget::new(options, false)?)
    }

    /// If `saved` builds on `earlier`, it reads only the deltas since, and shares the rest.
    pub(crate) fn load(saved: &Saved, earlier: Option<&Self>, budget: &Budget) -> Result<Self> {
        match saved {
            Saved::Checkpoint(checkpoint) => Self::load_checkpoint(checkpoint, earlier, budget),
            Saved::Export(export) => Self::load_export(export, budget),
        }
    }

    fn load_export(export: &Export, budget: &Budget) -> Result<Self> {
        let (tensors, mut found, mut needs) = (export.dense_tensors()?, Vec::new(), Vec::new());
        for name in export.table_names() {
            let table = export.table(name)?;
            let shape = Shape::new(name, table.dim(), table.dtype())?;
            needs.push(shape.need(table.rows()));
            found.push((name, table, shape));
        }
        let rooms = budget.for_version(&needs, bytes_of(&tensors))?;
        let tables = found.into_iter().zip(rooms).map(|((name, table, shape), room)| {
            let path = export.prefix();
            let repeated = |key| Error::RepeatedKey { path: path.into(), table: name.into(), key };
            Table::from_export(&table, shape, room, repeated)
        });
        let entry = |name: &str| Ok((name.into(), export.metadata(name)?.unwrap_or_default()));
        Ok(Self {
            path: export.prefix().into(),
            version: export.id(),
            checkpoint: None,
            tensors,
            metadata: export.metadata_names().map(entry).collect::<Result<_>>()?,
            tables: tables.collect::<Result<_>>()?,
        })
    }

    fn load_checkpoint(
        saved: &Checkpoint,
        earlier: Option<&Self>,
        budget: &Budget,
    ) -> Result<Self> {
        let views = saved.tables().map(LookupView::new).collect::<Result<Vec<_>, _>>()?;
        let (path, tensors) = (saved.path().to_owned(), saved.inference_tensors()?);
        let dense_bytes = bytes_of(&tensors);
        // Dense tensors that have grown need a new share of a budget.
        let earlier =
            earlier.filter(|own| !budget.is_bounded() || bytes_of(&own.tensors) >= dense_bytes);
        let tables = match earlier.and_then(|model| model.tables_after(saved, &views, budget)) {
            Some(tables) => tables?,
            None => whole_tables(&views, dense_bytes, budget)?,
        };
        for (table, view) in tables.iter().zip(&views) {
            let (expected, found) = (view.table.rows(), table.len());
            if expected != found as u64 {
                return Err(Error::Miscounted {
                    path,
                    table: table.name().into(),
                    expected,
                    found,
                });
            }
        }
        let entry = |name: &str| Ok((name.into(), saved.metadata(name)?.unwrap_or_default()));
        Ok(Self {
            path,
            version: saved.id().number.to_string(),
            checkpoint: Some(saved.id().clone()),
            tables,
            tensors,
            metadata: saved.metadata_names().map(entry).collect::<Result<_>>()?,
        })
    }

    /// Its tables under overlays, if `saved` builds on it and the budget has room for that.
    fn tables_after(
        &self,
        saved: &Checkpoint,
        views: &[LookupView],
        budget: &Budget,
    ) -> Option<Result<Vec<Table>>> {
        let own = self.checkpoint.as_ref().filter(|own| saved.builds_on(own))?;
        let pairs = views.iter().map(|view| Some((self.table(view.table.name()).ok()?, view)));
        let pairs = pairs.collect::<Option<Vec<_>>>()?;
        let needs = pairs.iter().map(|(table, view)| table.overlay_need(own, view));
        let rooms = budget.for_overlays(&needs.collect::<Option<Vec<_>>>()?)?;
        let tables =
            pairs.iter().zip(rooms).map(|((table, view), room)| table.after(own, view, room));
        Some(tables.collect())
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

fn whole_tables(views: &[LookupView], dense_bytes: usize, budget: &Budget) -> Result<Vec<Table>> {
    let shape = |view: &LookupView| Shape::new(view.table.name(), view.dim, ExportDtype::Float32);
    let shapes = views.iter().map(shape).collect::<Result<Vec<_>>>()?;
    let needs = shapes.iter().zip(views).map(|(shape, view)| shape.need(view.most_rows()));
    let rooms = budget.for_version(&Vec::from_iter(needs), dense_bytes)?;
    let tables = views.iter().zip(shapes).zip(rooms);
    tables.map(|((view, shape), room)| Table::from_checkpoint(view, shape, room)).collect()
}

fn bytes_of(tensors: &BTreeMap<String, Tensor>) -> usize {
    tensors.values().map(|tensor| tensor.bytes().len()).sum()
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
