//! Live tables to and from checkpoints, snapshots and Paddle's text files.

mod load;
mod paddle_text;
mod save;
mod settings;
mod snapshot;

use std::ops::RangeInclusive;

use heter_checkpoint::{ALL_HASHES, CheckpointId};
use heter_comm::Group;
use heter_store::Table;
use heter_table::owned_hashes;

pub use self::load::Load;
pub use self::paddle_text::TextExport;
pub use self::save::Save;
pub use self::snapshot::Snapshot;
use crate::HeterPs;
use crate::error::{Error, Result, TableError};

/// The checkpoint that the tables last equalled, on which a delta can build.
#[derive(Clone, Debug)]
pub(crate) struct Base {
    id: CheckpointId,
    /// Each table's tick at that time.
    ticks: Vec<u64>,
}

/// This process's part in a save or a load.
struct RankShare {
    group: Group,
    /// The owner hashes of the rows that it holds.
    held: RangeInclusive<u64>,
    /// Whether it saves them, which of several replicas only one does.
    saves: bool,
}

/// A table's failure, in the form in which it passes through the code that reads or writes files.
fn file_error(table: &Table, cause: TableError) -> heter_checkpoint::Error {
    heter_checkpoint::Error::Source(Box::new(Error::table(table.name(), cause)))
}

impl HeterPs {
    fn share(&self) -> RankShare {
        let group = self.group();
        let holders = self.placement.holders(&group);
        let held = owned_hashes(holders.position(), holders.size()).unwrap_or(ALL_HASHES);
        RankShare { saves: group.position() < holders.size(), group, held }
    }

    /// An empty table like the one called `name`, to be filled and then to take its place.
    fn replacement(&self, name: &str, seed: u64) -> Result<Table> {
        self.read(name, |table| table.between_passes("load").and_then(|()| table.empty_twin(seed)))
    }

    /// Puts each of `replacements` in the place of the table of its name: all, on all ranks, or none.
    /// `base` is the checkpoint that they then equal.
    fn replace(&self, replacements: Result<Vec<Table>>, base: Option<Base>) -> Result {
        let mut tables = self.tables.write_all();
        let checked = replacements.and_then(|replacements| {
            let idle = |table: &Table| {
                table.between_passes("load").map_err(|e| Error::table(table.name(), e))
            };
            tables.iter().try_for_each(|table| idle(table)).map(|()| replacements)
        });
        for replacement in self.tables.agree("load", checked)? {
            let number = self.tables.names().number(replacement.name())?;
            *tables[number] = replacement;
        }
        *self.base.lock() = base;
        Ok(())
    }
}
