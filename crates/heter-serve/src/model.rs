//! The tables of one export, and the switch from one export to the next.

use std::path::Path;
use std::sync::Arc;

use heter_checkpoint::Export;
use parking_lot::RwLock;

use crate::{Error, Table};

/// All tables of one export. It never changes.
#[derive(Debug)]
pub struct Model {
    export: Export,
    tables: Vec<Table>,
}

impl Model {
    /// Checks, reads and indexes the export that [`Export::open`] finds at `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::from_export(Export::open(path)?)
    }

    /// Reads the tables of `export` into memory, and indexes them.
    pub fn from_export(export: Export) -> Result<Self, Error> {
        let tables = export.table_names().map(|name| Table::open(&export, name));
        Ok(Self { tables: tables.collect::<Result<_, _>>()?, export })
    }

    /// Its export, for the dense tensors and metadata that belong with these tables.
    pub fn export(&self) -> &Export {
        &self.export
    }

    /// Its tables.
    pub fn tables(&self) -> &[Table] {
        &self.tables
    }

    /// The table called `name`.
    pub fn table(&self, name: &str) -> Result<&Table, Error> {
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
        let model = Arc::new(model);
        std::mem::replace(&mut self.current.write(), model)
    }
}
