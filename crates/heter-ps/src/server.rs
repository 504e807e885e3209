//! The server: named tables, each behind its own lock.

use std::path::Path;
use std::sync::Arc;

use heter_checkpoint::Lineage;
use heter_step::Tables;
use heter_store::{Counters, Memory, Summary, Table, TableConfig};
use parking_lot::Mutex;

use crate::error::{Error, Result, TableError};
use crate::persist::Saves;
use crate::prefetch::Prefetches;
use crate::{Builder, Placement, Resource};

/// Named embedding tables over a list of devices.
///
/// Threads may share it. Lookups run side by side, and other calls on one table take turns, each
/// as a step of its own. Calls through [handles](Self::handles) merge into one step instead.
///
/// # Across ranks
/// With a [group](Builder::group), pulls, lookups and pushes are collective. So are `assign`,
/// `build_ps`, `write_rows`, `erase`, `prefetch`, `begin_pass`, `global_len`, saves and loads. Every rank makes
/// these calls in the same order and on the same tables, with any keys or none, and an error on one
/// rank is an error on all.
///
/// The other calls concern the rows that this rank holds. Those that change a table's settings or
/// day must be made on every rank, or the next step is refused.
#[derive(Debug)]
pub struct HeterPs {
    pub(crate) tables: Tables,
    pub(crate) resource: Resource,
    /// Locked before any table.
    pub(crate) saves: Mutex<Saves>,
    pub(crate) lineage: Arc<Lineage>,
    /// By table number.
    pub(crate) prefetches: Vec<Prefetches>,
    pub(crate) placement: Placement,
}

impl HeterPs {
    /// Starts a server.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The names of the tables, in the order in which they were added.
    pub fn table_names(&self) -> &[String] {
        self.tables.names().in_order()
    }

    /// The devices.
    pub fn resource(&self) -> &Resource {
        &self.resource
    }

    /// The position of the device with the id `devid` in the server's list.
    pub fn get_index_by_devid(&self, devid: usize) -> Result<usize> {
        let devices = self.resource.ids();
        let index = devices.iter().position(|&id| id == devid);
        index.ok_or(Error::UnknownDevice { id: devid, devices })
    }

    /// Floats that a pull gives and a push takes for each key: the dim, plus 3 for CTR rows.
    pub fn width(&self, table: &str) -> Result<usize> {
        self.read(table, |table| Ok(table.width()))
    }

    /// The number of rows that this rank holds.
    pub fn len(&self, table: &str) -> Result<usize> {
        self.read(table, |table| Ok(table.len()))
    }

    /// The table's options as they are now, with its current hyperparameters. A builder that is
    /// given them makes an empty table of the same kind.
    pub fn config(&self, table: &str) -> Result<TableConfig> {
        self.read(table, |table| Ok(table.config().clone()))
    }

    /// What the table has done so far.
    pub fn counters(&self, table: &str) -> Result<Counters> {
        self.read(table, |table| Ok(table.counters()))
    }

    /// Where the table's bytes lie.
    pub fn memory(&self, table: &str) -> Result<Memory> {
        self.read(table, |table| Ok(table.memory()))
    }

    /// The table's size, load, probe lengths, bytes by tier and a few rows, ready to print. It
    /// takes about as long as looking up every key.
    pub fn show_one_table(&self, table: &str) -> Result<Summary> {
        self.read(table, Table::summary)
    }

    /// Changes a hyperparameter, such as `lr`, from the next push on. A CTR table whose scalar has
    /// an optimizer of its own reaches that one as `scalar.<name>`.
    pub fn set_hyperparameter(&self, table: &str, name: &str, value: f32) -> Result {
        self.write(table, |table| table.set_hyperparameter(name, value))
    }

    /// While a table is frozen, pulls create no rows and pushes change none.
    pub fn set_frozen(&self, table: &str, frozen: bool) -> Result {
        self.write(table, |table| {
            table.set_frozen(frozen);
            Ok(())
        })
    }

    /// Moves every table's optimizer state out of the way: from host memory to a file in `dir` or
    /// in the system's temporary folder, and from a GPU to pinned host memory. Pulls go on working,
    /// and a push [reloads](TableConfig::reload_on_push). If it fails, every table's state is where
    /// it was.
    pub fn offload(&self, dir: Option<&Path>) -> Result {
        self.set_offloaded(true, dir)
    }

    /// Brings offloaded optimizer state back.
    pub fn reload(&self) -> Result {
        self.set_offloaded(false, None)
    }

    /// Whether the table's optimizer state is offloaded.
    pub fn is_offloaded(&self, table: &str) -> Result<bool> {
        self.read(table, |table| Ok(table.is_offloaded()))
    }

    /// Runs `call` on a table that others may read meanwhile.
    pub(crate) fn read<T>(
        &self,
        name: &str,
        call: impl FnOnce(&Table) -> Result<T, TableError>,
    ) -> Result<T> {
        Ok(self.tables.read(name, call)?)
    }

    /// Runs `call` on a table that it has alone.
    pub(crate) fn write<T>(
        &self,
        name: &str,
        call: impl FnOnce(&mut Table) -> Result<T, TableError>,
    ) -> Result<T> {
        Ok(self.tables.write(name, call)?)
    }

    fn set_offloaded(&self, offloaded: bool, dir: Option<&Path>) -> Result {
        let mut tables = self.tables.write_all();
        let mut tables: Vec<_> = tables.iter_mut().map(|table| &mut **table).collect();
        Table::set_offloaded(&mut tables, offloaded, dir)
            .map_err(|(at, cause)| Error::table(tables[at].name(), cause))
    }
}

/// Runs `call` on a table that is locked already, and names it in the error.
pub(crate) fn on<T>(
    table: &mut Table,
    call: impl FnOnce(&mut Table) -> Result<T, TableError>,
) -> Result<T> {
    call(table).map_err(|cause| Error::table(table.name(), cause))
}
