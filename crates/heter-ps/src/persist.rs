//! Live tables to and from checkpoints, snapshots and Paddle's text files.

mod load;
mod paddle_text;
mod pending;
mod save;
mod settings;
mod snapshot;
mod stream;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use heter_checkpoint::{ALL_HASHES, CheckpointId};
use heter_store::Table;
use heter_table::owned_hashes;

pub use self::load::{Load, open};
pub use self::paddle_text::TextExport;
pub use self::pending::PendingSave;
pub(crate) use self::pending::Saves;
pub use self::save::Save;
pub use self::snapshot::Snapshot;
use crate::HeterPs;
use crate::error::{Error, Result, TableError};

/// One of the servers that share a checkpoint.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Part<'a> {
    server: &'a HeterPs,
    names: &'a [String],
}

impl<'a> Part<'a> {
    /// The tables of `server`, under their own names.
    pub fn new(server: &'a HeterPs) -> Self {
        Self { server, names: server.table_names() }
    }

    /// The names that its tables have in the checkpoint, in the order of [`HeterPs::table_names`].
    pub fn named(self, names: &'a [String]) -> Self {
        Self { names, ..self }
    }

    /// The server that speaks for all of `parts`, if they fit in one checkpoint.
    fn leader(parts: &[Self]) -> Result<&'a HeterPs> {
        let refuse = |reason: &str| Err(Error::option("parts", reason));
        let Some(first) = parts.first() else { return refuse("there is no server") };
        let (mut names, mut servers) = (BTreeSet::new(), BTreeSet::new());
        for Self { server, names: own } in parts {
            if own.len() != server.table_names().len() || !own.iter().all(|one| names.insert(one)) {
                return refuse("each table needs a name of its own");
            }
            if !servers.insert(std::ptr::from_ref(*server)) {
                return refuse("a server is named twice");
            }
            if server.group().size() != first.server.group().size() {
                return refuse("the servers span different ranks");
            }
        }
        Ok(first.server)
    }
}

/// This process's part in a save or a load.
struct RankShare {
    /// Its place among those that hold each row once, and their number.
    place: (usize, usize),
    /// The owner hashes of the rows that it holds.
    held: RangeInclusive<u64>,
    /// Whether it saves them, which of several replicas only one does.
    saves: bool,
}

/// A table's failure, in the form in which it passes through the code that reads or writes files.
fn file_error(table: &str, cause: TableError) -> heter_checkpoint::Error {
    heter_checkpoint::Error::Source(Box::new(Error::table(table, cause)))
}

impl HeterPs {
    fn share(&self) -> RankShare {
        let group = self.group();
        let holders = self.placement.holders(&group);
        let held = owned_hashes(holders.position(), holders.size()).unwrap_or(ALL_HASHES);
        RankShare {
            saves: group.position() < holders.size(),
            place: (holders.position(), holders.size()),
            held,
        }
    }

    /// An empty table like the one called `name`, to be filled and then to take its place.
    fn replacement(&self, name: &str, seed: u64) -> Result<Table> {
        self.write(name, |table| {
            table.between_passes("load")?;
            table.vacate()?;
            table.empty_twin(seed)
        })
    }

    /// Puts each server's `replacements` in the place of its tables of their names: all, on all
    /// ranks, or none. `base` is the checkpoint that they then equal, with their names in it.
    fn replace(
        servers: &[&Self],
        replacements: Result<Vec<Vec<Table>>>,
        base: Option<(&CheckpointId, &[Part])>,
    ) -> Result {
        let mut turns = Vec::from_iter(servers.iter().map(|server| server.saves.lock()));
        turns.iter().for_each(|turn| turn.wait());
        let mut held = Vec::from_iter(servers.iter().map(|server| server.tables.write_all()));
        let checked = replacements.and_then(|replacements| {
            let idle = |table: &Table| {
                table.between_passes("load").map_err(|e| Error::table(table.name(), e))
            };
            held.iter().flatten().try_for_each(|table| idle(table)).map(|()| replacements)
        });
        let agreed = servers[0].tables.agree("load", checked)?;
        for ((server, tables), replacements) in servers.iter().zip(&mut held).zip(agreed) {
            for replacement in replacements {
                let number = server.tables.names().number(replacement.name())?;
                *tables[number] = replacement;
            }
        }
        for (at, turn) in turns.iter_mut().enumerate() {
            (turn.base, turn.is_outdated) = (base.map(|(id, _)| id.clone()), true);
            turn.names = base.map_or(Vec::new(), |(_, parts)| parts[at].names.to_vec());
        }
        Ok(())
    }
}
