//! The tables of one export, and the switch from one export to the next.

use std::collections::HashMap;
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
    /// Checks, maps and indexes the export that [`Export::open`] finds at `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::from_export(Export::open(path)?)
    }

    /// Maps and indexes the tables of `export`.
    pub fn from_export(export: Export) -> Result<Self, Error> {
        let mut mapped = HashMap::new();
        let tables = export.table_names().map(|name| Table::open(&export, name, &mut mapped));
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

    /// Serves `model` from now on, and returns the last, which is unmapped once nobody holds it.
    pub fn swap(&self, model: Model) -> Arc<Model> {
        let model = Arc::new(model);
        std::mem::replace(&mut self.current.write(), model)
    }
}
